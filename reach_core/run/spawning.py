"""`ctx.spawn`: start a task of its own, once."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from reach_core.agents.directory import AgentRef
from reach_core.config import Lane, check_lane
from reach_core.protocol.placement import check_labels, check_placement
from reach_core.protocol.records import Remark
from reach_core.run.children import inputs_of, too_many_calls
from reach_core.run.effect import Effect
from reach_core.run.kinds import SPAWN
from reach_core.run.run import Run


async def spawn(
    run: Run,
    agent: AgentRef,
    payload: Any,
    *,
    priority: Lane | None = None,
    key: str | None = None,
    session: str | None = None,
    at: datetime | None = None,
    labels: Mapping[str, str] | None = None,
) -> str:
    """The time is no part of its input, so that may be computed afresh on each run."""
    call, limits, destination = run.call, run.runtime.config.limits, await run.find_agent(agent)
    name, own_labels = destination.named.name, check_labels(labels)
    placement = check_placement(session, at, call.labels | own_labels, limits)
    data = destination.input.encode(payload, f"the input of {name}", limits)
    inputs = inputs_of(payload, data) | {f"label {label}": value for label, value in own_labels.items()}
    if placement.session:
        inputs["session"] = placement.session
    effect: Effect[str] = Effect(run, SPAWN, f"the task for {name}", inputs, key=key)
    async with effect:
        if not effect.has_value:
            async with effect.working():
                commit = effect.commit()
                commit.limit_calls(call.account, limits.tree_calls)
                task_id = commit.spawn(call, destination, data, check_lane(priority), placement).task_id
                commit.note(call, Remark(at=commit.now, target=effect.ticket.entry.target, text=f"spawned {task_id}"))
                effect.set_value(task_id)
                if not await effect.try_to_store(commit):
                    raise too_many_calls(run)
        return effect.value
