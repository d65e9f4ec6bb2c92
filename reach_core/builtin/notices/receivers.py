"""Who is owed each notice, and which worker sends it to them. A receiver is the label X of an `[escalation.X]`.

Workers may differ in their tables. A receiver that no live worker has may have been removed, or its worker may only be
restarting. So workers keep noting their receivers in the store, and one is given up only some time after its last note.
"""

from reach_core.extend import Host, every

_OWED_FOR = 3600
_NOTE_EVERY = 60


class Receivers:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._last_seen = host.records("notices")

    async def keep_noting(self) -> None:
        """A worker that serves only its own tasks is not expected back, so it notes nothing."""
        if self._host.takes_any_task and self._host.config.escalation:
            await every(_NOTE_EVERY, self._note)

    async def senders(self) -> dict[str, str]:
        """For each receiver, the oldest live worker that has it. The log stands in while no worker has any."""
        workers = sorted(await self._host.workers(), key=lambda worker: (worker.started_at, worker.id))
        senders = {label: worker.id for worker in reversed(workers) for label in worker.escalators}
        if workers and not senders:
            return {"log": workers[0].id}
        return senders

    async def seen_lately(self) -> set[str]:
        labels, since = await self._last_seen.names(), self._host.now() - _OWED_FOR
        times = await self._last_seen.get_many(labels)
        return {label for label, time in zip(labels, times, strict=True) if time and float(time) > since}

    async def _note(self) -> None:
        for label in self._host.config.escalation:
            await self._last_seen.put(label, b"%f" % self._host.now())
