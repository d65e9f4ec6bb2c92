import json
import re

from tests.support.project import until_state


async def test_submit_result_status_trace_and_call(console_on_each_store):
    http, order = console_on_each_store.http, {"id": 2**70 + 1, "note": "加急"}
    body = {"agent": "batch", "payload": [order], "key": "monday", "priority": "low"}
    submitted = await http.post("/api/tasks", json=body)
    id = submitted.json()["task_id"]
    assert submitted.status_code == 202 and (await http.post("/api/tasks", json=body)).json() == {"task_id": id}

    for wait in (30, 0):
        result = await http.get(f"/api/tasks/{id}/result", params={"wait": wait})
        assert (result.status_code, result.json()) == (200, {"task_id": id, "state": "completed", "result": [order]})
    status = (await http.get(f"/api/tasks/{id}")).json()
    assert (status["state"], status["lane"], status["calls"]) == ("completed", "low", 2)
    assert (await http.get("/api/tasks", params={"state": "completed", "agent": "batch"})).json() == [status]
    calls = (await http.get(f"/api/tasks/{id}/trace")).json()["calls"]
    assert [call["agent"] for call in calls] == ["batch", "check"]
    assert (await http.get(f"/api/calls/{calls[1]['message_id']}")).json()["reply"]["payload"] == order


async def test_a_result_that_is_not_there_says_why(console):
    async def outcome(task, wait=30):
        response = await console.http.get(f"/api/tasks/{task.id}/result", params={"wait": wait})
        body = response.json()
        assert "result" not in body
        return response.status_code, body["state"], body.get("error") or body["reason"]

    failed, (stuck, _) = await console.reach.submit("check", {"id": 1, "note": "fatal"}), await console.stuck()
    assert await outcome(failed) == (409, "failed", "this order can never ship")
    assert await outcome(stuck) == (202, "manual_review", "RuntimeError: cannot read bad")
    await console.worker.stop_serving()
    waiting = await console.reach.submit("proofread", "text")
    assert "no live worker serves proofread" in (await outcome(waiting, 0))[2]
    for expected in (True, False):
        assert (await console.http.post(f"/api/tasks/{waiting.id}/cancel")).json() == {"cancelled": expected}
    assert await outcome(waiting) == (409, "cancelled", "cancelled by api")


async def test_review_actions(console):
    http, (task, call) = console.http, await console.stuck()
    [item] = (await http.get("/api/review", params={"reason": "exhausted"})).json()
    assert (item["message_id"], item["agent"]) == (call, "check")
    assert (await http.post(f"/api/review/{call}/retry", json={"payload": None})).status_code == 422
    assert (await http.post(f"/api/review/{call}/retry")).status_code == 204
    await until_state(task, "manual_review")
    late = await http.post(f"/api/review/{call}/discard", json={"edition": item["edition"]})
    assert late.status_code == 409 and "api has moved it" in late.json()["error"]

    await http.post(f"/api/review/{call}/complete", json={"result": {"id": 3, "note": "by hand"}, "by": "cron"})
    assert (await task.result())[2]["note"] == "by hand"
    await http.post(f"/api/review/{call}/rollback", json={"payload": {"id": 3, "note": "again"}})
    assert (await task.result())[2]["note"] == "again"
    assert console.runs == {1: 1, 2: 1, 3: 3}
    assert [action.by for action in (await console.reach.call(call)).actions] == ["api", "cron", "api"]


async def test_bulk_actions_keep_to_their_filter(console):
    (task, call), text = await console.stuck(), await console.parked("proofread", "bad")
    retried = (await console.http.post("/api/review/retry", json={"agent": "check"})).json()
    discarded = (await console.http.post("/api/review/discard", json={"reason": "READ IT"})).json()
    assert [item["message_id"] for item in retried + discarded] == [call, text.id]
    await until_state(task, "manual_review")


async def test_bad_requests_get_a_short_error_and_store_nothing(start_console):
    console = await start_console(limits={"payload_bytes": 1000})
    for body, status, words in [
        ('{"agent": "chekc"}', 422, "did you mean 'check'"),
        ('{"agent": "check", "paylod": 1}', 422, "paylod"),
        ('{"agent": "check", "priority": "urgent"}', 422, "priority"),
        ('{"agent": "check", "payload": {"id": "one", "note": ""}}', 422, "$.id"),
        ('{"agent": "check", "payload": NaN}', 422, "not valid JSON"),
        ('{"agent": "check"}', 422, "missing"),
        ('{"agent": ', 422, "JSON"),
        (r'{"agent": "proofread", "payload": "\ud800"}', 422, "not valid JSON"),
        (json.dumps({"agent": "proofread", "payload": "x" * 2000}), 413, "limits.payload_bytes"),
        (json.dumps({"agent": "proofread", "payload": "x" * 100_000}), 413, "Too Large"),
    ]:
        response = await console.http.post("/api/tasks", content=body, headers={"Content-Type": "application/json"})
        assert response.status_code == status and words in response.text and len(response.text) < 300, body[:50]
    for path in ("/api/tasks/nothing", "/api/tasks/nothing/result", "/api/calls/nothing"):
        assert (await console.http.get(path)).status_code == 404
    assert await console.reach.tasks() == []


async def test_the_openapi_document_is_complete(console):
    response = await console.http.get("/openapi.json")
    document = response.json()
    assert set(re.findall(r"#/components/schemas/(\w+)", response.text)) <= set(document["components"]["schemas"])
    assert all(path.startswith("/api/") for path in document["paths"])
    status = document["paths"]["/api/tasks/{task_id}"]["get"]
    assert status["responses"]["200"]["content"]["application/json"]["schema"]["$ref"].endswith("/TaskStatus")
    assert status["security"] == [{"HTTPBearer": []}]
