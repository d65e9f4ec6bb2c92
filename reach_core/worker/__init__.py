"""Serving agents: what to claim, the lease, and the background jobs."""
