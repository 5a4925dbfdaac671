"""The session service: the log, leases and the public API. It alone talks to Postgres."""
