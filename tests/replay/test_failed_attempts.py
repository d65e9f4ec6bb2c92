"""What a retry does again, and what it must not."""

import asyncio
import json
import re
import subprocess
import sys
import threading
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import time, timedelta
from functools import partial
from http import HTTPStatus
from math import inf
from pathlib import PurePosixPath
from urllib.error import URLError

import httpx2
import pytest
from pydantic import BaseModel, TypeAdapter, ValidationError

from reach_core import CallFailed, Conflict, Context, Failure, NeedsReview, agent, current_context
from reach_core.protocol.exceptions import from_record, to_record
from reach_core.protocol.journal import Entry, read_entry
from reach_core.protocol.records import encode
from tests.support.project import until, until_state


@pytest.fixture
def flaky():
    """A step that raises the first `times` that it gets a name."""
    tries = Counter()

    def flaky(name: str, times: int = 1) -> str:
        tries[name] += 1
        if tries[name] <= times:
            raise ConnectionError(name)
        return name

    flaky.tries = tries
    return flaky


@pytest.mark.parametrize("retries", [4, 0], ids=["by itself", "by an operator"])
async def test_a_fallback_stays_chosen(project, flaky, done, retries):
    @agent(retries=retries)
    async def pay(ctx: Context) -> None:
        try:
            await ctx.step(done.append, await ctx.step(flaky, "card"))
        except ConnectionError:
            await ctx.step(done.append, "bank")
        if ctx.attempt == 1:
            raise OSError

    async with project.open(pay) as reach:
        task = await reach.submit(pay)
        if not retries:
            await until_state(task, "manual_review")
            await reach.review.retry(task.id)
        await task.result()
    assert (done, flaky.tries["card"]) == (["bank"], 1)


async def test_an_agent_s_own_retry_loop_is_really_tried_again_with_one_idempotency_key(project, flaky, done):
    @agent
    async def fetch(ctx: Context) -> str:
        def get(name: str) -> str:
            done.append(ctx.idempotency_key)
            return flaky(name, times=3)

        for _ in range(2):
            try:
                return await ctx.step(get, "page") + await ctx.step(get, "page")
            except ConnectionError:
                await ctx.sleep(0.01)
        raise OSError("gave up")

    async with project.open(fetch) as reach:
        assert await reach.run(fetch) == "pagepage"
    assert list(Counter(done).values()) == [4, 1]


async def test_branches_behind_a_semaphore_are_all_tried_again_at_the_first_retry(project, flaky):
    @agent(retries=1)
    async def crawl(ctx: Context) -> list[str]:
        turn = asyncio.Semaphore(1)

        async def visit(n: int) -> str:
            async with turn:
                return await ctx.step(str.upper, await ctx.step(flaky, f"p{n}", n % 2))

        return await ctx.gather(*map(visit, range(6)))

    async with project.open(crawl) as reach:
        assert await reach.run(crawl) == [f"P{n}" for n in range(6)]
    assert list(flaky.tries.values()) == [1, 2] * 3


async def test_a_retry_goes_on_where_only_the_failure_had_freed_a_semaphore(project, flaky, done):
    @agent(retries=1, timeout=4)
    async def crawl(ctx: Context) -> None:
        turn, has_passed, has_ended = asyncio.Semaphore(1), asyncio.Event(), asyncio.Event()

        async def outlast_the_failure():
            await ctx.step(has_passed.wait, key="wait")
            has_ended.set()

        async def first():
            async with turn:
                await asyncio.gather(ctx.step(flaky, "page"), outlast_the_failure())

        async def second():
            async with turn:
                await ctx.step(done.append, "second")
                has_passed.set()
                await has_ended.wait()

        await ctx.gather(first(), second())

    async with project.open(crawl) as reach:
        await reach.run(crawl)
    assert done == ["second"] and list(flaky.tries.values()) == [2]


async def test_a_failed_worker_of_a_pool_takes_no_item_that_another_has_recorded(project, flaky, done):
    @agent(retries=1)
    async def crawl(ctx: Context) -> None:
        turn, has_passed, is_taken = asyncio.Semaphore(1), asyncio.Event(), asyncio.Event()
        items = ["item"]

        async def fail_last():
            if ctx.attempt == 1:
                await is_taken.wait()
            return flaky("late")

        async def worker(name, first_job):
            await ctx.step(first_job, key=name)
            while items:
                await ctx.step(done.append, f"{items.pop()} by {name}")
                is_taken.set()

        async def visit(page, failures):
            async with turn:
                await ctx.step(flaky, page, failures)
                if not failures:
                    has_passed.set()

        await ctx.gather(worker("Ann", fail_last), worker("Bob", has_passed.wait), visit("a", 1), visit("b", 0))

    async with project.open(crawl) as reach:
        await reach.run(crawl)
    assert done == ["item by Bob"]


async def test_the_time_after_a_caught_exception_stays_if_a_sibling_has_acted_on_it(project, flaky, done):
    @agent(retries=1)
    async def watch(ctx: Context) -> None:
        news = asyncio.Queue()

        async def probe():
            try:
                await ctx.step(flaky, "up")
            except ConnectionError:
                await ctx.sleep(0.01)
                news.put_nowait(f"down at {await ctx.now()}")

        async def report():
            await ctx.step(done.append, await news.get())

        await ctx.gather(probe(), report())
        if ctx.attempt == 1:
            raise OSError

    async with project.open(watch) as reach:
        await reach.run(watch, timeout=20)
    assert len(done) == 1


async def test_a_retried_branch_takes_no_time_from_tasks_that_are_yet_to_be_made(project, flaky, done):
    @agent(retries=1)
    async def crawl(ctx: Context) -> None:
        turn = asyncio.Semaphore(1)

        async def stamp(page):
            await ctx.step(done.append, f"{page} at {await ctx.now()}")

        async def visit(page, failures):
            async with turn:
                await ctx.step(flaky, page, failures)
                await asyncio.gather(stamp(page))

        await ctx.gather(visit("a", 1), visit("b", 0))

    async with project.open(crawl) as reach:
        await reach.run(crawl, timeout=20)
    assert [line[0] for line in done] == ["b", "a"]


async def test_a_retry_behind_a_semaphore_tries_the_first_choice_again(project, flaky):
    @agent(retries=1)
    async def crawl(ctx: Context) -> list[str]:
        turn = asyncio.Semaphore(1)

        async def visit(page, failures):
            async with turn:
                try:
                    return await ctx.step(flaky, page, failures)
                except ConnectionError:
                    return await ctx.step(flaky, "mirror", 100)

        return await ctx.gather(visit("a", 1), visit("b", 0))

    async with project.open(crawl) as reach:
        assert await reach.run(crawl) == ["a", "b"]


async def test_an_exception_that_a_sibling_has_acted_on_stays(project, flaky, done):
    @agent
    async def watch(ctx: Context) -> None:
        news = asyncio.Queue()

        async def probe():
            try:
                news.put_nowait(await ctx.step(flaky, "up"))
            except ConnectionError:
                news.put_nowait("down")

        async def report():
            await ctx.step(done.append, await news.get())

        await ctx.gather(probe(), report())
        if ctx.attempt == 1:
            raise OSError

    async with project.open(watch) as reach:
        await reach.run(watch)
    assert done == ["down"]


async def in_a_group(*work):
    async with asyncio.TaskGroup() as group:
        for each in work:
            group.create_task(each)


@pytest.mark.parametrize("together", [asyncio.gather, in_a_group])
@pytest.mark.parametrize("in_a_thread", [True, False])
async def test_a_step_that_is_running_when_its_sibling_raises_is_recorded(project, flaky, done, together, in_a_thread):
    began, agent_has_raised = threading.Event(), threading.Event()

    def mail() -> None:
        done.append("mail")
        began.set()
        agent_has_raised.wait()

    async def mail_from_the_loop() -> None:
        await asyncio.to_thread(mail)

    def fail() -> None:
        began.wait()
        flaky("twice", 2)

    @agent
    async def notify(ctx: Context) -> None:
        try:
            await together(ctx.step(mail if in_a_thread else mail_from_the_loop), ctx.step(fail))
        finally:
            asyncio.get_running_loop().call_later(0.05, agent_has_raised.set)

    async with project.open(notify) as reach:
        await reach.run(notify)
    assert done == ["mail"]


async def test_a_step_that_the_agent_goes_on_without_is_cancelled(project):
    cancelled = asyncio.Event()

    async def hang() -> None:
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    @agent
    async def hasty(ctx: Context) -> None:
        try:
            await asyncio.wait_for(ctx.step(hang), 0.2)
        except TimeoutError:
            await cancelled.wait()

    async with project.open(hasty) as reach:
        await reach.run(hasty)
    assert cancelled.is_set()


async def undo_in_except(charge, undo):
    try:
        await charge()
    except ConnectionError as error:
        await undo()
        raise RuntimeError("no charge") from error


async def undo_in_tasks(charge, undo):
    try:
        await asyncio.gather(charge())
    except ConnectionError:
        await asyncio.gather(undo())
        raise


async def undo_after_looking(charge, undo):
    [result] = await asyncio.gather(charge(), return_exceptions=True)
    if isinstance(result, Exception):
        await undo()
        raise result


@pytest.mark.parametrize("undoing", [undo_in_except, undo_in_tasks, undo_after_looking])
@pytest.mark.parametrize(("choice", "then"), [("keep", ["charge"]), ("from_start", ["book", "charge"])])
async def test_after_cleaning_up_a_person_chooses_how_to_go_on(project, flaky, done, undoing, choice, then):
    def charge() -> None:
        done.append(flaky("charge"))

    @agent
    async def trip(ctx: Context) -> str:
        await ctx.step(done.append, "book")
        await undoing(partial(ctx.step, charge), partial(ctx.step, done.append, "unbook"))
        return ctx.idempotency_key

    async with project.open(trip) as reach:
        task = await reach.submit(trip)
        with pytest.raises(NeedsReview) as raised:
            await task.result()
        assert (raised.value.code, done) == ("undone", ["book", "unbook"])
        assert await reach.review.retry_all() == []
        with pytest.raises(Conflict, match="--from-start"):
            await reach.review.retry(task.id)
        await reach.review.retry(task.id, **{choice: True})
        assert (await task.result() == task.id) == (choice == "keep")
    assert done == ["book", "unbook", *then]


@pytest.mark.parametrize(
    ("error", "state", "code"), [(OSError, "manual_review", "undone"), (Failure, "failed", "failure")]
)
async def test_a_finally_answers_the_agent_s_own_exception_too_and_a_failure_still_fails(project, error, state, code):
    @agent
    async def locked(ctx: Context) -> None:
        try:
            raise error("no") from KeyError("the cause")
        finally:
            await ctx.step(len, "unlock")

    async with project.open(locked) as reach:
        task = await reach.submit(locked)
        call = await until_state(task, state, "locked")
        [traceback] = (await reach.call(task.id)).tracebacks
    assert call.history[-1].code == code
    assert "KeyError: 'the cause'" in traceback.text
    assert 'raise error("no")' in traceback.text


def test_the_command_line_offers_both_choices(sqlite_project):
    sqlite_project.app("""
        from reach_core import agent

        @agent
        async def locked(ctx) -> str:
            try:
                return await ctx.step(lambda: open("key").read())
            finally:
                await ctx.step(len, "unlock")
    """)
    assert "--from-start\n" in sqlite_project.run("run", "locked", check=3).stderr
    [item] = sqlite_project.json("review", "list")
    sqlite_project.write("key", "found")
    assert sqlite_project.run("review", "retry", item["message_id"], "--keep").stdout == "found\n"


@pytest.mark.parametrize(("blips", "state"), [(1, "completed"), (2, "manual_review")])
async def test_retries_are_counted_since_the_call_last_got_further(project, flaky, blips, state):
    @agent(retries=1)
    async def daily(ctx: Context) -> None:
        for day in range(5):
            await ctx.step(flaky, str(day), blips)

    async with project.open(daily) as reach:
        await until_state(await reach.submit(daily), state)
    assert flaky.tries.total() == (10 if blips == 1 else 2)


@pytest.mark.parametrize("where", ["step", "gather", "task", "task in a step"])
@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt, BaseException])
async def test_an_exit_harms_only_its_call(project, where, error):
    async def leave() -> None:
        raise error("bad file")

    async def leave_in_a_task() -> None:
        await asyncio.create_task(leave())

    @agent(retries=0)
    async def work(ctx: Context, leaves: bool) -> str:
        if leaves and where == "gather":
            await ctx.gather(ctx.step(leave), leave())
        elif leaves:
            await (leave_in_a_task() if where == "task" else ctx.step(leave if where == "step" else leave_in_a_task))
        return "alive"

    async with project.open(work) as reach:
        with pytest.raises(NeedsReview, match="bad file"):
            await reach.run(work, True)
        assert await reach.run(work, False) == "alive"


@pytest.mark.parametrize("signal", ["terminate", "kill"])
async def test_code_that_is_not_repeatable_starts_once_however_it_is_cut_off(project, signal):
    script = "import time; print('paid', file=open('ledger', 'a'), flush=True); time.sleep(60)"
    project.write("payroll.py", script)
    project.configure(gateway={"payroll": {"command": [sys.executable, "payroll.py"]}}, worker={"drain": 0, "lease": 1})
    ledger, worker = project.folder / "ledger", project.start("worker")
    async with project.open() as reach:
        task = await reach.submit("payroll")
        await until(lambda: ledger.exists() and ledger.read_text())
        getattr(worker, signal)()
        project.start("worker")
        with pytest.raises(NeedsReview) as raised:
            await task.result()
        assert (raised.value.code, ledger.read_text()) == ("interrupted", "paid\n")
        await reach.review.retry(task.id)
        await until(lambda: ledger.read_text() == "paid\npaid\n")


class Declined(Exception):
    def __init__(self, code, *, client):
        super().__init__()
        self.code, self.client = code, client

    def __str__(self):
        return f"declined by {self.client.__name__}"


@dataclass(slots=True)
class Throttled(Exception):
    detail: object


class ApiError(Exception):
    def __getattr__(self, name):
        return {"status": 429}[name]


class Seconds(float):
    pass


def raise_from(cause):
    raise RuntimeError("wrapped") from cause


def as_replayed(error):
    return from_record(read_entry(encode(Entry("", "", "", error=to_record(error)))).error)


def raised_by(function, *arguments):
    with pytest.raises(BaseException) as raised:
        function(*arguments)
    return raised.value


@pytest.mark.parametrize(
    ("error", "attributes"),
    [
        (KeyError("name"), ["args"]),
        (raised_by(open, "/no/such/file"), ["errno", "filename"]),
        (raised_by(json.loads, "{"), ["pos", "msg"]),
        (raised_by(b"\xff".decode), ["reason", "start", "encoding", "object"]),
        (raised_by(compile, "a b", "file", "exec"), ["offset", "text"]),
        (URLError(ConnectionRefusedError(111, "refused")), ["reason"]),
        (raised_by(raise_from, KeyError("name")), ["__cause__"]),
        (ValueError(Seconds(1.5)), ["args"]),
        (Throttled({timedelta(seconds=1.5)}), ["detail"]),
        (Throttled({7: time(9, 30), (1, 2): inf}), ["detail"]),
        (Throttled({"$type": "date"}), ["detail"]),
        (Throttled([re.IGNORECASE | re.DOTALL, PurePosixPath("a"), frozenset([1])]), ["detail"]),
        (raised_by(sys.exit, 3), ["code"]),
        (subprocess.CalledProcessError(2, ("ls",), b"\xff"), ["returncode", "cmd", "stdout"]),
        (Declined(HTTPStatus.GONE, client=json), ["code"]),
        (Declined(51, client=json), ["code"]),
        (CallFailed("no", code="bug", agent="a", message_id="1"), ["reason", "agent"]),
        (ExceptionGroup("two", [KeyError(1), OSError("down")]), ["message"]),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_recorded_exception_keeps_its_class_message_and_json_attributes(error, attributes):
    again = as_replayed(error)
    assert isinstance(again, type(error))
    assert (type(again).__name__, str(again)) == (type(error).__name__, str(error))
    assert [repr(getattr(again, name)) for name in attributes] == [repr(getattr(error, name)) for name in attributes]


def test_a_recorded_exception_keeps_a_response_s_status_and_pydantic_s_problems():
    request = httpx2.Request("GET", "http://localhost", headers={"Authorization": "SECRET"})
    record = to_record(raised_by(httpx2.Response(404, request=request).raise_for_status))
    assert from_record(record).response.status_code == 404
    assert "SECRET" not in repr(record)
    again = from_record(to_record(raised_by(TypeAdapter(list[int]).validate_python, ["x"])))
    assert isinstance(again, ValidationError)
    assert [(each["type"], each["loc"]) for each in again.errors()] == [("int_parsing", (0,))]


def test_an_exception_is_recorded_whatever_its_attributes_lead_to():
    error = ApiError("slow down")
    error.__cause__ = error.original = error
    assert type(as_replayed(error).original) is ApiError
    assert "SECRET" not in repr(to_record(raised_by(getattr, {"token": "SECRET"}, "missing")))


class Order(BaseModel):
    name: str


async def test_a_step_s_key_is_its_order_s_own_through_exceptions_timeouts_and_retries(project, flaky):
    keys = defaultdict(list)

    async def charge(order: Order) -> None:
        keys[order.name].append(current_context().idempotency_key)
        if order.name == "cy" and len(keys["cy"]) == 1:
            await asyncio.Event().wait()
        flaky(order.name, times={"ann": 9, "di": 1}.get(order.name, 0))

    @agent
    async def bill(ctx: Context) -> None:
        for order in [Order(name=name) for name in ("ann", "bob", "cy", "cy", "di")]:
            with suppress(TimeoutError, *[ConnectionError] if order.name == "ann" else []):
                hangs = order.name == "cy" and not keys["cy"]
                await asyncio.wait_for(ctx.step(lambda order=order: charge(order)), 0.3 if hangs else 30)

    async with project.open(bill) as reach:
        await reach.run(bill)
    assert {name: (len(sent), len(set(sent))) for name, sent in keys.items()} == {
        "ann": (1, 1),
        "bob": (1, 1),
        "cy": (2, 1),
        "di": (2, 1),
    }
    assert len({sent[0] for sent in keys.values()}) == 4


async def test_a_task_that_failed_in_the_background_is_retried_though_its_maker_worked_on(project, flaky):
    @agent
    async def prefetch(ctx: Context) -> str:
        page = asyncio.create_task(ctx.step(flaky, "page"))
        await asyncio.wait([page])
        await ctx.step(len, "other work")
        return await page

    async with project.open(prefetch) as reach:
        assert await reach.run(prefetch) == "page"


async def test_a_sibling_s_cleaning_up_counts_when_a_branch_s_own_code_raises(project):
    @agent
    async def locked(ctx: Context) -> None:
        working = asyncio.Event()

        async def work():
            try:
                working.set()
                await ctx.sleep(3600)
            finally:
                await ctx.step(len, "unlock")

        async def watch():
            await working.wait()
            raise ConnectionError

        await in_a_group(work(), watch())

    async with project.open(locked) as reach:
        with pytest.raises(NeedsReview) as raised:
            await reach.run(locked)
    assert raised.value.code == "undone"


async def test_a_step_that_fails_inside_another_effect_is_tried_again(sandbox, scripted_model, flaky):
    @agent
    async def write(ctx: Context) -> str:
        return await ctx.complete("", "Draft it.", check=lambda draft: ctx.step(flaky, draft))

    scripted_model.reply("a draft")
    async with sandbox(write) as reach:
        assert await reach.run(write) == "a draft"
    assert flaky.tries == {"a draft": 2}


async def test_a_long_sleep_is_not_taken_for_the_pause_of_a_retry_loop(sandbox, flaky):
    @agent
    def check() -> None:
        if flaky.tries["check"] == 0:
            flaky.tries["check"] += 1
            raise Failure("not yet")

    @agent
    async def delete(ctx: Context) -> None:
        try:
            await ctx.call(check)
        except CallFailed:
            await ctx.sleep(1)
            raise
        await ctx.sleep(30 * 86_400)

    async with sandbox(check, delete) as reach:
        task = await reach.submit(delete)
        await until_state(task, "failed")
        await reach.review.retry(task.id)
        await task.result()
    assert reach.skipped > 29 * 86_400


@pytest.mark.parametrize("is_async", [True, False])
async def test_a_cancelled_agent_that_swallows_errors_in_a_loop_comes_to_rest(project, is_async):
    tries = []

    async def stubborn(ctx: Context) -> None:
        while len(tries) < 10_000:
            with suppress(BaseException):
                await ctx.sleep(3600)
            tries.append(asyncio.current_task())

    def blocking(ctx: Context) -> None:
        try:
            while len(tries) < 10_000:
                with suppress(Exception):
                    ctx.block_on(ctx.sleep(3600))
                tries.append(1)
        finally:
            tries.append("left")

    async with project.open(work := agent(name="work")(stubborn if is_async else blocking)) as reach:
        task = await reach.submit(work)
        await until_state(task, "suspended")
        await task.cancel()
        await until(lambda: tries)
        if is_async:
            assert len(tries) == 101
            tries += [None] * 10_000  # so that it ends
            tries[0].cancel()
        else:
            assert tries == ["left"]


async def test_what_a_cancelled_sibling_only_read_in_its_finally_is_read_again(project, flaky):
    failed, read = asyncio.Event(), asyncio.Event()

    @agent
    async def slow() -> str:
        await failed.wait()
        return "child"

    @agent(timeout=5)
    async def both(ctx: Context) -> str:
        async def timed():
            try:
                return await ctx.call(slow)
            finally:
                await ctx.now()
                read.set()

        async with asyncio.TaskGroup() as group:
            child, step = group.create_task(timed()), group.create_task(ctx.step(flaky, "step"))
        return f"{child.result()} {step.result()}"

    async with project.open(both, slow) as reach:
        task = await reach.submit(both)
        await read.wait()
        await until(lambda: flaky.tries["step"] == 2)
        failed.set()
        assert await task.result() == "child step"
