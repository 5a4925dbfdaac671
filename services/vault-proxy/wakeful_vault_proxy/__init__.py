"""The vault proxy: a sandbox's only way out.

Sandboxes have no network, so this service has no contract. `wakeful serve vault-proxy` answers its
health checks and nothing else.
"""
