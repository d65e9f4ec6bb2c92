"""The console as it is after a while in production: behind a proxy, and over counters that have aged."""

import asyncio
import re
import ssl
import threading
from contextlib import asynccontextmanager, suppress

import pytest
import trustme
from playwright.async_api import expect

from reach_core import Context, agent
from tests.support import counters
from tests.support.model_server import ModelServer, Reply
from tests.support.redis_server import free_port

HOUR, DAY = 3600, 86_400


@asynccontextmanager
async def tls_proxy(port, console, *, strips_prefix):
    """Serves the console under /reach, as a proxy that sends no X-Forwarded headers. Yields the paths outside it."""
    context, outside, connections = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), [], set()
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65_536):
                writer.write(data)

    async def relay(reader, writer):
        connections.add(asyncio.current_task())
        with suppress(OSError, asyncio.IncompleteReadError):
            head = await reader.readuntil(b"\r\n\r\n")
            if not (path := head.split()[1]).startswith(b"/reach/"):
                outside.append(path)
            if strips_prefix:
                head = head.replace(b" /reach/", b" /", 1)
            answers, requests = await asyncio.open_connection("127.0.0.1", console.port)
            requests.write(re.sub(rb"(?i)connection: .*\r\n", b"Connection: close\r\n", head))
            body = asyncio.create_task(copy(reader, requests))
            body.add_done_callback(lambda _: requests.close())  # a stream does not end until its reader has left
            await copy(answers, writer)
            body.cancel()
        writer.close()

    async with await asyncio.start_server(relay, "127.0.0.1", port, ssl=context):
        yield outside
    await asyncio.gather(*connections)


@pytest.mark.parametrize("strips_prefix", [True, False])
async def test_the_main_jobs_work_behind_a_tls_proxy_with_a_path(start_console, page, strips_prefix):
    port = free_port()
    public = f"https://127.0.0.1:{port}/reach"
    console = await start_console(console={"public_url": public})
    task = await console.parked("proofread", "bad")
    async with tls_proxy(port, console, strips_prefix=strips_prefix) as outside:
        await page.goto(public + await console.link(task.id))
        await page.get_by_role("textbox", name="Input").fill("good")
        await page.get_by_role("button", name="Retry call").click()
        await expect(page.get_by_role("heading", level=1)).to_have_text("proofread Completed")

        await page.goto(f"{public}/start?agent=approve")
        await page.get_by_label("Token").fill(console.token)
        await page.get_by_role("button", name="Sign in").click()
        await page.get_by_role("textbox", name="Input").fill("Ship it?")
        await page.get_by_role("button", name="Start task").click()
        await expect(page.locator("#findings")).to_contain_text("approve has a question")
        cookies = {(cookie["path"], cookie["secure"]) for cookie in await page.context.cookies()}
        assert cookies == {("/reach/", True), (f"/reach/review/{task.id}", True)}
        await page.get_by_role("button", name="Sign out").click()
        await expect(page).to_have_url(f"{public}/sign-in")
        await page.context.close()
    assert outside == []


async def test_text_arrives_live_through_the_proxy_for_the_holder_of_a_link(start_console, page):
    @agent
    async def write(ctx: Context) -> str:
        return await ctx.complete("Be brief.", "Go.", stream=True)

    port, may_finish = free_port(), threading.Event()
    public = f"https://127.0.0.1:{port}/reach"
    with ModelServer() as model:
        model.queue(Reply(pieces=["Half", " and half"], stall_after=1, until=may_finish))
        console = await start_console(write, console={"public_url": public}, models={"default": model.settings()})
        task = await console.reach.submit("write")
        async with tls_proxy(port, console, strips_prefix=True) as outside:
            await page.goto(public + await console.link(task.id))
            await expect(page.locator(".writing pre")).to_have_text("Half")
            await page.reload()
            await expect(page.locator(".writing pre")).to_have_text("Half")
            await page.context.close()
        may_finish.set()
        assert await task.result() == "Half and half"  # the readers that left have cancelled nothing
    assert outside == []


async def test_the_overview_adds_up_counters_that_are_days_old_and_cross_midnight(console_on_each_store):
    console = console_on_each_store
    await console.worker.stop_serving()
    now = await console.reach.overview.now()
    today = now // DAY * DAY
    # Each amount is a power of two, so a sum tells which of them it holds.
    times = {1: now, 2: today - DAY - 30, 4: today - DAY + 30, 8: today - 5 * DAY - 30, 16: today - 5 * DAY + 30}
    for amount, at in (times | {32: today - 20 * DAY}).items():
        await counters.count(console.reach, at, {"completed": amount, "tasks:completed": amount})

    async def shown(window):
        page = (await console.http.get("/overview", params={"window": window})).raise_for_status().text
        total = int(re.search(r"Tasks completed</dt><dd><b>(\d+)", page)[1])
        return total, [int(bar) for bar in re.findall(r": Completed (\d+),", page)]

    for is_folded in (False, True):
        if is_folded:
            await counters.fold(console.reach)
        assert await shown("1h") == (1, [1])
        assert await shown("7d") == (31, [8, 16, 2, 4, 1])
        assert await shown("30d") == (63, [32, 8, 16, 2, 4, 1])
