"""Finds an old function by its name, importing its module when it is first needed."""

import asyncio
import importlib
import logging
import sys
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from pathlib import Path
from traceback import extract_tb, walk_tb
from typing import Any

from reach_core import ConfigError, UsageError
from reach_gateway.coroutines import shared_loop
from reach_gateway.errors import OldCodeError
from reach_gateway.folders import Folder
from reach_gateway.import_hooks import folder_at
from reach_gateway.import_locks import loading
from reach_gateway.isolation import running
from reach_gateway.loops import in_new_thread
from reach_gateway.state import State, file_of, state_of
from reach_gateway.streams import restored_streams


class Reference:
    """`file.py:name` or `package.module:name`. The name may be dotted, as in `client.search`."""

    def __init__(self, text: str, root: Path) -> None:
        self.source, _, self.name = text.rpartition(":")
        if not self.source or not all(part.isidentifier() for part in self.name.split(".")):
            raise UsageError(f'{text!r} should read "file.py:function" or "package.module:function"')
        if self.source.endswith(".py") and not (root / self.source).is_file():
            raise UsageError(f"there is no file {root / self.source}")
        self.script = _script(self.source, root)
        self._root = root

    @cached_property
    def folder(self) -> Folder:
        """Where its imports look first: beside the file or, for a module's name, in the project's root."""
        if self.source.endswith(".py"):
            return folder_at((self._root / self.source).resolve().parent)
        return folder_at(self._root.resolve())

    def find_state(self) -> State:
        """None is found in a module that is not among the project's files."""
        name = self.name.partition(".")[0]
        if self.source.endswith(".py"):
            file = (self._root / self.source).resolve()
            return state_of(name, file, file.parent)
        root = self._root.resolve()
        module = file_of(self.source, root)
        return state_of(name, module, root) if module else State()

    def load(self) -> Callable[..., Any]:
        """If the module failed as it ran, return a function that raises, so that only its own calls go to review."""
        with loading(self._root, self.source):
            names = _module_globals(self.source, self._root, self.folder)
        if isinstance(names, ConfigError):
            return _broken(names)
        first, *attributes = self.name.split(".")
        found: object = names.get(first)
        for attribute in attributes:
            found = getattr(found, attribute, None)
        if not callable(found):
            defined = ", ".join(_public_functions(names)) or "none"
            raise ConfigError(f"{self.source} has no function {self.name!r}; it defines {defined}")
        return found


def _script(source: str, root: Path) -> str:
    """One name for a script, whether it is given as `old/job.py` or as `old.job`."""
    file = source if source.endswith(".py") else source.replace(".", "/") + ".py"
    return str((root / file).resolve())


@cache
def _module_globals(source: str, root: Path, folder: Folder) -> Mapping[str, Any] | ConfigError:
    # In a thread, where the module can call `asyncio.run` and cannot take over the worker's signals.
    return in_new_thread(lambda: _import(source, root, folder), "reach-gateway-import").result()


def _import(source: str, root: Path, folder: Folder) -> Mapping[str, Any] | ConfigError:
    asyncio.set_event_loop(shared_loop())  # a client made now must belong to the loop that will use it
    try:
        with running(source, _script(source, root), folder), restored_streams():
            if source.endswith(".py"):
                return vars(folder.load_script((root / source).resolve()))
            return vars(importlib.import_module(source))
    except (Exception, SystemExit) as cause:
        error = ConfigError(f"cannot load {source}: {type(cause).__name__}{_last_line_in(folder, cause)}: {cause}")
        error.__cause__ = cause
        modules = [frame for frame, _ in walk_tb(cause.__traceback__) if frame.f_code.co_name == "<module>"]
        if not modules:  # none of its code ran: the name is misspelt, or the file is not valid Python
            raise error from cause
        if isinstance(cause, SystemExit) and not cause.code and len(modules) == 1:
            return modules[0].f_globals  # a script that ends in an unguarded `sys.exit(main())`
        logging.getLogger("reach").warning("%s; calls to its functions will go to review", error)
        return error


def _last_line_in(folder: Folder, error: BaseException) -> str:
    """Where in the folder's own files the error was raised, as " at job.py:12"."""
    for frame in reversed(extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        is_ours_or_a_library = file.is_relative_to(Path(__file__).parent) or file.is_relative_to(sys.prefix)
        if file.is_relative_to(folder.directory) and not is_ours_or_a_library:
            return f" at {file.name}:{frame.lineno}"
    return ""


def _public_functions(module_globals: Mapping[str, Any]) -> list[str]:
    return [
        name
        for name, value in module_globals.items()
        if getattr(value, "__globals__", None) is module_globals and not name.startswith("_")
    ]


def _broken(error: ConfigError) -> Callable[..., Any]:
    def broken(payload: Any = None) -> None:
        raise OldCodeError(f"{error} (mend it and restart the worker, or wrap the script as a command)") from error

    broken.__doc__ = str(error)
    return broken
