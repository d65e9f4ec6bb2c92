"""Finds out whether a function keeps state in its module, where calls that run at once would mix theirs up.

It reads the source, and imports nothing. It follows the names in the function to their definitions in the same file,
and reads the whole of each helper module beside it that those use. In doubt, as with a cache, it finds state.
"""

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path

_CHANGING_METHODS = {
    *("append", "appendleft", "extend", "insert", "add", "update", "setdefault"),
    *("clear", "pop", "popleft", "popitem", "remove", "discard", "sort", "reverse"),
}
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Import = ast.Import | ast.ImportFrom


def state_kept_by(name: str, file: Path, folder: Path) -> str | None:
    """Where the top-level function or object of this name changes a module's state, as "rows at job.py:12"."""
    pending: list[tuple[Path, str | None]] = [(file, name)]
    seen = {file}
    for path, start in pending:  # the list grows as it is read
        try:
            module = _Module(path, folder)
        except (OSError, SyntaxError, ValueError):  # importing it will say what is wrong
            continue
        statements = module.reached_from(start) if start else module.statements
        for changed, line in module.changes_in(statements):
            return f"{changed} at {path.name}:{line}"
        helpers = module.helpers_of(statements) - seen
        seen |= helpers
        pending += [(helper, None) for helper in sorted(helpers)]
    return None


def file_of(module: str, folder: Path) -> Path | None:
    path = folder.joinpath(*module.split("."))
    return next((file for file in (path / "__init__.py", Path(f"{path}.py")) if file.is_file()), None)


class _Module:
    def __init__(self, path: Path, folder: Path) -> None:
        self._path = path
        self._folder = folder
        self.statements = list(_top_level(ast.parse(path.read_bytes())))

    def reached_from(self, name: str) -> list[ast.stmt]:
        """The statements that define the name, and those that define the names in them."""
        definitions = [(statement, _bound_by(statement)) for statement in self.statements]
        names, reached = {name}, dict[ast.stmt, None]()
        while new := [each for each, bound in definitions if each not in reached and bound & (names | {"*"})]:
            reached |= dict.fromkeys(new)
            names |= {node.id for node in _nodes(new) if isinstance(node, ast.Name)}
        return list(reached)

    def helpers_of(self, statements: list[ast.stmt]) -> set[Path]:
        """The files of the folder that these statements import."""
        return {file for node in _nodes(statements) if isinstance(node, _Import) for file in self._imported_by(node)}

    def changes_in(self, statements: list[ast.stmt]) -> Iterator[tuple[str, int]]:
        """The module-level names that the functions among these statements change, each with its line."""
        shared = {name for statement in self.statements if self._is_own(statement) for name in _bound_by(statement)}
        classes = {statement.name for statement in statements if isinstance(statement, ast.ClassDef)}
        assignments = [statement for statement in statements if isinstance(statement, ast.Assign | ast.AnnAssign)]
        has_instance = any(isinstance(node, ast.Name) and node.id in classes for node in _nodes(assignments))
        for function in _nodes(statements):
            if isinstance(function, _Function):
                names = shared - _local_to(function)
                if has_instance and function.name != "__init__":
                    names |= {"self"}
                yield from _changes(function, names)

    def _is_own(self, statement: ast.stmt) -> bool:
        """False for the import of a library, so that `os.remove` is not taken for a change to a container."""
        return not isinstance(statement, _Import) or any(self._imported_by(statement))

    def _imported_by(self, statement: _Import) -> Iterator[Path]:
        modules, folder = [alias.name for alias in statement.names], self._folder
        if isinstance(statement, ast.ImportFrom):
            if statement.module:
                modules = [statement.module, *(f"{statement.module}.{name}" for name in modules)]
            if statement.level:
                folder = self._path.parent.joinpath(*[".."] * (statement.level - 1)).resolve()
        return filter(None, (file_of(module, folder) for module in modules))


def _changes(function: _Function, shared: set[str]) -> Iterator[tuple[str, int]]:
    declared = {name for node in ast.walk(function) if isinstance(node, ast.Global) for name in node.names}
    for node in ast.walk(function):
        if isinstance(node, ast.Name) and node.id in declared and not isinstance(node.ctx, ast.Load):
            yield node.id, node.lineno
        elif isinstance(node, ast.Attribute | ast.Subscript):
            is_change = not isinstance(node.ctx, ast.Load) or getattr(node, "attr", "") in _CHANGING_METHODS
            owner = node.value
            while isinstance(owner, ast.Attribute | ast.Subscript):
                owner = owner.value
            if is_change and isinstance(owner, ast.Name) and owner.id in shared | declared:
                yield owner.id, node.lineno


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
    if isinstance(statement, _Function | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, _Import):
        return {alias.asname or alias.name.partition(".")[0] for alias in statement.names}
    return _assigned_in(statement)


def _local_to(function: _Function) -> set[str]:
    return _assigned_in(function) | {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)}


def _assigned_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}


def _nodes(statements: Iterable[ast.stmt]) -> Iterator[ast.AST]:
    return (node for statement in statements for node in ast.walk(statement))
