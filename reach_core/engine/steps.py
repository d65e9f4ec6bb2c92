"""`ctx.step`: run a function once, and remember what it gave."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from reach_core.agents.agent import annotation_of
from reach_core.engine.activity import in_step
from reach_core.errors import InvalidPayload
from reach_core.protocol.codec import UNTYPED, codec_for, digest

if TYPE_CHECKING:
    from reach_core.engine.run import Run


async def step(run: Run, bound: partial[Any], key: str | None, output: Any) -> Any:
    function = bound.func  # `partial` flattens, so this is the function inside the user's own partial too
    name = getattr(function, "__qualname__", type(function).__qualname__)
    codec = codec_for(annotation_of(function, "return") if output is UNTYPED else output)
    what = f"the result of step {name}"
    try:
        inputs = digest([bound.args, bound.keywords, _captured(function, run.service.agent.function), _own(function)])
    except ValueError as error:
        if key is None:
            raise InvalidPayload(
                f"step {name} has an argument without a JSON form, so it needs key=: {error}"
            ) from None
        inputs = ""

    if key is None and (state := _state(function)):  # as with a key, it counts only after an operator's edit
        key, inputs = inputs, inputs + state
    entry = await run.journal.match(f"step {name}", inputs, key)
    if entry.value is not None:
        return codec.decode(entry.value, what)
    async with run.activity.working():
        try:
            data = codec.encode(await _perform(run, bound), what, run.runtime.config.limits)
            value = codec.decode(data, what)
        except BaseException:
            # Without a value the entry still matches, so a replay knows this input and tries it again.
            run.write(run.commit(), entry)
            run.journal.offer(entry, first=True)
            run.pins += 1  # should the agent catch this and go on, mere unloading must not run the step again
            raise
        entry.value, entry.edition = data.decode(), run.call.edition
        await run.record(run.commit(), entry)
    return value


async def _perform(run: Run, bound: partial[Any]) -> Any:
    token = in_step.set(True)
    try:
        result = bound() if inspect.iscoroutinefunction(bound) else await run.worker.threads.run(bound)
        return await result if inspect.isawaitable(result) else result
    finally:
        in_step.reset(token)


def _own(function: Callable[..., Any]) -> object:
    """What tells apart steps of one name: the words in a lambda, or the path or text that a method is called on."""
    if inspect.isfunction(function) and function.__name__ == "<lambda>":
        code = function.__code__
        return [code.co_names, [repr(c) for c in code.co_consts if isinstance(c, str | int | float)]]
    receiver = getattr(function, "__self__", None)
    return str(receiver) if isinstance(receiver, PurePath | str) else None


def _state(function: Callable[..., Any]) -> str:
    """The digest of the model or dataclass whose method this is, as in `ctx.step(order.charge)`."""
    receiver = getattr(function, "__self__", None)
    if hasattr(receiver, "__pydantic_fields_set__") or hasattr(receiver, "__dataclass_fields__"):
        with suppress(ValueError):
            return digest(receiver)
    return ""


def _captured(function: Callable[..., Any], agent: Any) -> dict[str, str]:
    """The agent's local variables that a lambda or inner function uses. They are its input as much as arguments are."""
    code, agent_code = getattr(function, "__code__", None), getattr(inspect.unwrap(agent), "__code__", None)
    if not code or not agent_code:
        return {}
    if code.co_name != "<lambda>" and not code.co_qualname.startswith(f"{agent_code.co_qualname}.<locals>"):
        return {}
    found = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if name not in agent_code.co_freevars:
            with suppress(ValueError):  # a client, a lock, the context
                found[name] = digest(cell.cell_contents)
    for position, default in enumerate(function.__defaults__ or ()):
        with suppress(ValueError):
            found[str(position)] = digest(default)
    return found
