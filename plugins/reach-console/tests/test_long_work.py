"""In a browser: signals, tasks that wait, spawned tasks, filters and schedules."""

import asyncio
import re
from datetime import UTC, datetime, timedelta

from playwright.async_api import expect
from pydantic import BaseModel, field_validator
from reach_schedule.testing import next_tick

from reach_core import Context, agent, pipeline
from reach_core.testing import Sandbox
from tests.support.project import until_state


class Payment(BaseModel):
    cents: int
    payer: str

    @field_validator("payer")
    @classmethod
    def _known(cls, payer):
        assert payer != "nobody", "who is that?"
        return payer


@agent
async def sale(ctx: Context) -> Payment:
    paid = await ctx.receive("payment", output=Payment)
    await ctx.spawn("proofread", "a survey", at=datetime(2100, 1, 2, 12, tzinfo=UTC))
    return paid


def button(page, name):
    return page.get_by_role("button", name=name)


def box(page, name):
    return page.get_by_role("textbox", name=name)


def link(page, name):
    return page.get_by_role("link", name=name)


async def test_a_signal_is_sent_from_a_form_made_from_its_type(start_console, page):
    console = await start_console(sale)
    task = await console.reach.submit("sale")
    await console.visit(page, f"/tasks/{task.id}")
    await expect(page.locator("#findings")).to_contain_text(re.compile("sale waits for a signal.*payment", re.DOTALL))
    await link(page, "Send a signal").click()
    await box(page, "payer").fill("nobody")
    await button(page, "Send signal").click()
    await expect(page.get_by_role("alert")).to_contain_text(re.compile("No signal was sent.*cents"))
    await box(page, "cents").fill("5")
    await box(page, "Key").fill("receipt 1")
    await button(page, "Send signal").click()
    await expect(page.locator("#notes")).to_contain_text("who is that?")

    await link(page, "Send a signal").click()
    await box(page, "payer").fill("Ann")
    await box(page, "cents").fill(str(2**70))
    await box(page, "Key").fill("receipt 1")
    await button(page, "Send signal").click()
    await expect(page.get_by_role("alert")).to_contain_text("already had this signal with this key")
    await box(page, "Key").fill("")
    await button(page, "Send signal").click()
    assert await task.result() == {"cents": 2**70, "payer": "Ann"}


async def test_a_signal_that_nobody_reads_is_shown_and_a_late_one_keeps_its_text(start_console, page):
    console = await start_console(sale)
    task = await console.reach.submit("sale")
    await until_state(task, "suspended")
    await console.visit(page, f"/tasks/{task.id}/signal")
    await page.get_by_label("The signal's name").fill("paymnet")
    await button(page, "Choose").click()
    await expect(page.get_by_text("has not waited for a signal of this name")).to_be_visible()
    await button(page, "Send signal").click()
    await expect(page.locator("#unread")).to_have_text("1 signal sent, and not read yet.")

    await link(page, "Send a signal").click()
    await box(page, "cents").fill("5")
    await box(page, "payer").fill("Ann")
    await task.cancel()
    await button(page, "Send signal").click()
    await expect(page.get_by_role("alert")).to_have_text("No signal was sent. The task has been cancelled")
    await expect(box(page, "payer")).to_have_value("Ann")
    await link(page, "Back to the task").click()
    await expect(page.locator("#unread")).to_contain_text("1 signal went unread")


async def test_a_browser_gives_up_a_stream_once_it_has_had_its_end(console, page):
    task = await console.reach.submit("proofread", "good")
    tab = await page.context.new_page()  # Firefox logs the 204 as an error, which `page` would not allow
    await console.visit(tab, "/start")
    read_until_closed = """url => new Promise((resolve) => {
        const reader = new EventSource(url), results = [];
        reader.addEventListener("end", (event) => results.push(JSON.parse(event.data).data.result));
        reader.onerror = () => reader.readyState === EventSource.CLOSED && resolve(results);
    })"""
    assert await asyncio.wait_for(tab.evaluate(read_until_closed, f"/tasks/{task.id}/stream"), 30) == ["good"]


async def test_a_spawned_task_and_its_maker_lead_to_each_other(start_console, page):
    console = await start_console(sale)
    task = await console.reach.submit("sale")
    await task.send("payment", {"cents": 1, "payer": "Ann"})
    await task.result()
    await console.visit(page, f"/tasks/{task.id}")
    await link(page, "the task for proofread").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("proofread Not started")
    await expect(page.locator("#findings")).to_contain_text(re.compile("proofread waits until .*2100"))
    await link(page, "Another task").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("sale Completed")


async def test_a_task_that_waits_for_its_turn_names_the_one_ahead(console, page):
    ahead = await console.reach.submit("proofread", "bad", session="ann")
    await until_state(ahead, "manual_review")
    await console.visit(page, "/start?agent=approve")
    await box(page, "Input").fill("Ship it?")
    await page.get_by_text("Lane, key, session and labels").click()
    await box(page, "Session").fill("ann")
    await button(page, "Start task").click()
    await expect(page.locator("#findings")).to_contain_text("approve waits for its turn")
    await link(page, "an earlier one").click()
    await expect(page.locator("dd.id")).to_have_text(ahead.id)
    await page.get_by_role("link", name="ann", exact=True).click()
    await expect(page.locator("article .note").last).to_have_text("waiting for an earlier task of its session")


async def test_a_long_session_comes_in_pages_and_shows_the_last_result_of_a_pipeline(start_console, page):
    @agent
    async def shout(text: str) -> str:
        return text.upper()

    console = await start_console(shout, pipeline("publish", "proofread", shout))
    for number in range(21):
        await console.reach.run("publish", f"note {number}", session="ann")
    await console.visit(page, "/session?name=ann")
    await expect(page.locator("article pre")).to_have_text([f"{w} {n}" for n in range(1, 21) for w in ("note", "NOTE")])
    await link(page, "Earlier").click()
    await expect(page.locator("article pre")).to_have_text(["note 0", "NOTE 0"])


async def test_a_reopened_task_says_that_it_waits_for_its_turn_again(console, page):
    done = await console.reach.submit("proofread", "good", session="ann")
    await until_state(await console.reach.submit("proofread", "bad", session="ann"), "manual_review")
    await console.reach.review.rollback(done.id)
    await console.visit(page, f"/tasks/{done.id}")
    await expect(page.locator("#findings")).to_contain_text("proofread waits for its turn")


async def test_tasks_are_filtered_by_session_label_and_batch(console, page):
    submit, tomorrow = console.reach.submit, datetime.now(UTC) + timedelta(days=1)
    first = await submit("proofread", "a", key="one", session="ann", labels={"batch": "b1", "tenant": "<b>a & b"})
    second = await submit("proofread", "b", at=tomorrow, labels={"batch": "b1"})
    third = await submit("proofread", "c", session="bo", labels={"tenant": "<b>a & b"})
    await third.result()

    async def listed(*tasks):
        await expect(page.locator("td.id")).to_have_text([task.id for task in tasks])

    await console.visit(page, "/tasks")
    await link(page, "batch=b1").first.click()
    await listed(second, first)
    await link(page, "Not started").click()
    await listed(second)
    await page.get_by_role("link", name="All", exact=True).click()
    await box(page, "Label").fill("tenant=<b>a & b")
    await button(page, "Search").click()
    await listed(first)
    await box(page, "Batch").fill("")
    await box(page, "Session").fill("bo")
    await button(page, "Search").click()
    await listed(third)
    await page.get_by_role("searchbox").fill("one")
    await button(page, "Search").click()
    await listed()
    await link(page, "Show every match").click()
    await listed(first)


async def test_a_filter_forgives_stray_spaces_and_keeps_what_it_refuses(console, page):
    task = await console.reach.submit("proofread", "a", session="ann", labels={"tenant": "acme"})
    await console.visit(page, "/tasks")
    await box(page, "Session").fill("ann ")
    await box(page, "Label").fill("my tenant=acme")
    await button(page, "Search").click()
    await expect(page.get_by_role("alert")).to_contain_text("cannot name a label")
    await box(page, "Label").fill("tenant = acme")
    await button(page, "Search").click()
    await expect(page.locator("td.id")).to_have_text([task.id])


async def test_odd_labels_and_sessions_are_kept_by_links_and_by_the_next_turn(console, page):
    labels = {"padded": " a ", "lines": "Re: hello\r\ntenant=other", "quoted": '"a"', "batch": "b "}
    await console.reach.run("proofread", "a", session="ann", labels={"padded": "a", "quoted": "a", "batch": "b"})
    task = await console.reach.submit("proofread", "b", session=" ann", labels=labels)
    for name in labels:
        await console.visit(page, f"/tasks/{task.id}")
        await page.get_by_role("link", name=f"{name}=").click()
        await expect(page.get_by_role("heading", name="Tasks")).to_be_visible()
        await expect(page.locator("td.id")).to_have_text([task.id])

    await console.visit(page, "/session?name=+ann")
    await link(page, "List its tasks").click()
    await expect(page.locator("td.id")).to_have_text([task.id])

    await console.visit(page, "/session?name=+ann")
    await box(page, "Input").fill("c")
    await button(page, "Send").click()
    await expect(page.locator("article")).to_have_count(2)
    [turn] = await console.reach.tasks(limit=1)
    assert turn.labels | {"batch": "b "} == labels


async def test_schedules_show_their_next_and_last_runs(start_console, page):
    console = await start_console()
    await console.visit(page, "/overview")
    await expect(page.locator("#lanes")).to_be_visible()
    await expect(page.locator("#schedules")).to_have_count(0)

    async with Sandbox(sale, schedules={"yearly": {"agent": "sale", "cron": "0 12 2 1 *"}}) as sandbox:
        ran, skipped = await next_tick(sandbox, "yearly"), await next_tick(sandbox, "yearly")
        console.reach = sandbox
        await console.restart(console.token)
        await console.visit(page, "/overview")
        facts = page.locator("#schedule-yearly dd")
        await expect(facts).to_contain_text(["yearly", str(skipped.at.year + 1), str(ran.at.year), "1 of the last 2"])
        await facts.nth(2).get_by_role("link").click()
        await expect(page.locator("dd.id")).to_have_text(ran.task_id)
        await page.context.close()


async def test_a_malformed_schedule_leaves_the_rest_of_the_overview(start_console, sqlite_project):
    console = await start_console()
    async with sqlite_project.open(schedules={"nightly": {"agent": "check", "cron": "soon"}}) as console.reach:
        await console.restart(console.token)
        page = (await console.http.get("/overview")).raise_for_status()
    assert "The schedules cannot be read" in page.text and "schedules.nightly" in page.text
