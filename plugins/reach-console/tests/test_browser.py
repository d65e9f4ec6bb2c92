import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.async_api import expect

from tests.support.model_server import ModelServer
from tests.support.project import until
from tests.support.redis_server import free_port

APP = """
from pathlib import Path
from pydantic import BaseModel
from reach_core import Context, agent

class Order(BaseModel):
    id: int
    city: str

@agent(retries=1)
async def ship(order: Order) -> str:
    with Path("runs.txt").open("a", encoding="utf-8") as runs:
        print(order.city, file=runs)
    if order.city == "Atlantis":
        raise ConnectionError("no carrier goes to Atlantis")
    return f"{order.id} to {order.city}"

@agent
async def ship_all(ctx: Context, orders: list[Order]) -> list[str]:
    return await ctx.gather(*(ctx.call(ship, order) for order in orders))
"""


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.events.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.events = []
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


async def test_a_webhooks_link_leads_to_an_edit_that_completes_the_task(sqlite_project, receiver, page):
    project, port, big = sqlite_project, free_port(), 2**63 + 1
    project.app(APP)
    project.configure(
        console={"port": port, "public_url": f"http://127.0.0.1:{port}"},
        escalation={"webhook": {"url": f"http://127.0.0.1:{receiver.server_port}/hook"}},
    )
    server, _ = project.start("console"), project.start("worker")
    orders = [{"id": 1, "city": "Oslo"}, {"id": big, "city": "Atlantis"}, {"id": 3, "city": "Lima"}]
    task_id = project.run("submit", "ship_all", json.dumps(orders)).stdout.strip()
    [event] = await until(lambda: receiver.events)
    await until(lambda: "The console is at" in server.log.read_text())

    await page.goto(event["data"]["url"])
    assert "grant" not in page.url
    await expect(page.get_by_label("Where the task stands")).to_contain_text("no carrier goes to Atlantis")
    await page.get_by_role("textbox", name="city").fill("杭州")
    await page.get_by_placeholder("Your name").first.fill("night shift")
    await page.get_by_role("button", name="Retry call").click()

    await expect(page.get_by_role("heading", level=1)).to_have_text("ship_all Completed")
    await page.locator("#rows").get_by_role("link", name="ship_all").click()
    await expect(page.locator("#output")).to_contain_text(f"{big} to 杭州")
    runs = (project.folder / "runs.txt").read_text(encoding="utf-8").split()
    assert sorted(runs) == ["Atlantis", "Atlantis", "Lima", "Oslo", "杭州"]
    async with project.open() as reach:
        assert await reach.task(task_id).result() == ["1 to Oslo", f"{big} to 杭州", "3 to Lima"]
        assert [action.by for action in (await reach.call(event["data"]["message_id"])).actions] == [
            "night shift (link)"
        ]
    assert event["data"]["url"].partition("grant=")[2] not in server.log.read_text()


async def test_live_updates_leave_an_edit_alone_and_a_conflict_gives_it_back(console, page):
    task, call = await console.stuck()
    await console.visit(page, f"/tasks/{task.id}")
    await page.get_by_text("History").click()
    editor, draft = page.locator("form.retry").get_by_label("note"), "my careful edit"
    await editor.fill(draft)
    await page.locator("#rows a").first.click()
    await expect(page.locator("#about")).to_contain_text("batch")
    await page.locator(f"#call-{call}").click()
    await editor.focus()

    await console.reach.review.complete(call, {"id": 3, "note": "theirs"}, by="day shift")
    await expect(page.get_by_role("heading", level=1)).to_have_text("batch Completed")
    await expect(page.get_by_text("Someone acted on this call while you were editing").first).to_be_visible()
    await expect(editor.first).to_be_focused()
    await expect(editor.first).to_have_value(draft)
    await expect(page.locator("#history")).to_have_attribute("open", "")

    await page.get_by_role("button", name="Retry call").click()
    await expect(page.get_by_role("alert")).to_contain_text("day shift")
    await expect(page.get_by_label("What you wrote for note")).to_have_value(draft)
    assert (await task.result())[2]["note"] == "theirs"


async def test_the_inbox_answers_questions_edits_text_and_discards_in_bulk(console, page):
    await console.visit(page, "/review")
    await expect(page.get_by_text("Nothing needs you")).to_be_visible()
    question = await console.parked("approve", "是否批准退款？")
    await expect(page.get_by_label("No", exact=True)).to_be_visible()  # it stays open while the others arrive
    text = await console.parked("proofread", '\n"bad"\n  line\n')
    others = [(await console.stuck())[0] for _ in range(2)]

    await expect(page.get_by_role("heading", name="4 waiting")).to_be_visible()
    await page.get_by_label("No", exact=True).check()
    await page.get_by_role("button", name="Send answer").click()
    assert await question.result(wait_for_review=True) is False

    editor = page.get_by_label("Input as plain text")
    await editor.fill((await editor.input_value()).replace("bad", "good"))
    await editor.press("Control+Enter")
    assert await text.result(wait_for_review=True) == '\n"good"\n  line\n'

    await page.get_by_role("link", name="check · out of retries").click()
    await page.get_by_role("button", name="Discard all").click()
    await page.get_by_role("button", name="Discard 2 calls").click()
    await expect(page.get_by_role("status")).to_have_text("2 calls discarded.")
    for task in others:
        assert (await task.trace()).calls[-1].history[-1].code == "discarded"


async def test_the_list_updates_under_a_search_and_the_timeline_takes_the_keyboard(console, page):
    await console.visit(page, "/")
    await expect(page.get_by_text("No tasks yet")).to_be_visible()
    await page.keyboard.press("/")
    await page.keyboard.type("half a thou")
    task, _ = await console.stuck()
    await expect(page.locator("tbody tr")).to_contain_text("In review")
    await expect(page.get_by_role("searchbox")).to_have_value("half a thou")
    await expect(page.get_by_role("searchbox")).to_be_focused()

    await page.get_by_role("link", name="batch").click()
    await page.wait_for_selector("#live:visible")
    await page.locator("#rows a").first.press("ArrowDown")
    await expect(page.locator("#output")).to_contain_text('"note": "a"')
    await page.get_by_role("button", name="Cancel task").click()
    await page.get_by_role("button", name="Cancel this task").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("batch Cancelled")
    assert (await task.status()).state == "cancelled"


async def test_markup_from_a_model_stays_text_and_pages_fit_a_phone(start_console, page):
    markup = '</pre></textarea><img src="/nowhere"><b id="injected">' + "x" * 300
    with ModelServer(lambda request: markup) as model:
        console = await start_console(models={"default": model.settings()})
        task = await console.reach.submit("chat", [markup], key=markup)
        await task.result()
    await console.stuck("bad " + markup)
    await page.set_viewport_size({"width": 360, "height": 700})
    for path in ("/tasks", "/review", "/overview", f"/tasks/{task.id}"):
        await console.visit(page, path)
        await expect(page.locator("#injected, main img")).to_have_count(0)
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, path
    await expect(page.locator("#model pre")).to_have_text(["Be brief.", markup, markup])
    await expect(page.locator("#model summary").last).to_contain_text(re.compile("10 → 5 tokens"))
