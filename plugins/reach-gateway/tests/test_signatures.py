"""Functions of any signature, and results of any usual type."""

from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import partial, wraps
from pathlib import Path

import pytest
from pydantic import BaseModel
from reach_gateway import proxy, wrap

from reach_core import CallFailed, InvalidPayload, NeedsReview, agent, pipeline

UNSET = object()


class Ticket(BaseModel):
    title: str
    opened: date


@dataclass
class Point:
    x: int
    y: int


class Connection:
    def search(self, query, limit=3):
        return [query, limit]

    def __call__(self, query):
        return f"called with {query}"


def logged(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def nothing():
    return "ran"


def sole(anything):
    return anything


def sole_with_default(count: int = 7):
    return count


def sole_by_keyword(*, ticket: Ticket):
    return ticket.opened.year


def several(a: int, b: float = 0.5, *, on: date | None = None):
    return [a, b, on and on.year]


def everything(a, b=2, /, c=3, *rest: int, d=4, **more: int):
    return [a, b, c, rest, d, more]


def only_rest(*numbers: int):
    return sum(numbers)


def only_keywords(**options):
    return options


def with_a_dict_first(settings, verbose=False):
    return [settings, verbose]


def with_odd_annotations(frame: "pandas.DataFrame", link: Connection = UNSET, limit: int = None):  # noqa: F821, RUF013
    return [frame, link is UNSET, limit]


def named_like_ours(ctx, payload):
    return [ctx, payload]


def binary(data: bytes, times: int):
    return len(data * times)


@logged
async def decorated(text: str, times: int = 2):
    return text * times


CALLS = [
    (nothing, None, "ran"),
    (sole, {"anything": 1}, {"anything": 1}),
    (sole, [], []),
    (sole, None, None),
    (sole_with_default, None, 7),
    (sole_with_default, 0, 0),
    (sole_by_keyword, {"title": "打印机", "opened": "2026-05-01"}, 2026),
    (several, {"a": 1, "on": "2027-01-02"}, [1, 0.5, 2027]),
    (several, 4, [4, 0.5, None]),
    (everything, {"a": 1}, [1, 2, 3, [], 4, {}]),
    (everything, {"a": 1, "rest": [8, 9], "d": 5, "e": "6"}, [1, 2, 3, [8, 9], 5, {"e": 6}]),
    (everything, {"a": 1, "c": 0}, [1, 2, 0, [], 4, {}]),
    (only_rest, [1, 2, 3], 6),
    (only_rest, None, 0),
    (only_keywords, {"any": "thing"}, {"any": "thing"}),
    (with_odd_annotations, {"frame": [1], "limit": None}, [[1], True, None]),
    (named_like_ours, {"ctx": 1, "payload": 2}, [1, 2]),
    (binary, {"data": b"\xff\x00", "times": 2}, 4),
    (decorated, {"text": "ab"}, "abab"),
    (Connection().search, {"query": "q"}, ["q", 3]),
    (Connection(), "q", "called with q"),
    (partial(several, 1), {"b": 2}, [1, 2, None]),
    (Point, {"x": 1, "y": "2"}, {"x": 1, "y": 2}),
    (lambda x, y: x + y, Point(1, 2), 3),
    (len, [1, 2], 2),
    (max, [1, 2], 2),
]


async def test_a_payload_reaches_a_function_of_any_signature(project):
    agents = [wrap(function, name=f"old{n}") for n, (function, _, _) in enumerate(CALLS)]
    async with project.open(*agents) as reach:
        results = [await reach.run(each, payload) for each, (_, payload, _) in zip(agents, CALLS, strict=True)]
    assert results == [expected for _, _, expected in CALLS]


@pytest.mark.parametrize(
    ("function", "payload", "complaint"),
    [
        (several, {"b": 1}, "a: Field required"),
        (several, {"a": "one"}, "a: Input should be a valid integer"),
        (several, {"a": 1, "bb": 2}, "bb: Extra inputs are not permitted"),
        (named_like_ours, "text", "should be an object with the keys ctx, payload"),
        (sole_by_keyword, {"title": "t"}, "opened: Field required"),
        (everything, {"a": 1, "e": "x"}, "e: Input should be a valid integer"),
    ],
)
async def test_a_payload_that_does_not_fit_is_refused_or_fails_at_once(sqlite_project, function, payload, complaint):
    old = wrap(function)
    async with sqlite_project.open(old) as reach, sqlite_project.open() as without_the_code:
        with pytest.raises(InvalidPayload, match=complaint):
            await reach.submit(old, payload)
        with pytest.raises(CallFailed, match=complaint):
            await without_the_code.run(old.name, payload)


async def test_results_need_no_annotation_and_survive_a_wrong_one(sqlite_project):
    class Array:
        def tolist(self):
            return [1.5]

    def mixed() -> int:
        ticket = Ticket(title="t", opened=date(2027, 1, 2))
        return (datetime(2027, 1, 2, 3, 4), Point(1, 2), ticket, {3}, Decimal("1.10"), Path("a"), {1: 2**70}, Array())

    def lazy(n):
        yield from range(n)

    async def streamed(n):
        for number in range(n):
            yield number

    async with sqlite_project.open(wrap(mixed), wrap(lazy), wrap(streamed)) as reach:
        assert await reach.run("mixed") == [
            *("2027-01-02T03:04:00", {"x": 1, "y": 2}, {"title": "t", "opened": "2027-01-02"}),
            *([3], "1.10", "a", {"1": 2**70}, [1.5]),
        ]
        assert await reach.run("lazy", 3) == await reach.run("streamed", 3) == [0, 1, 2]


async def test_a_result_without_a_json_form_goes_to_review_saying_that_the_function_ran(sqlite_project):
    async with sqlite_project.open(wrap(lambda: [Connection()], name="old")) as reach:
        with pytest.raises(NeedsReview, match="the function ran, but its result holds a Connection"):
            await reach.run("old")


async def test_a_proxy_keeps_the_old_call_signature(project):
    @agent
    def native(ticket: Ticket) -> int:
        return ticket.opened.year

    @agent
    def shout(text: str) -> str:
        return text.upper()

    calls = [
        (nothing, (), {}),
        (sole, ({"anything": 1},), {}),
        (sole, (), {"anything": 1}),
        (sole_with_default, (), {}),
        (several, (1, 2.0), {"on": date(2027, 1, 2)}),
        (with_a_dict_first, ({"verbose": True},), {}),
        (everything, (1, 5, 6, 7, 8), {"d": 9, "e": 10}),
        (only_rest, (1,), {}),
        (only_keywords, (), {"a": 1}),
    ]

    def caller():
        for function, args, kwargs in calls:
            direct = function(*args, **kwargs)
            direct = (
                [list(item) if type(item) is tuple else item for item in direct] if type(direct) is list else direct
            )
            assert proxy(function.__name__)(*args, **kwargs) == direct
        assert proxy("native")("title", opened=date(2020, 1, 1)) == 2020
        assert proxy("shout")(text="a") == "A"
        assert proxy("chain")(1, 2.0) == [1, 2, None]
        assert proxy("Point", output=Point)(1, y=2) == Point(1, 2)
        with pytest.raises(TypeError, match="takes 2 positional arguments, but 3 were given"):
            proxy("several")(1, 2, 3)
        with pytest.raises(TypeError, match="multiple values for a"):
            proxy("several")(1, a=2)
        return "checked"

    wrapped = [wrap(function) for function in {caller, Point, *(call[0] for call in calls)}]
    async with project.open(*wrapped, native, shout, pipeline("chain", "several", "sole")) as reach:
        assert await reach.run("caller") == "checked"
