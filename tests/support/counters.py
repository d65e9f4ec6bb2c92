"""Counters for times that a test cannot wait for."""

from reach_insights.counters import fold_periods

from reach_core import Call
from reach_core.calls import counters
from reach_core.extend import Host
from reach_core.storage import Change


async def count(reach, at, amounts, *, agent="old", version="v1", lane="normal"):
    call = Call("id", "id", None, agent, lane, at, "id", agent, [], version=version)
    await reach._runtime.connection.send_now(Change([], [*counters.count(call, at, amounts)], []))


async def take_back(reach, at, metric, *, agent):
    call = Call("id", "id", None, agent, "normal", at, "id", agent, [], version="v1")
    await reach._runtime.connection.send_now(Change([], [*counters.take_back(call, at, metric)], []))


async def fold(reach, retention=30 * 86_400):
    await counters.forget_old_periods(reach._runtime.connection, retention)
    await fold_periods(Host(reach))
