"""Running calls: the worker, the journal and the commits that move a call."""
