"""Defining agents, and finding them by name."""
