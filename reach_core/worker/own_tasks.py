"""Serving some tasks and no others, as `reach run` does.

Their calls wait in the same queues as all others, so any worker may take them, and nothing needs undoing if this one
stops. But this worker claims by key, and names only keys that it knows to be its own. It learns of them in two ways:

- From its own commits, at once. A commit that is fenced by one of its claims queues only calls of that claim's task,
  and the new tasks that it spawns, which are left to others.
- From a *survey*, which reads its tasks' calls. That finds whatever else has been queued: by other workers, operators,
  a takeover or an expiry.

Neither tells for sure that a key is ready, since a guard may fail or another worker be first. The store decides that.
"""

import asyncio
import heapq
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from reach_core.calls.commit import Commit
from reach_core.calls.connection import Connection
from reach_core.calls.stored import Stored, load
from reach_core.protocol import keys
from reach_core.protocol.records import Call
from reach_core.protocol.states import State
from reach_core.storage import LEASE, Change, Enqueue, Equals, Operation, Put, Reply, Want, When
from reach_core.worker.claiming import Claiming, Taker
from reach_core.worker.served import ServedAgent

_SPARE_KEYS = 16
"""A want names so many more keys than it has room for, as some will not be ready."""
_QUEUED_STATES = (State.DISPATCHED, State.SUSPENDED)
_PAGE = 500
_SCANS_AT_ONCE = 8
_SURVEY_WITHOUT_HINT_AFTER = 1
_REST_PER_CALL = 0.0004
"""A survey is followed by a rest in proportion to what it read, so surveys take a fixed share of the time."""


class OwnTasks(Claiming):
    """The claiming of a worker that serves only these tasks."""

    def __init__(
        self, connection: Connection, agents: Iterable[ServedAgent], taker: Taker, task_ids: Iterable[str]
    ) -> None:
        super().__init__(connection, agents, taker)
        self._task_ids = dict.fromkeys(task_ids)
        self._candidates: dict[str, OrderedDict[str, None]] = defaultdict(OrderedDict)
        """By queue, the keys that may be ready, oldest first."""
        self._delayed: list[tuple[float, str, str]] = []
        """A heap of due times, each with its queue and key."""
        self._named: list[list[tuple[str, str]]] = []
        """For each want of the batch in flight, its keys, each after the queue whose candidate it was."""
        self._unheld: set[str] = set()
        """The ids of the unfinished calls that no worker had at the last survey."""
        self._survey_due = asyncio.Event()
        self._used_queues: set[str] = set()
        """Those that its tasks' calls have been in, served here or not."""
        self._has_used_another = asyncio.Event()

    def add(self, task_id: str) -> None:
        self._task_ids[task_id] = None
        self._survey_due.set()

    def add_new(self, task_id: str, commit: Commit) -> None:
        """Add a task before the commit that creates it is sent, so that the same round trip can claim it."""
        self._task_ids[task_id] = None
        commit.put(keys.call(task_id), keys.SERVED_BY, self._connection.owner.encode())

    async def first_call(self, prefixes: tuple[str, ...]) -> None:
        """Return once a call of these tasks has been in a queue whose name has one of these prefixes."""
        while not any(queue.startswith(prefixes) for queue in self._used_queues):
            self._has_used_another.clear()
            await self._has_used_another.wait()

    def may_reload(self, message_id: str) -> bool:
        return message_id in self._unheld

    # Claiming.

    def hear(self, topics: Sequence[str]) -> None:
        if not self._served.keys().isdisjoint(topics):
            self._survey_due.set()
        super().hear(topics)

    def wants(self, changes: Sequence[Change]) -> list[Want] | None:
        self.ready &= {keys.JOBS}
        self.ready.update(queue for queue, candidates in self._candidates.items() if candidates)
        wants = super().wants(changes)
        return wants and [want if keys.JOBS in want.queues else self._by_key(want) for want in wants]

    def receive(self, reply: Reply) -> None:
        claimed = {claim.key for claim in reply.claims}
        for named in self._named:
            # Keys are tried in order, so those after the last claim may not have been.
            if any(key in claimed for _, key in named):
                for queue, key in reversed(named):
                    if key in claimed:
                        break
                    self._candidates[queue][key] = None
                    self._candidates[queue].move_to_end(key, last=False)
        self._named.clear()
        while self._delayed and self._delayed[0][0] <= reply.now:
            _, queue, key = heapq.heappop(self._delayed)
            self._expect(queue, key)
        super().receive(reply)

    def _note_queued(self, changes: Sequence[Change]) -> None:
        for change in changes:
            is_own = self._is_fenced_by_own_claim(change)
            for step in _enqueues(change.operations):
                if step.queue == keys.JOBS:
                    self.ready.add(keys.JOBS)
                elif (is_own and not self._takes_new(step.queue)) or self._is_own_task(step.key):
                    if step.not_before:
                        heapq.heappush(self._delayed, (step.not_before, step.queue, step.key))
                    else:
                        self._expect(step.queue, step.key)

    def _is_own_task(self, key: str) -> bool:
        return key.removeprefix(keys.call("")) in self._task_ids

    def _takes_new(self, queue: str) -> bool:
        return queue in self._served and self._served[queue].queues[queue][1]

    def _is_fenced_by_own_claim(self, change: Change) -> bool:
        match change.guards:
            case [Equals(field=field, value=bytes(token)), *_] if field == LEASE:
                return token.startswith(f"{self._connection.owner}:".encode())
        return False

    def _expect(self, queue: str, key: str) -> None:
        if queue not in self._used_queues:
            self._used_queues.add(queue)
            self._has_used_another.set()
        if queue in self._served:
            self._candidates[queue][key] = None
            self.ready.add(queue)

    def _by_key(self, want: Want) -> Want:
        named: list[tuple[str, str]] = []
        for queue in want.queues:
            candidates = self._candidates[queue]
            while candidates and len(named) < want.count + _SPARE_KEYS:
                key, _ = candidates.popitem(last=False)
                named.append((queue, key))
        self._named.append(named)
        # All of the agent's queues, since a call's record does not say which one it is in.
        queues = list(self._served[want.queues[0]].queues)
        return Want(queues, want.count, [key for _, key in named])

    # Surveying.

    async def survey(self) -> None:
        """Look once for calls that nobody holds, and return when it is time to look again."""
        self._survey_due.clear()
        task_ids = list(self._task_ids)
        unheld: set[str] = set()
        indexes: list[str] = []
        async for firsts in self._read(task_ids):
            unfinished = [first for first in firsts if keys.OUTCOME not in first.record]
            for ended in (first for first in firsts if keys.OUTCOME in first.record):
                del self._task_ids[ended.call.task_id]  # or the surveys of a server would grow without end
            self._sign(unfinished)
            unheld.update(self._expect_unheld(unfinished))
            indexes += [keys.calls_of(first.call.task_id) for first in unfinished if keys.CALLS in first.record]
        later_ids = await self._members(indexes)
        async for calls in self._read(later_ids):
            unheld.update(self._expect_unheld(calls))
        self._unheld = unheld

        await asyncio.sleep((len(task_ids) + len(later_ids)) * _REST_PER_CALL)
        with suppress(TimeoutError):
            async with asyncio.timeout(_SURVEY_WITHOUT_HINT_AFTER):
                await self._survey_due.wait()

    async def _read(self, ids: list[str]) -> AsyncIterator[list[Stored]]:
        for start in range(0, len(ids), _PAGE):
            yield await load(self._connection, ids[start : start + _PAGE])

    async def _members(self, indexes: list[str]) -> list[str]:
        found: list[str] = []
        for start in range(0, len(indexes), _SCANS_AT_ONCE):
            scans = map(self._connection.members, indexes[start : start + _SCANS_AT_ONCE])
            found += chain.from_iterable(await asyncio.gather(*scans))
        return found

    def _expect_unheld(self, calls: list[Stored]) -> list[str]:
        """Make candidates of the calls that may be in a queue, and return their ids."""
        unheld = [each.call for each in calls if LEASE not in each.record and each.call.state in _QUEUED_STATES]
        for call in unheld:
            self._expect(keys.queue(call.agent, call.lane, new=_is_new(call)), keys.call(call.message_id))
        self.wake()
        return [call.message_id for call in unheld]

    def _sign(self, firsts: list[Stored]) -> None:
        """Name this worker on its tasks, so that their status does not say that nobody serves them."""
        owner = self._connection.owner.encode()
        operations: list[Operation] = [
            # Guarded, or a task that has been deleted meanwhile would get a record again.
            When([Equals(key, keys.CALL, first.record[keys.CALL])], [Put(key, {keys.SERVED_BY: owner})])
            for first in firsts
            if first.record.get(keys.SERVED_BY) != owner
            for key in [keys.call(first.call.task_id)]
        ]
        if operations:
            self._connection.send_now(Change([], operations, []), patient=True, urgent=False)


def _enqueues(operations: Sequence[Operation]) -> Iterator[Enqueue]:
    for operation in operations:
        if type(operation) is Enqueue:
            yield operation
        elif type(operation) is When:
            yield from _enqueues(operation.operations)


def _is_new(call: Call) -> bool:
    """Whether it is the first call of a task, and has not moved since it was submitted."""
    return call.message_id == call.task_id and call.history[-2].state is State.CREATED
