"""New spending caps for a task. One that would stop the call again at once, or never apply, is refused."""

from reach_core import Reach, UsageError


async def check_caps(reach: Reach, message_id: str, max_tokens: int | None, max_cost: float | None) -> None:
    if not max_tokens and not max_cost:
        return
    call = (await reach.call(message_id)).call
    trace = await reach.task(call.task_id).trace()
    for kind, cap, used, is_capped in [
        ("token", max_tokens, trace.usage.tokens, any(each.max_tokens for each in trace.calls)),
        ("cost", max_cost, trace.usage.cost or 0, any(each.max_cost for each in trace.calls)),
    ]:
        if cap and not is_capped:
            raise UsageError(f"this task has no {kind} cap to replace")
        if cap and cap <= used:
            raise UsageError(f"the new {kind} cap must be above the {used:,} that the task has already used")
