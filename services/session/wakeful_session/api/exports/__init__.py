"""Beyond the hosted API: a session as one file, and a new session from such a file."""
