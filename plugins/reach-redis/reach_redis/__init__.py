"""A Redis Streams store for Agent-Reach."""
