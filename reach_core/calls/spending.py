"""A task's spending against its caps. Both are kept in its account, which spawned tasks share."""

from __future__ import annotations

from typing import ClassVar

from msgspec import Struct, structs

from reach_core.calls.connection import Connection
from reach_core.protocol import keys
from reach_core.protocol.records import Call


class Spending(Struct, frozen=True, kw_only=True):
    """What has been charged to a task. Its caps are `None` until an operator replaces those of its calls."""

    FIELDS: ClassVar = (keys.TOKENS, keys.COST, keys.MAX_TOKENS, keys.MAX_COST, keys.STEPS_SPEND, keys.UNPRICED)

    tokens: int
    cost: float
    max_tokens: float | None
    max_cost: float | None
    steps_spend: bool
    """Whether some of it came from `ctx.record_usage`."""
    is_unpriced: bool
    """Whether usage was recorded without a cost, since an operator last retried one of the task's calls."""

    @classmethod
    def from_record(cls, record: dict[str, bytes]) -> Spending:
        """`record` holds the `FIELDS` of the account's record."""
        return cls(
            tokens=int(record.get(keys.TOKENS, 0)),
            cost=int(record.get(keys.COST, 0)) / 1e9,
            max_tokens=float(record[keys.MAX_TOKENS]) if keys.MAX_TOKENS in record else None,
            max_cost=float(record[keys.MAX_COST]) if keys.MAX_COST in record else None,
            steps_spend=keys.STEPS_SPEND in record,
            is_unpriced=keys.UNPRICED in record,
        )

    def plus(self, tokens: int, cost: float) -> Spending:
        return structs.replace(self, tokens=self.tokens + tokens, cost=self.cost + cost)

    def overspent(self, call: Call) -> str | None:
        """The reason for review, if the task has reached a cap that this call obeys."""
        tokens, cost = self.tokens, self.cost
        if call.max_tokens and tokens >= (cap := self.max_tokens or call.max_tokens):
            return f"the task has used {tokens:,} tokens of max_tokens_per_task = {cap:,.0f}: retry with --max-tokens"
        if call.max_cost and cost >= (cap := self.max_cost or call.max_cost):
            return f"the task has cost {cost:g} of max_cost_per_task = {cap:g}: retry with --max-cost"
        if call.max_cost and self.is_unpriced:
            return "max_cost_per_task cannot be kept: give record_usage a cost=, or tokens and a model= that has prices"
        return None


async def read_spending(connection: Connection, account: str) -> Spending:
    await connection.flush()  # what this worker has just spent may still be on its way
    [record] = await connection.read([keys.call(account)], Spending.FIELDS)
    return Spending.from_record(record)
