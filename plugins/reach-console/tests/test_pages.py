import asyncio
import html
import json
import re

import pytest
from reach_console.axis import Axis

from tests.support.model_server import ModelServer
from tests.support.project import until_state
from tests.support.redis_server import RedisServer


async def get(console, path, **params):
    return (await console.http.get(path, params=params or None)).raise_for_status().text


async def listed(console, **params):
    return re.findall(r'<tr id="task-(\w+)"', await get(console, "/tasks", **params))


async def findings(console, task):
    markup = re.search('<ul id="findings".*?</ul>', await get(console, f"/tasks/{task.id}"), re.S)[0]
    return " ".join(html.unescape(re.sub("<.*?>", " ", markup, flags=re.S)).split())


async def act(console, call, verb, files=None, **fields):
    form = {"call": call, "action": verb, "edition": 0, **fields}
    return await console.http.post(f"/review/{call}", data=form, files=files)


async def test_the_list_filters_searches_and_pages(console_on_each_store):
    console = console_on_each_store
    texts = [(await console.reach.submit("proofread", "fine", key=f"订单 {n}")).id for n in range(52)]
    task, call = await console.stuck()
    newest = [task.id, *reversed(texts)]
    assert await listed(console) == await listed(console, window="1h", agent="", q="") == newest[:50]
    older = html.unescape(re.search('rel="next" href="(.*?)"', await get(console, "/tasks"))[1])
    assert re.findall(r'<tr id="task-(\w+)"', await get(console, older)) == newest[50:]
    assert await listed(console, state="manual_review") == await listed(console, agent="batch") == [task.id]
    assert await listed(console, q="BAT") == [task.id]
    assert await listed(console, q=" 订单 7 ") == [texts[7]]
    assert await listed(console, q="订单 7", state="failed") == await listed(console, q="0" * 24) == []
    for id, place in ((task.id, f"/tasks/{task.id}"), (call.upper(), f"/tasks/{task.id}?call={call}")):
        assert (await console.http.get("/tasks", params={"q": id})).url == console.url + place


async def test_the_top_of_a_task_says_where_it_is_stuck(console):
    stuck, call = await console.stuck()
    assert re.match("check needs a person .* RuntimeError: cannot read bad", await findings(console, stuck))
    asking = await console.parked("approve", "Ship it?")
    assert re.match(r"approve has a question .* Ship it\?", await findings(console, asking))
    failed = await console.reach.submit("batch", [{"id": 1, "note": "a"}, {"id": 2, "note": "fatal"}])
    await until_state(failed, "failed")
    assert re.match("Failed in check .* this order can never ship", await findings(console, failed))

    await console.worker.stop_serving()
    assert "The call will wait until you start" in await get(console, f"/review/{call}")
    await act(console, call, "retry")
    assert "No live worker serves check in the normal lane" in await findings(console, stuck)
    assert "No worker is running" in await get(console, "/tasks")
    assert "No live worker serves check" in await get(console, "/overview")


@pytest.mark.parametrize(
    ("draft", "complaint"),
    [('{"id": 3,\n "note": oops}', "line 2"), ('{"id": "three", "note": ""}', "$.id"), ("NaN", "JSON")],
)
async def test_a_refused_edit_is_explained_and_kept(console, draft, complaint):
    task, call = await console.stuck()
    page = await act(console, call, "retry", format="json", value=draft)
    assert page.status_code == 422 and complaint in re.search('role="alert">(.*?)</p>', page.text, re.S)[1]
    assert f"\n{draft}</textarea>" in html.unescape(page.text)
    assert (await task.status()).state == "manual_review"


async def test_an_edit_is_given_back_when_the_store_is_down(start_console, tmp_path):
    with RedisServer(tmp_path) as redis:
        console = await start_console(storage=redis.url)
        _, call = await console.stuck()
        await console.worker.stop_serving()
    page = await act(console, call, "retry", format="json", value="my careful edit")
    assert page.status_code == 503 and "my careful edit</textarea>" in page.text
    assert "cannot reach Redis" in (await console.http.get("/api/tasks")).json()["error"]


async def test_an_untouched_payload_is_no_edit(console):
    task = await console.parked("proofread", "bad\r\nline ends that a text box would change")
    page = await get(console, f"/review/{task.id}")
    format = re.search(r'name="format" value="(\w+)"', page)[1]
    value = html.unescape(re.search(r'id="retry-value".*?>\n(.*?)</textarea>', page, re.S)[1])
    await act(console, task.id, "retry", format=format, value=value)
    call = (await console.reach.call(task.id)).call
    assert (call.edition, call.edits) == (1, 0)


async def test_a_bulk_retry_leaves_questions_and_counts_what_someone_else_did_first(console):
    mine, theirs = [await console.parked("proofread", "bad") for _ in range(2)]
    await console.parked("approve", "Ship it?")
    calls = re.search("""name="calls" value='(.*?)'""", await get(console, "/review"))[1]
    assert json.loads(calls) == {mine.id: 0, theirs.id: 0}
    await console.reach.review.retry(theirs.id)
    await until_state(theirs, "manual_review")
    page = await console.http.post("/review-all", data={"action": "retry", "calls": calls})
    assert "1 call queued again. Someone else had already acted on 1 more." in page.text
    assert [(await console.reach.call(task.id)).call.edition for task in (mine, theirs)] == [1, 1]


async def test_a_rollback_reruns_one_call_and_its_ancestors(console):
    task = await console.reach.submit("batch", [{"id": 1, "note": "a"}, {"id": 2, "note": "b"}])
    await task.result()
    call = (await task.trace()).calls[2].message_id
    assert "Roll back call" in await get(console, f"/tasks/{task.id}", call=call)
    await act(console, call, "rollback", format="json", value='{"id": 2, "note": "better"}')
    assert (await task.result())[1]["note"] == "better" and console.runs == {1: 1, 2: 2}


async def test_a_budget_is_raised_from_its_form(start_console):
    with ModelServer() as model:
        console = await start_console(models={"default": model.settings()})
        task = await console.parked("chat", ["one", "two"])
        assert 'name="max_tokens"' in await get(console, "/review")
        await act(console, task.id, "retry", max_tokens=100, max_cost="")
        assert await task.result() == ["ok", "ok"] and len(model.requests) == 2
    assert "20</b><small>10 out" in await get(console, "/overview", window="24h")


async def test_the_largest_payload_gives_a_small_page_and_is_edited_as_a_file(console):
    text = "bad" + "长" * (16 * 1024 * 1024 // 3 - 10)
    task = await console.parked("proofread", text)
    page = await get(console, f"/review/{task.id}")
    assert len(page) < 60_000 and "too large to edit here" in page
    download = await console.http.get(f"/review/{task.id}/calls/{task.id}/input.json")
    assert download.json() == text
    edited = json.dumps(text.replace("bad", "ok"), ensure_ascii=False).encode("utf-8-sig")
    page = await act(console, task.id, "retry", files={"file": ("input.json", edited)})
    assert await task.result() == text.replace("bad", "ok")
    assert page.status_code == 200 and len(await get(console, f"/tasks/{task.id}")) < 200_000


async def test_a_wide_trace_is_paged_and_opens_at_the_chosen_call(console):
    task = await console.reach.submit("batch", [{"id": n, "note": "bad" if n == 420 else "a"} for n in range(450)])
    call = await until_state(task, "manual_review", "check")
    pages = await asyncio.gather(*(get(console, f"/tasks/{task.id}", page=n) for n in (1, 2, 3)))
    rows = [id for page in pages for id in re.findall(r'<a id="call-(\w+)"', page)]
    assert rows == [each.message_id for each in (await task.trace()).calls]
    assert f'id="call-{call.message_id}"' in await get(console, f"/review/{call.message_id}")
    filtered = await get(console, f"/tasks/{task.id}", state="manual_review")
    assert re.findall(r'<a id="call-(\w+)"', filtered) == [call.message_id]


def test_a_night_in_review_does_not_squeeze_the_work_out_of_the_timeline():
    axis = Axis(0, 40_010, [(0, 6), (2, 5), (40_006, 40_010)])
    assert axis.breaks == [(6, 40_006)]
    assert axis.place(6) > 50 and axis.place(40_006) < 70 and axis.place(40_010) == pytest.approx(100)
    assert axis.elapsed_at(axis.place(3)) == pytest.approx(3)
    assert Axis(0, 100, [(0, 100)]).place(25) == pytest.approx(25)
