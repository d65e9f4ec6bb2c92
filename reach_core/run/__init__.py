"""One claim on one call: the agent's function, its effects and their replay. Nothing here knows the worker."""
