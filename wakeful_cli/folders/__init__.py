"""A local folder's way into a sandbox, and the way back for what the agent made of it."""
