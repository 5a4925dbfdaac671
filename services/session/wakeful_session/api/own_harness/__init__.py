"""Lets a workspace's own harness run its sessions through the public port.

Such a harness is a tenant, so it never writes entries. It asks for steps, and we write those as the built-in
harness would. Projections, clients and forks then meet no log that they do not already understand.
"""
