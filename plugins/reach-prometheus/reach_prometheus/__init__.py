"""Prometheus metrics for Agent-Reach."""
