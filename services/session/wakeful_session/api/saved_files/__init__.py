"""Beyond the hosted API: a session's files as they were at any event, read from its checkpoints."""
