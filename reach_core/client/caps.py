"""Replacing the caps of a task, or of a pool of tasks."""

from reach_core.calls.connection import Connection
from reach_core.calls.spending import Spending
from reach_core.calls.stored import load, load_task
from reach_core.errors import UsageError
from reach_core.protocol import keys
from reach_core.protocol.codes import Code
from reach_core.protocol.records import Account, Call


def as_fields(max_tokens: int | None, max_cost: float | None) -> dict[str, bytes]:
    """Those that are given, as an account's record has them."""
    caps = {keys.MAX_TOKENS: max_tokens, keys.MAX_COST: max_cost}
    return {field: str(cap).encode() for field, cap in caps.items() if cap is not None}


async def account_to_raise(connection: Connection, call: Call) -> Account:
    """The call's pool if only that is at a cap. Otherwise its task's account, with a cap of each kind that it has."""
    if call.pool and [await is_overspent(connection, account) for account in call.accounts] == [False, True]:
        return call.pool
    calls = [stored.call for stored in await load_task(connection, call.task_id)]
    return Account(call.account, max(each.max_tokens or 0 for each in calls), max(each.max_cost or 0 for each in calls))


async def check_caps(connection: Connection, account: Account, max_tokens: int | None, max_cost: float | None) -> None:
    """Refuse a cap that would never apply, or would stop its calls again at once."""
    spent = await _spending(connection, account)
    for kind, cap, used, is_capped in (
        ("token", max_tokens, spent.tokens, account.max_tokens),
        ("cost", max_cost, spent.cost, account.max_cost),
    ):
        if cap is None:
            continue
        if not is_capped:
            raise UsageError(f"{account.title or 'this task'} has no {kind} cap to replace")
        if not cap > used:  # unlike `<=`, this also refuses NaN
            who = account.title or "the task"
            raise UsageError(f"the new {kind} cap must be above the {used:,} that {who} has already used")


async def stopped_by(connection: Connection, account: Account) -> list[str]:
    """The calls in review that the account's caps have stopped. For a pool, not those at a cap of their own."""
    parked = [stored.call for stored in await load(connection, await connection.members(keys.REVIEW))]
    at_a_cap = [call for call in parked if call.history[-1].code == Code.BUDGET]
    return [
        call.message_id
        for call in at_a_cap
        if call.account == account.id or (call.pool == account and not await is_overspent(connection, call.accounts[0]))
    ]


async def is_overspent(connection: Connection, account: Account) -> bool:
    is_capped = account.max_tokens or account.max_cost
    return bool(is_capped and (await _spending(connection, account)).overspent(account))


async def _spending(connection: Connection, account: Account) -> Spending:
    [record] = await connection.store.read([keys.call(account.id)], Spending.FIELDS)
    return Spending.from_record(record)
