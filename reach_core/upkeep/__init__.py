"""The engine's own work, one duty a file: cancelling, expiring, taking over, noticing stalls, forgetting."""
