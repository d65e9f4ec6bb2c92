"""Cases, and sampling them from the live store."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from typing import Any

from msgspec import json

from reach_core import Agent, Call, NotFound, Reach
from reach_core.extend import Host, first_id_at, keys
from reach_eval.recording import Outcome, Recording, read_recording

_PAGE = 500


@dataclass(frozen=True)
class Case:
    name: str
    """Where a person finds it: a call's id, or a place in a file."""
    input: str
    """As JSON text."""
    before: Outcome
    recording: Recording | None = None
    is_expected: bool = False
    """Whether `before` is the right result, and not only an earlier one."""
    is_untyped_cell: bool = False
    """Whether the expected result is a cell that could be text or JSON, since the result's type takes both."""


async def sample(
    reach: Reach, target: Agent[Any, Any], size: int, since: datetime | None, version: str | None
) -> list[Case]:
    """Calls that have an outcome, oldest first. The choice is random, and the same each time for the same calls."""
    cases: list[Case] = []
    async for call in _shuffled_calls(Host(reach), since):
        if _is_call_to(target, call) and call.attempts and version in (None, call.version):
            with suppress(NotFound):  # retention has just deleted it
                recording = await read_recording(reach, call, with_route=bool(target.stages))
                if before := recording.outcome():
                    cases.append(Case(call.message_id, recording.chain[0].input, before, recording))
        if len(cases) == size:
            break
    return sorted(cases, key=lambda case: case.name)


def choose(cases: list[Case], size: int) -> list[Case]:
    chosen = {case.name for case in sorted(cases, key=lambda case: _lot(case.name))[:size]}
    return [case for case in cases if case.name in chosen]


def _is_call_to(target: Agent[Any, Any], call: Call) -> bool:
    if target.stages:
        return call.called == target.name and not call.predecessor
    return call.agent == target.name


async def _shuffled_calls(host: Host, since: datetime | None) -> AsyncIterator[Call]:
    ids = [first_id_at(since.timestamp()) if since else ""]
    while page := await host.store.scan(keys.MESSAGES, after=ids[-1], limit=10 * _PAGE):
        ids += page
    ids = sorted(ids[1:], key=_lot)
    for start in range(0, len(ids), _PAGE):
        for stored in await host.store.pick([(keys.call(id), keys.CALL) for id in ids[start : start + _PAGE]]):
            if stored:
                yield json.decode(stored, type=Call)


def _lot(name: str) -> bytes:
    return sha256(name.encode()).digest()
