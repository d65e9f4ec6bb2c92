"""A web console and JSON API for Agent-Reach."""
