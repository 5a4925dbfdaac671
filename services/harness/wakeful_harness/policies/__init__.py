"""Behaviour beside the turn. Each policy is a few rules, and keeps all that it knows in the log."""
