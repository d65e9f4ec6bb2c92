"""Gives each wrapped script its own environment variables, as if it ran alone.

A script's changes lie over the program's variables, and only that script sees them: through `os.environ`, and in the
processes that it starts. A helper module is imported once, so what it sets then is also given to its later importers.

C code does not read `os.environ`, but the one environment that the process has. Changes go there too, or a script
could no longer set `PGHOST` for its database driver, or `TZ`. That is the part which scripts still share.
"""

import os
import subprocess
import sys
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from reach_gateway.scope import active_folder, current_scope

Changes = dict[Any, Any]
"""Values by name, encoded as `os.environ` keeps them. `None` stands for a variable that was deleted."""

_by_script: dict[str, Changes] = {}
_by_module_file: dict[str, Changes] = {}
_being_imported: ContextVar[tuple[Changes, ...]] = ContextVar("reach_gateway_importing", default=())


class _Variables(MutableMapping[Any, Any]):
    """Takes the place of the dictionary inside `os.environ`, which makes it work for every reference to that."""

    def __init__(self, programs: dict[Any, Any]) -> None:
        self._programs = programs

    def __getitem__(self, name: Any) -> Any:
        if (value := _callers_changes().get(name, self._programs.get(name))) is None:
            raise KeyError(name)
        return value

    def __setitem__(self, name: Any, value: Any) -> None:
        scope = current_scope.get()
        is_in_a_library = scope and scope.has_folder and not active_folder.get()  # which is imported for everyone
        if scope and not is_in_a_library:
            _pass_on_to_new_processes()
            for changes in (_callers_changes(), *_being_imported.get()):
                changes[name] = value
        elif value is None:
            self._programs.pop(name, None)
        else:
            self._programs[name] = value

    def __delitem__(self, name: Any) -> None:
        if name not in self:
            raise KeyError(name)
        self[name] = None

    def __iter__(self) -> Iterator[Any]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def copy(self) -> dict[Any, Any]:
        return {name: value for name, value in (self._programs | _callers_changes()).items() if value is not None}


_variables = _Variables(vars(os.environ)["_data"])


def use_own_variables() -> None:
    """Call this as a script's scope begins. Its own values come back for C code, should another have replaced them."""
    vars(os.environ)["_data"] = _variables
    if os.supports_bytes_environ:
        vars(os.environb)["_data"] = _variables
    _export(list(_callers_changes()))


@contextmanager
def importing(file: str | None) -> Iterator[None]:
    """Record what a module changes while it is imported."""
    changes: Changes = {}
    token = _being_imported.set((*_being_imported.get(), changes))
    try:
        yield
    finally:
        _being_imported.reset(token)
    if file and changes:
        _by_module_file[file] = changes


def repeat_import(file: str | None) -> None:
    """Give the caller what this module changed when it was imported, except what the caller has set itself."""
    if not (changes := _by_module_file.get(file or "")):
        return
    for importers_changes in _being_imported.get():
        importers_changes.update(changes)
    if current_scope.get():
        new = [name for name in changes if name not in _callers_changes()]
        _callers_changes().update({name: changes[name] for name in new})
    else:
        new = [name for name in changes if name not in _variables]
        _variables.update({name: changes[name] for name in new})
    _export(new)


def _callers_changes() -> Changes:
    scope = current_scope.get()
    return _by_script.setdefault(scope.script, {}) if scope else {}


def _export(names: list[Any]) -> None:
    """Give these variables, in the environment of the process, the values that the caller sees."""
    for name in names:
        if (value := _variables.get(name)) is None:
            os.unsetenv(name)
        else:
            os.putenv(name, value)


class _StartersVariables:
    """Goes to a `multiprocessing` child that is not forked, and takes effect as the child unpickles it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _replace_variables, (os.environ.copy(),)


def _replace_variables(variables: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(variables)


@cache
def _pass_on_to_new_processes() -> None:
    """From now on, a new process gets its starter's variables. By default it would get those of C code."""
    from multiprocessing import spawn

    prepare = spawn.get_preparation_data
    start: Any = subprocess.Popen.__init__

    @wraps(start)
    def start_with_variables(process: Any, *arguments: Any, env: Any = None, **options: Any) -> None:
        start(process, *arguments, env=os.environ.copy() if env is None else env, **options)

    def system(command: Any) -> int:
        code = subprocess.call(command, shell=True, close_fds=False)
        if sys.platform == "win32":
            return code
        return code << 8 if code >= 0 else -code  # the form of `os.wait`

    subprocess.Popen.__init__ = start_with_variables  # type: ignore[method-assign, assignment]
    os.system = system
    spawn.get_preparation_data = lambda name: prepare(name) | {"reach_gateway": _StartersVariables()}
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: _export([name for each in _by_script.values() for name in each]))
