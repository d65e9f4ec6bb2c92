"""The effects that only read the clock or the store: `ctx.now`, `ctx.sleep` and `ctx.results`."""

from datetime import UTC, datetime
from typing import Any

from reach_core.agents.directory import AgentRef
from reach_core.calls.clock import LONGEST_WAIT
from reach_core.calls.results import read_results
from reach_core.run.effect import Effect
from reach_core.run.kinds import RESULTS, SLEEP, TIME
from reach_core.run.run import Run


def without_input() -> tuple[None, str]:
    """How format 1 knew an effect that has neither key nor input."""
    return None, ""


async def now(run: Run) -> datetime:
    effect: Effect[float] = Effect(run, TIME, "the time", {})
    async with effect:
        if not effect.has_value:
            effect.set_value(run.runtime.connection.now())
            await effect.save()
        return datetime.fromtimestamp(effect.value, UTC)


async def sleep(run: Run, seconds: float) -> None:
    """A sleep has no input. It is known by its place in its branch, so its length may be computed afresh each time."""
    clock = run.runtime.connection.clock
    until = clock.after(seconds)
    seconds = float(min(seconds, LONGEST_WAIT))  # a subclass, such as tenacity passes, could not be stored
    async with Effect[None](run, SLEEP, "sleep", {}, format_1_identity=without_input) as effect:
        entry = effect.ticket.entry
        if not entry.until:
            entry.until, entry.state["seconds"] = until, seconds
            effect.send(effect.commit())
        elif run.standstill and run.standstill.is_lenient and entry.state.get("seconds", seconds) != seconds:
            # After an operator's action the agent may be on another path, where this place holds another sleep.
            entry.until += seconds - entry.state["seconds"]
            entry.state["seconds"] = seconds
            effect.send(effect.commit())
        await effect.sleep_until(entry.until, "the end of a sleep")


async def results(run: Run, agent: AgentRef) -> list[Any]:
    connection, call = run.runtime.connection, run.call
    name = (await run.find_agent(agent)).named.name
    effect: Effect[list[str]] = Effect(run, RESULTS, f"the results of {name}", {}, format_1_identity=without_input)
    async with effect:
        found = await connection.patiently(lambda: read_results(connection, call.task_id, agent))
        if not effect.has_value or effect.state.get("edition", 0) < call.edition:  # an operator may have changed them
            effect.set_value(list(found))
            effect.state["edition"] = call.edition
            await effect.save()
        return [found[id] for id in effect.value if id in found]
