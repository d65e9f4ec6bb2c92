"""The tools of a server, as agents."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from reach_core import CallFailed, ConfigError, Context, File, InvalidPayload, NeedsReview, ReachError, agent
from tests.support.project import until
from tests.support.redis_server import free_port

SHOP = [sys.executable, str(Path(__file__).with_name("shop_server.py"))]
SECRET = "a-secret-of-some-length"
TEA = {"item": "tea"}


@pytest.fixture
def shop(sqlite_project):
    sqlite_project.configure(mcp={"shop": {"command": SHOP}})
    return sqlite_project


@agent
async def cents(ctx: Context, item: str) -> int:
    return (await ctx.call("shop.price", {"item": item}))["cents"]


@agent
def echo(text: str) -> str:
    return text


def lines(name):
    return Path(name).read_text().split() if Path(name).exists() else []


def is_alive(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


async def test_a_server_starts_at_first_use_and_ends_with_the_worker(shop):
    shop.configure(pipelines={"buy": ["shop.price", "shop.sell"]})
    async with shop.open(cents, echo, "buy") as reach:
        assert await reach.run(echo, "hi") == "hi"
        assert lines("pids") == []
        assert await reach.run(cents, "tea") == 250
        assert await reach.run("buy", TEA) == "sell: tea"
        [pid] = lines("pids")
        assert is_alive(pid)
    assert not is_alive(pid)


async def test_tools_bring_their_schemas_hints_results_and_errors(shop):
    shop.configure(mcp={"shop": {"command": SHOP, "timeout": 7}}, agents={"shop": {"retries": 1}})
    async with shop.open("shop") as reach:
        names = await reach.run("shop")
        assert names == ["shop.price", "shop.reserve", "shop.sell", "shop.photo_front", "shop.variables"]
        options = [(await reach.describe(name)).options["normal"] for name in names]
        assert [each["repeatable"] for each in options] == [True, True, False, False, False]
        assert {(each["timeout"], each["retries"]) for each in options} == {(7, 1)}
        price = await reach.describe("shop.price")
        assert (price.description, price.input_schema["$defs"]) == ("What it costs.", {"Item": {"type": "string"}})

        photo = File(content=b"\xfb\xff\xbf", name="image.png", type="image/png")
        assert await reach.run("shop.photo_front") == ["The front", photo.model_dump(mode="json")]
        assert await reach.run("shop.reserve", TEA) == "reserve: tea"  # whose pattern Python cannot read
        with pytest.raises(InvalidPayload, match=r"at \$\.item, 7 is not of type 'string'"):
            await reach.run("shop.sell", {"item": 7})
        with pytest.raises(CallFailed, match="none for") as failed:
            await reach.run("shop.sell", {"item": "unicorn"})
        assert (failed.value.code, lines("sales")) == ("failure", ["unicorn"])


async def test_a_dead_server_comes_back_and_only_repeatable_tools_run_again(project):
    project.configure(mcp={"shop": {"command": SHOP}})
    async with project.open(cents, "shop") as reach:
        assert await reach.run(cents, "poison") == 250
        assert len(lines("pids")) == 2

        Path("poisoned").unlink()
        with pytest.raises(NeedsReview, match="may have run") as parked:
            await reach.run("shop.sell", {"item": "poison"})
        assert (parked.value.code, lines("sales")) == ("interrupted", ["poison"])
        await reach.review.retry(parked.value.message_id)
        assert await reach.task(parked.value.task_id).result() == "sell: poison"

        # A death between calls casts no doubt on the next one.
        os.kill(int(idle := lines("pids")[-1]), signal.SIGKILL)
        await until(lambda: not is_alive(idle))
        assert await reach.run("shop.sell", TEA) == "sell: tea"


async def test_a_server_that_is_down_holds_up_only_its_own_calls(shop):
    Path("down").touch()
    async with shop.open(cents, echo, "shop") as reach:
        with pytest.raises(NeedsReview, match="cannot connect to the MCP server shop") as parked:
            await reach.run(cents, "tea")
        assert await reach.run(echo, "hi") == "hi"
        Path("down").unlink()
        await reach.review.retry(parked.value.message_id)
        assert await reach.task(parked.value.task_id).result() == 250


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ({"command": ["no-such-program"]}, "no-such-program"),
        ({"command": ["sh", "-c", "cat > /dev/null"], "connect_timeout": 0.1}, "no answer within"),
        ({"command": SHOP, "secret_env": ["SHOP_TOKEN"]}, "the variable SHOP_TOKEN is not set"),
        ({"command": SHOP, "url": "http://127.0.0.1"}, "either command or url"),
        ({"command": SHOP, "token_env": "SHOP_TOKEN"}, "token_env does not go with command"),
        ({"comand": SHOP}, "unknown key mcp.shop.comand"),
    ],
)
async def test_a_wrong_table_names_its_cause(shop, table, problem):
    shop.configure(mcp={"shop": table})
    async with shop.open() as reach:
        with pytest.raises(ReachError, match=problem):
            await reach.submit("shop.price", TEA)


async def test_no_tool_runs_while_a_table_names_none(shop):
    shop.configure(agents={"shop.sel": {"retries": 0}})
    async with shop.open("shop") as reach:
        with pytest.raises(ConfigError, match=r"did you mean 'shop\.sell'"):
            await reach.run("shop.sell", TEA)


async def test_a_server_gets_only_the_named_secrets_and_none_is_stored(shop, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", SECRET)
    monkeypatch.setenv("OTHER_KEY", "not for the shop")
    shop.configure(mcp={"shop": {"command": SHOP, "secret_env": ["SHOP_TOKEN"], "env": {"MODE": "test"}}})
    async with shop.open("shop") as reach:
        variables = await reach.run("shop.variables")
        assert (variables["SHOP_TOKEN"], variables["MODE"], variables.get("OTHER_KEY")) == ("$SHOP_TOKEN", "test", None)
        with pytest.raises(CallFailed, match=r"none for \$SHOP_TOKEN"):
            await reach.run("shop.price", {"item": "unicorn"})
    stored = b"".join(file.read_bytes() for file in Path(".reach").iterdir())
    assert b"none for" in stored
    assert SECRET.encode() not in stored


@contextmanager
def shop_on(port, era):
    with subprocess.Popen([*SHOP, str(port), era], env=os.environ | {"SHOP_TOKEN": SECRET}) as process:
        try:
            yield
        finally:
            process.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("era", ["new", "old"])
async def test_a_url_takes_a_token_and_outlasts_a_restart(shop, monkeypatch, era):
    port = free_port()
    shop.configure(mcp={"shop": {"url": f"http://127.0.0.1:{port}/mcp", "token_env": "SHOP_TOKEN", "retries": 0}})
    async with shop.open("shop") as reach:
        with shop_on(port, era):
            await until(lambda: is_listening(port))
            monkeypatch.setenv("SHOP_TOKEN", "the-wrong-token")
            with pytest.raises(ReachError, match="HTTP 401"):
                await reach.describe("shop")
            monkeypatch.setenv("SHOP_TOKEN", SECRET)
            assert await reach.run("shop.sell", TEA) == "sell: tea"
        with shop_on(port, era):
            await until(lambda: is_listening(port))
            assert await reach.run("shop.sell", TEA) == "sell: tea"
        with pytest.raises(NeedsReview, match="ConnectError") as parked:
            await reach.run("shop.sell", TEA)
    assert (parked.value.code, lines("sales")) == ("exhausted", ["tea", "tea"])  # never sent, so it may be retried


def test_reach_run_waits_for_a_tools_approval(shop):
    shop.configure(agents={"shop.sell": {"approval": True}})
    shop.run("run", "shop.sell", '{"item": "tea"}', check=3)
    [waiting] = shop.json("review", "list")
    assert (waiting["code"], lines("sales")) == ("approval", [])
    assert shop.run("review", "approve", waiting["message_id"]).stdout == "sell: tea\n"
    assert not any(map(is_alive, lines("pids")))
