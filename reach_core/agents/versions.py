"""An agent's version: a fingerprint of its source, the module-level text that it reads, its options and its model.

Every process must arrive at the same version. So a constant, helper or class counts by the source that defines it, and
not by its value, which may hold a process id or the order of a set. A value counts too where the source cannot show it:
prose that comes from a file, the environment or a library.

Only digests are kept, since a constant may be a secret.
"""

import ast
import inspect
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from pathlib import Path
from string import Template
from types import ModuleType
from typing import Any

from pydantic import BaseModel

from reach_core.agents import definitions
from reach_core.agents.agent import Agent
from reach_core.agents.definitions import Chain, Imported, SourceFile
from reach_core.config import LANES, Config, Lane
from reach_core.protocol.codec import digest, storable

_READS_OUTSIDE = frozenset({"environ", "getenv", "load", "open", "read", "read_bytes", "read_text", "safe_load"})
_VARIES = frozenset(
    {"now", "today", "utcnow", "time", "getpid", "gethostname", "platform", "random", "secrets", "uuid1", "uuid4"}
)
_DEEPEST = 5

_Namespace = Mapping[str, Any]


def describe_versions(agent: Agent[Any, Any], config: Config) -> dict[Lane, dict[str, Any]]:
    """What each lane's version is a fingerprint of. A model's URL is left out, since it may hold a secret."""
    text = _Reader(agent.implementation).digests()
    described = {}
    for lane in LANES:
        options = config.options(agent.name, agent.options, lane)
        model = config.models.get(options.model, {})
        described[lane] = {
            "source": agent.source,
            "settings": options.model_dump(mode="json", exclude={"version"}),
            "model": {key: model[key] for key in ("adapter", "model", "max_output_tokens") if key in model},
        }
        if text:
            described[lane]["text"] = text
    return described


def name_version(chosen: str | None, description: Mapping[str, Any]) -> str:
    """`chosen` is the agent's `version` option."""
    return (chosen or digest(description)[:8]).replace("|", "/")


def versions_of(agent: Agent[Any, Any], config: Config) -> dict[Lane, str]:
    """The version that a worker with this configuration gives the agent's calls, in each lane."""
    return {
        lane: name_version(config.options(agent.name, agent.options, lane).version, description)
        for lane, description in describe_versions(agent, config).items()
    }


class _Reader:
    """Follows the names in a function to their definitions, and the names in those, through the project's own files.

    The methods that follow a name return the identifiers in all the code behind it, which say how its value is made.
    """

    def __init__(self, function: object) -> None:
        self._found: defaultdict[str, set[str]] = defaultdict(set)
        self._words: dict[tuple[Path, Chain], set[str]] = {}
        self._files: dict[Path, SourceFile | None] = {}
        self._functions: list[object] = []
        self._package: Path | None = None
        with suppress(RecursionError):  # a chain of hundreds of helpers counts as far as it could be followed
            self._read_function(function)

    def digests(self) -> dict[str, str]:
        return {name: digest(sorted(map(storable, texts)))[:8] for name, texts in sorted(self._found.items())}

    def _read_function(self, function: Any) -> None:
        if isinstance(function, partial):
            self._add_prose("its arguments", [function.args, function.keywords])
            function = function.func
        owner = getattr(function, "__self__", None) if inspect.isroutine(function) else function
        function = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
        if not hasattr(function, "__code__") or function in self._functions:
            return
        self._functions.append(function)
        code, namespace = function.__code__, function.__globals__
        path = Path(code.co_filename)
        self._package = self._package or definitions.package_of(path)
        if not self._is_own(path):
            return
        file = self._file(path)
        if not file or not (node := file.function_at(code.co_firstlineno)):  # typed at a prompt
            for name in code.co_names:
                self._add_prose(name, value if isinstance(value := namespace.get(name), str) else None)
            return
        if len(self._functions) > 1 and isinstance(node, ast.stmt):  # the first is the agent's own source
            self._found[f"{file.name}.{code.co_name}"].add(file.text_of(node))
        self._read_code(file, node, namespace)
        if owner is not None:  # the method reaches the rest of its class through `self`
            self._follow(path, (code.co_qualname.partition(".")[0],), namespace)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable has no value yet
                if inspect.isfunction(cell.cell_contents):
                    self._read_function(cell.cell_contents)
                elif isinstance(cell.cell_contents, str):
                    self._add_prose(name, cell.cell_contents)

    def _read_code(self, file: SourceFile, node: ast.AST, namespace: _Namespace) -> set[str]:
        own_words, imports, chains = definitions.uses_in(node)
        words = set(own_words)
        for chain in chains:
            if chain[0] in imports:  # which has run in some processes and not in others, so no value is looked at
                words |= self._follow_import(file, imports[chain[0]], chain[1:], has_run=False)
            else:
                words |= self._follow(file.path, chain, namespace)
        return words

    def _follow(self, path: Path, chain: Chain, namespace: _Namespace) -> set[str]:
        """`namespace` holds the module's values, or is empty if it may not have been imported."""
        if not chain or isinstance(namespace.get(chain[0]), Agent):  # another agent has a version of its own
            return set()
        if (path, chain) not in self._words:
            self._words[path, chain] = set()  # for definitions that refer to each other
            self._words[path, chain] = self._read_definition(path, chain, namespace)
        return self._words[path, chain]

    def _read_definition(self, path: Path, chain: Chain, namespace: _Namespace) -> set[str]:
        name, value = chain[0], namespace.get(chain[0])
        if not self._is_own(path):
            self._add_prose(name, value if isinstance(value, str) else None)
            return set()
        words: set[str] = set()
        file = self._file(path)
        if file:
            statements, imports = file.statements.get(name, []), file.imports.get(name, [])
            for statement in statements:
                self._found[f"{file.name}.{name}"].add(file.text_of(statement))
                words |= self._read_code(file, statement, namespace)
            for imported in imports:
                words |= self._follow_import(file, imported, chain[1:], has_run=bool(namespace))
            for imported in () if statements or imports else file.imports.get("*", ()):
                words |= self._follow_import(file, imported, chain, has_run=bool(namespace))
            if statements and _is_steady(value, statements, words):
                self._add_prose(f"{file.name}.{name}", value)
        if not words and (inner := definitions.submodule(path, name)):
            words = self._follow(inner, chain[1:], vars(value) if isinstance(value, ModuleType) else {})
        return words

    def _follow_import(self, file: SourceFile, imported: Imported, rest: Chain, *, has_run: bool) -> set[str]:
        if not (path := file.find(imported)):
            return set()
        chain = imported.chain + rest
        namespace = _namespace_at(path) if has_run else {}
        if chain or not self._is_own(path) or not (module := self._file(path)):
            return self._follow(path, chain, namespace)
        # The module itself is passed on, as to `getattr`, so any of its names may be read.
        return set().union(*(self._follow(path, (name,), namespace) for name in module.statements))

    def _file(self, path: Path) -> SourceFile | None:
        if path not in self._files:
            self._files[path] = definitions.source_file(path)
        return self._files[path]

    def _is_own(self, path: Path) -> bool:
        return path.is_relative_to(self._package or path) or not definitions.is_installed(path)

    def _add_prose(self, name: str, value: object) -> None:
        if texts := list(_prose_in(value, _DEEPEST)):
            self._found[name].add("\0".join(texts))


def _is_steady(value: object, statements: list[ast.stmt], words: set[str]) -> bool:
    """Whether the value may say more than its source, and is the same in every process."""
    if all(isinstance(getattr(statement, "value", None), ast.Constant) for statement in statements):
        return isinstance(value, str)
    return not words.isdisjoint(_READS_OUTSIDE) and words.isdisjoint(_VARIES)


def _namespace_at(path: Path) -> _Namespace:
    """The values of the imported module that has this file."""
    parts = (path.parent if path.stem == "__init__" else path.with_suffix("")).parts
    for start in reversed(range(len(parts))):
        module = sys.modules.get(".".join(parts[start:]))
        if module and vars(module).get("__file__") == str(path):
            return vars(module)
    return {}


def _prose_in(value: object, depth: int) -> Iterator[str]:
    """Text of more than one word. That leaves out the keys, hosts and URLs that differ from machine to machine."""
    if isinstance(value, str):
        if len(value.split(maxsplit=1)) > 1 or not value.isascii():
            yield value
    elif depth and isinstance(value, dict | list | tuple):
        for item in list(value.values() if isinstance(value, dict) else value):
            yield from _prose_in(item, depth - 1)
    elif depth and (isinstance(value, Template | BaseModel) or is_dataclass(type(value))):
        yield from _prose_in(getattr(value, "__dict__", None), depth - 1)
