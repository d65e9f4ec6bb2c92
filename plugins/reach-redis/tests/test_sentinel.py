"""A master, its replica and a Sentinel, all real."""

import asyncio
import time
from contextlib import contextmanager

import pytest

from reach_core import Config, Context, Reach, StoreUnavailable, agent
from reach_core.storage import Delete, Enqueue, Put
from reach_core.testing.store_contract import change
from tests.support.redis_server import RedisServer, free_port


class Sentinel(RedisServer):
    def __init__(self, directory, master_port, *, args=(), lines=()):
        super().__init__(directory)
        self.args = list(map(str, args))
        watch = [f"sentinel monitor Main 127.0.0.1 {master_port} 1", "sentinel down-after-milliseconds Main 1000"]
        self.directory.mkdir()
        (self.directory / "sentinel.conf").write_text("\n".join([*watch, *lines, ""]))

    def command(self):
        binary, *options = super().command()
        return [binary, "sentinel.conf", "--sentinel", *options]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def master_and_replica(folder):
    """Neither server has AOF: a replica is enough."""
    args = ["--appendonly", "no", "--repl-diskless-sync-delay", 0]
    with (
        RedisServer(folder / "master", args=args) as master,
        RedisServer(folder / "replica", args=[*args, "--replicaof", "127.0.0.1", master.port]) as replica,
    ):
        with master.admin() as admin:
            wait_until(lambda: admin.info().get("slave0", {}).get("state") == "online")
        with replica.admin() as admin:
            wait_until(lambda: admin.info()["master_link_status"] == "up")
        yield master, replica


@contextmanager
def replicated(folder):
    with (
        master_and_replica(folder) as (master, replica),
        Sentinel(folder / "sentinel", master.port) as sentinel,
        sentinel.admin() as watcher,
    ):
        wait_until(lambda: [one["master-link-status"] for one in watcher.sentinel_slaves("Main")] == ["ok"])
        yield master, replica, sentinel


async def test_tasks_run_on_through_a_failover(tmp_path):
    begun, halfway, resume = [], asyncio.Event(), asyncio.Event()

    @agent
    async def double(number: int) -> int:
        begun.append(number)
        if len(begun) == 40:
            halfway.set()
        await resume.wait()
        return 2 * number

    @agent
    async def total(ctx: Context, number: int) -> int:
        return sum(await ctx.gather(ctx.call(double, number), ctx.call(double, number + 100)))

    with replicated(tmp_path) as (master, replica, sentinel):
        sentinels = [f"127.0.0.1:{free_port()}", f"127.0.0.1:{sentinel.port}"]  # the first one is down
        config = Config(storage="redis://Main/0", redis={"sentinels": sentinels}, worker={"lease": 60})
        async with Reach(agents=[double, total], config=config) as reach:
            tasks = [await reach.submit(total, number) for number in range(20)]
            await halfway.wait()
            with master.admin() as admin:
                admin.set("marker", 1)
                assert admin.wait(1, 30_000) == 1
            master.kill()
            resume.set()
            with sentinel.admin() as watcher:  # not the replica, whose clients are cut off as it is promoted
                await asyncio.to_thread(wait_until, lambda: watcher.sentinel_master("Main")["port"] == replica.port)
            assert [await task.result(timeout=60) for task in tasks] == [4 * number + 200 for number in range(20)]
            assert len(begun) == 40
            assert await reach.run(total, 50) == 400
        async with Reach(agents=[double], config=config) as newcomer:  # though the new master has no replica
            assert await newcomer.run(double, 4) == 8


@pytest.mark.parametrize("long_after", [False, True])
async def test_a_master_whose_replica_is_away_is_accepted_with_a_warning(tmp_path, connect, caplog, long_after):
    with master_and_replica(tmp_path) as (master, replica), replica.admin() as admin:
        if long_after:
            await connect(master.url)
            wait_until(lambda: admin.exists("{reach}::replicated"))
        master.kill()
        admin.replicaof("NO", "ONE")
        if long_after:
            admin.config_set("repl-backlog-ttl", 1)
            wait_until(lambda: not admin.info()["repl_backlog_active"])
        assert caplog.messages == []
        ann = await connect(replica.url)
        await ann.apply(Enqueue("q", "k"))
        assert await ann.claim() == ["k"]
        assert "can lose tasks until its replica is back" in caplog.text
        assert "neither AOF nor a replica" in (await ann.store.health()).warnings[0]


async def test_a_replica_that_a_sentinel_takes_for_the_master_is_not_used(tmp_path, connect):
    with (
        master_and_replica(tmp_path) as (_, replica),
        Sentinel(
            tmp_path / "sentinel", replica.port, lines=["sentinel down-after-milliseconds Main 60000"]
        ) as sentinel,
        pytest.raises(StoreUnavailable, match="a replica, not the master"),
    ):
        await connect("redis://Main/0", sentinels=[f"127.0.0.1:{sentinel.port}"])


async def test_a_master_that_is_demoted_is_left_until_it_is_master_again(ann, admin):
    await ann.apply(Put("k", {"f": b"1"}))
    ann.store.renew("ann", 1)
    admin.replicaof("127.0.0.1", free_port())
    batch = ann.batch(change(Delete("k")))
    with pytest.raises(StoreUnavailable, match="read only replica"):
        await ann.store.exchange(batch)
    with pytest.raises(StoreUnavailable, match="read only replica"):
        ann.store.renew("ann", 1)
    with pytest.raises(StoreUnavailable, match="a replica, not the master"):
        await ann.record("k")
    with pytest.raises(StoreUnavailable, match="a replica, not the master"):
        ann.store.peek("k", "f")
    admin.replicaof("NO", "ONE")
    await ann.store.exchange(batch)
    assert await ann.record("k") == {}


async def test_a_sentinel_can_demand_tls_and_a_password_of_its_own(tmp_path, connect, certificates, monkeypatch):
    monkeypatch.setenv("WATCHER", "two")
    master_port, sentinel_port = free_port(), free_port()
    tls = [*certificates.server_args, "--tls-replication", "yes", "--tls-port"]
    lines = ["sentinel auth-pass Main one", "user watcher on >two +@all", "user default off"]
    settings = certificates.settings | {"sentinels": [f"127.0.0.1:{sentinel_port}"]}
    login = {"sentinel_username": "watcher", "sentinel_password_env": "WATCHER"}
    with (
        RedisServer(tmp_path / "master", args=[*tls, master_port, "--requirepass", "one"]),
        Sentinel(tmp_path / "sentinel", master_port, args=[*tls, sentinel_port], lines=lines),
    ):
        ann = await connect("rediss://:one@Main/1", **settings | login)
        await ann.apply(Enqueue("q", "k"))
        assert (await ann.claim(), ann.store.peek("k", "lease")) == (["k"], b"ann:2")
        monkeypatch.setenv("WRONG", "hunter2")
        with pytest.raises(StoreUnavailable, match="invalid username-password") as caught:
            await connect("rediss://:one@Main", **settings | login | {"sentinel_password_env": "WRONG"})
        assert "hunter2" not in f"{caught.value} {caught.value.__cause__}"
        with pytest.raises(StoreUnavailable, match="Authentication required"):
            await connect("rediss://:one@Main", **settings)
        with pytest.raises(StoreUnavailable, match="No master found for 'other'"):
            await connect("rediss://:one@other", **settings | login)
