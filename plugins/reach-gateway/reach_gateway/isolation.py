"""Lets wrapped code act as if it were the whole program, without harm to the program that it runs in."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from reach_core.extend import end_forked_child, follow_threads
from reach_gateway.environment import use_own_variables
from reach_gateway.errors import OldCodeError
from reach_gateway.folders import Folder
from reach_gateway.import_hooks import inside
from reach_gateway.lists import ListByCaller
from reach_gateway.scope import Scope, current_scope
from reach_gateway.streams import redirected_streams


class _Arguments(ListByCaller):
    """`sys.argv`. Wrapped code finds its own name there, and no arguments."""

    def for_caller(self) -> list[str] | None:
        scope = current_scope.get()
        return scope.argv if scope else None


@contextmanager
def running(program: str, script: str, folder: Folder | None) -> Iterator[None]:
    """Run the block as wrapped code, with its own arguments, variables and streams, and the folder's modules."""
    follow_threads(current_scope.get)
    _guard_working_directory()
    if not isinstance(sys.argv, _Arguments):
        sys.argv = _Arguments(sys.argv)
    scope = Scope(argv=[program], script=script, has_folder=folder is not None)
    token = current_scope.set(scope)
    try:
        with redirected_streams(), inside(folder):
            use_own_variables()
            yield
    except BaseException as error:
        if scope.is_in_forked_child:
            end_forked_child(error)
        raise
    else:
        if scope.is_in_forked_child:
            end_forked_child(None)
    finally:
        scope.has_ended = True
        current_scope.reset(token)


@cache
def _guard_working_directory() -> None:
    """A process has one working directory, so a change would send every other agent's files to the wrong place."""
    change_directory = os.chdir

    def guarded(path: Any) -> None:
        scope = current_scope.get()
        if scope and not scope.is_in_forked_child and not os.path.samestat(os.stat(path), Path.cwd().stat()):  # noqa: PTH116
            raise OldCodeError(
                f"os.chdir({path!r}) would move every agent of this worker: wrap the script as a command, "
                "or start the worker in that directory"
            )
        change_directory(path)

    if change_directory in os.supports_fd:
        os.supports_fd.add(guarded)
    os.chdir = guarded
