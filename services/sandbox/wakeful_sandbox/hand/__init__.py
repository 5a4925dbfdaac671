"""The hand: the resident program of a box, which runs the tools and takes the checkpoints.

It is sent into the box and run by whatever Python 3.9+ is there, so it uses only the standard library
and relative imports. The service imports from here too, so both ends share one implementation of the wire.
"""
