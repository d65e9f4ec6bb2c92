"""An Agent-Reach model adapter for Anthropic."""
