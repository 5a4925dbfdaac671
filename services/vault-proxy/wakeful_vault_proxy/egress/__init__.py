"""The HTTP proxy that sandboxes use."""
