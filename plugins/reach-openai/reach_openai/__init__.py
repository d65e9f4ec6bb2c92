"""An Agent-Reach model adapter for OpenAI and compatible servers."""
