"""MCP over Streamable HTTP, called from here so that no other service sees a token."""
