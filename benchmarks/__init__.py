"""Agent-Reach beside its peers and against its own targets. Run `python -m benchmarks`."""
