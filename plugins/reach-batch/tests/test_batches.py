"""Batches on both stores, served by workers in this process."""

import csv
import io
from collections import Counter
from contextlib import AsyncExitStack
from datetime import date
from decimal import Decimal
from itertools import islice
from types import SimpleNamespace

import openpyxl
import pytest
from pydantic import BaseModel
from reach_batch import batches as storing
from reach_batch import feeding
from reach_batch.actions import cancel_rows, retry_rows
from reach_batch.agent import run_batch
from reach_batch.export import export
from reach_batch.rows import read_tasks

from reach_core import CallFailed, Context, Failure, InvalidPayload, UsageError, agent, hookimpl, pipeline
from reach_core.extend import Host, keys
from tests.long_work.test_leftovers import stored
from tests.support.model_server import ModelServer, Reply
from tests.support.project import until, until_state

ran, broken, notices = Counter(), set(), []


class Verdict(BaseModel):
    text: str
    length: int


@agent(retries=0)
async def measure(text: str) -> Verdict:
    ran[text] += 1
    if text in broken:
        raise Failure(f"no {text}") if int(text) % 2 else RuntimeError("down")
    return Verdict(text=f"={text}中文", length=len(text))


@agent(approval=True)
async def pay(text: str) -> str:
    return "paid"


@agent
async def measure_or_pay(ctx: Context, text: str) -> None:
    await ctx.call(pay if text == "0" else measure, text)


@agent
async def ask(ctx: Context, text: str) -> str:
    return await ctx.complete("", text)


@agent(max_tokens_per_task=20)
async def ask_often(ctx: Context, text: int) -> None:
    for turn in range(text):
        await ctx.call(ask, str(turn))


@agent
async def ask_later(ctx: Context, text: str) -> None:
    await ctx.spawn(ask, text)


@agent
async def tidy(text: str) -> str:
    return text.strip()


AGENTS = [pipeline("tidy_and_measure", tidy, measure), tidy, measure, pay, measure_or_pay, ask, ask_often, ask_later]


class Collector:
    name = "collector"

    class Settings(BaseModel):
        pass

    def __init__(self, settings):
        pass

    async def send(self, notice):
        notices.append(notice)


class Plugin:
    @hookimpl
    def reach_agents(self):
        return AGENTS

    @hookimpl
    def reach_escalators(self):
        return [Collector]


@pytest.fixture(autouse=True)
def _afresh(monkeypatch):
    monkeypatch.setattr(feeding, "PAGE", 5)
    for each in ran, broken, notices:
        each.clear()


@pytest.fixture
def opened(project):
    """A client, and a worker."""
    project.configure(escalation={"collector": {}})
    return SimpleNamespace(
        client=lambda **settings: project.open(plugins=[Plugin()], **settings),
        worker=lambda **settings: project.open(*AGENTS, plugins=[Plugin()], **settings),
    )


@pytest.fixture
def model(project):
    """Each reply uses 15 tokens, and costs 0.01."""
    with ModelServer(lambda request: request.user) as server:
        prices = {"input": 0, "output": 2000}
        project.configure(models={"default": server.settings(prices=prices, max_output_tokens=5)})
        yield server


def numbers(count):
    return "text\n" + "".join(f"{number}\n" for number in range(count))


async def test_each_row_runs_once_on_several_workers_though_its_task_is_deleted(opened, batches):
    broken.add("7")
    async with opened.worker(max_finished_tasks=1) as reach, opened.worker(max_finished_tasks=1):
        batch = await batches.start(reach, "measure", numbers(30))
        await batches.until(reach, batch)

        async def only_one_is_left():
            return len(await reach.tasks(labels={"batch": "b"})) == 1

        await until(only_one_is_left)
        again = await batches.start(reach, "measure", "A title\n" + numbers(30).replace("\n", "\r\n"))
        assert (again.id, again.has_ended) == (batch.id, True)
        rows = await batches.export(reach, batch)
        assert [row["result.text"] for row in rows] == [None if n == 7 else f"={n}中文" for n in range(30)]
        assert rows[7] == {"text": "7", "state": "failed", "result.text": None, "length": None, "reason": "no 7"}

        broken.clear()
        assert await retry_rows(reach, await batch.reread()) == 1
        assert (await batches.until(reach, batch)).completed == 30
    assert ran == {str(n): 2 if n == 7 else 1 for n in range(30)}


async def test_a_name_is_refused_for_other_rows_or_another_agent(opened, batches):
    async with opened.client() as reach:
        await batches.start(reach, "measure", numbers(3))
        with pytest.raises(UsageError, match="started with other rows"):
            await batches.start(reach, "measure", numbers(3).replace("2", "5"))
        with pytest.raises(UsageError, match="started for the agent measure"):
            await batches.start(reach, "pay", numbers(3))


async def test_a_command_that_died_while_it_stored_the_rows_is_resumed(opened, batches, monkeypatch):
    def cut_short(inputs, whole=storing._pages):
        yield from islice(whole(inputs), 2)
        raise InterruptedError

    monkeypatch.setattr(storing, "_BYTES_AT_ONCE", 0)
    async with opened.worker() as reach:
        with monkeypatch.context() as patch, pytest.raises(InterruptedError):
            patch.setattr(storing, "_pages", cut_short)
            await batches.start(reach, "measure", numbers(6))
        batch = await batches.start(reach, "measure", numbers(6))
        await batches.until(reach, batch)
        assert [row["result.text"] for row in await batches.export(reach, batch)] == [f"={n}中文" for n in range(6)]


async def test_retry_takes_failures_and_review_but_never_an_approval(opened, batches):
    broken.update("12")
    async with opened.worker() as reach:
        batch = await batches.start(reach, "measure_or_pay", numbers(4))
        status = await batches.until(reach, batch, "waiting")
        assert (status.completed, status.failed, status.in_review, status.exit_code) == (1, 1, 2, 1)
        broken.clear()
        assert await retry_rows(reach, await batch.reread()) == 2
        status = await batches.until(reach, batch, "waiting")
        assert (status.completed, status.in_review, status.exit_code) == (3, 1, 3)
        [waiting, *_] = await batches.export(reach, batch)
        assert (waiting["state"], waiting["reason"].endswith("pay needs approval")) == ("manual_review", True)

        [approval] = await reach.review.list()
        await reach.review.discard(approval.message_id)
        assert (await batches.until(reach, batch)).failed == 1
        assert await retry_rows(reach, await batch.reread()) == 0


@pytest.mark.parametrize(
    ("rows", "state", "kind"), [("13579", "finished", "failed"), ("02468", "waiting", "review")], ids=["fail", "raise"]
)
async def test_failed_rows_share_one_notice_and_so_do_those_of_a_retry(opened, batches, rows, state, kind):
    async def all_are_delivered():
        return not await batch.host.members(keys.NOTICES)

    broken.update(rows)
    async with opened.worker() as reach:
        batch = await batches.start(reach, "measure", numbers(10))
        assert (await batches.until(reach, batch, state)).completed == 5
        await until(all_are_delivered)
        assert [notice.kind for notice in notices] == [kind]

        assert await retry_rows(reach, await batch.reread()) == 5
        assert (await batches.until(reach, batch, state)).completed == 5
        await until(all_are_delivered)
        assert len(notices) == 2


async def test_an_agent_runs_a_batch_and_exports_it_or_fails_on_a_bad_file(project, batches):
    broken.add("7")
    (project.folder / "in.csv").write_text(numbers(12))
    job = {"agent": "measure", "file": "in.csv", "name": "nightly", "output": "{name}.jsonl"}
    async with project.open(run_batch, measure, plugins=[Plugin()]) as reach:
        said = await reach.run("run_batch", job)
        [batch] = await storing.named_batches(Host(reach))
        assert said == f"batch {batch.plan.name} is finished: 11 completed, 1 failed"
        assert (project.folder / f"{batch.plan.name}.jsonl").read_text(encoding="utf-8").count("completed") == 11

        with pytest.raises(CallFailed, match="Nothing was started"):
            await reach.run("run_batch", job | {"file": "missing.csv"})
        for mistake in {"max_cots": 5}, {"max_cost": 0}, {"name": "a/b"}, {"output": "out.txt"}:
            with pytest.raises(InvalidPayload, match=next(iter(mistake))):
                await reach.submit(run_batch, job | mistake)


@pytest.mark.parametrize(
    ("served", "wanted", "missing"),
    [([], "measure", "measure"), ([tidy], "measure", "measure"), ([tidy], "tidy_and_measure", "measure")],
)
async def test_the_agent_starts_no_batch_that_no_worker_would_serve(project, served, wanted, missing):
    (project.folder / "in.csv").write_text(numbers(2))
    async with project.open(run_batch, *served, plugins=[Plugin()]) as reach:
        with pytest.raises(CallFailed, match=f"no worker is running to serve {missing} in the lane normal"):
            await reach.run("run_batch", {"agent": wanted, "file": "in.csv", "name": "n"}, timeout=10)
        with pytest.raises(CallFailed, match="unknown agent 'mesure'"):
            await reach.run("run_batch", {"agent": "mesure", "file": "in.csv", "name": "n"}, timeout=10)
        assert not await storing.named_batches(Host(reach))


async def test_the_agent_leaves_a_pipelines_rows_to_another_worker(project, opened):
    (project.folder / "in.csv").write_text(numbers(2))
    job = {"agent": "tidy_and_measure", "file": "in.csv", "name": "n"}
    async with opened.worker(), project.open(run_batch, plugins=[Plugin()]) as reach:
        assert "2 completed" in await reach.run("run_batch", job, timeout=30)


async def test_a_batch_outlasts_a_cancel_of_the_agent_and_the_agent_ends_with_the_batch(project):
    @agent
    async def wait(ctx: Context, text: str) -> None:
        await ctx.receive("go")

    async def submitted(name):
        batches = await storing.named_batches(Host(reach))
        return next((batch for batch in batches if batch.plan.name.startswith(name) and batch.submitted), None)

    (project.folder / "in.csv").write_text(numbers(1))
    async with project.open(run_batch, wait, plugins=[Plugin()]) as reach:
        first = await reach.submit(run_batch, {"agent": "wait", "file": "in.csv", "name": "first"})
        batch = await until(lambda: submitted("first"))
        await first.cancel()
        [row] = await read_tasks(batch, range(1))
        await reach.task(row.task_id).send("go")
        assert await reach.task(row.task_id).result() is None

        second = await reach.submit(run_batch, {"agent": "wait", "file": "in.csv", "name": "second"})
        await cancel_rows(reach, await until(lambda: submitted("second")))
        assert "is cancelled" in await second.result(timeout=30)


class Entry(BaseModel):
    code: str
    amount: Decimal
    paid: bool = False


@agent
async def book(entry: Entry) -> Decimal:
    return entry.amount


async def test_the_same_cells_in_a_workbook_resume_the_batch_and_other_cells_do_not(project, batches):
    def workbook(*row):
        saved, file = openpyxl.Workbook(), io.BytesIO()
        saved.active.append(["code", "amount", "paid", "due", "fee"])
        saved.active.append(row)
        saved.save(file)
        return file.getvalue()

    async with project.open(book) as reach:
        first = await batches.start(reach, "book", "code;amount;paid;due;fee\n1.10;10,50;true;31.01.2027;2,00\n")
        same = ["1.10", 10.5, True, date(2027, 1, 31), 2]
        assert (await batches.start(reach, "book", workbook(*same))).id == first.id
        for column, other in enumerate(["1.1", 10.6, False, date(2027, 1, 30), 3]):
            with pytest.raises(UsageError, match="other rows"):
                await batches.start(reach, "book", workbook(*same[:column], other, *same[column + 1 :]))


async def test_negative_numbers_are_exported_as_they_are(project, batches, tmp_path):
    async with project.open(book) as reach:
        batch = await batches.start(reach, "book", "code;amount\na;-10,50\nb;+2\n")
        await batches.until(reach, batch)
        await export(reach, await batch.reread(), path := tmp_path / "out.csv")
        assert '"a","-10,50","completed","-10.50"' in path.read_text(encoding="utf-8")
        assert (await batches.start(reach, "book", path.read_bytes(), name="again")).plan.rows == 2


async def test_the_cap_holds_on_three_workers_with_one_notice_and_is_raised_at_once(opened, batches, model):
    async with AsyncExitStack() as workers:
        reach, *_ = [await workers.enter_async_context(opened.worker(defaults={"concurrency": 2})) for _ in range(3)]
        batch = await batches.start(reach, "ask", numbers(60), max_cost=0.095)
        status = await batches.until(reach, batch, "paused")
        assert (len(model.requests), status.completed, status.cost) == (10, 10, pytest.approx(0.1))
        assert status.pending >= 15
        await until(lambda: notices)
        assert not await batch.host.resume_pool(batch.plan.pool)

        await reach.review.retry(notices[0].message_id, max_cost=1)  # as the console does
        assert (await batches.until(reach, batch)).completed == len(model.requests) == 60
        repeated = await batches.start(reach, "ask", numbers(60), max_cost=0.095)
        assert (await batches.status(reach, repeated)).max_cost == 1
    assert [notice.reason for notice in notices] == ["batch b has cost 0.1 of max_cost = 0.095: retry with --max-cost"]


async def test_a_row_keeps_its_own_cap_and_its_own_limit_on_calls(opened, batches, model):
    async with opened.worker(limits={"tree_calls": 4}) as reach:
        batch = await batches.start(reach, "ask_often", "text\n1\n3\n2\n1\n2\n", max_tokens=10_000)
        status = await batches.until(reach, batch, "waiting")
        [item] = await reach.review.list()
    assert (status.completed, status.tokens) == (4, 8 * 15)
    assert "30 tokens of max_tokens_per_task = 20" in item.reason


async def test_what_a_row_spawns_counts_against_the_cap_and_is_no_row(opened, batches, model):
    async with opened.worker() as reach:
        batch = await batches.start(reach, "ask_later", numbers(3), max_tokens=20)
        await until(reach.review.list)
        status = await batches.until(reach, batch)
        assert (status.completed, status.tokens) == (3, 30)
        assert await batch.host.resume_pool(batch.plan.pool, max_tokens=100)
        await until(lambda: len(model.requests) == 3)


async def test_an_export_has_every_row_before_the_start_and_after_a_cancel(opened, batches):
    async with opened.client() as reach:
        batch = await batches.start(reach, "measure", numbers(12))
        assert await feeding.feed(batch) == 5
        assert await feeding.feed(await batch.reread()) == 0, "nobody has started the first page"
        assert [row["state"] for row in await batches.export(reach, batch)] == ["dispatched"] * 5 + ["pending"] * 7
        await cancel_rows(reach, batch)
        assert [row["state"] for row in await batches.export(reach, batch)] == ["cancelled"] * 12
        assert (await batches.status(reach, batch)).cancelled == 12


async def test_rows_wait_while_a_later_stage_has_a_queue(opened, batches):
    async with opened.client() as reach:
        batch = await batches.start(reach, "tidy_and_measure", numbers(50))
        await reach.serve([tidy], tasks=[])
        assert await feeding.feed(batch) == 5
        for task in await reach.tasks():
            await until_state(reach.task(task.task_id), "dispatched", "measure")
        assert await feeding.feed(await batch.reread()) == 0


@pytest.mark.parametrize(("status", "held", "fed"), [(429, 5, 0), (500, 5, 0), (500, 1, 5)])
async def test_rows_wait_while_the_model_holds_up_more_than_a_stray_one(project, opened, batches, status, held, fed):
    def respond(request):
        return Reply(status=status, headers={"Retry-After": "50"}) if int(request.user) < held else "ok"

    with ModelServer(respond) as server:
        project.configure(models={"default": server.settings()})
        async with opened.client() as reach:
            batch = await batches.start(reach, "ask", numbers(50))
            await reach.serve([ask], tasks=[])
            assert await feeding.feed(batch) == 5

            async def all_wait_or_have_ended():
                states = [row["state"] for row in await batches.export(reach, batch)][:5]
                return states == ["suspended"] * held + ["completed"] * (5 - held)

            await until(all_wait_or_have_ended)
            assert await feeding.feed(await batch.reread()) == fed


async def test_a_spreadsheet_has_the_inputs_columns_first_and_no_formula(opened, batches, tmp_path):
    async with opened.worker() as reach:
        batch = await batches.start(reach, "measure", "state,Text,change,change\nopen,ab,-5,=1\n")
        await batches.until(reach, batch)
        for name in "out.csv", "out.xlsx":
            await export(reach, await batch.reread(), tmp_path / name)
        assert list((await batches.export(reach, batch))[0])[2:4] == ["change", "change 2"]
    header = ["state", "Text", "change", "change", "batch.state", "text", "length", "reason"]
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file)) == [header, ["open", "ab", "-5", "'=1", "completed", "'=ab中文", "2", ""]]
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert list(sheet.values) == [tuple(header), ("open", "ab", "-5", "=1", "completed", "=ab中文", 2, None)]
    assert "f" not in {cell.data_type for cell in sheet[2]}


async def test_retention_keeps_a_paused_batch_and_leaves_nothing_of_one_that_has_ended(project, opened, batches, model):
    broken.add("1")
    async with opened.worker() as reach:  # so short a retention could delete a batch while its rows are being stored
        paused = await batches.start(reach, "ask", numbers(30), max_tokens=20)
        await batches.until(reach, paused, "paused")
        await batches.until(reach, await batches.start(reach, "measure", numbers(3), name="later"))

    async with opened.worker(retention=0.2) as reach:
        paused = await storing.find_batch(Host(reach), "b")

        async def only_the_paused_one_is_left():
            return [batch.id for batch in await storing.named_batches(paused.host)] == [paused.id]

        await until(only_the_paused_one_is_left)
        assert [row["state"] for row in await batches.export(reach, paused)].count("completed") == 2
        await cancel_rows(reach, paused)
        await until(lambda: not [name for name in stored(project) if not name.startswith("model:")])
