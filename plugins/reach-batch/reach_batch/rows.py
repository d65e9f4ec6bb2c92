"""What has become of a batch's rows, read a page at a time."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import json

from reach_batch.batches import INPUT, TASK, Batch, Input
from reach_core import Conflict, NotFound, Reach, State
from reach_core.extend import Outcome, keys

PENDING = "pending"
"""The state of a row that is not a task yet."""

_PAGE = 200
_LOOKS = 5
"""How often a row is read that keeps ending and being retried between two reads."""


class RowTask(NamedTuple):
    number: int
    task_id: str | None
    outcome: Outcome | None
    result: bytes | None


class Standing(NamedTuple):
    state: str
    result: Any = None
    reason: str = ""


def pages(start: int, stop: int) -> Iterator[range]:
    return (range(first, min(first + _PAGE, stop)) for first in range(start, stop, _PAGE))


async def read_inputs(batch: Batch, numbers: Iterable[int]) -> list[Input]:
    found = await batch.host.store.pick([(batch.row_key(number), INPUT) for number in numbers])
    if not all(found):
        raise batch.gone()
    return [json.decode(row, type=Input) for row in found if row]


async def read_tasks(batch: Batch, numbers: Sequence[int], *, with_results: bool = False) -> list[RowTask]:
    store, fields = batch.host.store, [keys.OUTCOME, keys.RESULT] if with_results else [keys.OUTCOME]
    found = await store.pick([(batch.row_key(number), TASK) for number in numbers])
    task_ids = [id.decode() if id else None for id in found]
    kept = await store.read([keys.kept_outcome(id or "") for id in task_ids], fields)
    return [
        RowTask(
            number, id, json.decode(record[keys.OUTCOME], type=Outcome) if record else None, record.get(keys.RESULT)
        )
        for number, id, record in zip(numbers, task_ids, kept, strict=True)
    ]


async def open_tasks(batch: Batch, start: int = 0) -> AsyncIterator[list[str]]:
    """The ids of the rows' tasks that have not ended, from that row on."""
    for numbers in pages(start, batch.submitted):
        yield [row.task_id for row in await read_tasks(batch, numbers) if row.task_id and not row.outcome]


async def read_standings(reach: Reach, batch: Batch, numbers: Sequence[int]) -> list[Standing]:
    rows = await read_tasks(batch, numbers, with_results=True)
    return await asyncio.gather(*(_standing(reach, batch, row) for row in rows))


async def _standing(reach: Reach, batch: Batch, row: RowTask) -> Standing:
    for _ in range(_LOOKS):
        if row.outcome:
            return Standing(row.outcome.state, json.decode(row.result or b"null"), row.outcome.reason)
        if not row.task_id:
            return (
                Standing(State.CANCELLED, reason="the batch was cancelled") if batch.is_cancelled else Standing(PENDING)
            )
        with suppress(NotFound):
            if not (status := await reach.task(row.task_id).status()).ended_at:
                return Standing(status.state, reason=status.reason)
        [row] = await read_tasks(batch, [row.number], with_results=True)  # it has ended since it was read
    raise Conflict(f"row {row.number + 1} of batch {batch.plan.name} has neither a task nor an outcome in the store")
