"""Agents that turn meeting minutes into a daily report."""
