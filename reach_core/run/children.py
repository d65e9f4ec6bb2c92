"""`ctx.call` and `ctx.ask`: making a child, or finding the one that an earlier run made, and waiting for it."""

import asyncio
from functools import partial
from typing import Any

from reach_core.agents.directory import AgentRef
from reach_core.calls.cancel import cancel_unless_ended
from reach_core.calls.commit import Commit
from reach_core.calls.connection import Verdict
from reach_core.calls.results import result_of
from reach_core.calls.watcher import Finished
from reach_core.config import Lane
from reach_core.errors import InvalidPayload, LimitExceeded
from reach_core.protocol.codec import codec_for, digest, fingerprint
from reach_core.protocol.codes import Code
from reach_core.protocol.inputs import digests
from reach_core.protocol.journal import Entry
from reach_core.protocol.records import Call
from reach_core.run.effect import Effect
from reach_core.run.kinds import CHILD, QUESTION
from reach_core.run.redo import reset
from reach_core.run.run import Run
from reach_core.run.slots import Wait


async def call(
    run: Run, agent: AgentRef, payload: Any, priority: Lane | None, key: str | None, timeout: float | None
) -> Any:
    destination = await run.find_agent(agent)
    name = destination.named.name
    data = destination.input.encode(payload, f"the input of {name}", run.runtime.config.limits)
    inputs = inputs_of(payload, data)
    former = partial(_as_in_format_1, key, payload, data) if run.has_journal else None
    effect: Effect[None] = Effect(run, CHILD, f"the call to {name}", inputs, key=key, format_1_identity=former)
    async with effect:
        while True:
            is_from_earlier_run = effect.ticket.entry.child is not None
            if not is_from_earlier_run:
                commit = _commit_for_child(run, effect)
                child = commit.start_child(run.call, destination, data, priority)
                _start(run, effect, commit, child, _deadline(run, timeout))
                del commit, child  # so that a long wait does not keep them in memory
            finished = await _await_child(run, effect, name)
            if finished.result is None:
                failure = _failure(effect, finished)
                break
            try:
                return result_of(agent, finished)
            except InvalidPayload as error:
                if not is_from_earlier_run:
                    raise
                await effect.mismatch(str(error))
    raise failure  # outside the effect, so that it is not copied into the entry: an operator may yet change it


async def ask(run: Run, question: str, output: Any, key: str | None, timeout: float | None) -> Any:
    codec, remark, deadline = codec_for(output), "", _deadline(run, timeout)
    while True:
        data = codec_for(str).encode(question + remark, "the question", run.runtime.config.limits)
        inputs = {"its text": digest(data)}
        former = partial(_as_in_format_1, key, data, data)
        effect: Effect[None] = Effect(run, QUESTION, "the question", inputs, key=key, format_1_identity=former)
        effect.ticket.on_abandoned = partial(_withdraw, run, effect)
        async with effect:
            while True:
                if not effect.ticket.entry.child:
                    commit = _commit_for_child(run, effect)
                    _start(run, effect, commit, commit.ask(run.call, data, codec.schema()), deadline)
                finished = await _await_child(run, effect, "an answer")
                if finished.outcome.code != Code.WITHDRAWN:
                    break
                reset(effect.ticket.entry)  # the attempt before this one was still withdrawing it, so ask anew
            failure = _failure(effect, finished) if finished.result is None else None
        effect.ticket.on_abandoned = None
        if failure:
            raise failure
        try:
            return codec.decode(finished.result or b"", "the last answer")
        except InvalidPayload as error:  # it fitted the schema, but not a validator
            remark, deadline = f"\n\n({error})", effect.ticket.entry.until


def inputs_of(payload: object, data: bytes) -> dict[str, str]:
    try:
        return digests({"payload": payload})
    except ValueError:  # only its own type knows how to serialise it
        return {"payload": digest(data)}


def too_many_calls(run: Run) -> LimitExceeded:
    return LimitExceeded(f"the task has more calls than limits.tree_calls = {run.runtime.config.limits.tree_calls:,}")


def _as_in_format_1(key: str | None, payload: object, data: bytes) -> tuple[str | None, str]:
    return key, fingerprint(payload, data)


def _deadline(run: Run, timeout: float | None) -> float:
    return 0 if timeout is None else run.runtime.connection.clock.after(timeout)


def _failure(effect: Effect[None], finished: Finished) -> Exception:
    ticket = effect.ticket
    if finished.outcome.code == Code.TIMED_OUT:
        ticket.error, ticket.timed_out = TimeoutError(f"{ticket.entry.target} is past its timeout"), True
    else:
        ticket.error, ticket.child_failed = finished.outcome.failure(), True
    if ticket.entry.seen_at != finished.outcome.at:
        ticket.entry.seen_at = finished.outcome.at
        effect.send(effect.commit())
    return ticket.error


async def _await_child(run: Run, effect: Effect[None], label: str) -> Finished:
    ticket, entry, journal, watcher = effect.ticket, effect.ticket.entry, run.replay.journal, run.runtime.watcher
    child, join, timer = entry.child or "", ticket.branch.join, None
    if finished := journal.finished_children.pop(child, None):
        return finished
    future = watcher.watch(run.call.task_id, child)
    if not ticket.is_new:
        watcher.check([child])  # it may have ended since the journal was read
    if entry.until:
        # The child's outcome alone says whether it was in time: of its result and this cancel, the first commit wins.
        timer = run.runtime.connection.clock.timer(entry.until)
        timer.add_done_callback(partial(_time_is_up, run, child))
    try:
        finished = await run.slot.wait(
            future, Wait(ticket.kind.wait, label, entry.until or None, child, join.path if join else None)
        )
    finally:
        watcher.forget(child, future)
        if timer:
            timer.cancel()
    journal.unfinished_children.discard(child)
    journal.ended_children += 1
    return finished


def _commit_for_child(run: Run, effect: Effect[None]) -> Commit:
    limits = run.runtime.config.limits
    if run.call.depth + 1 >= limits.tree_depth:
        raise LimitExceeded(f"the task is deeper than limits.tree_depth = {limits.tree_depth}")
    commit = effect.commit()
    commit.limit_calls(run.call.account, limits.tree_calls)
    return commit


def _start(run: Run, effect: Effect[None], commit: Commit, child: Call, deadline: float) -> None:
    entry = effect.ticket.entry
    entry.child, entry.until = child.message_id, deadline
    run.replay.journal.unfinished_children.add(child.message_id)
    effect.send(commit, partial(_check_start, run, entry))


def _check_start(run: Run, entry: Entry, verdict: Verdict) -> None:
    """If the store has refused to make the child, end the wait for it with the reason."""
    if verdict is None:
        return
    child, entry.child, journal = entry.child or "", None, run.replay.journal
    journal.unfinished_children.discard(child)
    journal.order.changed()  # the refused commit also held the latest events
    run.runtime.watcher.announce(child, verdict if isinstance(verdict, Exception) else too_many_calls(run))


def _time_is_up(run: Run, child: str, timer: asyncio.Future[None]) -> None:
    if not timer.cancelled():
        _cancel(run, child, Code.TIMED_OUT)


def _withdraw(run: Run, effect: Effect[None]) -> None:
    if question := effect.ticket.entry.child:
        _cancel(run, question, Code.WITHDRAWN)


def _cancel(run: Run, child: str, code: Code) -> None:
    reason = "its caller's timeout has passed" if code is Code.TIMED_OUT else "its asker no longer waits for it"

    async def once_stored() -> None:
        connection, by = run.runtime.connection, f"parent {run.call.message_id}"
        await connection.flush()  # the child's creation may still be on its way
        await connection.patiently(lambda: cancel_unless_ended(run.runtime, child, code, reason, by))

    run.runtime.connection.spawn(once_stored())
