"""The tools of MCP servers, as agents."""
