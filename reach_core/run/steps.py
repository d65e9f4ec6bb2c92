"""`ctx.step`: run a function once, and record what it returned or raised.

A step runs in a task of its own. When a sibling's exception cancels the branch that awaits it, the attempt is about to
end, and a step that is cut off then would run again. So the step is stopped only if the agent goes on without it.
"""

import asyncio
import inspect
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any

from reach_core.agents.agent import annotation_of
from reach_core.errors import InvalidPayload, UsageError
from reach_core.models.completer import Completer
from reach_core.protocol import exceptions, format_1
from reach_core.protocol.codec import UNTYPED, codec_for
from reach_core.protocol.inputs import Captured, arguments_of
from reach_core.protocol.journal import Entry
from reach_core.protocol.usage import Usage
from reach_core.run.effect import Effect
from reach_core.run.kinds import STEP
from reach_core.run.run import Run
from reach_core.run.ticket import Ticket

running_step: ContextVar[Entry | None] = ContextVar("reach_step", default=None)
step_usage: ContextVar[list[Usage] | None] = ContextVar("reach_step_usage", default=None)
"""What the running step has recorded with `ctx.record_usage`."""
_remembered_annotation_of = lru_cache(maxsize=1024)(annotation_of)


async def step(run: Run, bound: partial[Any], key: str | None, output: Any) -> Any:
    function = bound.func  # `partial` flattens, so this is the function inside the user's own partial too
    name = getattr(function, "__qualname__", type(function).__qualname__)
    if key is not None or output is not UNTYPED:
        _refuse_own_parameters(bound, name, {"key": key is not None, "output": output is not UNTYPED})
    codec = codec_for(_result_type(function) if output is UNTYPED else output, role="step")
    captured = Captured(function, run.resources)
    try:
        inputs = arguments_of(bound, run.resources) | captured.digests
    except ValueError as error:
        if key is None:
            message = f"step {name} has an argument without a JSON form, so it needs key=: {error}"
            raise InvalidPayload(message) from None
        inputs = captured.digests

    former = partial(format_1.step_identity, bound, key, run.agent.function) if run.has_journal else None
    effect: Effect[Any] = Effect(run, STEP, f"step {name}", inputs, key=key, codec=codec, format_1_identity=former)
    effect.ticket.asked.changed = captured.containers
    carry_out = _carry_out_within_caps if run.call.is_capped else _carry_out
    async with effect:
        if effect.has_value:
            return effect.value
        if run.tree.others or not inspect.iscoroutinefunction(function):
            task = asyncio.Task(carry_out(run, effect, bound, captured))
            run.keep(task)
            raised = await asyncio.shield(task)
        else:  # no sibling can cancel it, so it needs no task
            raised = await carry_out(run, effect, bound, captured)
        if raised is not None:
            raise raised
        return effect.value


async def _carry_out_within_caps(
    run: Run, effect: Effect[Any], bound: partial[Any], captured: Captured
) -> BaseException | None:
    # By its code, which tells one lambda from another, and is the same for every closure of one function.
    function = run.call.agent, effect.ticket.entry.target, getattr(bound.func, "__code__", None)
    recorded: list[Usage] = []
    token = step_usage.set(recorded)
    try:
        async with run.runtime.service(Completer).admit_step(effect, function, recorded):
            return await _carry_out(run, effect, bound, captured)
    finally:
        step_usage.reset(token)


async def _carry_out(run: Run, effect: Effect[Any], bound: partial[Any], captured: Captured) -> BaseException | None:
    """Run the step and record it. Its exception is returned, since `SystemExit` in a task would stop the loop."""
    ticket, entry = effect.ticket, effect.ticket.entry
    raised: BaseException | None = None
    async with effect.working():
        await effect.stop_if_overspent()
        token = running_step.set(entry)
        try:
            effect.set_value(await _call(run, ticket, bound))
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                run.replay.journal.step_keys.note(entry)
                raise
            raised = RuntimeError("the step awaited something that was cancelled")
            raised.__cause__ = error
        except GeneratorExit:
            raise
        except BaseException as error:
            raised = error
        finally:
            ticket.on_abandoned = None
            running_step.reset(token)
        if ticket.is_void:
            run.replay.journal.step_keys.note(entry)
            effect.clear_value()
            raise asyncio.CancelledError
        commit = effect.commit()
        if raised is not None:
            entry.error = exceptions.to_record(raised)
        elif run.call.deaths:  # a call that still gets steps done is not what kills its workers
            run.call.deaths = 0
            commit.save(run.call)
        if captured.digests:
            entry.changed = captured.changed()
        run.replay.journal.step_keys.note(entry)
        await effect.store(commit)
    return raised


async def _call(run: Run, ticket: Ticket, bound: partial[Any]) -> Any:
    if inspect.iscoroutinefunction(bound):
        result = bound()
    else:
        # A thread cannot be stopped. If the agent goes on without it, it runs on without a slot, and is recorded.
        ticket.on_abandoned = partial(_let_run_on, run, ticket)
        result = await run.in_thread(bound)
    if not inspect.isawaitable(result):
        return result
    if task := asyncio.current_task():
        ticket.on_abandoned = task.cancel
        if ticket.is_abandoned:
            task.cancel()
    return await result


def _let_run_on(run: Run, ticket: Ticket) -> None:
    run.replay.journal.step_keys.note(ticket.entry)
    run.end_work(ticket)


def _result_type(function: Any) -> Any:
    """Resolving an annotation is slow, so it is remembered for the functions that a module defines once."""
    if inspect.isfunction(function) and "<" not in function.__qualname__:
        return _remembered_annotation_of(function, "return")
    return annotation_of(function, "return")


def _refuse_own_parameters(bound: partial[Any], name: str, given: dict[str, bool]) -> None:
    """`ctx.step` takes `key=` and `output=` itself, so a function's parameter of that name would go unfilled."""
    unfilled: dict[str, inspect.Parameter] = {}
    with suppress(ValueError, TypeError):  # some built-in functions have no signature
        unfilled = dict(inspect.signature(bound).parameters)
    for word in given:
        parameter = unfilled.get(word)
        if given[word] and parameter and word not in bound.keywords and parameter.kind in _BY_NAME:
            raise UsageError(
                f"{word}= is an option of ctx.step, and {name} has a parameter of that name too. "
                f"Give the function its own with ctx.step(functools.partial({name}, {word}=...), ...)"
            )


_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
