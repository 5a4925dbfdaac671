"""The harness: wakes on a session, calls the model and routes tool calls. All it knows is in the log."""
