"""Any value survives its envelope, and any history of operators' actions ends as a plain model says."""

import asyncio
import json
import time
from collections import Counter
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from itertools import count
from typing import Any
from uuid import UUID

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from msgspec import Raw
from pydantic import BaseModel

from reach_core import LANES, CallFailed, Conflict, Context, Envelope, Failure, LimitExceeded, agent
from reach_core.config import Limits
from reach_core.protocol.codec import ANY, UNTYPED, codec_for, digest
from reach_core.protocol.envelope import payload_of, read_envelope
from reach_core.protocol.ids import Ids, first_id_at, is_id
from reach_core.protocol.records import encode
from tests.faults.audit import follows_the_table, queued
from tests.faults.sizes import size
from tests.support.project import until

seeded = settings(suppress_health_check=list(HealthCheck))
texts = st.text() | st.text('[]{}"\\,:*\n\x00é工🙂')
plain_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=12,
)


# Envelopes and codecs.


@seeded
@given(plain_json, texts, st.none() | texts, st.sampled_from(LANES), st.lists(texts, max_size=3).map(tuple))
def test_an_envelope_is_plain_json_and_gives_back_its_fields_and_its_payload(value, id, name, lane, route):
    payload = codec_for(UNTYPED).encode(value, "it", Limits())
    sent = Envelope(1, id, id, None, name, name, "request", Raw(payload), lane, None, 1.5, route)
    assert (read_envelope(encode(sent)), payload_of(encode(sent))) == (sent, payload)
    assert json.loads(encode(sent))["payload"] == value
    assert repr(codec_for(UNTYPED).decode(payload, "it")) == repr(value)


class Ticket(BaseModel):
    title: str
    opened: date
    tags: frozenset[int]


@dataclass
class Point:
    x: int
    label: str | None


TYPES = [bytes, float, UUID, datetime, set[str], tuple[int, str], dict[int, list[bytes]], list[Ticket], Point | None]


@seeded
@given(st.data(), st.sampled_from([*TYPES, Decimal]))
def test_a_typed_value_comes_back_as_it_was(data, kind):
    value = data.draw(st.decimals(allow_nan=False, allow_infinity=False) if kind is Decimal else st.from_type(kind))
    codec = codec_for(kind)
    back = codec.decode(codec.encode(value, "it", Limits()), "it")
    assert type(back) is type(value)
    assert back == value or repr(back) == repr(value) == "nan"


def depth_of(value):
    inner = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth_of, inner), default=0) if isinstance(value, list | dict) else 0


@seeded
@given(plain_json, st.integers(1, 4), st.integers(-2, 2))
def test_a_value_is_refused_exactly_when_it_is_over_a_limit(value, depth, slack):
    length = len(ANY.encode(value, "it", Limits()))
    limits = Limits(payload_depth=depth, payload_bytes=max(1, length + slack))
    if depth_of(value) > depth or length > limits.payload_bytes:
        with pytest.raises(LimitExceeded):
            ANY.encode(value, "it", limits)
    else:
        assert len(ANY.encode(value, "it", limits)) == length


@seeded
@given(plain_json, plain_json)
def test_a_digest_ignores_the_order_of_keys_and_nothing_else(one, other):
    in_order = json.dumps(one, sort_keys=True)
    assert digest(one) == digest(json.loads(in_order))
    assert (digest(one) == digest(other)) == (in_order == json.dumps(other, sort_keys=True))


@seeded
@given(st.lists(st.floats(0, 4e9), min_size=1))
def test_ids_rise_even_if_the_clock_falls(times):
    source = Ids()
    ids = [source.new(at) for at in times]
    assert ids == sorted(set(ids))
    assert all(is_id(id) and id > first_id_at(at) for id, at in zip(ids, times, strict=True))


# Task trees and operators.

ENDED = ("completed", "failed", "cancelled")
ALLOWED_FROM = {
    "retry": ("manual_review", "failed"),
    "mend": ("manual_review", "failed"),
    "complete": ("manual_review", "failed"),
    "discard": ("manual_review",),
    "rollback": ("completed", "failed", "manual_review"),
    "spoil": ("completed", "failed", "manual_review"),
    "park": ("completed", "failed", "manual_review"),
}
EDITS = {"mend": {"ends": "completed", "number": 1000}, "spoil": {"ends": "failed"}, "park": {"ends": "manual_review"}}
BY_HAND = 500
NO_SHRINKING = (Phase.explicit, Phase.generate)  # a failing history takes ten seconds, each time it is played


class Plan(BaseModel):
    """A call gathers its `children`, and then `ends` as planned. One that is `relayed` gets its work by a handoff."""

    ends: str = "completed"
    number: int = 1
    forgives: bool = False
    relayed: bool = False
    children: list["Plan"] = []


class Model:
    """What the documentation says of a call, without queues, journals or time."""

    def __init__(self, plan, path, parent, counts):
        self.plan, self.path, self.parent, self.counts = plan, path, parent, counts
        self.state, self.value, self.children = "going", None, {}
        self.is_void = False
        counts["calls"] += 1

    def walk(self):
        yield self
        for child in self.children.values():
            yield from child.walk()

    def settle(self):
        for position, plan in enumerate(self.plan.children if self.state == "going" else ()):
            if position not in self.children or self.children[position].is_void:
                self.children[position] = Model(plan, f"{self.path}.{position}", self, self.counts)
        children = self.children.values()
        for child in children:
            child.settle()
        if self.state != "going" or any(child.state not in ENDED for child in children):
            return
        if self.plan.forgives or all(child.state == "completed" for child in children):
            self.counts[self.path] += 1
            self.state = self.plan.ends
            self.value = self.plan.number + sum(child.value if child.state == "completed" else -1 for child in children)
        else:
            self.state = "failed"

    def end(self, state):
        self.state = state
        for child in self.children.values():
            if child.state not in ENDED:
                child.end("cancelled")
                child.is_void = True

    def act(self, action):
        """Return whether the action is allowed."""
        reopened, call = [], self
        while call.state in ENDED and (call := call.parent):
            reopened += [call] * (call.state in ENDED)
        barred = ("cancelled",) if action in ("rollback", "spoil", "park") else ("cancelled", "completed")
        if self.state not in ALLOWED_FROM[action] or any(call.state in barred for call in reopened):
            return False
        for call in reopened:
            call.state = "going"
        if action in ("complete", "discard"):
            self.value = BY_HAND
            self.end("completed" if action == "complete" else "cancelled")
        else:
            self.state, self.plan = "going", self.plan.model_copy(update=EDITS.get(action, {}))
            for child in self.children.values():
                child.is_void |= child.state in ("failed", "cancelled")
        return True


def make_agents(ids, counts):
    """They note each path's latest call in `ids`, and in `counts` how often it got past its children."""

    @agent(retries=0)
    async def node(ctx: Context, work: tuple[str, Plan]) -> int:
        path, plan = work
        ids[path] = max(ids.get(path, ""), ctx.message_id)
        calls = (ctx.call(relay if c.relayed else node, (f"{path}.{n}", c)) for n, c in enumerate(plan.children))
        values = await ctx.gather(*calls, return_exceptions=plan.forgives)
        counts[path] += 1
        if plan.ends != "completed":
            raise Failure("as planned") if plan.ends == "failed" else ConnectionError("as planned")
        return plan.number + sum(-1 if isinstance(value, CallFailed) else value for value in values)

    @agent
    async def relay(ctx: Context, work: tuple[str, Plan]) -> Any:
        return ctx.handoff(node, work)

    return node, relay


async def operate(review, action, id, model):
    payload = {"payload": (model.path, model.plan.model_copy(update=EDITS[action]))} if action in EDITS else {}
    if action == "complete":
        await review.complete(id, BY_HAND)
    else:
        await getattr(review, {"mend": "retry", "spoil": "rollback", "park": "rollback"}.get(action, action))(
            id, **payload
        )


async def agree(reach, task, root, ids, counts):
    """Wait until the task has come to rest where the model has."""
    root.settle()
    expected = {model.path: model.state for model in root.walk()}, root.counts
    deadline = time.monotonic() + 10
    while True:
        calls = {call.message_id: call.state for call in (await task.trace()).calls if call.agent == "node"}
        states = {path: calls.get(ids.get(path)) for path in expected[0]}
        states = {path: state if state in (*ENDED, "manual_review") else "going" for path, state in states.items()}
        found = states, counts + Counter(calls=len(calls))
        if (found == expected and ids.keys() >= states.keys()) or time.monotonic() > deadline:
            break
        await asyncio.sleep(0.002)
    assert found == expected
    parked = sorted(ids[model.path] for model in root.walk() if model.state == "manual_review")
    assert [item.message_id for item in await reach.review.list()] == parked
    state = "manual_review" if parked else root.state
    assert [status.task_id for status in await reach.tasks(state=state)] == [task.id]
    assert +Counter(await reach.overview.finished_tasks()) == Counter([state] * (state in ENDED))
    if state == "completed":
        assert await task.result() == root.value


async def play(project, plan, history):
    ids, counts = {}, Counter()
    agents, root = make_agents(ids, counts), Model(plan, "0", None, Counter())
    async with project.open(*agents) as reach:
        task = await reach.submit(agents[plan.relayed], ("0", plan))
        await agree(reach, task, root, ids, counts)
        for action, choice in [*history, ("cancel", 0)]:
            if action == "restart":
                await reach.stop_serving(0)
                await reach.serve(agents)
            elif action == "cancel":
                assert await task.cancel() == (root.state not in ENDED)
                root.end(root.state if root.state in ENDED else "cancelled")
            else:
                # Mostly a call whose own state allows the action, or nearly every history would be refusals.
                fitting = [model for model in root.walk() if model.state in ALLOWED_FROM[action] or choice > 90]
                model = fitting[choice % len(fitting)] if fitting else root
                acting = operate(reach.review, action, ids[model.path], model)
                if model.act(action):
                    await acting
                else:
                    with pytest.raises(Conflict):
                        await acting
            await agree(reach, task, root, ids, counts)
        assert all(map(follows_the_table, (await task.trace()).calls))
        await until(lambda: not queued(project))


def plans(depth):
    return st.builds(
        Plan,
        ends=st.sampled_from(["completed", "completed", "manual_review", "failed"]),
        number=st.integers(1, 99),
        forgives=st.booleans(),
        relayed=st.booleans(),
        children=st.lists(plans(depth - 1), min_size=depth > 1, max_size=3) if depth else st.just([]),
    )


actions = st.sampled_from([*ALLOWED_FROM, *ALLOWED_FROM, "restart", "restart", "cancel"])


@pytest.mark.timeout(size(short=240, full=1800))
def test_any_history_of_operators_ends_as_the_model_says(project):
    names = map(f"{project.settings['namespace']}-{{}}".format, count())

    @settings(seeded, max_examples=size(short=30, full=500), report_multiple_bugs=False, phases=NO_SHRINKING)
    @given(plans(2), st.lists(st.tuples(actions, st.integers(0, 99)), min_size=4, max_size=12), st.booleans())
    @example(Plan(ends="failed", children=[Plan()]), [("mend", 0), ("park", 1), ("restart", 0), ("discard", 0)], True)
    def check(plan, history, unloads):
        project.configure(namespace=next(names), worker={"max_waiting": 0 if unloads else 1000}, log_level="error")
        asyncio.run(play(project, plan, history))

    check()
