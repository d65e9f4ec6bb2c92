"""A task's spending against its caps. Both are kept on the task's first call."""

from reach_core.calls.connection import Connection
from reach_core.protocol import keys
from reach_core.protocol.records import Call


async def overspent(connection: Connection, call: Call) -> str | None:
    """The reason for review, if the task has reached a cap that this call obeys."""
    if not call.max_tokens and not call.max_cost:
        return None
    await connection.flush()  # what this worker has just spent may still be on its way
    fields = [keys.TOKENS, keys.COST, keys.MAX_TOKENS, keys.MAX_COST]
    [record] = await connection.read([keys.call(call.task_id)], fields)
    tokens, cost = int(record.get(keys.TOKENS, 0)), int(record.get(keys.COST, 0)) / 1e9
    if call.max_tokens and tokens >= (cap := float(record.get(keys.MAX_TOKENS, call.max_tokens))):
        return f"the task has used {tokens:,} tokens of max_tokens_per_task = {cap:,.0f}: retry with --max-tokens"
    if call.max_cost and cost >= (cap := float(record.get(keys.MAX_COST, call.max_cost))):
        return f"the task has cost {cost:g} of max_cost_per_task = {cap:g}: retry with --max-cost"
    return None
