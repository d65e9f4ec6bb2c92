"""Reads from a function's source which of the things that outlast a call it changes."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

Function = ast.FunctionDef | ast.AsyncFunctionDef
SYS = "sys.argv or a standard stream"
"""Stands for what the whole process has only one of."""

_IN_SYS = {"sys.argv", "sys.stdin", "sys.stdout", "sys.stderr"}
_REDIRECTIONS = {"redirect_stdout", "redirect_stderr"}
_CHANGING_METHODS = {
    *("append", "appendleft", "extend", "insert", "add", "update", "setdefault"),
    *("clear", "pop", "popleft", "popitem", "remove", "discard", "sort", "reverse"),
    *("write", "writelines", "writerow", "writerows", "truncate"),
}


@dataclass
class Surroundings:
    """The names around a function."""

    own: set[str]
    """Those of objects that the project's code has made."""
    empty: set[str]
    """Containers that begin empty, and so are there to be filled."""
    libraries: set[str]
    is_kept: bool
    """Whether the module keeps an instance of the function's class, or the closures that the function makes."""


def changes_by(function: Function, around: Surroundings) -> Iterator[tuple[str, int]]:
    """Each name whose value it changes, with the line."""
    declaration = (ast.Global, ast.Nonlocal) if around.is_kept else ast.Global
    declared = {name for node in ast.walk(function) if isinstance(node, declaration) for name in node.names}
    local = assigned_in(function) | {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)}
    shared = (around.own - local) | declared | _with_container_as_default(function) | {"cls"}
    if around.is_kept and function.name != "__init__":
        shared.add("self")
    libraries, empty = around.libraries - local, around.empty - local
    made_once = set(filter(None, map(_made_on_first_use, ast.walk(function))))

    for node in ast.walk(function):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()) if name in declared and node not in made_once:
                yield name, node.lineno
            case ast.Name(name) | ast.Attribute(attr=name) if name in _REDIRECTIONS:
                yield SYS, node.lineno
            case ast.Attribute(ctx=ast.Store()) if ast.unparse(node) in _IN_SYS:
                yield SYS, node.lineno
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                if (name := _owner(node)) in shared | libraries and not ast.unparse(node).startswith("sys."):
                    yield name, node.lineno
            case ast.Attribute(attr=method) if method in _CHANGING_METHODS:
                # In a library, such a name is usually a function, as `os.remove` is.
                if (name := _owner(node)) in shared or ast.unparse(node.value) in ("os.environ", "environ"):
                    yield name, node.lineno
            case ast.Call() | ast.Assign():
                yield from ((name, node.lineno) for name in _handed_on(node) if name in empty)


def assigned_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}


def is_empty_container(value: ast.expr | None) -> bool:
    match value:
        case ast.List([]) | ast.Dict([]):
            return True
        case ast.Call(ast.Name(kind) | ast.Attribute(attr=kind), arguments):
            is_container = kind in ("list", "dict", "set", "deque", "Counter", "OrderedDict", "StringIO", "BytesIO")
            return kind == "defaultdict" or (is_container and not arguments and not value.keywords)
    return False


def _with_container_as_default(function: Function) -> set[str]:
    """Python makes a default once, for all calls."""
    given = function.args
    defaults = [
        *zip(reversed(given.posonlyargs + given.args), reversed(given.defaults), strict=False),
        *zip(given.kwonlyargs, given.kw_defaults, strict=True),
    ]
    return {parameter.arg for parameter, default in defaults if is_empty_container(default)}


def _made_on_first_use(node: ast.AST) -> ast.expr | None:
    """The target in `if client is None: client = ...`. It never changes again, and making it twice does no harm."""
    match node:
        case ast.If(test, [ast.Assign([ast.Name(name) as target])], []):
            return target if ast.unparse(test) == f"{name} is None" else None
    return None


def _handed_on(node: ast.Call | ast.Assign) -> list[str]:
    """The names whose values get another name here, under which they may be changed."""
    values = [node.value] if isinstance(node, ast.Assign) else [*node.args, *(each.value for each in node.keywords)]
    return [value.id for value in values if isinstance(value, ast.Name)]


def _owner(node: ast.expr) -> str:
    """The `a` of `a.b[c].d`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
