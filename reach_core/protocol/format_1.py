"""Journals that were written in storage format 1.

Their entries have no order, and one digest for the whole input. Each is brought up to date when a replay matches it.
The digests here must stay exactly as they are.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from typing import Any

from reach_core.protocol.codec import digest
from reach_core.protocol.journal import Entry
from reach_core.protocol.records import Call, encode


def read(entry: Entry) -> None:
    """Give an entry's fields the meanings that they have today."""
    if entry.target == "sleep":
        entry.branch = entry.branch.partition(" ")[0]  # its length followed
    elif entry.target == "gather":
        entry.state = {"edition": entry.edition}
        parent, _, number = entry.branch.rpartition("/")  # the parent's path was written twice
        entry.branch = f"{parent[: len(parent) // 2]}/{number}"
    elif entry.target.startswith("the results of ") and entry.value is not None:
        entry.value, entry.state = encode(entry.value.split()).decode(), {"edition": entry.edition}
    elif entry.target == "model answer":
        entry.state = {"failures": entry.failures, "problem": entry.problem, "feedback": entry.feedback}
        entry.state |= {"next_try": entry.until, "edition": entry.edition}
        entry.value = entry.value and encode(entry.value).decode()
        entry.redo = "on_retry"


def upgrade(entry: Entry, asked: Entry) -> None:
    entry.kind, entry.inputs, entry.key, entry.if_unmatched = asked.kind, asked.inputs, asked.key, asked.if_unmatched
    entry.changed = asked.changed
    entry.digest, entry.failures, entry.problem, entry.feedback = "", 0, "", ""


def is_owed(entry: Entry, call: Call) -> bool:
    """Whether it would be wrong to start new work on this entry's target before the entry is matched."""
    if entry.kind or entry.edition != call.edition:
        return False
    return bool(entry.child) or (entry.target.startswith("step ") and entry.value is not None)


def step_identity(bound: partial[Any], key: str | None, agent: Any) -> tuple[str | None, str]:
    function, inputs = bound.func, ""
    with suppress(ValueError):
        inputs = digest([bound.args, bound.keywords, _captured(function, agent), _own(function)])
    receiver = getattr(function, "__self__", None)
    if key is None and (hasattr(receiver, "__pydantic_fields_set__") or hasattr(receiver, "__dataclass_fields__")):
        with suppress(ValueError):
            return inputs, inputs + digest(receiver)
    return key, inputs


def _own(function: Callable[..., Any]) -> object:
    if inspect.isfunction(function) and function.__name__ == "<lambda>":
        code = function.__code__
        return [code.co_names, [repr(c) for c in code.co_consts if isinstance(c, str | int | float)]]
    receiver = getattr(function, "__self__", None)
    return str(receiver) if isinstance(receiver, PurePath | str) else None


def _captured(function: Callable[..., Any], agent: Any) -> dict[str, str]:
    code, agent_code = getattr(function, "__code__", None), getattr(inspect.unwrap(agent), "__code__", None)
    if not code or not agent_code:
        return {}
    if code.co_name != "<lambda>" and not code.co_qualname.startswith(f"{agent_code.co_qualname}.<locals>"):
        return {}
    found = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if name not in agent_code.co_freevars:
            with suppress(ValueError):
                found[name] = digest(cell.cell_contents)
    for position, default in enumerate(function.__defaults__ or ()):
        with suppress(ValueError):
            found[str(position)] = digest(default)
    return found
