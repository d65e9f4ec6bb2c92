"""In a browser: an action reaches the call that it was meant for, once, and no refusal loses text."""

import asyncio
import json
import re
from typing import Literal

import pytest
from playwright.async_api import expect
from pydantic import BaseModel, Field, field_validator

from reach_core import CallFailed, Context, InvalidPayload, agent
from tests.support.model_server import ModelServer
from tests.support.project import until, until_state


def button(page, name):
    return page.get_by_role("button", name=name)


def box(page, name):
    return page.get_by_role("textbox", name=name)


async def test_going_back_never_puts_an_edit_into_another_calls_form(console, page):
    first, _ = await console.parked("proofread", "bad one"), await console.parked("proofread", "bad two")
    await console.visit(page, "/review")
    await box(page, "Input").fill("good one")
    await button(page, "Retry call").click()
    assert await first.result(wait_for_review=True) == "good one"
    await expect(page.get_by_role("status")).to_have_text("The call is queued again.")
    await page.go_back()
    async with page.expect_response(lambda response: "reach-shown" in response.request.headers):
        pass  # by its first live update, the browser has restored whatever it will
    await expect(box(page, "Input")).to_have_value("bad two")


@pytest.mark.parametrize("signed_in", [True, False])
async def test_a_form_still_works_after_another_link_is_opened(console, page, signed_in):
    task = await console.parked("proofread", "bad")
    first = f"/review/{task.id}?token={console.token}" if signed_in else await console.link(task.id)
    await page.goto(console.url + first)
    await box(page, "Input").fill("good")
    other = await page.context.new_page()
    await other.goto(console.url + await console.link(task.id, lifetime=1000))
    await console.visit(other, "/tasks")
    await button(page, "Retry call").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("proofread Completed")
    assert await task.result() == "good"


async def test_text_outlasts_a_restart_a_sign_in_and_a_lost_link(console, page):
    task, text = await console.parked("proofread", "bad"), "\nmy <careful>\nedit"
    await page.goto(console.url + await console.link(task.id))
    await box(page, "Input").fill(text)
    await page.context.clear_cookies()  # as the browser does when the link expires
    await button(page, "Retry call").click()
    await expect(box(page, "What you wrote")).to_have_value(text)
    for token in ("a-mistyped-token", console.token):
        await page.get_by_label("Token").fill(token)
        await button(page, "Sign in").click()
    await expect(box(page, "Input")).to_have_value(text)

    await console.restart(token="the-token-of-the-next-start")
    await console.visit(await page.context.new_page(), "/tasks")
    await button(page, "Retry call").click()
    await expect(page.get_by_role("alert")).to_contain_text("send it again")
    assert (await task.status()).state == "manual_review"
    await button(page, "Retry call").click()
    assert await task.result(30, wait_for_review=True) == text


async def test_a_bulk_action_takes_exactly_the_calls_that_it_counted(start_console, page):
    @agent(timeout=0.5, retries=0)
    async def fetch(mode: str) -> None:
        if mode == "raise":
            raise RuntimeError("a timeout upstream")
        await asyncio.Event().wait()

    console = await start_console(fetch)
    counted, mentions = await console.parked("fetch", "hang"), await console.parked("fetch", "raise")
    await console.visit(page, "/review")
    await page.locator("#groups a").nth(1).click()
    await expect(page.get_by_role("heading", name="1 waiting")).to_be_visible()
    await button(page, "Discard all 1").click()
    late = await console.parked("fetch", "hang")
    await expect(page.locator("#rows a")).to_have_count(2)
    await button(page, "Discard 1 call").click()
    await expect(page.get_by_role("status")).to_have_text("1 call discarded.")
    states = [(await task.status()).state for task in (counted, mentions, late)]
    assert states == ["cancelled", "manual_review", "manual_review"]


async def test_an_untouched_box_completes_nothing(console, page):
    for task in (await console.parked("proofread", "bad"), await console.parked("check", {"id": 1, "note": "bad"})):
        await console.visit(page, f"/tasks/{task.id}")
        await page.get_by_role("radio", name="Complete").check()
        await button(page, "Complete call").click()
        await expect(page.get_by_role("alert")).to_contain_text("Write the result first")
        assert (await task.status()).state == "manual_review"


async def test_an_edit_that_its_type_would_change_is_refused(console, page):
    task = await console.parked("check", {"id": 1, "note": "bad"})
    await console.visit(page, "/review")
    await button(page, "Edit as JSON").click()
    for edit, named in [({"id": 1, "note": "a", "ntoe": "b"}, "ntoe"), ({"id": True, "note": "a"}, "$.id")]:
        with pytest.raises(InvalidPayload, match=re.escape(named)):  # the worker has the type, the console its schema
            await console.worker.review.retry(task.id, payload=edit)
        await box(page, "Input as JSON").fill(json.dumps(edit))
        await button(page, "Retry call").click()
        await expect(page.get_by_role("alert")).to_contain_text(named)
        refused = await console.http.post(f"/api/review/{task.id}/complete", json={"result": edit})
        assert refused.status_code == 422 and named in refused.text


async def test_a_cap_that_cannot_work_is_refused(start_console, page):
    with ModelServer() as model:
        console = await start_console(models={"default": model.settings()})
        task = await console.parked("chat", ["one", "two"])
        await console.visit(page, "/review")
        await page.get_by_label("New token cap").fill("15")
        await button(page, "Retry call").click()
        await expect(page.get_by_role("alert")).to_contain_text("above the 15 that the task has already used")
        await expect(page.get_by_label("New cost cap")).to_have_count(0)
        refused = await console.http.post(f"/api/review/{task.id}/retry", json={"max_cost": 5})
        assert (refused.status_code, refused.json()) == (422, {"error": "this task has no cost cap to replace"})
        await page.get_by_label("New token cap").fill("100")
        await button(page, "Retry call").click()
        assert await task.result(30, wait_for_review=True) == ["ok", "ok"]


class Refund(BaseModel):
    euros: float
    why: str

    @field_validator("euros")
    @classmethod
    def within_policy(cls, euros):
        if euros > 50:
            raise ValueError("at most 50")
        return euros


async def test_an_answer_that_fails_a_validator_comes_back_filled_in(start_console, page):
    @agent
    async def refund(ctx: Context) -> Refund:
        return await ctx.ask("How much?", output=Refund)

    console = await start_console(refund)
    task = await console.parked("refund", None)
    await console.visit(page, "/review")
    await box(page, "euros").fill("70")
    await box(page, "why").fill("a long story")
    await button(page, "Send answer").click()
    await expect(page.get_by_role("status")).not_to_contain_text("Saved")
    await expect(page.locator("#panel")).to_contain_text("The last answer was not accepted")
    await expect(page.locator("#question")).to_contain_text("at most 50")
    await box(page, "euros").fill("40.5")
    await button(page, "Send answer").click()
    assert await task.result(30, wait_for_review=True) == {"euros": 40.5, "why": "a long story"}


async def test_a_form_that_is_sent_twice_reports_what_it_did(console, page):
    async def send_twice(form):
        """Both halves of a double click reach the console, and the browser shows the answer to the second."""
        await page.locator(form).evaluate(
            "form => fetch(form.getAttribute('action'), {method: 'POST', body: new FormData(form)})"
        )
        await page.locator(form).evaluate("form => form.requestSubmit()")

    for form, message in [
        ("form.retry", "The call is queued again."),
        ("form.discard", "The call is discarded."),
        ("#cancel", "The task is cancelled."),
    ]:
        task = await console.parked("proofread", "bad")
        await console.visit(page, f"/tasks/{task.id}")
        await button(page, "Live").click()
        await send_twice(form)
        await expect(page.locator(".toast")).to_have_text(message)


async def test_the_second_half_of_a_double_click_spares_the_next_call(console, page):
    first, second = await console.parked("proofread", "bad one"), await console.parked("proofread", "bad two")
    await console.visit(page, "/review")
    await box(page, "Input").fill("good one")
    await button(page, "Retry call").click()
    await expect(box(page, "Input")).to_have_value("bad two")
    await button(page, "Retry call").dispatch_event("click", {"detail": 2})  # a click that follows another
    await box(page, "Input").fill("good two")
    await button(page, "Retry call").click()
    assert [await task.result(30, wait_for_review=True) for task in (first, second)] == ["good one", "good two"]
    assert len((await console.reach.call(second.id)).actions) == 1


async def test_a_failed_call_under_a_completed_parent_is_rolled_back(start_console, page):
    @agent
    async def lenient(ctx: Context) -> str:
        try:
            return (await ctx.call("check", {"id": 1, "note": "fatal"}))["note"]
        except CallFailed:
            return "skipped"

    console = await start_console(lenient)
    task = await console.reach.submit("lenient")
    assert await task.result() == "skipped"
    failed = await until_state(task, "failed", "check")
    await console.visit(page, f"/tasks/{task.id}?call={failed.message_id}")
    await expect(button(page, "Retry call")).to_have_count(0)
    await box(page, "note").fill("fine")
    await button(page, "Roll back call").click()
    await expect(page.get_by_role("status")).to_contain_text("queued again")
    assert await task.result() == "fine"


@pytest.mark.parametrize("through", ["page", "api"])
@pytest.mark.parametrize(
    ("label", "option", "bookings"), [("Retry from the start", "from_start", 2), ("Retry and keep results", "keep", 1)]
)
async def test_a_call_that_cleaned_up_is_retried_as_a_person_chooses(
    start_console, page, through, label, option, bookings
):
    done = []

    async def do(what: str) -> None:
        if what == "charge" and "unbook" not in done:
            raise ConnectionError("the bank is away")
        done.append(what)

    @agent
    async def trip(ctx: Context, city: str) -> str:
        await ctx.step(do, "book")
        try:
            await ctx.step(do, "charge")
        except ConnectionError:
            await ctx.step(do, "unbook")
            raise
        return city

    console = await start_console(trip)
    task = await console.parked("trip", "Oslo")
    if through == "api":
        assert (await console.http.post(f"/api/review/{task.id}/retry")).status_code == 409
        assert (await console.http.post(f"/api/review/{task.id}/retry", json={option: True})).status_code == 204
    else:
        await console.visit(page, f"/tasks/{task.id}")
        await expect(page.locator("form.retry .submit button:visible")).to_have_count(2)
        await page.locator("form.retry [name=name]").press("Enter")
        await box(page, "Input").press("Control+Enter")
        await expect(page.get_by_text("choose whether to retry from the start")).to_be_visible()
        await button(page, label).click()
    assert await task.result(30, wait_for_review=True) == "Oslo"
    assert (done.count("book"), done.count("charge")) == (bookings, 1)


async def test_signing_out_ends_the_session_and_an_old_tab_can_sign_in_again(console, page):
    task = await console.parked("proofread", "bad")
    await console.visit(page, f"/tasks/{task.id}")
    cookies = await page.context.cookies()
    other = await page.context.new_page()
    await other.goto(f"{console.url}/tasks")
    await button(other, "Sign out").click()
    await expect(other.get_by_role("heading", name="Sign in")).to_be_visible()
    await page.context.add_cookies(cookies)
    await console.restart(console.token)
    assert (await other.goto(f"{console.url}/tasks")).status == 401

    await button(page, "Cancel task").click()
    await button(page, "Cancel this task").click()
    await page.get_by_label("Token").fill(console.token)
    await button(page, "Sign in").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("proofread In review")
    await expect(page.get_by_role("status").first).to_contain_text("nothing was changed")
    for path in ("/sign-out", "/review-all"):
        assert (await page.goto(console.url + path)).status == 200


class Address(BaseModel):
    city: str
    floor: int | None = None


class Parcel(BaseModel):
    id: int = Field(description="From the label")
    to: Address
    speed: Literal["slow", "fast"] = "slow"
    fragile: bool = False
    notes: list[str] = []
    sizes: dict[str, float] = {}


async def test_a_task_is_started_from_a_form_with_json_to_hand(start_console, page):
    @agent
    async def post(parcel: Parcel) -> Parcel:
        return parcel

    console, big = await start_console(post), 2**63 + 1
    await console.visit(page, "/tasks")
    await page.get_by_role("link", name="Start a task").click()
    await page.get_by_role("link", name="post", exact=True).click()
    await box(page, "id").fill("1,5")
    await box(page, "to.city").fill("杭州")
    await page.get_by_label("fragile").select_option("Yes")
    await box(page, "notes").fill("ring twice\n\nno dogs\n")
    await button(page, "Start task").click()
    await expect(page.get_by_role("alert")).to_contain_text("id takes a number")

    await box(page, "id").fill(str(big))
    await button(page, "Edit as JSON").click()
    editor = box(page, "Input as JSON")
    await editor.fill((await editor.input_value()).replace('"杭州"', '"杭州", "floor": 3'))
    await button(page, "Edit in a form").click()
    await expect(box(page, "to.floor")).to_have_value("3")
    await button(page, "Start task").dblclick()
    await expect(page.get_by_role("heading", level=1)).to_have_text("post Completed")
    [status] = await until(console.reach.tasks)
    assert await console.reach.task(status.task_id).result() == {
        "id": big,
        "to": {"city": "杭州", "floor": 3},
        "speed": "slow",
        "fragile": True,
        "notes": ["ring twice", "no dogs"],
        "sizes": {},
    }
