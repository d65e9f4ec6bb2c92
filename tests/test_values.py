"""A value comes back from the store as it went in, or it is refused before it is stored."""

import threading
from dataclasses import dataclass, field

import pytest

from reach_core import InvalidPayload, agent


@dataclass
class Basket:
    prices: list[int]
    total: int = field(init=False)

    def __post_init__(self):
        self.total = sum(self.prices)


@dataclass
class Job:
    name: str
    lock: object = field(init=False)

    def __post_init__(self):
        self.lock = threading.Lock()


@dataclass
class Run:
    outcome: str = field(init=False)


def finished():
    run = Run()
    run.outcome = "done"
    return run


def discounted():
    basket = Basket([5, 5])
    basket.total = 8
    return basket


def echo_of(kind):
    return agent(name="echo", input=kind, output=kind)(lambda value: value)


@pytest.mark.parametrize(
    ("kind", "value", "complaint"),
    [
        (Basket, discounted(), "init=False"),
        (Run, finished(), "init=False"),
        (dict[str, list[Basket]], {"ann": [discounted()]}, "init=False"),
        (dict[tuple[int, int], str], {(1, 2): "a"}, "could not be read back"),
        (dict[frozenset[int], str], {frozenset([1]): "a"}, "cannot be stored"),
        (dict[int | None, str], {None: "a"}, "could not be read back"),
        (dict[str | None, str], {None: "a"}, "keys that would come back as text"),
    ],
)
async def test_a_value_that_would_not_come_back_is_refused_at_once(sqlite_project, kind, value, complaint):
    async with sqlite_project.open() as reach:
        with pytest.raises(InvalidPayload, match=complaint):
            await reach.submit(echo_of(kind), value)


@pytest.mark.parametrize(("kind", "value"), [(Basket, Basket([5, 5])), (dict[str | None, str], {"None": "a"})])
async def test_another_value_of_the_same_type_comes_back(sqlite_project, kind, value):
    async with sqlite_project.open(echo := echo_of(kind)) as reach:
        assert await reach.run(echo, value) == value


async def test_a_field_outside_init_may_hold_a_lock(sqlite_project):
    async with sqlite_project.open(echo := echo_of(Job)) as reach:
        assert (await reach.run(echo, Job("tidy"))).name == "tidy"
