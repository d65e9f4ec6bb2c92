"""Checking a new task, and storing it once."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Raw

from reach_core.agents.agent import Agent
from reach_core.agents.directory import AgentRef
from reach_core.calls.commit import Commit
from reach_core.calls.runtime import Runtime
from reach_core.calls.stored import load
from reach_core.config import Lane, check_lane
from reach_core.errors import InvalidPayload, StoreUnavailable, UsageError
from reach_core.protocol import keys
from reach_core.protocol.codec import Codec, check_limits, fingerprint
from reach_core.protocol.envelope import payload_of
from reach_core.protocol.placement import check_key, check_placement
from reach_core.protocol.records import Account, Call

if TYPE_CHECKING:
    from reach_core.worker.own_tasks import OwnTasks


class Submission(NamedTuple):
    runtime: Runtime
    commit: Commit
    call: Call
    input: Codec
    signature: bytes
    """What an earlier task with the same key must have, to count as this one."""

    async def send(self, own_tasks: OwnTasks | None) -> str:
        """Return the id of the task, or of the one that already has its key."""
        if own_tasks:
            own_tasks.add_new(self.call.task_id, self.commit)
        try:
            while not await self.commit.apply():
                if earlier := await self._earlier():
                    if own_tasks:
                        own_tasks.add(earlier)
                    return earlier
        except StoreUnavailable as error:
            raise StoreUnavailable(
                f"{error}; the task may not have been accepted (with a key, it is safe to submit again)"
            ) from error
        return self.call.task_id

    async def _earlier(self) -> str | None:
        call = self.call
        [record] = await self.runtime.store.read([keys.submission(call.called, call.key or "")])
        if not record:
            return None
        id = record["task"].decode()
        if record["payload"] != self.signature and await self._signature_now(id) != self.signature:
            raise UsageError(f"key {call.key!r} of {call.called} belongs to task {id}, with another payload or session")
        return id

    async def _signature_now(self, task_id: str) -> bytes | None:
        """The earlier task's by today's type, which a deploy may have given another optional field."""
        [request] = await self.runtime.store.pick([(keys.call(task_id), keys.REQUEST)])
        for stored in await load(self.runtime.connection, [task_id]):
            with suppress(InvalidPayload):
                return _signature(self.input, payload_of(request or b""), stored.call.session)
        return None


def _signature(codec: Codec, payload: bytes, session: str | None) -> bytes:
    """With the session, or one user's key could be answered with another's task."""
    return (fingerprint(codec.decode(payload, "the input"), payload) + (session or "")).encode()


async def prepare(
    runtime: Runtime,
    agent: AgentRef,
    payload: Any,
    pool: Account | None = None,
    is_awaited: bool = False,
    /,
    *,
    priority: Lane | None = None,
    key: str | None = None,
    session: str | None = None,
    at: datetime | None = None,
    labels: Mapping[str, str] | None = None,
) -> Submission:
    await runtime.connection.set_clock()
    if isinstance(agent, Agent) and runtime.directory.local.get(agent.name, agent) is not agent:
        raise UsageError(f"this Reach serves another {agent.name}: open a new one to serve this definition")
    limits, destination = runtime.config.limits, await runtime.directory.resolve(agent)
    placement, what = check_placement(session, at, labels, limits), f"the input of {destination.named.name}"
    if isinstance(payload, Raw):  # JSON already, which the worker checks against the agent's type
        check_limits(data := bytes(payload), what, limits)
    else:
        data = destination.input.encode(payload, what, limits)
    commit = Commit(runtime, check_lane(priority) or destination.priority or "normal", patient=False)
    call, signature = commit.new_call(destination, priority, None), b""
    call.pool, call.is_awaited = pool, is_awaited and runtime.store.hint_bytes > 0
    if (key := check_key(key)) is not None:
        signature = _signature(destination.input, data, placement.session)
        commit.reserve_key(call, key, signature)
    commit.start_task(call, data, placement)
    return Submission(runtime, commit, call, destination.input, signature)
