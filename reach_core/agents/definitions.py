"""The top-level statements of a project's files, by the names that they define. Nothing is imported to find them."""

from __future__ import annotations

import ast
import linecache
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

_FILLING = frozenset({"add", "append", "extend", "insert", "setdefault", "update"})
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)

Chain = tuple[str, ...]
"""A name with the attributes that follow it, such as `prompts.SYSTEM`."""


class Imported(NamedTuple):
    """What a name stands for after an import: a module, and perhaps a name in it. `level` counts the leading dots."""

    module: str
    level: int
    chain: Chain


class Uses(NamedTuple):
    """All the identifiers in a piece of code, what it imports itself, and the names that it reads from outside."""

    words: frozenset[str]
    imports: dict[str, Imported]
    chains: tuple[Chain, ...]


class SourceFile:
    def __init__(self, path: Path, lines: Sequence[str]) -> None:
        self.path = path
        self.name = path.parent.name if path.stem == "__init__" else path.stem
        self.statements: defaultdict[str, list[ast.stmt]] = defaultdict(list)
        self.imports: defaultdict[str, list[Imported]] = defaultdict(list)
        self._lines = lines
        self._tree = ast.parse("".join(lines))
        for statement in _top_level(self._tree):
            if isinstance(statement, ast.Import | ast.ImportFrom):
                for name, imported in _imports_in(statement):
                    self.imports[name].append(imported)
            else:
                for name in _defined_by(statement):
                    self.statements[name].append(statement)

    def text_of(self, statement: ast.stmt) -> str:
        return "".join(self._lines[_first_line(statement) - 1 : statement.end_lineno])

    def function_at(self, line: int) -> ast.AST | None:
        return next((node for node in self._functions if _first_line(node) == line), None)

    @cached_property
    def _functions(self) -> list[ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda]:
        return [node for node in ast.walk(self._tree) if isinstance(node, _FUNCTIONS)]

    def find(self, imported: Imported) -> Path | None:
        """The file of a module that this one imports, or the folder of a package that has no `__init__.py`."""
        parts = imported.module.split(".") if imported.module else []
        if imported.level:
            return _descend(self.path.parents[imported.level - 1], parts)
        if parts[0] in sys.stdlib_module_names:
            return None
        if file := getattr(sys.modules.get(imported.module), "__file__", None):
            return Path(file)
        spec = PathFinder.find_spec(parts[0], [*sys.path, str(self.path.parent)])
        if spec and spec.submodule_search_locations:
            return _descend(Path(next(iter(spec.submodule_search_locations))), parts[1:])
        return Path(spec.origin) if spec and spec.origin else None


def source_file(path: Path) -> SourceFile | None:
    linecache.checkcache(str(path))
    lines = linecache.getlines(str(path)) if path.suffix == ".py" else None
    return None if lines is None else _parse(path, tuple(lines))


def submodule(package: Path, name: str) -> Path | None:
    is_package = package.name == "__init__.py" or package.is_dir()
    return _descend(package if package.is_dir() else package.parent, [name]) if is_package else None


def package_of(path: Path) -> Path:
    """The outermost package around a file, or else the file itself."""
    while (path.parent / "__init__.py").is_file():
        path = path.parent
    return path


def is_installed(path: Path) -> bool:
    """Whether the file belongs to Python, to this framework, or to an installed library."""
    in_library = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    python, framework = sysconfig.get_path("stdlib"), Path(__file__).parents[1]
    return in_library or path.is_relative_to(python) or path.is_relative_to(framework)


def _imports_in(statement: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Imported]]:
    for alias in statement.names:
        if isinstance(statement, ast.ImportFrom):
            chain = () if alias.name == "*" else (alias.name,)
            yield alias.asname or alias.name, Imported(statement.module or "", statement.level, chain)
        else:
            package = alias.name.partition(".")[0]
            yield alias.asname or package, Imported(alias.name if alias.asname else package, 0, ())


@lru_cache(maxsize=4096)  # the agents of one project reach the same helpers and types
def uses_in(node: ast.AST) -> Uses:
    inside = list(ast.walk(node))
    words = frozenset(getattr(each, "attr", None) or getattr(each, "id", "") for each in inside)
    statements = [each for each in inside if isinstance(each, ast.Import | ast.ImportFrom)]
    imports = dict(pair for statement in statements for pair in _imports_in(statement))
    return Uses(words, imports, tuple(dict.fromkeys(_chains_in(node))))


def _chains_in(node: ast.AST, local: frozenset[str] = frozenset()) -> Iterator[Chain]:
    """The names that the code reads from outside its functions."""
    if chain := _chain(node):
        if chain[0] not in local:
            yield chain
        return
    if isinstance(node, _FUNCTIONS):
        inside = list(ast.walk(node))
        declared = {name for each in inside if isinstance(each, ast.Global) for name in each.names}
        local |= {each.arg for each in inside if isinstance(each, ast.arg)} | set(_stored(node)) - declared
    for child in ast.iter_child_nodes(node):
        yield from _chains_in(child, local)


@lru_cache(maxsize=256)
def _parse(path: Path, lines: tuple[str, ...]) -> SourceFile | None:
    try:
        return SourceFile(path, lines)
    except (SyntaxError, ValueError):  # the file has been edited since it was imported, or never will be imported
        return None


def _descend(folder: Path, parts: Sequence[str]) -> Path | None:
    path = folder.joinpath(*parts)
    return next((each for each in (path / "__init__.py", Path(f"{path}.py"), path) if each.exists()), None)


def _top_level(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.If | ast.Try | ast.ExceptHandler):
            yield from _top_level(child)
        elif isinstance(child, ast.stmt):
            yield child


def _defined_by(statement: ast.stmt) -> set[str]:
    """The names that it assigns, and the containers that it fills."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    names = set(_stored(statement))
    for node in ast.walk(statement):
        if isinstance(node, ast.Subscript | ast.Attribute):
            is_filled = isinstance(node.ctx, ast.Store) or getattr(node, "attr", "") in _FILLING
            if is_filled and isinstance(node.value, ast.Name):
                names.add(node.value.id)
    return names


def _stored(node: ast.AST) -> Iterator[str]:
    return (each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store))


def _chain(node: ast.AST) -> Chain:
    if isinstance(node, ast.Attribute) and (start := _chain(node.value)):
        return (*start, node.attr)
    return (node.id,) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) else ()


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
