"""A value comes back from the store as it went in, or it is refused before it is stored."""

import re
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, timedelta
from enum import Enum
from typing import Annotated, Any

import pytest
from pydantic import AfterValidator, BaseModel, Discriminator, Field, SecretStr, Tag, model_serializer

from reach_core import Context, InvalidPayload, agent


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


class Order(BaseModel):
    quantity: int = Field(1, exclude_if=lambda quantity: quantity == 0)
    note: str | None = Field(None, exclude_if=lambda note: note is None)
    details: dict[str, Any] = {}


class Delay(BaseModel, ser_json_temporal="milliseconds"):
    length: timedelta


class Invoice(BaseModel):
    due: date | str
    details: dict[str, Any] = {}


class Ticket(BaseModel):
    password: Annotated[str, AfterValidator(str.strip)]
    details: dict[str, Any] = {}


class Stage(Enum):
    SENT = "sent"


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
        (dict[str | None, Any], {None: (1, 2)}, "keys that would come back as text"),
        (dict[SecretStr, str], {SecretStr("token"): "ann"}, "keys that would not come back"),
        (Order, Order(quantity=0), "exclude_if"),
        (list[Invoice], [Invoice(due=date(2027, 1, 4)), Invoice(due="2027-01-04")], "another member of its union"),
        (Delay, Delay(length=timedelta(seconds=3)), "ser_json_temporal"),
        (list[re.Pattern], [re.compile("urgent", re.IGNORECASE)], "flags"),
    ],
)
async def test_a_value_that_would_not_come_back_is_refused_at_once(sqlite_project, kind, value, complaint):
    async with sqlite_project.open() as reach:
        with pytest.raises(InvalidPayload, match=complaint):
            await reach.submit(echo_of(kind), value)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Basket, Basket([5, 5])),
        (dict[str | None, str], {"None": "a"}),
        (Order, Order(quantity=2)),
        (list[re.Pattern], [re.compile("(?i)urgent")]),
    ],
)
async def test_another_value_of_the_same_type_comes_back(sqlite_project, kind, value):
    async with sqlite_project.open(echo := echo_of(kind)) as reach:
        assert await reach.run(echo, value) == value


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (dict[Stage, Any], {Stage.SENT: date(2027, 1, 4)}, {Stage.SENT: "2027-01-04"}),
        (Invoice, Invoice(due="soon", details={"size": (2, 3)}), Invoice(due="soon", details={"size": [2, 3]})),
        (Ticket, Ticket(password="*" * 10, details={"size": (2,)}), Ticket(password="*" * 10, details={"size": [2]})),
        (
            Order,
            Order(details={"size": (2, 3), "a": {1: b"\xff"}}),
            Order(details={"size": [2, 3], "a": {"1": b"\xff"}}),
        ),
    ],
)
async def test_plain_json_under_any_is_no_reason_to_refuse(sqlite_project, kind, value, expected):
    async with sqlite_project.open(echo := echo_of(kind)) as reach:
        assert await reach.run(echo, value) == expected


async def test_a_field_outside_init_may_hold_a_lock(sqlite_project):
    async with sqlite_project.open(echo := echo_of(Job)) as reach:
        assert (await reach.run(echo, Job("tidy"))).name == "tidy"


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None
    photo: bytes | None = None


class Rename(BaseModel):
    name: str | None = None


class Contact(Rename):
    email: str | None = None


@pytest.mark.parametrize("given", [{"name": "Bo"}, {"email": None}, {"photo": b"\xff"}, {}])
async def test_an_optional_field_that_was_left_out_stays_unset(sqlite_project, given):
    def copy(patch) -> list[Patch]:
        return [patch]

    @agent
    async def changes(ctx: Context, patch: Patch) -> dict:
        [copied] = await ctx.step(copy, patch)
        return copied.model_dump(exclude_unset=True)

    async with sqlite_project.open(changes) as reach:
        assert await reach.run(changes, given) == given
        assert await reach.run(changes, Patch(**given)) == given


async def test_a_result_has_every_field_for_a_caller_without_its_type(sqlite_project):
    @agent
    async def by_name(ctx: Context) -> dict:
        return await ctx.call("echo", {"name": "Bo"})

    async with sqlite_project.open(by_name, echo_of(Patch)) as reach:
        assert await reach.run(by_name) == {"name": "Bo", "email": None, "photo": None}


def by_keys(value):
    return "contact" if "email" in dict(value) else "rename"


ByKeys = Annotated[Annotated[Rename, Tag("rename")] | Annotated[Contact, Tag("contact")], Discriminator(by_keys)]


class Letter(BaseModel):
    to: Contact

    @model_serializer(mode="wrap")
    def with_address(self, write):
        fields = write(self)
        return fields | {"address": fields["to"]["email"]}


class Bound(BaseModel, ser_json_inf_nan="strings"):
    most: float
    unit: str | None = None


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Rename | Contact, Contact(name="Bo")),
        (ByKeys, Contact(name="Bo")),
        (Letter, Letter(to=Contact(name="Bo"))),
        (Bound, Bound(most=float("inf"))),
    ],
)
async def test_an_unset_field_is_stored_where_the_value_needs_it(sqlite_project, kind, value):
    async with sqlite_project.open(echo := echo_of(kind)) as reach:
        assert await reach.run(echo, value) == value


async def test_an_iterable_beside_an_unset_field_arrives_whole(sqlite_project):
    class Amounts(BaseModel):
        amounts: Iterable[int]
        note: str | None = None

    @agent
    def total(bill: Amounts) -> int:
        return sum(bill.amounts)

    async with sqlite_project.open(total) as reach:
        assert await reach.run(total, Amounts(amounts=[1, 2])) == 3


async def test_an_input_may_have_keys_that_its_member_of_a_union_ignores(sqlite_project):
    async with sqlite_project.open(echo := echo_of(Rename | dict)) as reach:
        assert await reach.run(echo, {"name": "Bo", "sender": "ann"}) == Rename(name="Bo")
