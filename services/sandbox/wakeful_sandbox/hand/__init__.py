"""The hand: the resident program of a box, which runs the tools.

It is copied into the box and run by whatever Python 3.9+ is there, so it uses only the standard library
and relative imports. The service imports `wire` from here too, so both ends share one implementation.
"""
