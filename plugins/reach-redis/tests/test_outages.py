"""Restarts, hangs and cut connections."""

import asyncio
import signal
from contextlib import aclosing, suppress

import pytest

from reach_core import StoreUnavailable
from reach_core.storage import EVERYTHING, Add, Enqueue, Put, Want
from reach_core.testing.store_contract import change, keys
from tests.support.project import until


class Relay:
    """Passes bytes to a server and back, but cuts the connection instead of passing the next `to_lose` replies."""

    def __init__(self, port):
        self.port = port
        self.to_lose = 0
        self.running = []

    async def serve(self, client_reader, client_writer):
        self.running.append(asyncio.current_task())
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        await asyncio.gather(self.copy(client_reader, writer, False), self.copy(reader, client_writer, True))

    async def copy(self, reader, writer, replies):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                if replies and self.to_lose:
                    self.to_lose -= 1
                    break
                writer.write(data)
        writer.close()


async def test_a_reply_lost_on_the_way_costs_nothing(server, connect):
    relay = Relay(server.port)
    async with await asyncio.start_server(relay.serve, "127.0.0.1", 0) as listener:
        ann = await connect(f"redis://127.0.0.1:{listener.sockets[0].getsockname()[1]}")
        await ann.send()
        batch = ann.batch(change(Add("k", {"n": 1}), Enqueue("q", "k"), Enqueue("r", "j")), wants=[Want(["q"], 9)])
        relay.to_lose = 2
        with pytest.raises(StoreUnavailable):
            await ann.store.exchange(batch)
        assert (await ann.record("k"))["n"] == b"1"
        reply = await ann.store.exchange(batch)
        assert (keys(reply), reply.claims[0].record["n"], reply.filled) == (["k"], b"1", ["r"])
        await ann.store.close()
        await asyncio.gather(*relay.running)


async def test_a_killed_server_comes_back_with_its_claims_and_receipts(server, ann, bob):
    batch = ann.batch(change(Add("k", {"n": 1}), Enqueue("q", "k"), Enqueue("q", "j")), wants=[Want(["q"], 1)])
    first = await ann.store.exchange(batch)
    ann.expire()
    server.kill()
    for request in (ann.store.exchange(batch), ann.store.read(["k"]), ann.store.abandoned(1), ann.store.health()):
        with pytest.raises(StoreUnavailable, match="cannot reach"):
            await request
    with pytest.raises(StoreUnavailable, match="cannot reach"):
        ann.store.renew("ann", 1)
    server.start()
    assert (await bob.store.abandoned(9), await bob.claim()) == ({"k": b"ann:1"}, ["j"])
    assert (await ann.store.exchange(batch)).claims == first.claims


async def test_keys_left_for_a_later_claim_survive_a_restart(server, ann):
    for key in "abcd":
        await ann.apply(Put(key, {"payload": bytes(2**24)}), Enqueue("q", key))
    assert await ann.claim() == ["a", "b"]
    server.kill()
    server.start()
    assert (await ann.sizes(), await ann.claim()) == ({"q": (2, 2)}, ["c", "d"])


async def test_connections_closed_while_idle_are_replaced_unnoticed(ann, admin):
    await ann.apply(Put("k", {"f": b"1"}))
    ann.store.peek("k", "f")
    assert admin.client_kill_filter(_type="normal") == 2
    assert (await ann.record("k"), ann.store.peek("k", "f")) == ({"f": b"1"}, b"1")


async def test_a_hung_server_is_given_up_on(server, connect):
    ann = await connect(server.url, timeout=1)
    async with aclosing(ann.store.hints()) as hints:
        await anext(hints)
        server.process.send_signal(signal.SIGSTOP)
        requests = [anext(hints), ann.send(), asyncio.to_thread(ann.store.renew, "ann", 1)]
        outcomes = await asyncio.gather(*requests, return_exceptions=True)
    server.process.send_signal(signal.SIGCONT)
    assert [str(error) for error in outcomes] == [f"Redis at {server.url} did not answer within 1 s"] * 3
    await ann.apply(Put("k", {"f": b"1"}))
    assert await ann.record("k") == {"f": b"1"}


async def test_a_quiet_subscription_lasts_and_a_cut_one_says_so(server, connect, admin, bob):
    ann = await connect(server.url, timeout=1)
    async with asyncio.timeout(20), aclosing(ann.store.hints()) as hints:
        assert await anext(hints) == [EVERYTHING]
        waiting = asyncio.ensure_future(anext(hints))
        while admin.info("commandstats").get("cmdstat_ping", {"calls": 0})["calls"] < 2:
            await asyncio.sleep(0.05)
        await bob.send(change(topics=["news"]))
        assert await waiting == ["news"]
        admin.client_kill_filter(_type="pubsub")
        with pytest.raises(StoreUnavailable):
            await anext(hints)


async def test_a_cancelled_command_s_reply_goes_to_no_other(ann):
    await ann.apply(Put("a", {"f": b"a"}), Put("b", {"f": b"b"}))
    for turns in range(20):
        cancelled = asyncio.create_task(ann.record("a"))
        for _ in range(turns):
            await asyncio.sleep(0)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        assert await ann.record("b") == {"f": b"b"}


async def test_closing_lets_commands_under_way_finish_and_leaves_no_connection(ann, admin):
    ann.store.peek("k", "f")
    reads = asyncio.gather(*(ann.record("k") for _ in range(20)))
    await asyncio.sleep(0)
    await ann.store.close()
    assert await reads == [{}] * 20
    await until(lambda: admin.info()["connected_clients"] == 1)


async def test_a_crowd_of_readers_shares_a_few_connections(ann, admin):
    await ann.apply(Put("k", {"f": b"1"}))
    assert await asyncio.gather(*(ann.record("k") for _ in range(2000))) == [{"f": b"1"}] * 2000
    assert admin.info()["connected_clients"] < 12
