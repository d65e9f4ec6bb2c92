"""Finds the state that a function keeps in modules, where calls that run at once would mix theirs up.

It reads the source, and imports nothing. It follows the names in the function to their definitions in the same file,
and reads the whole of each helper module beside it that those use. In doubt, as with a cache, it finds state.
"""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from reach_gateway.changes import SYS, Function, Surroundings, assigned_in, changes_by, is_empty_container

_Import = ast.Import | ast.ImportFrom
Variable = tuple[Path | None, str]
"""A file and a name in it. `_ANY_NAME` is for a change from another file, and `None` for the process itself."""
_ANY_NAME = "*"


@dataclass
class State:
    used: set[Variable] = field(default_factory=lambda: {(None, SYS)})
    """What a function reads or changes."""
    changed: dict[Variable, str] = field(default_factory=dict)
    """What it changes, each with its place, as in "rows at job.py:12"."""


def state_of(name: str, file: Path, folder: Path) -> State:
    """That of the top-level function or object of this name."""
    pending: list[tuple[Path, str | None]] = [(file, name)]
    state, seen = State(), {file}
    for path, start in pending:  # the list grows as it is read
        try:
            module = _Module(path, folder)
        except (OSError, SyntaxError, ValueError):  # importing it will say what is wrong
            continue
        statements = module.reached_from(start) if start else module.statements
        state.used |= {(path, each) for each in (_ANY_NAME, *_names_in(statements))}
        for changed, line in module.changes_in(statements):
            for variable in module.variables_behind(changed):
                state.used.add(variable)
                state.changed.setdefault(variable, f"{changed} at {path.name}:{line}")
        helpers = module.helpers_of(statements) - seen
        seen |= helpers
        pending += [(helper, None) for helper in sorted(helpers)]
    return state


def file_of(module: str, folder: Path) -> Path | None:
    path = folder.joinpath(*module.split("."))
    return next((file for file in (path / "__init__.py", Path(f"{path}.py")) if file.is_file()), None)


class _Module:
    def __init__(self, path: Path, folder: Path) -> None:
        self._path = path
        self._folder = folder
        self.statements = list(_top_level(ast.parse(path.read_bytes())))
        self._imports = [node for node in _nodes(self.statements) if isinstance(node, _Import)]

    def reached_from(self, name: str) -> list[ast.stmt]:
        """The statements that define the name, and those that define the names in them."""
        definitions = [(statement, _bound_by(statement)) for statement in self.statements]
        names, reached = {name}, dict[ast.stmt, None]()
        while new := [each for each, bound in definitions if each not in reached and bound & (names | {"*"})]:
            reached |= dict.fromkeys(new)
            names |= _names_in(new)
        return list(reached)

    def helpers_of(self, statements: Iterable[ast.stmt]) -> set[Path]:
        """The files of the folder that these statements import."""
        return {file for node in _nodes(statements) if isinstance(node, _Import) for file in self._imported_by(node)}

    def changes_in(self, statements: list[ast.stmt]) -> Iterator[tuple[str, int]]:
        """The module-level names that the functions among these statements change, each with its line."""
        own = {name for each in (*self.statements, *self._imports) if self._is_own(each) for name in _bound_by(each)}
        libraries = {name for each in self._imports for name in _bound_by(each)} - own
        assignments = [statement for statement in statements if isinstance(statement, ast.Assign | ast.AnnAssign)]
        empty = {name for each in assignments if is_empty_container(each.value) for name in _bound_by(each)}
        decorators = [each for node in _nodes(statements) for each in getattr(node, "decorator_list", ())]
        called_on_import = _names_in([*assignments, *decorators])
        classes = {statement.name for statement in statements if isinstance(statement, ast.ClassDef)}
        for function in _nodes(statements):
            if isinstance(function, Function):
                makers = {function.name} if function in statements else classes
                yield from changes_by(function, Surroundings(own, empty, libraries, bool(makers & called_on_import)))

    def variables_behind(self, name: str) -> list[Variable]:
        if name == SYS:
            return [(None, SYS)]
        helpers = self.helpers_of([each for each in self._imports if name in _bound_by(each)])
        return [(helper, _ANY_NAME) for helper in helpers] or [(self._path, name)]

    def _is_own(self, statement: ast.stmt) -> bool:
        """False for the import of a library."""
        return not isinstance(statement, _Import) or any(self._imported_by(statement))

    def _imported_by(self, statement: _Import) -> Iterator[Path]:
        modules, folder = [alias.name for alias in statement.names], self._folder
        if isinstance(statement, ast.ImportFrom):
            if statement.module:
                modules = [statement.module, *(f"{statement.module}.{name}" for name in modules)]
            if statement.level:
                folder = self._path.parent.joinpath(*[".."] * (statement.level - 1)).resolve()
        return filter(None, (file_of(module, folder) for module in modules))


def _top_level(node: ast.AST) -> Iterator[ast.stmt]:
    """A module's statements, with those inside an `if` or a `try`, but for its `__main__` block."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.If) and "__main__" in ast.unparse(child.test):
            continue
        if isinstance(child, ast.If | ast.Try | ast.ExceptHandler):
            yield from _top_level(child)
        elif isinstance(child, ast.Import):  # `import os, helper` may mix a library with the folder's own
            yield from (ast.Import([alias]) for alias in child.names)
        elif isinstance(child, ast.stmt):
            yield child


def _bound_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, Function | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, _Import):
        return {alias.asname or alias.name.partition(".")[0] for alias in statement.names}
    return assigned_in(statement)


def _names_in(trees: Iterable[ast.AST]) -> set[str]:
    return {node.id for node in _nodes(trees) if isinstance(node, ast.Name)}


def _nodes(trees: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (node for tree in trees for node in ast.walk(tree))
