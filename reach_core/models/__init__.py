"""The types through which the core and a model plugin meet. The work is done in `builtin/models`."""
