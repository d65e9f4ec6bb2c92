"""Runs an agent on every row of a table."""
