"""Makes wrapped code print to stderr and read no input, while all other code sees no change.

All threads share `sys.stdout` and `sys.stdin`, so they cannot be swapped for the length of one call. Each is replaced
by a stand-in, which looks at every use whether wrapped code is running.
"""

import io
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from reach_gateway.scope import current_scope

_NO_INPUT = io.TextIOWrapper(io.BytesIO(), "utf-8")
_kept_alive: list[object] = []
"""Streams that a module put in place of ours. Garbage collection of one would close the file that it writes to."""


@contextmanager
def redirected_streams() -> Iterator[None]:
    # Checked at every call, since a test runner or a live display may have replaced the stand-ins.
    if sys.stdout is not None and not isinstance(sys.stdout, _Stdout):
        sys.stdout = _Stdout(sys.stdout)
    if sys.stdin is not None and not isinstance(sys.stdin, _Stdin):
        sys.stdin = _Stdin(sys.stdin)
    stdout = sys.stdout
    try:
        yield
    finally:
        # Scripts change the encoding with `sys.stdout = TextIOWrapper(sys.stdout.buffer, ...)`. Left in place, that
        # would send the program's own output to stderr as well.
        if isinstance(getattr(sys.stdout, "buffer", None), _Unclosable):
            sys.stdout = stdout


@contextmanager
def restored_streams() -> Iterator[None]:
    """Undo what a module does to the standard streams while it is imported."""
    before = {name: getattr(sys, name) for name in ("stdout", "stderr", "stdin")}
    sys.stdout = modules_stdout = _Stdout(sys.stdout)
    try:
        yield
    finally:
        # The module may have given this object to a logging handler. From now on it leads to stderr, whoever logs.
        modules_stdout.original = None
        for name, stream in before.items():
            _kept_alive.append(getattr(sys, name))
            setattr(sys, name, stream)


class _Unclosable:
    """A stream that wrapped code can use, and wrap in another, but not close."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @property
    def buffer(self) -> "_Unclosable":
        return _Unclosable(self._stream.buffer)

    def detach(self) -> "_Unclosable":
        return self.buffer

    def close(self) -> None:
        self._stream.flush()


class _StandIn(ABC):
    def __init__(self, original: Any) -> None:
        self.original = original

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target(), name)

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        return self._target().__next__()

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _target(self) -> Any:
        return self._for_wrapped_code() if current_scope.get() or self.original is None else self.original

    @abstractmethod
    def _for_wrapped_code(self) -> Any: ...


class _Stdout(_StandIn):
    def _for_wrapped_code(self) -> Any:
        # After `sys.stderr = sys.stdout`, following `sys.stderr` would lead back here.
        return _Unclosable(sys.__stderr__ if isinstance(sys.stderr, _Stdout) else sys.stderr)


class _Stdin(_StandIn):
    def _for_wrapped_code(self) -> Any:
        return _Unclosable(_NO_INPUT)
