"""From a file to a stored batch: a new one, or the one that the same order has started before."""

import asyncio
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated
from uuid import uuid4

from pydantic import AfterValidator, Field, PositiveInt
from reach_tables import layout_for

from reach_batch.batches import Batch, Plan, create_unless_named, store_rows
from reach_batch.matching import has_same_rows
from reach_batch.source import Source
from reach_core import Lane, Reach, UsageError
from reach_core.cli import Intake, count, say
from reach_core.extend import Account, Host

_NAME = re.compile(r"\w[\w.:+-]{0,99}")


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError("use up to 100 letters, digits, '_', '.', ':', '+' or '-', as in nightly-2027-01-31")
    return name


@dataclass(frozen=True, kw_only=True)
class Order:
    """What `reach batch run` is given."""

    agent: str
    file: Path
    name: Annotated[str, AfterValidator(check_name)]
    column: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    priority: Lane | None = None
    max_tokens: PositiveInt | None = None
    max_cost: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None


async def start(reach: Reach, order: Order, *, say: Callable[[str], object] = say) -> Batch:
    """Raises `UsageError`, and changes nothing, if a row is bad or the name belongs to a batch of other rows."""
    intake = await Intake.of(reach, order.agent)
    with tempfile.TemporaryFile() as spool:
        source = Source(intake, layout_for(intake.schema, intake.parameter, order.column), spool)
        await asyncio.to_thread(source.read, order.file, sheet=order.sheet, encoding=order.encoding)
        say(f"Read {count(source.rows, 'row')} of {source.description}.")
        plan = Plan(
            name=order.name,
            agent=order.agent,
            column=order.column,
            priority=order.priority,
            pool=Account(f"batch-{uuid4().hex}", order.max_tokens, order.max_cost, f"batch {order.name}"),
            header=source.header,
            rows=source.rows,
            digest=source.digest,
            created_at=await reach.overview.now(),
        )
        batch = await create_unless_named(Host(reach), plan)
        await _refuse_another(batch, plan, source)
        if batch.plan != plan:
            say(f"Batch {order.name} has been started before: rows that have ended do not run again.")
            await _resume(batch, order)
        return await store_rows(batch, source)


async def _resume(batch: Batch, order: Order) -> None:
    """A cap that the batch has, or began with, changes nothing. So repeating the first command undoes no raise."""
    first, raised = batch.plan.pool, batch.spending
    await batch.host.resume_pool(
        first,
        max_tokens=None if order.max_tokens in (first.max_tokens, raised.max_tokens) else order.max_tokens,
        max_cost=None if order.max_cost in (first.max_cost, raised.max_cost) else order.max_cost,
    )


async def _refuse_another(batch: Batch, wanted: Plan, source: Source) -> None:
    stored = batch.plan
    if stored.agent != wanted.agent:
        difference = f"for the agent {stored.agent}"
    elif stored.column != wanted.column:
        difference = f"with --column {stored.column}" if stored.column else "without --column"
    elif not await has_same_rows(batch, source):
        difference = "with other rows than this file has"
    else:
        return
    raise UsageError(
        f"batch {stored.name} was started {difference}: give another --name, "
        f"or go on with it as it is with `reach batch resume {stored.name}`"
    )
