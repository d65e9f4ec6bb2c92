"""What counts as the same effect, and what happens when a replay asks for another."""

import asyncio
import itertools
import threading
from dataclasses import dataclass, field
from functools import partial

import pytest
from pydantic import BaseModel, create_model

from reach_core import CallFailed, Context, NeedsReview, agent, hookimpl
from reach_core.testing import ScriptedModel


def buyer(before_the_question):
    @agent(name="buy")
    async def buy(ctx: Context) -> str:
        await before_the_question(ctx)
        await ctx.ask("Ship it?", output=bool)
        return "shipped"

    return buy


async def diverges(reach, id):
    with pytest.raises(NeedsReview) as raised:
        await reach.task(id).result()
    assert raised.value.code == "replay"
    return raised.value.reason


@pytest.mark.parametrize("around", ["nothing", "ctx.gather", "asyncio.gather"])
async def test_a_renamed_step_runs_only_once_a_person_has_retried(redeploy, done, around):
    def charge() -> None:
        done.append("charge")

    def charge_card() -> None:
        done.append("charge_card")

    async def paying(function, ctx):
        gather = {"ctx.gather": ctx.gather, "asyncio.gather": asyncio.gather}.get(around)
        await (gather(ctx.step(function), ctx.step(len, "beside it")) if gather else ctx.step(function))

    worker, id = await redeploy(buyer(partial(paying, charge)), buyer(partial(paying, charge_card)))
    async with worker as reach:
        reason = await diverges(reach, id)
        assert done == ["charge"]
        await reach.review.retry(id)
        assert await reach.task(id).result() == "shipped"
    assert done == ["charge", "charge_card"]
    name = charge.__qualname__
    assert f"They first differ where step {name} was recorded and step {name}_card is asked for." in reason
    assert f"A retry runs step {name}_card anew" in reason


async def test_an_agent_that_returns_or_fails_short_of_its_record_goes_to_review(redeploy):
    for ending in (lambda: "done", lambda: None + 1):
        worker, id = await redeploy(
            buyer(lambda ctx: ctx.step(len, "a")), agent(name="buy")(lambda _=None, f=ending: f())
        )
        async with worker as reach:
            assert "Recorded, and not asked for: step len, the question." in await diverges(reach, id)
            await reach.task(id).cancel()


async def test_the_reason_names_the_field_that_differs_and_not_its_value(redeploy):
    class Order(BaseModel):
        card: str
        cents: int

    def paying(card):
        return buyer(lambda ctx: ctx.step(repr, Order(card=card, cents=5)))

    worker, id = await redeploy(paying("4111"), paying("5500"))
    async with worker as reach:
        reason = await diverges(reach, id)
    assert "(argument 1.card)" in reason
    assert "5500" not in reason


def orders():
    yield create_model("Order", cents=int), create_model("Order", cents=int, note=(str | None, None), tags=(list, []))

    @dataclass
    class Order:
        cents: int

    old = Order

    @dataclass
    class Order:
        cents: int
        tags: list = field(default_factory=list)

    yield old, Order


@pytest.mark.parametrize(("old", "new"), list(orders()), ids=["model", "dataclass"])
async def test_a_new_optional_field_changes_no_input(redeploy, done, old, new):
    def charge(orders) -> None:
        done.append("step")

    child = agent(name="child")(lambda orders: done.append("child"))

    def paying(kind):
        return buyer(lambda ctx: ctx.gather(ctx.step(charge, [kind(cents=5)]), ctx.call(child, {"a": kind(cents=5)})))

    worker, id = await redeploy(paying(old), paying(new), others=[child])
    async with worker as reach:
        assert await reach.task(id).result() == "shipped"
    assert sorted(done) == ["child", "step"]


async def test_a_recorded_value_that_no_longer_fits_its_type_goes_to_review_and_a_retry_makes_it_anew(redeploy, done):
    def fetch():
        done.append(1)
        return {"cents": 5, "currency": "EUR"}

    def quoting(**fields):
        return buyer(lambda ctx: ctx.step(fetch, output=create_model("Quote", **fields)))

    worker, id = await redeploy(quoting(cents=int), quoting(cents=int, currency=str))
    async with worker as reach:
        assert "currency: Field required" in await diverges(reach, id)
        await reach.review.retry(id)
        assert await reach.task(id).result() == "shipped"
    assert done == [1, 1]


class Customer(BaseModel):
    name: str
    paid: bool = False

    def charge(self) -> str:
        self.paid = True
        return f"receipt for {self.name}"


def charger(customer):
    return lambda: f"receipt for {customer.name}"


def decorated(function):
    def wrapper():
        return function()

    return wrapper


@pytest.mark.parametrize("step_of", [lambda c: c.charge, charger, lambda c: decorated(charger(c))])
async def test_what_a_step_s_function_holds_tells_it_apart_wherever_it_is_defined(project, step_of):
    @agent
    async def bill(ctx: Context) -> dict[str, str]:
        names = ["ann", "bob"] if ctx.attempt == 1 else ["bob", "ann"]
        receipts = await ctx.gather(*(ctx.step(step_of(Customer(name=name))) for name in names))
        if ctx.attempt == 1:
            raise OSError
        return dict(zip(names, receipts, strict=True))

    async with project.open(bill) as reach:
        assert await reach.run(bill) == {"ann": "receipt for ann", "bob": "receipt for bob"}


@dataclass
class Account:
    name: str
    client: object
    paid: bool = False
    _opened: int = field(default_factory=itertools.count().__next__)

    def charge(self) -> str:
        self.paid = True
        return f"receipt for {self.name}"


def with_a_client_in(container_of, name_in):
    def step_of(name):
        container = container_of(name, threading.Lock())
        return lambda: f"receipt for {name_in(container)}"

    return step_of


def looped(name, client):
    job = {"name": name, "client": client}
    job["parent"] = job
    return job


async def test_what_a_step_holds_beside_a_client_tells_it_apart_too(project, done):
    kinds = [
        lambda name: Account(name, threading.Lock()).charge,
        with_a_client_in(lambda name, client: (client, name), lambda pair: pair[1]),
        with_a_client_in(lambda name, client: {"jobs": [Account(name, client)]}, lambda held: held["jobs"][0].name),
        with_a_client_in(looped, lambda job: job["name"]),
    ]

    @agent
    async def bill(ctx: Context, kind: int) -> dict[str, str]:
        names = ["ann", "bob"] if ctx.attempt == 1 else ["bob", "ann"]
        receipts = await ctx.gather(*(ctx.step(kinds[kind](name)) for name in names))
        if ctx.attempt == 1:
            raise OSError
        return dict(zip(names, receipts, strict=True))

    async with project.open(bill) as reach:
        for kind in range(len(kinds)):
            assert await reach.run(bill, kind) == {"ann": "receipt for ann", "bob": "receipt for bob"}


async def test_a_container_that_a_step_changes_is_no_part_of_its_input(project, done):
    @agent
    async def tally(ctx: Context) -> None:
        seen, total = {}, 0

        def note(n: int) -> None:
            nonlocal total
            if n:
                seen[n], total = True, total + n
                done.append(n)

        for n in range(4):
            await ctx.step(note, n)
        if ctx.attempt == 1:
            raise OSError

    async with project.open(tally) as reach:
        await reach.run(tally)
    assert done == [1, 2, 3]


@pytest.fixture
def drafting(project):
    """Opens a worker whose model gives a new draft each time it is asked."""
    numbers = itertools.count(1)
    model = ScriptedModel().when("Draft", lambda prompt: f"draft {next(numbers)}")

    class Plugin:
        @hookimpl
        def reach_adapters(self):
            return [model.adapter()]

    return partial(project.open, plugins=[Plugin()], models={"default": {"adapter": "scripted", "model": "scripted"}})


async def test_a_changed_prompt_is_asked_again_if_nothing_came_of_its_answer(drafting):
    @agent
    async def write(ctx: Context) -> str:
        draft = await ctx.complete(f"This is attempt {ctx.attempt}.", "Draft it.")
        if ctx.attempt == 1:
            raise OSError
        return draft

    async with drafting(write) as reach:
        assert await reach.run(write) == "draft 2"


async def test_only_the_draft_that_a_person_has_approved_is_sent(drafting, done, answer):
    @agent
    async def reply(ctx: Context) -> None:
        draft = await ctx.complete(f"This is attempt {min(ctx.attempt, 2)}.", "Draft it.")
        if await ctx.ask(f"Send {draft}?", output=bool, key="approval") and ctx.attempt > 1:
            await ctx.step(done.append, draft)
        else:
            raise OSError

    async with drafting(reply) as reach:
        task = await reach.submit(reply)
        await answer(reach)
        await diverges(reach, task.id)
        await reach.review.retry(task.id)
        with pytest.raises(NeedsReview, match="Send draft 2"):
            await task.result()
        assert done == []
        await answer(reach)
        await task.result()
    assert done == ["draft 2"]


async def test_a_retry_asks_the_model_afresh_only_where_nothing_has_come_of_its_answer(drafting, done):
    @agent(retries=0)
    async def reply(ctx: Context) -> str:
        await ctx.step(done.append, await ctx.complete("", "Draft the mail."))
        note = await ctx.complete("", "Draft a note.")
        if ctx.attempt == 1:
            raise OSError
        return note

    async with drafting(reply) as reach:
        task = await reach.submit(reply)
        with pytest.raises(NeedsReview):
            await task.result()
        await reach.review.retry(task.id)
        assert await task.result() == "draft 3"
    assert done == ["draft 1"]


@pytest.mark.parametrize("word", ["key", "output"])
async def test_a_step_whose_function_has_one_of_our_options_is_told_how_to_pass_it(sqlite_project, word):
    def look_up(key: str = "", output: str = "") -> str:
        return key + output

    @agent
    async def work(ctx: Context, bound: bool) -> str:
        if bound:
            return await ctx.step(partial(look_up, **{word: "mine"}), **{word: {"key": "k", "output": str}[word]})
        return await ctx.step(look_up, **{word: "mine"})

    async with sqlite_project.open(work) as reach:
        with pytest.raises(CallFailed, match=rf"functools.partial\(.*look_up, {word}=\.\.\.\)"):
            await reach.run(work, False)
        assert await reach.run(work, True) == "mine"


async def test_after_an_edit_a_list_that_its_step_changes_counts_again(project, done):
    @agent(retries=0)
    async def median(ctx: Context, numbers: list[int]) -> int:
        def middle() -> int:
            numbers.sort()
            return numbers[1]

        await ctx.step(done.append, "once")
        if (found := await ctx.step(middle)) < 10:
            raise ValueError("too small")
        return found

    async with project.open(median) as reach:
        task = await reach.submit(median, [3, 1, 2])
        with pytest.raises(NeedsReview):
            await task.result()
        await reach.review.retry(task.id, payload=[30, 10, 20])
        assert await task.result() == 20
    assert done == ["once"]


async def test_a_key_is_checked_before_its_step_runs(sqlite_project, done):
    class Name(str):  # as numpy's and lxml's text is
        pass

    @agent
    async def convert(ctx: Context) -> None:
        await ctx.step(done.append, "first", key=Name("a.txt"))
        await ctx.step(done.append, "second", key=b"\xff.txt".decode(errors="surrogateescape"))

    async with sqlite_project.open(convert) as reach:
        with pytest.raises(CallFailed, match="a key is not valid Unicode"):
            await reach.run(convert, timeout=10)
    assert done == ["first"]
