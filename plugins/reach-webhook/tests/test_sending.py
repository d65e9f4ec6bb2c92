import asyncio
import logging
import re
from contextlib import AsyncExitStack
from itertools import pairwise

import pytest
from reach_console.links import Links
from reach_webhook.plugin import reach_escalators
from reach_webhook.sender import NotAccepted

from reach_core import ConfigError, agent
from reach_core.testing.escalator_contract import make_notice
from tests.support.project import until

KINDS = {kind.name: kind for kind in reach_escalators()}
LINK = "https://reach.example/review/" + "1" * 24 + "?grant=1800000000." + "f" * 40
each_service = pytest.mark.parametrize("service", KINDS)
each_chat = pytest.mark.parametrize("service", ["slack", "feishu", "dingtalk", "wecom"])
standard = pytest.mark.parametrize("service", ["webhook"])


@agent(retries=0)
async def fragile(text: str) -> None:
    raise RuntimeError("the service is down")


@pytest.fixture
async def make(service, receiver):
    async with AsyncExitStack() as stack:

        def make(**settings):
            table = {key: value for key, value in (receiver.settings | settings).items() if value is not None}
            escalator = KINDS[service](KINDS[service].Settings.model_validate(table))
            stack.push_async_callback(escalator.close)
            return escalator

        yield make


async def send_all(escalator, notices):
    return await asyncio.gather(*map(escalator.send, notices), return_exceptions=True)


@standard
async def test_a_review_arrives_signed_with_a_working_link_and_no_payload(project, receiver, monkeypatch):
    monkeypatch.setenv("HOOK", receiver.url)
    monkeypatch.setenv("HOOK_SECRET", receiver.settings["secret"])
    table = {"use": "webhook", "url_env": "HOOK", "secret_env": "HOOK_SECRET"}
    project.configure(escalation={"ops": table}, console={"public_url": "https://reach.example"})
    async with project.open(fragile) as reach:
        task = await reach.submit(fragile, "PRIVATE")
        [event] = await until(lambda: receiver.accepted)
        data = event["data"]
        assert await Links(reach).verify(task.id, data["url"].partition("grant=")[2])
    assert (event["type"], data["agent"], data["task_id"]) == ("reach.notice", "fragile", task.id)
    assert data["reason"] == "RuntimeError: the service is down"
    assert receiver.requests[0].headers["webhook-id"] == data["id"]
    assert b"PRIVATE" not in receiver.requests[0].body


@standard
@pytest.mark.parametrize("count", [1, 30, 300])
async def test_a_message_keeps_its_id_and_body_when_it_is_sent_again(make, receiver, count):
    escalator, notices = make(), [make_notice(number) for number in range(count)]
    receiver.replies.append((500, "", {}))
    assert all(isinstance(outcome, NotAccepted) for outcome in await send_all(escalator, notices))
    assert not any(await send_all(escalator, notices))
    refused, again = receiver.requests[:2]
    assert (refused.headers["webhook-id"], refused.body) == (again.headers["webhook-id"], again.body)


@standard
async def test_a_program_gets_a_few_notices_singly_and_every_notice_of_a_flood(make, receiver):
    escalator, flood = make(), [make_notice(number, reason="长" * (number % 7 * 100)) for number in range(1000)]
    await send_all(escalator, flood[:3])
    assert [event["type"] for event in receiver.accepted] == ["reach.notice"] * 3
    assert not any(await send_all(escalator, flood[3:]))
    arrived = [notice["id"] for event in receiver.accepted for notice in event["data"].get("notices", [event["data"]])]
    assert arrived == [notice.id for notice in flood]
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == len(receiver.requests) < 100


@standard
async def test_without_a_secret_the_request_is_unsigned(make, receiver):
    receiver.replies.append((204, "", {}))
    await make(secret=None).send(make_notice())
    assert "webhook-signature" not in receiver.requests[0].headers


@each_chat
@pytest.mark.parametrize("url", [LINK, None])
async def test_a_flood_is_one_digest_that_counts_every_notice(make, receiver, url):
    agents = ["a" * 100] * 600 + ["translate"] * 300 + [f"rare{number}" for number in range(100)]
    notices = [make_notice(number, agent=name, reason="长" * 2000, url=url) for number, name in enumerate(agents)]
    assert not any(await send_all(make(keyword="告警"), notices))
    [digest] = receiver.messages()
    for part in ("告警: 1,000 notices", "×600", "translate (needs review ×300)", "98 more", "reach review list"):
        assert part in digest
    assert digest.count(url or "reach review retry") == 4


@each_chat
async def test_a_few_notices_share_a_message_and_keep_their_links(make, receiver):
    notices = [make_notice(number, reason="长" * 2000, url=f"{LINK}{number}") for number in range(5)]
    assert not any(await send_all(make(), notices))
    [message] = receiver.messages()
    assert all(notice.url in message for notice in notices)


@each_service
async def test_a_steady_stream_stays_within_the_rate(make, receiver):
    escalator, sends = make(requests_per_minute=1200), []
    for number in range(100):
        sends.append(asyncio.create_task(escalator.send(make_notice(number))))
        await asyncio.sleep(0.003)
    await asyncio.gather(*sends)
    assert all(later.at - earlier.at >= 60 / 1200 for earlier, later in pairwise(receiver.requests))
    assert len(receiver.requests) > 1


@pytest.mark.parametrize(("service", "gap"), [("slack", 1), ("feishu", 0.6), ("dingtalk", 3), ("wecom", 3)])
async def test_by_default_the_rate_is_the_service_s_own(make, receiver, gap, monkeypatch):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr("reach_webhook.sender.monotonic", lambda: 0)
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: waits.append(seconds) or sleep(0))
    escalator = make(requests_per_minute=None)
    await escalator.send(make_notice(1))
    await escalator.send(make_notice(2))
    assert gap < max(waits) < gap * 1.2


@pytest.mark.parametrize(
    ("service", "reply", "seconds"),
    [
        ("webhook", (429, "", {"retry-after": "120"}), 120),
        ("webhook", (503, "", {"retry-after": "Thu, 01 Jan 1970 00:05:00 GMT"}), 300),
        ("webhook", (429, "", {"retry-after": "soon"}), 60),
        ("webhook", (429, "", {"retry-after": "9" * 5000}), 3600),
        ("webhook", (502, "", {}), 60),
        ("webhook", (504, "", {}), 60),
        ("webhook", (410, "", {}), None),
        ("slack", (429, "rate_limited", {"retry-after": "30"}), 30),
        ("feishu", (200, {"code": 11232}, {}), 60),
        ("dingtalk", (200, {"errcode": 410100}, {}), 600),
        ("dingtalk", (200, {"errcode": 130101}, {}), 600),
        ("dingtalk", (200, {"errcode": 660026}, {}), 600),
        ("wecom", (200, {"errcode": 45009}, {}), 60),
    ],
)
async def test_a_receiver_that_asks_for_quiet_gets_it(make, receiver, reply, seconds, monkeypatch):
    escalator, now = make(), 0
    monkeypatch.setattr("reach_webhook.sender.monotonic", lambda: now)
    monkeypatch.setattr("reach_webhook.sender.time", lambda: now)
    receiver.replies.append(reply)
    for now in (0, (seconds or 10**9) - 1):  # noqa: B007
        with pytest.raises(NotAccepted):
            await escalator.send(make_notice())
    assert len(receiver.requests) == 1
    if seconds:
        now = seconds
        await escalator.send(make_notice())
        assert len(receiver.accepted) == 1


@pytest.mark.parametrize(
    ("service", "reply", "message"),
    [
        ("webhook", (307, "", {"location": "/elsewhere?key=TOKEN"}), "HTTP 307"),
        ("webhook", (404, "Cannot POST /hook/TOKEN", {}), "HTTP 404$"),
        ("slack", (404, "no_service", {}), "HTTP 404: no_service"),
        ("feishu", (200, {"code": 19024}, {}), "code 19024: check `keyword`"),
        ("feishu", (200, "<html>Sign in</html>", {}), "not one of feishu's"),
        ("dingtalk", (200, {}, {}), "not one of dingtalk's"),
        ("wecom", (200, {"errcode": 93000, "errmsg": "invalid key TOKEN"}, {}), "check the key in the URL$"),
    ],
)
async def test_a_refusal_says_why(make, receiver, reply, message):
    receiver.replies.append(reply)
    with pytest.raises(NotAccepted, match=message):
        await make().send(make_notice())
    assert len(receiver.requests) == 1


@pytest.mark.parametrize("service", ["webhook", "feishu", "dingtalk"])
async def test_a_wrong_secret_is_refused(make, receiver):
    with pytest.raises(NotAccepted):
        await make(secret="whsec_" + "A" * 32).send(make_notice())
    assert (len(receiver.requests), receiver.accepted) == (1, [])


@each_chat
@pytest.mark.parametrize(("url", "count"), [(LINK, 1), (None, 1), (LINK, 9)])
async def test_a_reason_can_neither_mention_nor_link(make, receiver, url, count):
    reason = "<!here> <at id=all> <@U1> @all &lt;@U1&gt; [a](http://bad.test) ![b](//bad\\.test) www.bad.test \u202e"
    await send_all(make(), [make_notice(number, reason=reason, url=url) for number in range(count)])
    [message] = receiver.messages()
    shown = message.replace(f"<{LINK}|Open in the console>", "").replace(LINK, "")
    assert "at id=all" in shown
    assert not re.search(r"[<>@&\u202e]|\]\(|://|\.test", shown)
    assert receiver.service != "slack" or receiver.accepted[0]["unfurl_links"] is False


@standard
async def test_a_socks_proxy_in_the_environment_does_not_stop_a_direct_request(make, receiver, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("all_proxy", f"socks://me:TOKEN@127.0.0.1:{receiver.server.server_port}")
    escalator = make()
    with pytest.raises(NotAccepted, match=r"write socks:// as socks5://$"):
        await escalator.send(make_notice())
    monkeypatch.setenv("all_proxy", f"socks5://127.0.0.1:{receiver.server.server_port}")
    await escalator.send(make_notice())
    assert len(receiver.accepted) == 1


@standard
async def test_the_url_stays_out_of_the_log(sqlite_project, receiver, caplog):
    caplog.set_level(logging.DEBUG)
    async with sqlite_project.open(fragile, escalation={"webhook": receiver.settings}) as reach:
        await reach.submit(fragile, "")
        await until(lambda: receiver.accepted)
        receiver.stop()
        await reach.submit(fragile, "")
        await until(lambda: "no answer from the receiver (ConnectError)" in caplog.text)
    assert "TOKEN" not in caplog.text


@pytest.mark.parametrize(
    ("label", "table", "message"),
    [
        ("webhook", {}, "escalation.webhook.url: Field required"),
        ("webhook", {"url": "example.com/TOKEN"}, "url: it should be a whole URL"),
        ("webhook", {"url": "http://example.com:TOKEN/"}, "url: it should be a whole URL"),
        ("webhook", {"url": "http://127.0.0.1/", "secret": "TOKEN!"}, "secret: it should be whsec_ and a key"),
        ("webhook", {"url": "http://127.0.0.1/", "secret": "whsec_TOKEN" + "A" * 26}, "key of 24 bytes or more"),
        ("webhook", {"url_env": "TOKEN_NOT_SET"}, "variable that url_env names is not set"),
        ("webhook", {"url": "http://127.0.0.1/TOKEN", "url_env": "HOME"}, "set url or url_env, not both"),
        ("slack", {"url": "http://127.0.0.1/", "secret": "TOKEN"}, "unknown key escalation.slack.secret"),
        ("feishu", {"url": "http://127.0.0.1/", "keywords": "a"}, "did you mean 'keyword'"),
    ],
)
async def test_a_wrong_table_is_refused_at_the_start_without_its_secrets(sqlite_project, label, table, message):
    with pytest.raises(ConfigError, match=message) as refused:
        async with sqlite_project.open(fragile, escalation={label: table}):
            pass
    assert "TOKEN" not in str(refused.value)


@pytest.mark.parametrize("service", ["slack"])
async def test_a_flood_of_reviews_reaches_a_chat_as_a_few_digests(project, receiver):
    escalation, console = {"slack": {"url": receiver.url}}, {"public_url": "https://reach.example"}

    def counted():
        titles = [message["text"].splitlines()[0] for message in receiver.accepted]
        return sum(int(title.split()[1]) if title.endswith("notices") else 1 for title in titles)

    async with project.open(fragile, escalation=escalation, console=console) as reach:
        await asyncio.gather(*(reach.submit(fragile, "") for _ in range(500)))
        await until(lambda: counted() == 500)
    assert all(later.at - earlier.at >= 1 for earlier, later in pairwise(receiver.requests))
    assert counted() == 500
