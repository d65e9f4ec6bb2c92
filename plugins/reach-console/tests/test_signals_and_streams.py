"""The API for work that lives for days."""

import json
import re
from datetime import UTC, datetime, timedelta

import httpx2
import pytest
from pydantic import BaseModel
from reach_console.app import create_app
from reach_console.settings import ConsoleSettings

from reach_core import Config, ConfigError, Context, agent
from tests.support.project import until, until_state

SECRET = "the-secret-of-one-webhook"
PAYMENTS = {"agent": "sale", "signal": "payment", "task_key": "sale/{body.lines.0.sale}", "signal_key": "{header.Id}"}


class Payment(BaseModel):
    cents: int


@agent
async def sale(ctx: Context) -> list[int]:
    paid = []
    for stage in ("deposit", "rest\n\ndata: of it"):
        ctx.emit(stage)
        paid.append((await ctx.receive("payment", output=Payment)).cents)
    return paid


@agent(approval=True)
async def refund(cents: int) -> int:
    return cents


async def events_in(response):
    """Each event's name, id and data, as a browser would read them."""
    fields = {}
    async for line in response.aiter_lines():
        if line:
            name, _, fields[name] = line.partition(": ")
        elif "data" in fields:
            yield fields["event"], fields["id"], json.loads(fields["data"])["data"]
            fields = {}


async def test_a_task_takes_a_session_a_time_and_labels_and_is_listed_by_them(console):
    async def submit(**options):
        return await console.http.post("/api/tasks", json={"agent": "proofread", "payload": "a", **options})

    async def listed(**params):
        return [status["task_id"] for status in (await console.http.get("/api/tasks", params=params)).json()]

    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat(timespec="seconds")
    later = (await submit(at=tomorrow, labels={"tenant": "a=b", "batch": "1"})).json()["task_id"]
    turn = (await submit(session="ann", labels={"batch": "1"})).json()["task_id"]
    status = (await console.http.get(f"/api/tasks/{later}")).json()
    assert (status["state"], status["reason"]) == ("created", f"waiting until {tomorrow}")
    assert await listed(session="ann") == [turn]
    assert await listed(label="batch=1") == [turn, later]
    assert await listed(label=["batch=1", "tenant=a=b"]) == [later]
    for options in ({"at": "2030-01-01T10:00"}, {"session": ""}, {"labels": {"a b": "c"}}, {"labels": {"a": 1}}):
        assert (await submit(**options)).status_code == 422, options
    for label in ("batch", ["batch=1", "batch=2"]):
        assert (await console.http.get("/api/tasks", params={"label": label})).status_code == 422
    assert await listed() == [turn, later]


async def test_a_signal_reaches_a_task_by_id_or_key_and_a_repeat_counts_once(start_console):
    console = await start_console(sale)
    http, task = console.http, await console.reach.submit("sale", key="sale/7")
    by_id, by_key = f"/api/tasks/{task.id}/signals/payment", "/api/agents/sale/tasks/sale%2F7/signals/payment"
    assert (await http.post(by_id, content="{cents")).status_code == 422
    assert (await http.post(by_key.replace("7", "8"), json={})).status_code == 404
    for url, is_new in ((by_id, True), (by_key, False)):
        response = await http.post(url, params={"key": "first"}, json={"cents": 2**70})
        assert response.json() == {"task_id": task.id, "is_new": is_new}
    await http.post(by_key, content='{"cents": 2}')
    assert await task.result() == [2**70, 2]
    assert (await http.post(by_id, params={"key": "first"})).json()["is_new"] is False
    assert (await http.post(by_id, params={"key": "third"})).status_code == 409


async def test_a_webhook_turns_a_senders_own_json_into_a_signal_and_opens_nothing_else(start_console):
    console = await start_console(sale, console={"webhooks": {"payments": PAYMENTS | {"secret": SECRET}}})
    sender, task = console.client(), await console.reach.submit("sale", key="sale/7")

    async def deliver(id, cents=1, sale=7, url=f"/api/webhooks/payments?secret={SECRET}", **headers):
        return await sender.post(url, json={"cents": cents, "lines": [{"sale": sale}]}, headers={"Id": id, **headers})

    for url in ("/api/webhooks/payments", "/api/webhooks/payments?secret=wrong", f"/api/webhooks/x?secret={SECRET}"):
        assert (await deliver("a", url=url)).status_code == 401
    for url in (f"/api/tasks/{task.id}/cancel", f"/api/tasks/{task.id}/signals/payment"):
        assert (await deliver("a", url=f"{url}?secret={SECRET}", Authorization=f"Bearer {SECRET}")).status_code == 401
    assert (await deliver("a", sale=8)).status_code == 404
    assert "at body.lines.0.sale" in (await deliver("a", sale=None)).json()["error"]
    assert "at header.Id" in (await deliver("")).json()["error"]

    assert [(await deliver("a", 10)).json()["is_new"] for _ in range(2)] == [True, False]
    await deliver("b", 20, url="/api/webhooks/payments", Authorization=f"Bearer {SECRET}")
    assert await task.result() == [10, 20]


@pytest.mark.parametrize(
    "change", [{"secret": None}, {"secret": "t" * 16}, {"signal_key": "id"}, {"task_key": "{body.a}{order}"}]
)
def test_a_webhook_that_is_open_or_cannot_work_is_refused_at_the_start(change):
    config = Config.load(console={"webhooks": {"payments": PAYMENTS | {"secret": SECRET} | change}})
    with pytest.raises(ConfigError, match=rf"console\.webhooks\.payments.*{next(iter(change))}"):
        create_app(None, config.section("console", ConsoleSettings), "t" * 16)


async def test_a_reader_that_leaves_and_comes_back_sees_each_event_once(console_on_each_store):
    console = console_on_each_store
    async with console.serving(sale) as worker:
        task = await worker.submit(sale)
        http, url = console.http, f"/api/tasks/{task.id}/stream"
        async with http.stream("GET", url) as response:
            assert response.headers["content-type"].startswith("text/event-stream")
            kind, first, data = await anext(events_in(response))
            assert (kind, data) == ("emit", "deposit")
        async with http.stream("GET", url, params={"after": "0"}, headers={"Last-Event-ID": first}) as response:
            for cents in (1, 2):
                await task.send("payment", {"cents": cents})
            rest = [event async for event in events_in(response)]
    ending = {"state": "completed", "result": [1, 2]}
    assert [(kind, data) for kind, _, data in rest] == [("emit", "rest\n\ndata: of it"), ("end", ending)]
    for after, status in ((rest[0][1], 200), (rest[1][1], 204), ("soon", 422), ("0000000099", 422)):
        assert (await http.get(url, params={"after": after})).status_code == status
    assert (await http.get("/api/tasks/nothing/stream")).status_code == 404


async def test_the_console_closes_its_streams_when_it_stops(sqlite_project):
    server = sqlite_project.start("console", "--port", 0)
    link = await until(lambda: re.search(r"(http://\S+)/\?token=(\S+)\n", server.log.read_text()))
    headers = {"Authorization": f"Bearer {link[2]}"}
    async with sqlite_project.open(sale) as reach, httpx2.AsyncClient(trust_env=False, timeout=60) as http:
        task = await reach.submit(sale)
        async with http.stream("GET", f"{link[1]}/api/tasks/{task.id}/stream", headers=headers) as response:
            events = events_in(response)
            await anext(events)
            server.terminate()
            assert [event async for event in events] == []  # a response that was cut off would raise
        assert server.wait() == 0
        assert len(server.log.read_text().splitlines()) == 1
        await until_state(task, "suspended")


async def test_only_approve_starts_a_call_that_needs_approval(start_console):
    console = await start_console(refund)
    http, task = console.http, await console.parked("refund", 500)
    assert (await http.post(f"/api/review/{task.id}/retry")).status_code == 409
    assert (await http.post("/api/review/retry", json={})).json() == []
    assert (await http.post(f"/api/review/{task.id}/approve", json={"payload": "all"})).status_code == 422
    assert (await http.post(f"/api/review/{task.id}/approve", json={"payload": 50, "by": "bo"})).status_code == 204
    assert await task.result() == 50
    assert (await http.post(f"/api/review/{task.id}/approve")).status_code == 409
