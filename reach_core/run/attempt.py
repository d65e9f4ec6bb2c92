"""Calls the agent's function, and turns what it returns or raises into the call's next move."""

import asyncio
import inspect
from collections.abc import Callable
from contextvars import Context as Variables
from functools import partial
from typing import Any

from structlog.contextvars import bind_contextvars

from reach_core.agents.agent import Handoff
from reach_core.calls.commit import Commit
from reach_core.calls.interceptor import NoResult, Result
from reach_core.errors import CallFailed, Failure, InvalidPayload, LimitExceeded
from reach_core.protocol.codes import Code
from reach_core.protocol.envelope import PROTOCOL_VERSION, read_envelope
from reach_core.protocol.records import Traceback
from reach_core.protocol.states import State
from reach_core.run.branches import running_context
from reach_core.run.context import Context
from reach_core.run.handoff import pass_on
from reach_core.run.retries import backoff, format_traceback, is_bug, summarise
from reach_core.run.run import Run
from reach_core.run.ticket import Ticket

_UNDONE = (
    "It then ran steps or children to clean up, so its earlier results may no longer hold. "
    "Retry with --from-start to do everything again, or with --keep if they still hold"
)


def start(run: Run, request: bytes, *, record_start: bool = False) -> None:
    """Run the call in a task of its own. With `record_start`, the store hears of that before the agent begins."""
    run.task = asyncio.Task(_attempt(run, [request], record_start), context=Variables())


async def _attempt(run: Run, request: list[bytes], record_start: bool) -> None:
    """`request` is in a list so that its bytes can be freed while the agent runs."""
    call = run.call
    bind_contextvars(task_id=call.task_id, message_id=call.message_id, agent_name=call.agent)
    if call.labels:
        bind_contextvars(labels=call.labels)
    try:
        if not run.slot.running_since:
            await run.slot.get_slot()
        if call.is_undone:
            return run.give_up(Code.UNDONE, f"Its last attempt failed. {_UNDONE}")
        if call.is_under_way:
            return run.give_up(Code.INTERRUPTED, "it was cut off, and is not repeatable: a retry starts it again")
        if run.has_journal:  # first, so that a call that fails on its payload still knows which children to cancel
            await run.load_journal()
        if (interceptor := run.runtime.interceptor) and (ending := await interceptor.before_call(call)):
            return await _end_without_running(run, ending)
        if not (function := _bind(run, request.pop())):
            return None
        if run.occupancy:
            await run.occupancy.begin(run.writer)
        if record_start or not run.options.repeatable:
            call.is_under_way = not run.options.repeatable
            commit = run.writer.commit()
            commit.save(call)
            await run.writer.store(commit)
        value = await (function() if run.agent.is_async else _in_thread(run, function))
        del function  # and with it the payload
        if run.writer.has_published:
            await run.writer.confirm_events()
        await _succeed(run, value)
    except BaseException as error:
        if run.is_stopped:
            return None
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
            run.hand_back()  # the loop is shutting down
            raise
        run.conclude(partial(_fail, run, error), awaits=partial(_is_worth_awaiting, error), succeeded=False)


def _bind(run: Run, data: bytes) -> Callable[[], Any] | None:
    agent, request = run.agent, read_envelope(data)
    if request.protocol_version > PROTOCOL_VERSION:
        run.give_up(Code.PROTOCOL, f"its sender speaks protocol {request.protocol_version}: upgrade the workers")
        return None
    interceptor = run.runtime.interceptor
    running_context.set(context := interceptor.make_context(run.call, run) if interceptor else Context(run))
    arguments, named = [context] if agent.takes_context else [], {}
    if parameter := agent.parameter:
        payload = bytes(request.payload)
        if payload != b"null" or parameter.default is parameter.empty:
            try:
                value = agent.input.decode(payload, f"the input of {agent.name}")
            except InvalidPayload as error:
                if not run.is_redeployed:
                    raise
                run.diverge(f"it began under another version of {agent.name}, and now {error}")
                return None
            if parameter.kind is parameter.KEYWORD_ONLY:
                named[parameter.name] = value
            else:
                arguments.append(value)
    assert agent.function
    return partial(agent.function, *arguments, **named)


async def _in_thread(run: Run, function: Callable[[], Any]) -> Any:
    result = await run.in_thread(function)
    return await result if inspect.isawaitable(result) else result


async def _succeed(run: Run, value: Any) -> None:
    call = run.call
    if run.standstill and (reason := run.standstill.reason_if_ended_early("the agent returned too early")):
        run.diverge(reason)
        return
    if isinstance(value, Handoff) or call.route:
        write = await pass_on(run, value)
    else:
        result = run.agent.output.encode(value, f"the result of {call.agent}", run.runtime.config.limits)
        write = partial(Commit.complete, call=call, result=result)
    run.conclude(partial(_complete, run, write), awaits=_is_wanted_step, succeeded=True)


async def _end_without_running(run: Run, ending: Result | NoResult) -> None:
    call = run.call
    if isinstance(ending, NoResult):
        by = "an interceptor" if ending.state is State.CANCELLED else None
        _complete(run, lambda commit: commit.abort(call, ending.state, ending.code, ending.reason, by=by))
    elif route := ending.handoff + call.route:
        destination = await run.runtime.directory.next_on_route(route[0])
        _complete(run, lambda commit: commit.hand_off(call, ending.data, destination, route[1:], None))
    else:
        _complete(run, lambda commit: commit.complete(call, ending.data))


def _complete(run: Run, write: Callable[[Commit], None]) -> None:
    commit = run.stop()
    run.call.is_under_way = False
    write(commit)
    run.send_last(commit)


def _is_wanted_step(ticket: Ticket) -> bool:
    return ticket.kind.has_consequences and not ticket.is_abandoned


def _is_worth_awaiting(error: BaseException, ticket: Ticket) -> bool:
    """Work that finishes now need not be done again. But a step that has just timed out may hang for good."""
    return not (ticket.is_abandoned and isinstance(error, TimeoutError))


def _fail(run: Run, raised: BaseException) -> None:
    error = raised
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    call, standstill, reason = run.call, run.standstill, summarise(error)
    is_final = isinstance(error, CallFailed | Failure) or is_bug(error)
    divergence = standstill and is_final and standstill.reason_if_ended_early(f"the agent raised {reason}")
    commit = run.stop()
    call.is_under_way = False
    if not isinstance(error, CallFailed | InvalidPayload | LimitExceeded):
        commit.note(call, Traceback(at=commit.now, text=format_traceback(error)))
    if divergence:  # an earlier run got past this point, so the call is not failed for good
        commit.review(call, Code.REPLAY, divergence)
    else:
        run.mark_for_retry(commit, raised)
        if is_final:
            _end_for_good(run, commit, error, reason)
        else:
            _retry_or_give_up(run, commit, reason)
    run.send_last(commit)


def _end_for_good(run: Run, commit: Commit, error: BaseException, reason: str) -> None:
    call = run.call
    if isinstance(error, CallFailed) and error.code == Code.DISCARDED:
        # A discarded child cannot be retried, so this call is named as the one where the failure began.
        commit.abort(call, State.FAILED, Code.CHILD_FAILED, str(error))
    elif isinstance(error, CallFailed):
        commit.abort(call, State.FAILED, Code.CHILD_FAILED, error.reason, cause=(error.message_id, error.agent))
    elif isinstance(error, Failure):
        commit.abort(call, State.FAILED, Code.FAILURE, str(error))
    elif isinstance(error, InvalidPayload) and run.is_redeployed:
        commit.review(call, Code.REPLAY, f"it began under another version of {call.agent}, and now {error}")
    elif isinstance(error, InvalidPayload | LimitExceeded):
        commit.abort(call, State.FAILED, Code.INVALID, str(error))
    else:
        commit.abort(call, State.FAILED, Code.BUG, reason)


def _retry_or_give_up(run: Run, commit: Commit, reason: str) -> None:
    call, options = run.call, run.options
    call.failures += 1
    has_retries = call.failures <= options.retries
    if not has_retries and options.on_exhausted == "fail":
        commit.abort(call, State.FAILED, Code.EXHAUSTED, reason)
    elif call.is_undone:
        commit.review(call, Code.UNDONE, f"{reason[:1000]}. {_UNDONE}")
    elif has_retries:
        commit.suspend(call, Code.ERROR, reason, until=commit.now + backoff(options, call.failures))
    else:
        commit.review(call, Code.EXHAUSTED, reason)
