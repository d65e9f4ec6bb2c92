"""Send Agent-Reach notices to webhooks and chat services."""
