"""A task's spending against its caps. Both are kept in its account, which spawned tasks share."""

from __future__ import annotations

from typing import ClassVar

from msgspec import Struct, structs

from reach_core.calls.connection import Connection
from reach_core.protocol import keys
from reach_core.protocol.records import Account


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

    def overspent(self, account: Account) -> str | None:
        """The reason for review, if the account has reached one of its caps."""
        who, per = (account.title, "") if account.title else ("the task", "_per_task")
        if account.max_tokens and self.tokens >= (cap := self.max_tokens or account.max_tokens):
            return f"{who} has used {self.tokens:,} tokens of max_tokens{per} = {cap:,.0f}: retry with --max-tokens"
        if account.max_cost and self.cost >= (cap := self.max_cost or account.max_cost):
            return f"{who} has cost {self.cost:g} of max_cost{per} = {cap:g}: retry with --max-cost"
        if account.max_cost and self.is_unpriced:
            return f"max_cost{per} cannot be kept: give record_usage a cost=, or tokens and a model= that has prices"
        return None


async def read_spending(connection: Connection, account: str) -> Spending:
    await connection.flush()  # what this worker has just spent may still be on its way
    [record] = await connection.read([keys.call(account)], Spending.FIELDS)
    return Spending.from_record(record)
