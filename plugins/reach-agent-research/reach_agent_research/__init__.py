"""Agents that plan, research and assemble a report."""
