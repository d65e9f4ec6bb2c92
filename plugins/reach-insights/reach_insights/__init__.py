"""Statistics, version comparison and health checks for Agent-Reach."""
