"""In a browser: conversations, sessions and approvals."""

import threading

import pytest
from playwright.async_api import expect
from pydantic import BaseModel

from reach_core import CallFailed, Context, agent
from tests.support.model_server import Call, ModelServer, Reply
from tests.support.project import until_state

MARKUP = '</pre><b id="injected">'


class Refund(BaseModel):
    order: int
    cents: int


def look_up(number: int) -> str:
    return f"order {number} {MARKUP}"


@agent(approval=True)
async def refund(request: Refund) -> str:
    return f"{request.cents} paid back"


@agent
async def support(ctx: Context, text: str) -> str:
    return await ctx.complete("Help.", text, tools=[look_up, refund], history=await ctx.history(), stream=True)


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
async def desk(start_console, model):
    defaults = {"max_turns": 31, "backoff": 0}
    return await start_console(support, refund, models={"default": model.settings()}, defaults=defaults)


def button(page, name):
    return page.get_by_role("button", name=name)


async def test_a_conversation_shows_its_turns_and_leads_to_a_tools_child(desk, model, page):
    model.queue(Reply(MARKUP, calls=[Call("look_up", {"number": 7})]), Call("refund", {"order": 7, "cents": 900}))
    model.queue("It is paid back.")
    task = await desk.parked("support", "Refund 7.")
    await desk.visit(page, f"/tasks/{task.id}?call={task.id}")
    conversation = page.locator("#conversation")
    await conversation.locator(".tool summary", has_text="look_up").click()
    said = ["Refund 7.", MARKUP, '{"number": 7}', f"order 7 {MARKUP}"]
    await expect(conversation.locator("pre:visible")).to_have_text(said)
    await expect(page.locator(".writing pre")).to_have_count(1)
    await expect(page.locator(".writing")).to_be_hidden()  # that text is in its turn already

    await page.get_by_role("link", name="Open the call to refund").click()
    await expect(page.locator("#arguments")).to_contain_text('"cents": 900')
    await page.get_by_text("Change the arguments").click()
    await page.get_by_role("textbox", name="cents").fill("90")
    await button(page, "Approve call").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("support Completed")
    await page.locator("#rows a").first.click()
    await expect(conversation.locator("pre:visible").last).to_have_text("It is paid back.")
    await expect(page.locator("#injected")).to_have_count(0)
    assert model.requests[-1].results == ["90 paid back"]


async def test_every_turn_of_a_model_that_never_stops_can_be_reached(desk, model, page):
    model.queue(*(Call("look_up", {"number": number}) for number in range(31)))
    task = await desk.parked("support", "Look.")
    await desk.visit(page, f"/tasks/{task.id}")
    await expect(page.locator("#reason")).to_contain_text("too many turns the model still calls tools after 31 turns")
    await expect(page.locator(".tool")).to_have_count(30)
    await page.get_by_label("Pages of the conversation").get_by_role("link", name="Earlier").click()
    await expect(page.locator(".tool summary")).to_contain_text(['{"number": 0}'])


async def test_text_arrives_as_it_is_written_once_and_a_broken_reply_is_taken_back(desk, model, page):
    may_break, may_finish = threading.Event(), threading.Event()
    model.queue(Reply(pieces=["Wrong", "ly", "!"], stall_after=1, until=may_break, end_after=2))
    model.queue(Reply(pieces=["Right ", MARKUP, "."], stall_after=2, until=may_finish))
    task, written = await desk.reach.submit("support", "Hello."), page.locator(".writing pre:visible")
    await desk.visit(page, f"/tasks/{task.id}")
    await expect(written).to_have_text(["Wrong"])
    await button(page, "Live").click()  # which closes the stream
    may_break.set()
    await button(page, "Paused").click()
    await expect(written).to_have_text([f"Right {MARKUP}"])
    may_finish.set()
    await expect(page.locator("#output pre")).to_have_text(f"Right {MARKUP}.")
    await expect(written).to_have_count(0)


async def test_a_person_reads_a_session_and_writes_its_next_turn(desk, model, page):
    may_finish, name = threading.Event(), "ann/../ &é"
    model.queue(Call("look_up", {"number": 7}), "It has shipped.")
    model.queue(Reply(pieces=["On", " Monday."], stall_after=1, until=may_finish))
    await desk.reach.run("support", "Where is 7?", session=name, labels={"tenant": "acme"})
    await desk.visit(page, "/tasks")
    await page.get_by_role("link", name=name).click()
    said, box = page.locator("#turns pre:visible"), page.get_by_role("textbox", name="Input")
    await expect(said).to_have_text(["Where is 7?", "It has shipped."])
    await expect(page.locator(".tool")).to_contain_text("look_up")

    await box.fill("When?")
    await page.get_by_role("textbox", name="Labels").fill("tenant")
    await button(page, "Send").click()
    await expect(page.get_by_role("alert")).to_contain_text("NAME=VALUE")
    await page.get_by_role("textbox", name="Labels").fill("tenant=acme")
    await box.press("Control+Enter")
    await expect(said).to_have_text(["Where is 7?", "It has shipped.", "When?", "On"])
    await box.fill("Tha")
    may_finish.set()
    await expect(page.locator("article .state")).to_have_text(["Completed", "Completed"])
    await expect(said).to_have_text(["Where is 7?", "It has shipped.", "When?", "On Monday."])
    await expect(box).to_have_value("Tha")
    await expect(page.get_by_role("textbox", name="Labels")).to_have_value("tenant=acme")
    assert model.requests[-1].messages[0].text == "Where is 7?"
    assert (await desk.http.post("/session", params={"name": "nobody", "agent": "nothing"})).status_code == 404


async def test_the_inbox_approves_or_denies_and_never_offers_to_retry_an_approval(desk, page):
    first, second = [await desk.parked("refund", {"order": order, "cents": 2**70}) for order in (1, 2)]
    await desk.visit(page, "/review")
    await expect(page.locator("#arguments")).to_contain_text(f'"cents": {2**70}')
    await expect(page.get_by_text("Retry")).to_have_count(0)
    await page.get_by_role("radio", name="Deny").check()
    await expect(page.locator("#arguments")).to_be_visible()
    await button(page, "Deny call").click()
    await expect(page.get_by_role("status").first).to_have_text("The call is denied.")
    with pytest.raises(CallFailed, match="discarded"):
        await first.result()

    broken = await desk.parked("proofread", "bad")
    await button(page, "Retry 1").first.click()
    await button(page, "Retry 1 call").click()
    await expect(page.get_by_role("status").first).to_have_text("1 call queued again.")
    assert [(await desk.reach.call(task.id)).call.edition for task in (second, broken)] == [0, 1]

    await page.context.clear_cookies()
    await page.goto(desk.url + await desk.link(second.id))
    await button(page, "Approve call").click()
    await until_state(second, "completed")
    assert await second.result() == f"{2**70} paid back"


async def test_turns_on_other_pages_do_not_count_as_written_so_far(desk, model, page):
    may_finish = threading.Event()
    model.queue(*(Reply(f"Step {n}.", calls=[Call("look_up", {"number": n})]) for n in range(12)))
    model.queue(Reply(pieces=["Almost", "."], stall_after=1, until=may_finish))
    task = await desk.reach.submit("support", "Look.", session="ann")
    for path in (f"/tasks/{task.id}?turns=1", "/session?name=ann"):
        await desk.visit(page, path)
        await expect(page.locator(".writing pre:visible")).to_have_text(["Almost"])
    await expect(page.locator(".tool")).to_have_count(10)
    await page.get_by_role("link", name="2 earlier turns").click()
    await expect(page.locator("#conversation .tool")).to_have_count(2)
    may_finish.set()


async def test_text_from_before_a_retry_from_the_start_is_not_shown_again(desk, model, page):
    may_finish = threading.Event()
    model.queue(Reply("First try.", calls=[Call("look_up", {"number": 7})]), Reply(status=401))
    task = await desk.parked("support", "Look.")
    model.queue(Reply(pieces=["Second", " try."], stall_after=1, until=may_finish))
    await desk.reach.review.retry(task.id, from_start=True)
    await desk.visit(page, f"/tasks/{task.id}")
    await expect(page.locator(".writing pre:visible")).to_have_text(["Second"])
    may_finish.set()


async def test_a_session_does_not_pass_off_a_tools_text_as_the_reply(start_console, model, page):
    @agent
    async def research(ctx: Context, topic: str) -> str:
        return await ctx.complete("Take notes.", topic, stream=True)

    @agent
    async def advise(ctx: Context, text: str) -> str:
        return await ctx.complete("Help.", text, tools=[research], stream=True)

    may_finish = threading.Event()
    model.queue(Call("research", {"topic": "mugs"}), "Notes on mugs.")
    model.queue(Reply(pieces=["Buy", " two."], stall_after=1, until=may_finish))
    console = await start_console(advise, research, models={"default": model.settings()})
    await console.reach.submit("advise", "Mugs?", session="ann")
    await console.visit(page, "/session?name=ann")
    await expect(page.locator(".writing pre:visible")).to_have_text(["Buy"])
    may_finish.set()


async def test_the_next_turn_does_not_join_a_batch_or_a_schedule_and_its_labels_lose_stray_spaces(console, page):
    labels = {"tenant": "acme", "batch": "b1", "schedule": "nightly", "scheduled_at": "2026-01-01T00:00:00+00:00"}
    await console.reach.run("proofread", "one", session="ann", labels=labels)
    await console.visit(page, "/session?name=ann")
    await expect(page.get_by_role("textbox", name="Labels")).to_have_value("tenant=acme")
    await page.get_by_role("textbox", name="Labels").fill(" tenant = acme \n\n")
    await page.get_by_role("textbox", name="Input").fill("two")
    await button(page, "Send").dblclick()
    await expect(page.locator("article")).to_have_count(2)
    assert [task.labels for task in await console.reach.tasks(session="ann")] == [{"tenant": "acme"}, labels]


async def test_a_session_says_why_it_has_no_form(console, page):
    await console.reach.submit(refund, {"order": 1, "cents": 1}, session="ann")
    await console.visit(page, "/session?name=ann")
    await expect(page.get_by_text("To write the next turn")).to_contain_text("refund")


async def test_arguments_cannot_disguise_themselves_and_a_second_tab_learns_who_approved(start_console, page):
    @agent(approval=True, retries=0)
    async def pay(account: str) -> str:
        raise RuntimeError("the bank is closed")

    console = await start_console(pay)
    task, other = await console.parked("pay", "12\u202e43\u200b é"), await page.context.new_page()
    for tab in (other, page):
        await console.visit(tab, f"/tasks/{task.id}")
        await button(tab, "Live").click()
    await expect(page.locator("#arguments pre")).to_have_text(r"12\u202e43\u200b é")
    await page.locator("form.approve").get_by_label("Your name").fill("Ann")
    await button(page, "Approve call").click()
    await expect(page.locator("#reason")).to_contain_text("the bank is closed")
    await other.get_by_role("radio", name="Deny").check()
    await button(other, "Deny call").click()
    await expect(other.get_by_role("alert")).to_contain_text("It was approved by Ann")
    assert (await task.status()).state == "manual_review"


async def test_a_reply_goes_on_over_a_restart_and_going_back_sends_nothing_twice(start_on_each_store, model, page):
    may_call, may_finish = threading.Event(), threading.Event()
    model.queue(
        "Hello.", Reply(pieces=["One", " two"], calls=[Call("look_up", {"number": 7})], stall_after=1, until=may_call)
    )
    model.queue(Reply(pieces=["Three", "."], stall_after=1, until=may_finish))
    console = await start_on_each_store(support, refund, models={"default": model.settings()})
    await console.reach.run("support", "Hi.", session=MARKUP)
    await console.visit(page, "/tasks")
    await page.get_by_role("link", name=MARKUP).click()
    await page.get_by_role("textbox", name="Input").fill(MARKUP)
    await button(page, "Send").click()
    said = page.locator("#turns pre:visible")
    await expect(said).to_have_text(["Hi.", "Hello.", MARKUP, "One"])
    await console.restart(console.token)
    may_call.set()
    await expect(said).to_have_text(["Hi.", "Hello.", MARKUP, "One two", "Three"])
    await page.get_by_role("link", name="List its tasks").click()
    await expect(page.locator("td.id")).to_have_count(2)
    await page.go_back()
    await expect(said).to_have_text(["Hi.", "Hello.", MARKUP, "One two", "Three"])
    await expect(page.get_by_role("textbox", name="Input")).to_be_empty()
    may_finish.set()
    await expect(page.locator("article .state")).to_have_text(["Completed", "Completed"])
    await expect(page.locator("#injected")).to_have_count(0)
