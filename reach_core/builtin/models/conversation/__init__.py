"""The loop of replies and tools, and the history that it adds to."""
