"""Gives each folder of wrapped scripts its own modules, as if its scripts ran alone.

Python keeps one module for each name, in `sys.modules`. Two folders may each have a `config.py`, and a folder's
`email.py` must not replace the library for the rest of the process. So a `Folder` loads the modules that it finds on
its own path, and keeps them in a table of its own. `PROGRAM` does the same for the surrounding program, but only for
names that some folder has used. `import_hooks.py` decides which of them serves an import.

A module keeps its real name, because pickles and new processes refer to it by name. Python looks such names up in
`sys.modules`, so where two modules have one name, the entry there is a `_Dispatcher` that forwards to the right one.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from reach_gateway.environment import importing, repeat_import
from reach_gateway.import_locks import loading
from reach_gateway.scope import active_folder

folders: dict[Path, Folder] = {}
names_in_folders: set[str] = set()
"""The top-level names of the modules that any folder has loaded."""


@contextmanager
def activated(folder: Folder | None) -> Iterator[None]:
    # Every import comes through here, also one in a finalizer. Python 3.11 can crash if the garbage collector runs a
    # finalizer that sets a context variable while another is being set. So set it only when it changes.
    if active_folder.get() is folder:
        yield
        return
    token = active_folder.set(folder)
    try:
        yield
    finally:
        active_folder.reset(token)


class Importer(ABC):
    """Python's steps for importing a module, on a table of modules other than `sys.modules`."""

    def load(self, name: str) -> ModuleType:
        """Import a module by its absolute name, after its packages."""
        package_name, _, last_part = name.rpartition(".")
        package = self.load(package_name) if package_name else None
        with loading(self, name):
            if module := self.loaded(name):
                return _imported_again(module)
            if package and not hasattr(package, "__path__"):
                raise ModuleNotFoundError(f"No module named {name!r}; {package_name!r} is not a package", name=name)
            if not (spec := self.find(name, package.__path__ if package else None)):
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            module = self._from_spec(spec)
            if package:
                setattr(package, last_part, module)
            return module

    @abstractmethod
    def loaded(self, name: str) -> ModuleType | None: ...

    @abstractmethod
    def find(self, name: str, package_path: Sequence[str] | None = None) -> ModuleSpec | None: ...

    @abstractmethod
    def _shared(self, name: str) -> list[ModuleType | None]:
        """Others' modules of this name. If the program and a folder import the same file, it runs only once."""

    @abstractmethod
    def _keep(self, name: str, module: ModuleType) -> None: ...

    @abstractmethod
    def _forget(self, name: str) -> None: ...

    def _from_spec(self, spec: ModuleSpec) -> ModuleType:
        name = spec.name
        for other in self._shared(name):
            if other and _is_from(other, spec.origin):
                self._keep(name, other)
                return _imported_again(other)
        module = module_from_spec(spec)
        self._keep(name, module)  # before it runs, so that a circular import finds it
        entry = sys.modules[name]
        try:
            assert spec.loader
            with importing(spec.origin):
                spec.loader.exec_module(module)
        except BaseException:
            self._forget(name)
            if sys.modules.get(name) is module:
                del sys.modules[name]
            raise
        replacement = sys.modules.get(name, entry)
        if replacement is entry or isinstance(replacement, _Dispatcher):
            return module
        # The module has put another object in its place, with `sys.modules[__name__] = ...`.
        if isinstance(entry, _Dispatcher):
            sys.modules[name] = entry
        self._keep(name, replacement)
        return replacement


class Folder(Importer):
    """The modules and the `sys.path` that the scripts of one directory share. Use it while it is active."""

    def __init__(self, directory: Path) -> None:
        with activated(None):
            self._inherited_path = list(sys.path)
        self.directory = directory
        self.path = [str(directory), *self._inherited_path]
        self._modules: dict[str, ModuleType] = {}

    def provides(self, name: str) -> bool:
        """Whether this top-level name means a module in the directory, or in one that its scripts added to the path."""
        if name in self._modules:
            return True
        if _is_built_in(name):
            return False
        own_path = list(Counter(self.path) - Counter(self._inherited_path))
        if not (own := PathFinder.find_spec(name, own_path)):
            return False
        first_on_path = PathFinder.find_spec(name, self.path)
        return first_on_path is not None and first_on_path.origin == own.origin

    def load_script(self, file: Path) -> ModuleType:
        """Import a file of the directory, whose name need not be one that `import` could take."""
        name = file.stem.replace(".", "_")
        if _is_built_in(name) or file.with_suffix("").joinpath("__init__.py").exists():
            name += "_script"  # `import` gives the plain name to the built-in module, or to the package
        for module in (sys.modules["__main__"], self.loaded(name)):
            if module and _is_from(module, str(file)):
                return _imported_again(module)
        spec = spec_from_file_location(name, file)
        assert spec
        spec.loader_state = self
        return self._from_spec(spec)

    def loaded(self, name: str) -> ModuleType | None:
        # Deleting a name from `sys.modules` is how a script asks for a fresh import.
        return self._modules.get(name) if name in sys.modules else None

    def find(self, name: str, package_path: Sequence[str] | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, self.path if package_path is None else package_path)
        if spec:
            spec.loader_state = self  # read by `folder_of`
            if spec.submodule_search_locations is not None:
                spec.submodule_search_locations = _FixedPath(spec.submodule_search_locations)
        return spec

    def _shared(self, name: str) -> list[ModuleType | None]:
        return [PROGRAM.loaded(name)]

    def _keep(self, name: str, module: ModuleType) -> None:
        names_in_folders.add(name.partition(".")[0])
        self._modules[name] = module
        _publish(name, module)

    def _forget(self, name: str) -> None:
        del self._modules[name]


class _FixedPath(list[str]):
    """A package's directories. Those of a namespace package would be searched anew, on the path of whoever looks."""

    def __repr__(self) -> str:
        return f"_NamespacePath({super().__repr__()})"  # `importlib.resources` accepts it only by this name


class _Program(Importer):
    """The modules of the worker, its apps and the installed libraries. Use it while no folder is active."""

    def provides(self, name: str) -> bool:
        return bool(self.loaded(name) or self.find(name))

    def loaded(self, name: str) -> ModuleType | None:
        module = sys.modules.get(name)
        if isinstance(module, _Dispatcher):
            module = _defaults.get(name)
        return None if folder_of(getattr(module, "__spec__", None)) else module

    def find(self, name: str, package_path: Sequence[str] | None = None) -> ModuleSpec | None:
        specs = (finder.find_spec(name, package_path, None) for finder in sys.meta_path)
        return next(filter(None, specs), None)

    def _shared(self, name: str) -> list[ModuleType | None]:
        return [folder.loaded(name) for folder in list(folders.values())]

    def _keep(self, name: str, module: ModuleType) -> None:
        _publish(name, module)
        _defaults[name] = module

    def _forget(self, name: str) -> None:
        _defaults.pop(name, None)


PROGRAM = _Program()
_defaults: dict[str, ModuleType] = {}
"""What a dispatcher forwards to outside the folders that have its name: the program's module, or else the first."""


class _Dispatcher(ModuleType):
    """The entry in `sys.modules` for a name that several modules have. It acts as the active folder's."""

    def __getattribute__(self, attribute: str) -> Any:
        return getattr(_module_behind(self), attribute)

    def __setattr__(self, attribute: str, value: Any) -> None:
        setattr(_module_behind(self), attribute, value)

    def __delattr__(self, attribute: str) -> None:
        delattr(_module_behind(self), attribute)


def folder_of(spec: ModuleSpec | None) -> Folder | None:
    """The folder that loaded the module with this `__spec__`, if one did."""
    state = getattr(spec, "loader_state", None)
    return state if isinstance(state, Folder) else None


def _module_behind(dispatcher: _Dispatcher) -> ModuleType:
    name: str = object.__getattribute__(dispatcher, "__name__")
    folder = active_folder.get()
    return (folder and folder.loaded(name)) or _defaults.get(name) or ModuleType(name)


def _publish(name: str, module: ModuleType) -> None:
    """Enter a module in `sys.modules`: itself if its name is free, and else behind a dispatcher."""
    entry = sys.modules.setdefault(name, module)
    if entry is not module and not isinstance(entry, _Dispatcher):
        _defaults[name] = entry
        sys.modules[name] = _Dispatcher(name)


def _imported_again(module: ModuleType) -> ModuleType:
    repeat_import(getattr(module, "__file__", None))
    return module


def _is_built_in(name: str) -> bool:
    """Python finds these before it looks at any directory."""
    return name == "__main__" or bool(BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name))


def _is_from(module: ModuleType, file: str | None) -> bool:
    own_file = getattr(module, "__file__", None)
    return bool(file and own_file and Path(own_file).resolve() == Path(file).resolve())
