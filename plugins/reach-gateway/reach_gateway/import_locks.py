"""Makes a thread wait for a module that another thread is still importing, as Python's own import does."""

import os
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

_Module = tuple[Hashable, str]
"""Whose module it is, and its name."""
_changed = threading.Condition()
_loaded_by: dict[_Module, int] = {}
_waits_for: dict[int, _Module] = {}


@contextmanager
def loading(importer: Hashable, name: str) -> Iterator[None]:
    """Hold a module's lock. In a circular import, where waiting would never end, go on without it."""
    module, thread = (importer, name), threading.get_ident()
    with _changed:
        while module in _loaded_by and not _is_held_up_by(module, thread):
            _waits_for[thread] = module
            try:
                _changed.wait()
            finally:
                del _waits_for[thread]
        is_first = module not in _loaded_by
        if is_first:
            _loaded_by[module] = thread
    try:
        yield
    finally:
        if is_first:
            with _changed:
                _loaded_by.pop(module, None)
                _changed.notify_all()


def _is_held_up_by(module: _Module, thread: int) -> bool:
    """Whether the thread is loading the module, or one that the module's loader waits for, directly or not."""
    loader = _loaded_by.get(module)
    while loader != thread and loader in _waits_for:
        loader = _loaded_by.get(_waits_for[loader])
    return loader == thread


def _release_all() -> None:
    """A forked child has none of the threads that held the locks."""
    global _changed
    _changed = threading.Condition()
    _loaded_by.clear()
    _waits_for.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_all)
