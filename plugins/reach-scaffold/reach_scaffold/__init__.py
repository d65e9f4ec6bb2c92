"""Generate Agent-Reach plugin packages."""
