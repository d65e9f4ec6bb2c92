"""The gateway's own exception."""


class OldCodeError(Exception):
    """A wrapped function or command failed."""
