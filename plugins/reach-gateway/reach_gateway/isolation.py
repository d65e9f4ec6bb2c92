"""Lets old code believe that it is the whole program, without harm to the program it is in.

`sys.stdout`, `sys.stdin` and `sys.argv` are shared by all threads, so they cannot be swapped for one call. Each gets a
stand-in that answers by who is asking: old code prints to stderr, reads nothing and has no arguments, and all other
code sees no change. Threads that old code starts count as old code, and as part of its call.
"""

import io
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from reach_core import follow_threads

_NO_INPUT = io.TextIOWrapper(io.BytesIO(), "utf-8")
_STREAMS = ("stdout", "stderr", "stdin")
_discarded: list[object] = []
"""Streams that old code put in place of ours. Collecting one would close the file under it."""


class OldCodeError(Exception):
    """A wrapped function or command failed."""


@dataclass
class Visit:
    """One import of old code, or one call to it."""

    program: str
    is_over: bool = False
    process: int = field(default_factory=os.getpid)


current_visit: ContextVar[Visit | None] = ContextVar("reach_gateway_visit", default=None)


@contextmanager
def running(program: str) -> Iterator[None]:
    """Run the block as old code."""
    follow_threads(current_visit.get)
    # Checked each time, since a test runner or a live display puts its own in place.
    for name, kind in (("stdout", _Stdout), ("stdin", _Stdin), ("argv", _Arguments)):
        if not isinstance(theirs := getattr(sys, name), kind | None):
            setattr(sys, name, kind(theirs))
    stdout, token = sys.stdout, current_visit.set(visit := Visit(program))
    try:
        yield
    finally:
        visit.is_over = True
        current_visit.reset(token)
        if isinstance(getattr(sys.stdout, "buffer", None), _Borrowed):  # it was wrapped anew, for another encoding
            sys.stdout = stdout


@contextmanager
def importing(program: str) -> Iterator[None]:
    """As `running`, and undo what a module does to the standard streams as it loads."""
    with running(program):
        before = {name: getattr(sys, name) for name in _STREAMS}
        sys.stdout = lent = _Stdout(sys.stdout)
        try:
            yield
        finally:
            lent.theirs = None  # a logging handler may have kept it, and would be called by anyone
            for name, stream in before.items():
                _discarded.append(getattr(sys, name))
                setattr(sys, name, stream)


class _Borrowed:
    """A stream that old code can use, and wrap in another, but not close."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @property
    def buffer(self) -> "_Borrowed":
        return _Borrowed(self._stream.buffer)

    def detach(self) -> "_Borrowed":
        return self.buffer

    def close(self) -> None:
        self._stream.flush()


class _StandIn(ABC):
    def __init__(self, theirs: Any) -> None:
        self.theirs = theirs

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
        return self._for_old_code() if current_visit.get() or self.theirs is None else self.theirs

    @abstractmethod
    def _for_old_code(self) -> Any: ...


class _Stdout(_StandIn):
    def _for_old_code(self) -> Any:
        return _Borrowed(sys.__stderr__ if isinstance(sys.stderr, _Stdout) else sys.stderr)


class _Stdin(_StandIn):
    def _for_old_code(self) -> Any:
        return _Borrowed(_NO_INPUT)


class _Arguments(list[str]):
    def __getitem__(self, index: Any) -> Any:
        return [visit.program][index] if (visit := current_visit.get()) else super().__getitem__(index)

    def __iter__(self) -> Iterator[str]:
        return iter([visit.program]) if (visit := current_visit.get()) else super().__iter__()

    def __len__(self) -> int:
        return 1 if current_visit.get() else super().__len__()
