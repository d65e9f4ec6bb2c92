"""Turn existing functions and commands into Agent-Reach agents."""
