"""Finds an old function by its name, importing its module when it is first needed."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, reduce
from pathlib import Path
from traceback import walk_tb
from typing import Any

from reach_core import ConfigError, UsageError, import_source
from reach_gateway.coroutines import shared_loop
from reach_gateway.isolation import OldCodeError, importing


class Reference:
    """`file.py:name` or `package.module:name`. The name may be dotted, as in `client.search`."""

    def __init__(self, text: str, root: Path) -> None:
        self.source, _, self.name = text.rpartition(":")
        if not self.source or not all(part.isidentifier() for part in self.name.split(".")):
            raise UsageError(f'{text!r} should read "file.py:function" or "package.module:function"')
        if self.source.endswith(".py") and not (root / self.source).is_file():
            raise UsageError(f"there is no file {root / self.source}")
        self._root = root

    def load(self) -> Callable[..., Any]:
        """If the module failed as it ran, return a function that says so: its calls go to review, and no other's."""
        names = _names_in(self.source, self._root)
        if isinstance(names, ConfigError):
            return _broken(names)
        first, *rest = self.name.split(".")
        found: object = reduce(lambda holder, name: getattr(holder, name, None), rest, names.get(first))
        if not callable(found):
            known = [
                key for key, value in names.items() if getattr(value, "__globals__", None) is names and key[0] != "_"
            ]
            raise ConfigError(f"{self.source} has no function {self.name!r}; it defines {', '.join(known) or 'none'}")
        return found


@cache
def _names_in(source: str, root: Path) -> Mapping[str, Any] | ConfigError:
    # In a thread, where the module can call `asyncio.run` and cannot take over the worker's signals.
    with ThreadPoolExecutor(1, "reach-gateway-import") as thread:
        return thread.submit(_import, source, root).result()


def _import(source: str, root: Path) -> Mapping[str, Any] | ConfigError:
    asyncio.set_event_loop(shared_loop())  # a client made now must belong to the loop that will use it
    try:
        with importing(source):
            return vars(import_source(source, root))
    except ConfigError as error:
        cause = error.__cause__
        frames = walk_tb(cause.__traceback__ if cause else None)
        modules = [frame for frame, _ in frames if frame.f_code.co_name == "<module>"]
        if not modules:  # it is misspelt, or not valid Python
            raise
        if isinstance(cause, SystemExit) and not cause.code and len(modules) == 1:
            return modules[0].f_globals  # a script that ends in an unguarded `sys.exit(main())`
        logging.getLogger("reach").warning("%s; calls to its functions will go to review", error)
        return error


def _broken(error: ConfigError) -> Callable[..., Any]:
    def broken(payload: Any = None) -> None:
        raise OldCodeError(f"{error} (mend it and restart the worker, or wrap the script as a command)") from error

    broken.__doc__ = str(error)
    return broken
