"""The terminal side of the commands."""
