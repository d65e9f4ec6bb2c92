import re

import httpx2
import pytest
from reach_console.settings import ConsoleSettings

from reach_core import Config, ConfigError
from tests.support.project import until


def action(call, verb, **more):
    return {"call": call, "action": verb, "edition": 0, **more}


async def test_nothing_but_the_sign_in_page_opens_without_the_token(console):
    task, call = await console.stuck()
    document = (await console.http.get("/openapi.json")).json()
    routes = [(method, re.sub("{.*}", call, path)) for path, methods in document["paths"].items() for method in methods]
    pages = ["/", "/tasks", f"/tasks/{task.id}", "/review", f"/review/{call}", "/overview", "/start", "/openapi.json"]
    pages += ["/session", f"/tasks/{task.id}/signal", f"/tasks/{task.id}/stream", f"/review/{call}/stream"]
    routes += [(method, path) for path in [*pages, "/review-all"] for method in ("get", "post")]
    for client in (console.client(), console.client(Authorization="Bearer not-the-token-of-this-console")):
        for method, path in routes:
            assert (await client.request(method, path, params={"token": "wrong"})).status_code == 401, path
    assert (await console.client().get("/static/console.css")).status_code == 200
    assert (await console.http.get("/docs")).status_code == 404


async def test_the_token_is_traded_for_a_cookie_that_the_api_does_not_take(console):
    browser = console.client()
    page = await browser.get("/tasks", params={"state": "failed", "token": console.token})
    assert (page.status_code, str(page.url)) == (200, f"{console.url}/tasks?state=failed")
    cookie = page.history[0].headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and console.token not in cookie + page.text
    assert page.headers["referrer-policy"] == page.history[0].headers["referrer-policy"] == "no-referrer"
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert (await browser.get("/api/tasks")).status_code == 401

    await browser.post("/sign-out", data={"form_key": console.form_key(page)})
    assert (await browser.get("/tasks")).status_code == 401


async def test_signing_in_leads_only_to_the_consoles_own_pages(console):
    browser = console.client()
    assert (await browser.post("/sign-in", data={"token": "密码"})).status_code == 401
    form = {"token": console.token, "next": "//review"}
    assert (await browser.post("/sign-in", data=form, follow_redirects=False)).headers["location"] == "/review"
    assert (await browser.get("/review")).status_code == 200


async def test_a_form_needs_the_key_of_its_own_session_and_a_get_changes_nothing(console):
    task, call = await console.stuck()
    browser = console.client()
    key = console.form_key(await browser.get("/review", params={"token": console.token}))
    foreign = console.form_key(await console.client().get(await console.link(call)))
    for path in ("/review", f"/review/{call}", f"/tasks/{task.id}", f"/tasks/{task.id}/cancel", "/review-all"):
        for keys in ({}, {"form_key": foreign}):
            assert (await browser.post(path, data=action(call, "discard", **keys))).status_code == 403
        await browser.get(path, params=action(call, "discard", form_key=key))
    for path in ("/start?agent=proofread", f"/tasks/{task.id}/signal?signal=go"):
        assert (await browser.post(path, data={"format": "json", "value": '"a"'})).status_code == 403
    assert [(each.task_id, each.state) for each in await console.reach.tasks()] == [(task.id, "manual_review")]
    await browser.post("/review", data=action(call, "discard", form_key=key))
    assert (await console.reach.call(call)).call.state == "cancelled"


async def test_a_strangers_form_is_read_only_to_give_its_text_back(console):
    stranger, broken = console.client(), {"Content-Type": "multipart/form-data; boundary=b"}
    page = await stranger.post("/review", data={"value": "</textarea><b>mine"})
    assert page.status_code == 401 and "&lt;/textarea&gt;&lt;b&gt;mine</textarea>" in page.text
    for request in ({"content": "no form", "headers": broken}, {"data": {"value": "x" * 5_000_000}}):
        page = await stranger.post("/review", **request)
        assert page.status_code == 401 and len(page.text) < 10_000


async def test_a_links_form_keeps_the_links_rights_after_a_sign_in(console):
    (_, call), browser = await console.stuck(), console.client()
    key = console.form_key(await browser.get(await console.link(call)))
    await browser.get("/tasks", params={"token": console.token})
    form = action(call, "retry", max_tokens=10**9, form_key=key)
    assert (await browser.post(f"/review/{call}", data=form)).status_code == 403


async def test_a_link_shows_its_whole_task_and_nothing_else(console):
    (task, call), (other_task, other_call) = await console.stuck(), await console.stuck("bad secret")
    guest, sibling = console.client(), (await task.trace()).calls[1].message_id
    page = await guest.get(await console.link(call))
    assert page.status_code == 200 and "grant" not in str(page.url) + page.text
    assert (await guest.get(f"/review/{call}", params={"call": sibling})).status_code == 200
    assert (await guest.get(f"/review/{call}/calls/{sibling}/output.json")).json() == {"id": 1, "note": "a"}

    for headers in ({}, {"Reach-Part": "panel"}):
        assert (await guest.get(f"/review/{call}", params={"call": other_call}, headers=headers)).status_code == 404
    assert (await guest.get(f"/review/{call}/calls/{other_call}/input.json")).status_code == 404
    everywhere = console.client(Cookie=f"reach_grant={guest.cookies['reach_grant']}")
    for path in ("/tasks", f"/tasks/{other_task.id}", "/review", f"/review/{other_call}", "/overview", "/api/review"):
        assert (await everywhere.get(path)).status_code == 401


async def test_a_link_acts_on_its_own_call_only(console):
    (task, call), (_, other_call) = await console.stuck(), await console.stuck()
    guest, url = console.client(), f"/review/{call}"
    key = console.form_key(await guest.get(await console.link(call)))
    for form in (action(other_call, "discard"), action(call, "rollback"), action(call, "retry", max_tokens=10**9)):
        assert (await guest.post(url, data=form | {"form_key": key})).status_code == 403
    assert (await guest.post(f"/tasks/{task.id}/cancel", data={"form_key": key})).status_code == 401

    await guest.get(await console.link(other_call))  # a second link leaves the first one working
    await guest.post(url, data=action(call, "complete", form_key=key, format="json", value='{"id": 3, "note": "c"}'))
    assert (await task.result())[2] == {"id": 3, "note": "c"}


async def test_an_expired_or_misplaced_grant_opens_nothing(console):
    (_, call), (_, other_call) = await console.stuck(), await console.stuck()
    for link in (await console.link(call, lifetime=-1), (await console.link(other_call)).replace(other_call, call)):
        page = await console.client().get(link)
        assert page.status_code == 401 and "This link has expired" in page.text


async def test_a_public_url_with_a_path_prefixes_every_link(start_console):
    console = await start_console(console={"public_url": "http://127.0.0.1/reach/"})
    _, call = await console.stuck()
    for path in ("/reach" + await console.link(call), f"/tasks?token={console.token}"):
        page = await console.client().get(path)
        links = re.findall('(?:href|src|action)="(/[^"]*)', page.text)
        assert page.status_code == 200 and links and all(link.startswith("/reach/") for link in links)


async def test_the_command_listens_on_loopback_and_shows_a_token_once(sqlite_project):
    server = sqlite_project.start("console", "--port", 0)
    link = await until(lambda: re.search(r"http://127\.0\.0\.1:(\d+)/\?token=(\S{32})\n", server.log.read_text()))
    async with httpx2.AsyncClient(follow_redirects=True, trust_env=False, timeout=60) as browser:
        assert "No tasks yet" in (await browser.get(link[0].strip())).text
    assert "cannot listen" in sqlite_project.run("console", "--port", link[1], check=2).stderr
    server.terminate()
    assert server.wait() == 0
    assert server.log.read_text().count(link[2]) == 1 and "Traceback" not in server.log.read_text()


@pytest.mark.parametrize(
    "table",
    [{"token": "short"}, {"token": ""}, {"public_url": "example.com"}, {"link_lifetime": 0}, {"host": ""}, {"prot": 1}],
)
def test_a_bad_setting_is_named(table):
    with pytest.raises(ConfigError, match=rf"console\.{next(iter(table))}"):
        Config.load(console=table).section("console", ConsoleSettings)
