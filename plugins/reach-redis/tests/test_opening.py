"""Which servers and settings are accepted, and what the user is told about the others."""

import subprocess
import sys
import tempfile
import traceback

import pytest
from reach_redis.health import ServerInfo

from reach_core import ConfigError, StoreUnavailable
from reach_core.storage import FORMAT, Enqueue, Put
from tests.support.redis_server import RedisServer, free_port


async def works(owner):
    """Uses each kind of connection that a store makes."""
    hints = owner.store.hints()
    await anext(hints)
    await hints.aclose()
    await owner.apply(Put("k", {"f": b"1"}), Enqueue("q", "k"))
    return await owner.claim() == ["k"] and owner.store.peek("k", "f") == b"1"


def shown(caught):
    return "".join(traceback.format_exception(caught.value.with_traceback(None)))


@pytest.mark.parametrize(
    ("settings", "mend"),
    [
        ({"appendonly": "no"}, "appendonly yes"),
        ({"maxmemory": "1gb", "maxmemory-policy": "allkeys-lru"}, "maxmemory-policy noeviction"),
    ],
)
async def test_a_server_that_can_lose_tasks_is_refused_with_the_command_that_mends_it(
    server, admin, connect, settings, mend
):
    for name, value in settings.items():
        admin.config_set(name, value)
    with pytest.raises(ConfigError, match=f"can lose tasks.*`redis-cli CONFIG SET {mend}`"):
        await connect(server.url)
    accepted = await connect(server.url, allow_data_loss=True)
    assert mend in (await accepted.store.health()).warnings[0]
    admin.config_set(*mend.split())
    assert (await (await connect(server.url)).store.health()).warnings == []


@pytest.mark.parametrize(
    "args", [("--maxmemory-policy", "allkeys-lru"), ("--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru")]
)
async def test_eviction_that_cannot_touch_tasks_is_accepted(tmp_path, connect, args):
    with RedisServer(tmp_path, args=args) as server:
        assert await works(await connect(server.url))


async def test_durability_is_checked_where_config_is_denied(tmp_path, connect):
    with RedisServer(tmp_path, args=["--appendonly", "no", "--rename-command", "CONFIG", ""]) as server:
        with pytest.raises(ConfigError, match=r"neither AOF nor a replica.*on a hosted Redis"):
            await connect(server.url)
        health = await (await connect(server.url, allow_data_loss=True)).store.health()
    assert health.durability == "no AOF, replicas: 0"


def test_dragonfly_is_refused_by_name():
    info = ServerInfo("redis://db", {"redis_version": "7.4.0", "dragonfly_version": "df-v1.27.1"})
    with pytest.raises(ConfigError, match=r"is Dragonfly.*use Redis or Valkey"):
        info.check_supported()


async def test_health_has_cpu_memory_and_latency_events(server, admin, connect):
    admin.execute_command("ACL SETUSER doctor on >secret ~* +info +get +config|get +latency|latest")
    ann = await connect(server.url.replace("//", "//doctor:secret@"))
    admin.config_set("maxmemory", 2**30)
    admin.config_set("latency-monitor-threshold", 1)
    admin.eval("for _ = 1, 5e6 do end", 0)
    health = await ann.store.health()
    assert (health.kind, health.durability, health.limit_bytes) == ("redis", "AOF, fsync no, replicas: 0", 2**30)
    figures = ["cpu_seconds", "memory_peak_bytes", "latency_events", "latency_command_seconds"]
    assert all(health.figures[name] > 0 for name in figures)


async def test_data_of_a_newer_format_is_refused(server, admin, connect):
    admin.set("{reach}::format", FORMAT + 1)
    with pytest.raises(ConfigError, match=f"format {FORMAT + 1}"):
        await connect(server.url)


async def test_namespaces_and_databases_are_apart(server, connect, ann):
    await ann.apply(Put("k", {"f": b"0"}), Enqueue("q", "mine"))
    assert await works(await connect(server.url, namespace="other"))
    assert await works(await connect(server.url.removesuffix("0") + "1"))
    assert (await ann.record("k"), await ann.claim()) == ({"f": b"0"}, ["mine"])


async def test_a_unix_socket_works(tmp_path, connect):
    with tempfile.TemporaryDirectory() as short, RedisServer(tmp_path, args=["--unixsocket", f"{short}/r.sock"]):
        assert await works(await connect(f"unix://{short}/r.sock?db=2"))


async def test_a_unix_socket_cannot_have_sentinels(tmp_path, connect):
    with pytest.raises(ConfigError, match="names sentinels"):
        await connect(f"unix://{tmp_path}/r.sock", sentinels=[f"127.0.0.1:{free_port()}"])


async def test_a_password_comes_from_the_url_or_the_environment(server, admin, connect, monkeypatch):
    admin.config_set("requirepass", "s/cr@t")
    monkeypatch.setenv("OUR_PASSWORD", "s/cr@t")
    assert await works(await connect(server.url, "a", password_env="OUR_PASSWORD"))
    in_url = await connect(server.url.replace("//", "//:s%2Fcr%40t@"), "b")
    assert await works(in_url)
    assert (await in_url.store.health()).location == server.url


@pytest.mark.parametrize("login", ["", ":hunter2@", "nobody:hunter2@"])
async def test_a_refused_login_is_a_configuration_error(server, admin, connect, login):
    admin.config_set("requirepass", "other")
    with pytest.raises(ConfigError, match=r"refused.*(password|Authentication)") as caught:
        await connect(server.url.replace("//", f"//{login}"))
    assert "hunter2" not in shown(caught)


@pytest.mark.parametrize("form", ["redis://u:hunter2@127.0.0.1:{}/0", "redis://127.0.0.1:{}?password=hunter2"])
async def test_an_unreachable_server_is_named_without_its_password(connect, form):
    port = free_port()
    with pytest.raises(StoreUnavailable, match=f"cannot reach Redis at redis://127.0.0.1:{port}") as caught:
        await connect(form.format(port))
    assert "hunter2" not in shown(caught)


@pytest.mark.parametrize("password", ["hunter2/x", "1/hunter2", "x@y/hunter2", "1?hunter2=x", "1#hunter2", "[hunter2"])
async def test_a_password_that_breaks_the_url_is_not_shown(server, connect, password):
    with pytest.raises(ConfigError, match="percent-encoded") as caught:
        await connect(server.url.replace("//", f"//user:{password}@"))
    assert "hunter2" not in shown(caught)


@pytest.mark.parametrize(
    ("ending", "settings", "message"),
    [
        ("x", {}, "should look like"),
        ("?retry_on_timeout=1", {}, "cannot set retry_on_timeout"),
        ("", {"allow_dataloss": True}, "did you mean 'allow_data_loss'"),
        ("", {"password_env": "NOT_SET_ANYWHERE"}, "NOT_SET_ANYWHERE, which is not set"),
        ("", {"ca_file": "none.pem"}, "none.pem, which does not exist"),
        ("", {"ca_file": __file__}, "should begin with rediss://"),
        ("", {"sentinels": ["127.0.0.1:port"]}, "host:26379"),
    ],
)
async def test_a_bad_setting_is_named(server, connect, ending, settings, message):
    with pytest.raises(ConfigError, match=message):
        await connect(server.url + ending, **settings)


async def test_tls_checks_both_sides(tmp_path, connect, certificates):
    port = free_port()
    with RedisServer(tmp_path, args=["--tls-port", port, *certificates.server_args]):
        url = f"rediss://127.0.0.1:{port}"
        assert await works(await connect(url, **certificates.settings))
        with pytest.raises(StoreUnavailable, match="cannot reach"):
            await connect(url, ca_file=certificates.settings["ca_file"])
        with pytest.raises(StoreUnavailable, match="certificate verify failed"):
            await connect(url, **certificates.settings | {"ca_file": None})
        with pytest.raises(StoreUnavailable, match="not valid for 'localhost'"):
            await connect(f"rediss://localhost:{port}", **certificates.settings)


def test_the_plugin_imports_nothing_heavy_until_it_is_used():
    code = "import sys, reach_redis.plugin as p; p.reach_storage(); print({'redis', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
