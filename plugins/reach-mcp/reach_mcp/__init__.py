"""The Model Context Protocol in both directions: `client` uses servers, and `server` is one."""
