"""Deletes a batch once it has ended, `retention` has passed since, and the core has deleted all its tasks.

It only deletes, so it works on a full store. The name goes first, after which nothing can add to the batch, and the
batch's record last, so that the next round finds whatever a crash has left.
"""

from reach_batch.batches import EVERY_BATCH, NAMES, STORED, Batch, read_batches
from reach_batch.rows import pages, read_tasks
from reach_core.extend import Host, keys
from reach_core.storage import AtMost, Change, Delete, Equals, Guard, Operation, Unindex


async def forget_old_batches(host: Host) -> None:
    for batch in await read_batches(host, await host.members(EVERY_BATCH)):
        if _is_due(batch) and await _remove_name(batch):
            await _delete(batch)


def _is_due(batch: Batch) -> bool:
    """A batch whose command died while it stored the rows has nothing more to wait for, either."""
    last_active = float(batch.record.get(keys.LAST_ENDED, batch.plan.created_at))
    is_old = last_active < batch.host.now() - batch.host.config.retention
    return is_old and (batch.has_ended or not batch.is_stored) and not int(batch.record.get(keys.SHARERS, 0))


async def _remove_name(batch: Batch) -> bool:
    """Returns `False` if the batch has come back to life since it was read."""
    name, id = batch.plan.name, batch.id.encode()
    if await batch.host.store.pick([(NAMES, name)]) != [id]:
        return True
    guards: list[Guard] = [Equals(NAMES, name, id), AtMost(batch.key, keys.SHARERS, 0)]
    guards += [Equals(batch.key, field, batch.record.get(field)) for field in (STORED, keys.LAST_ENDED)]
    return await batch.host.apply(Change(guards, [Delete(NAMES, [name])], []), urgent=False)


async def _delete(batch: Batch) -> None:
    for numbers in pages(0, batch.stored):
        rows = await read_tasks(batch, numbers)
        operations: list[Operation] = [Delete(batch.row_key(row.number)) for row in rows]
        operations += [Delete(keys.kept_outcome(row.task_id)) for row in rows if row.task_id]
        await batch.host.apply(Change([], operations, []), urgent=False)
    alarms = [keys.budget_alarm(batch.id), batch.failure_alarm]
    operations = [Delete(batch.key), Delete(keys.ALARMS, alarms), Unindex(EVERY_BATCH, batch.id)]
    await batch.host.apply(Change([], operations, []), urgent=False)
