"""In a browser: a page says only what is so, and all of it can be reached."""

import asyncio
import re

from playwright.async_api import expect

from reach_core import Context, agent
from tests.support.model_server import ModelServer, Reply
from tests.support.project import until, until_state

PHONE = {"width": 360, "height": 640}


def fact(page, name):
    return page.locator("#times div", has_text=name).locator("dd")


def held_children():
    """A parent, and two children that each run until the test sets their event."""
    events = {"quick": asyncio.Event(), "slow": asyncio.Event()}

    @agent
    async def quick() -> None:
        await events["quick"].wait()

    @agent
    async def slow() -> None:
        await events["slow"].wait()

    @agent
    async def both(ctx: Context) -> None:
        await ctx.gather(ctx.call(quick), ctx.call(slow))

    return events, [both, quick, slow]


async def test_a_page_stays_live_under_a_selection(console, page):
    task = await console.parked("proofread", "bad")
    await console.visit(page, f"/tasks/{task.id}")
    await page.locator("dd.id").select_text()
    await task.cancel()
    await expect(page.get_by_role("heading", level=1)).to_have_text("proofread Cancelled")
    assert await page.evaluate("getSelection().toString().trim()") == task.id


async def test_a_parent_names_only_its_unfinished_children_and_is_under_the_running_tab(start_console, page):
    events, agents = held_children()
    console = await start_console(*agents, worker={"drain": 0})
    task = await console.reach.submit("both")
    await until_state(task, "suspended")
    await console.visit(page, f"/tasks/{task.id}?call={task.id}")
    await expect(page.locator("#reason")).to_contain_text("quick, slow")
    await expect(page.locator("#rows rect.retry")).to_have_count(0)  # waiting for children is no backoff
    events["quick"].set()
    await expect(page.locator("#reason")).not_to_contain_text("quick")
    await expect(page.locator("#reason")).to_have_text("Waiting for slow")
    await console.visit(page, "/tasks")
    await page.get_by_role("link", name="Running").click()
    await expect(page.locator("tbody tr")).to_contain_text("both")


async def test_a_running_or_cancelled_call_shows_how_long_it_ran(start_console, page):
    _, agents = held_children()
    console = await start_console(*agents, worker={"drain": 0})
    task = await console.reach.submit("slow")
    await until_state(task, "processing")
    await console.visit(page, f"/tasks/{task.id}")
    a_second_or_more = re.compile(r"^[1-9][\d.]* ?s$")
    await expect(fact(page, "Running")).to_have_text(a_second_or_more)
    await task.cancel()
    await page.reload()
    await expect(fact(page, "Running")).to_have_text(a_second_or_more)
    await expect(fact(page, "Own code")).to_have_count(0)


async def test_a_finished_call_keeps_its_waits_and_every_model_request(start_console, page):
    @agent
    async def talk(ctx: Context) -> None:
        for number in range(32):
            await ctx.complete("Be brief.", f"prompt {number}")

    with ModelServer() as model:
        model.queue(Reply(status=429, headers={"Retry-After": "1"}), Reply(usage=None))
        console = await start_console(talk, models={"default": model.settings()})
        task = await console.reach.submit("talk")
        await task.result()
    await console.visit(page, f"/tasks/{task.id}")
    await expect(fact(page, "Backoff and limits")).to_have_text(re.compile(r"^(9\d\d ?ms|[1-9][\d.]* ?s)$"))
    await expect(page.locator("#rows rect.retry")).to_have_count(1)
    await page.get_by_role("link", name="Earlier").click()
    await expect(page.locator("#requests")).to_contain_text("1 to 3 of 33")
    await expect(page.locator("#model")).to_contain_text("prompt 0")
    await console.visit(page, "/overview")
    await expect(page.locator("#figures")).to_contain_text("≥ 310≥ 155 out; 1 request unmeasured")


async def test_an_exception_is_headed_by_its_type_and_message(console, page):
    task = await console.parked("check", {"id": 1, "note": "bad\nsee the manual"})
    await console.visit(page, f"/tasks/{task.id}")
    await expect(page.locator("#exceptions .item summary")).to_contain_text("RuntimeError: cannot read bad")


SLEEPERS = """
import asyncio
from reach_core import agent

def sleeper(name):
    async def sleep() -> None:
        await asyncio.Event().wait()
    return agent(name=name)(sleep)

a0, a1, a2, a3, a4, a5, a6 = (sleeper(f"sleeper{n}") for n in range(7))
"""


async def test_the_overview_names_every_agent_of_a_killed_worker(sqlite_project, start_console, page):
    sqlite_project.app(SLEEPERS)
    console = await start_console(worker={"lease": 1})
    await console.worker.stop_serving()  # or it would take the dead worker's calls over
    worker = sqlite_project.start("worker")
    await until_state(await console.reach.submit("sleeper0"), "processing")
    worker.kill()
    worker.wait()
    for number in (1, 2, 3, 4, 5, 6, 6):
        await console.reach.submit(f"sleeper{number}")
    await console.visit(page, "/overview")
    await expect(page.get_by_text("No live worker serves")).to_have_text(
        [re.compile(f"sleeper{number}") for number in range(7)]
    )
    await expect(page.locator("#backlog tr", has_text="sleeper6").locator("td")).to_contain_text(["None", "2"])


async def test_pages_do_not_speak_the_engines_words(start_console, page):
    with ModelServer() as model:
        console = await start_console(models={"default": model.settings()})
        capped = await console.parked("chat", ["one", "two"])
    asker = await console.parked("approve", "Ship it?")
    await console.reach.review.discard((await asker.trace()).calls[1].message_id)
    await until_state(asker, "failed")
    task = await console.parked("proofread", "bad")
    await console.visit(page, f"/tasks/{task.id}")
    await page.get_by_role("textbox", name="Input").fill("good")
    await console.reach.review.retry(task.id, by="day shift")
    await page.get_by_role("button", name="Retry call").click()
    await expect(page.get_by_role("alert")).to_contain_text("It was retried by day shift")
    for path in ("/tasks", "/review", *(f"/tasks/{each.id}" for each in (capped, asker, task))):
        await console.visit(page, path)
        await expect(page.locator("main")).not_to_contain_text(re.compile("@person|--max|dispatched|manual_review"))


async def test_a_search_says_when_the_tab_hides_a_match(console, page):
    await console.parked("proofread", "bad")
    await console.visit(page, "/tasks?state=completed")
    await page.get_by_role("searchbox").fill("proof")
    await page.keyboard.press("Enter")
    await page.get_by_role("link", name="Show every match").click()
    await expect(page.locator("tbody tr")).to_contain_text("In review")
    await expect(page.get_by_role("link", name="Show every match")).to_have_count(0)


async def long_task(console):
    """A task whose last call, far down the page, is in review."""
    task = await console.reach.submit("batch", [{"id": n, "note": "bad" if n == 69 else "a"} for n in range(70)])

    async def settled():
        return [call.state for call in (await task.trace()).calls].count("completed") == 69

    await until(settled)
    return task, (await until_state(task, "manual_review", "check")).message_id


async def test_a_phone_reaches_a_refusal_the_calls_row_and_sign_out(console, page):
    task, _ = await long_task(console)
    await page.set_viewport_size(PHONE)
    await console.visit(page, f"/tasks/{task.id}")
    await expect(page.get_by_role("button", name="Sign out")).to_be_in_viewport(ratio=1)
    await page.get_by_role("radio", name="Complete").check()
    await page.get_by_role("button", name="Complete call").click()
    await expect(page.get_by_role("alert")).to_be_in_viewport()

    rows = page.locator("#rows a")
    await rows.nth(3).click()
    await expect(page.locator("#output")).to_contain_text('"id": 2')
    await page.get_by_role("link", name="Back to the list").click()
    await expect(rows.nth(3)).to_be_in_viewport()
    for number in (3, 4):
        await page.keyboard.press("ArrowDown")
        await expect(page.locator("#output")).to_contain_text(f'"id": {number}')
    await expect(rows.nth(5)).to_be_focused()


async def test_the_stuck_row_is_scrolled_to_and_the_slowest_call_is_marked_and_sorted_up(console, page):
    task, call = await long_task(console)
    row = page.locator(f"#call-{call}")
    await console.visit(page, f"/tasks/{task.id}")
    await page.locator("#findings a").click()
    await expect(row).to_be_in_viewport()
    await expect(row.locator(".over")).to_be_visible()  # it has been in review ever since
    await expect(page.locator("#slowest a")).to_have_attribute("data-call", call)
    await page.get_by_role("link", name="Time").click()
    await expect(page.locator("#rows a").nth(1)).to_have_id(f"call-{call}")
