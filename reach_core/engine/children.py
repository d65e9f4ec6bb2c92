"""Making a child, or finding the one that an earlier run made, and waiting for it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from reach_core.agents.directory import AgentRef
from reach_core.config import Lane
from reach_core.engine.activity import Wait
from reach_core.engine.commit import Commit
from reach_core.engine.outcomes import Ending
from reach_core.engine.results import result_of
from reach_core.engine.session import resolve
from reach_core.errors import InvalidPayload, LimitExceeded
from reach_core.protocol import keys
from reach_core.protocol.codec import codec_for, digest, fingerprint
from reach_core.protocol.records import PERSON, Call, Entry, Move
from reach_core.protocol.states import State
from reach_core.storage import AtMost

if TYPE_CHECKING:
    from reach_core.engine.run import Run


async def call(run: Run, agent: AgentRef, payload: Any, priority: Lane | None, key: str | None) -> Any:
    target = await run.worker.resolve(agent)
    name = target.named.name
    data = target.input.encode(payload, f"the input of {name}", run.runtime.config.limits)

    def create(commit: Commit) -> Call:
        child = commit.new_call(target, priority, run.call)
        commit.create(child, data, run.call.agent)
        commit.dispatch(child)
        return child

    entry = await run.journal.match(f"the call to {name}", fingerprint(payload, data), key)
    return result_of(agent, await _await_child(run, entry, create, Wait("children", name)))


async def ask(run: Run, question: str, output: Any, key: str | None) -> Any:
    """A question is a child that starts in review, so each has its own id and its own answer."""
    codec, asker, complaint = codec_for(output), run.call, ""
    while True:
        data = codec_for(str).encode(question + complaint, "the question", run.runtime.config.limits)

        def create(commit: Commit, data: bytes = data) -> Call:
            id, history = run.runtime.session.new_id(), [Move(State.CREATED, commit.now)]
            child = Call(id, asker.task_id, asker.message_id, PERSON, asker.lane, commit.now, id, PERSON, history)
            child.caller_queue, child.depth = keys.queue(asker.agent, asker.lane), asker.depth + 1
            child.answer_schema = codec.schema()
            commit.create(child, data, asker.agent)
            commit.review(child, "question", f"{asker.agent} has a question")
            return child

        entry = await run.journal.match("the question", digest(data), key)
        ending = await _await_child(run, entry, create, Wait("person", "an answer"))
        if ending.result is None:
            raise ending.outcome.failure()
        try:
            return codec.decode(ending.result, "the last answer")
        except InvalidPayload as error:  # it fitted the schema, but not a validator
            complaint = f"\n\n({error})"


async def _await_child(run: Run, entry: Entry, create: Callable[[Commit], Call], wait: Wait) -> Ending:
    journal, outcomes = run.journal, run.runtime.outcomes
    # Kept after an operator's action: so its result still counts, and a later failure is its own news.
    if entry.child and entry.edition < max(run.call.retried_in, run.call.changed_in):
        entry.edition = run.call.edition
        run.write(run.commit(), entry)
    if entry.child and (ending := journal.endings.pop(entry.child, None)):
        return ending
    if entry.child:
        future = outcomes.watch(run.call.task_id, entry.child)
        outcomes.check([entry.child])
    else:
        future = _start(run, entry, create)
    assert entry.child
    wait.child = entry.child
    try:
        ending = await run.activity.wait(future, wait)
    finally:
        outcomes.forget(entry.child, future)
    journal.ended_children += 1
    return ending


def _start(run: Run, entry: Entry, create: Callable[[Commit], Call]) -> asyncio.Future[Ending]:
    parent, limits, journal = run.call, run.runtime.config.limits, run.journal
    if parent.depth + 1 >= limits.tree_depth:
        raise LimitExceeded(f"the task is deeper than limits.tree_depth = {limits.tree_depth}")
    commit = run.commit()
    commit.change.guards.append(AtMost(keys.call(parent.task_id), keys.CALLS, limits.tree_calls - 2))
    entry.child = create(commit).message_id
    journal.children += 1
    future = run.runtime.outcomes.watch(parent.task_id, entry.child)

    def settled(outcome: int | Exception | None) -> None:
        if outcome is not None:
            journal.children -= 1
            too_many = f"the task has more calls than limits.tree_calls = {limits.tree_calls:,}"
            resolve(future, outcome if isinstance(outcome, Exception) else LimitExceeded(too_many))

    run.write(commit, entry, settled)
    return future
