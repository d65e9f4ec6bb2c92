"""Sends each import to a folder of wrapped scripts or to the surrounding program, by who asks.

| The import                                                     | Looks first in   | And then in      |
| A statement in a folder's module                               | that folder      | the program      |
| By name (`import_module`, `pickle`), while wrapped code runs   | its folder       | the program      |
| A statement in a library, while wrapped code runs              | the program      | its folder       |
| Any other                                                      | the program      |                  |

Libraries look in the program first because all scripts share them: `smtplib` must not keep one folder's `email.py`.
The hooks are installed when the first script is loaded. Python itself still imports every name that no folder has.
"""

import builtins
import importlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from reach_gateway.folders import (
    PROGRAM,
    Folder,
    Importer,
    activated,
    folder_of,
    folders,
    names_in_folders,
)
from reach_gateway.lists import ListByCaller
from reach_gateway.scope import active_folder

_python_import, _python_import_module, _python_reload = builtins.__import__, importlib.import_module, importlib.reload
_calling_folder: ContextVar[Folder | None] = ContextVar("reach_gateway_calling_folder", default=None)
"""The folder of the wrapped code that is running. Unlike `active_folder`, it stays set while a library is imported."""


class _SearchPath(ListByCaller):
    """`sys.path`. What a script adds to it counts for the script's folder alone."""

    def for_caller(self) -> list[str] | None:
        folder = active_folder.get()
        return folder.path if folder else None


_search_path = _SearchPath()


def folder_at(directory: Path) -> Folder:
    if not folders:
        builtins.__import__, importlib.import_module, importlib.reload = _import, _import_module, _reload
    return folders.setdefault(directory, Folder(directory))


@contextmanager
def inside(folder: Folder | None) -> Iterator[None]:
    """Run the block with the folder's modules and `sys.path`."""
    global _search_path
    if folder and not isinstance(sys.path, _SearchPath):
        sys.path = _search_path = _SearchPath(sys.path)
    token = _calling_folder.set(folder)
    try:
        with activated(folder):
            yield
    finally:
        _calling_folder.reset(token)
        _adopt_assigned_path(folder)


def _adopt_assigned_path(folder: Folder | None) -> None:
    """After a script's `sys.path = [...] + sys.path`, give that list to the folder, and restore the program's."""
    if folder and not isinstance(sys.path, _SearchPath) and str(folder.directory) in sys.path:
        folder.path, sys.path = sys.path, _search_path


def _import(
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    """Replaces `__import__`, which every `import` statement calls."""
    asker = globals or {}
    absolute = name
    if level and asker.get("__package__"):
        absolute = resolve_name("." * level + name, asker["__package__"])
    elif level:  # outside a package, which Python reports
        return _python_import(name, globals, locals, fromlist, level)
    # A statement passes its module's globals, and a tuple or `None`. C code such as `pickle` passes a list.
    by_name = not globals or isinstance(fromlist, list)
    importer = _choose(absolute, folder_of(asker.get("__spec__")), by_name=by_name)
    with _serving(importer):
        if not importer:
            return _python_import(name, globals, locals, fromlist, level)
        module = importer.load(absolute)
        if not fromlist:
            return importer.load(absolute.partition(".")[0])
        if hasattr(module, "__path__"):
            _load_submodules(importer, absolute, module, fromlist)
        return module


def _import_module(name: str, package: str | None = None) -> ModuleType:
    """Replaces `importlib.import_module`."""
    absolute = resolve_name(name, package) if package else name
    importer = _choose(absolute, None, by_name=True)
    with _serving(importer):
        return importer.load(absolute) if importer else _python_import_module(name, package)


def _reload(module: ModuleType) -> ModuleType:
    """Replaces `importlib.reload`, which takes only a module that is itself in `sys.modules`."""
    spec = getattr(module, "__spec__", None)
    if not (spec and spec.name.partition(".")[0] in names_in_folders):
        return _python_reload(module)
    with _serving(folder_of(spec)):
        spec.loader.exec_module(module)
    return module


def _choose(name: str, askers_folder: Folder | None, *, by_name: bool) -> Importer | None:
    """Apply the table above. `None` leaves the import to Python."""
    _adopt_assigned_path(active_folder.get())
    top = name.partition(".")[0]
    first = askers_folder or (active_folder.get() if by_name else None)
    if first and first.provides(top):
        return first
    calling = _calling_folder.get()
    if calling and not first and calling.provides(top):
        with activated(None):
            if not PROGRAM.provides(top):
                return calling
    return PROGRAM if top in names_in_folders else None


@contextmanager
def _serving(importer: Importer | None) -> Iterator[None]:
    """A module runs with the `sys.path` and the modules of whoever it belongs to."""
    with inside(importer) if isinstance(importer, Folder) else activated(None):
        yield


def _load_submodules(importer: Importer, package_name: str, package: ModuleType, names: Sequence[str]) -> None:
    """In `from package import a, b`, each name is either an attribute or a module that is yet to be imported."""
    if "*" in names:
        names = getattr(package, "__all__", ())
    for name in names:
        if not hasattr(package, name):
            try:
                importer.load(f"{package_name}.{name}")
            except ModuleNotFoundError as error:
                if error.name != f"{package_name}.{name}":  # if it is, the statement raises the usual `ImportError`
                    raise
