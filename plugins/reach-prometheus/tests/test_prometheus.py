import asyncio
import os
import signal
import socket

import pytest

from reach_core import Context, agent
from tests.support.model_server import Call, ModelServer, Reply
from tests.support.project import until
from tests.support.redis_server import RedisServer, free_port
from tests.support.scraping import scrape, scraped

APP = """
    import os
    from reach_core import Context, agent

    @agent
    async def where() -> int:
        return os.getpid()
"""


@agent
async def echo(text: str) -> str:
    return text


@pytest.fixture
def port(sqlite_project):
    sqlite_project.configure(prometheus={"port": (port := free_port())})
    return port


async def test_one_scrape_sums_separate_workers_through_a_kill_and_a_restart(sqlite_project, port):
    project = sqlite_project
    project.app(APP)
    serving = project.start("worker", "--lane", "high")
    await until(lambda: scraped(port, "reach_workers", 1))
    project.start("worker", "--lane", "low")

    async def run_in_both_lanes(total):
        async with project.open(prometheus={"port": free_port()}) as reach:
            pids = [await reach.run("where", priority=lane) for lane in ("high", "low", "low")]
        assert len(set(pids)) == 2
        return await until(lambda: scraped(port, "reach_calls_total", total))

    await run_in_both_lanes(3)
    os.killpg(serving.pid, signal.SIGKILL)
    serving.wait()
    await until(lambda: scraped(port, "reach_calls_total", 3))
    project.start("worker", "--lane", "high")
    metric = await run_in_both_lanes(6)
    assert (metric("reach_calls_total", lane="high"), metric("reach_hop_seconds_count")) == (2, 6)
    assert len([*project.folder.glob(f".reach/prometheus/*-{port}/counter_*")]) == 2


async def test_a_command_beside_a_worker_adds_to_its_figures_without_a_word(sqlite_project, port):
    sqlite_project.app(APP)
    async with sqlite_project.open(echo):
        await until(lambda: scraped(port, "reach_store_up", 1))
        done = await asyncio.to_thread(sqlite_project.run, "run", "where")
        assert str(port) not in done.stderr
        assert (await scrape(port))("reach_calls_total", agent="where") == 1
    assert not (await scrape(port)).samples


async def test_the_sum_of_the_tokens_counts_cached_ones_once(sqlite_project, port):
    @agent
    async def ask(ctx: Context) -> str:
        return await ctx.complete("Say it.", "a")

    with ModelServer(lambda request: Reply(usage=(1000, 50, 400))) as server:
        async with sqlite_project.open(ask, models={"default": server.settings()}) as reach:
            await reach.run(ask)
            metric = await until(lambda: scraped(port, "reach_calls_total", 1))
    assert metric("reach_model_tokens_total") == 1050
    assert metric("reach_model_tokens_total", type="input") == 1000
    assert metric("reach_model_cached_tokens_total", agent="ask", model="default") == 400


async def test_tools_are_counted_by_outcome(sqlite_project, port):
    @agent
    async def ask(ctx: Context) -> str:
        return await ctx.complete("Say it.", "a", tools=[echo])

    with ModelServer() as server:
        server.queue([Call("echo", {"text": "a"}), Call("echo", {"text": "b"}), Call("made_up", {})])
        async with sqlite_project.open(ask, echo, models={"default": server.settings()}) as reach:
            await reach.run(ask)
            metric = await until(lambda: scraped(port, "reach_tasks_total", 1))
    assert [metric("reach_tool_calls_total", agent="ask", outcome=outcome) for outcome in ("ok", "error")] == [2, 1]


async def test_two_reaches_in_one_process_are_summed(sqlite_project, port):
    async with sqlite_project.open() as first, sqlite_project.open() as second:
        for reach in (first, second):
            await (await reach.submit(echo, "a")).cancel()
        await until(lambda: scraped(port, "reach_calls_total", 2, state="cancelled"))


async def test_a_port_that_another_program_holds_costs_no_task_and_is_taken_once_free(sqlite_project, port, caplog):
    with socket.create_server(("127.0.0.1", port)) as stranger:
        async with sqlite_project.open(echo) as reach:
            assert await reach.run(echo, "a") == "a"
            await until(lambda: f"not served until 127.0.0.1:{port} is free" in caplog.text)
            stranger.close()
            await until(lambda: scraped(port, "reach_calls_total", 1))


async def test_only_loopback_is_bound_by_default(sqlite_project, port, monkeypatch):
    bound, bind = [], socket.socket.bind
    monkeypatch.setattr(socket.socket, "bind", lambda self, address: bound.append(address) or bind(self, address))
    async with sqlite_project.open(echo):
        await until(lambda: scraped(port, "reach_store_up", 1))
    assert bound == [("127.0.0.1", port)]


async def test_queues_are_gauges_and_counts_outlast_the_store(sqlite_project, port, tmp_path_factory):
    @agent
    async def unserved() -> None:
        pass

    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        async with sqlite_project.open(echo, storage=server.url) as reach:
            await reach.run(echo, "a")
            await reach.submit(unserved, priority="low")
            metric = await until(lambda: scraped(port, "reach_calls_total", 1))
            assert metric("reach_backlog", agent="unserved", lane="low") == 1
            assert metric("reach_backlog", agent="echo") == 0
            assert metric("reach_oldest_wait_seconds", agent="unserved") > 0
            await reach.stop_serving()
            server.stop()
            metric = await scrape(port)
    assert (metric("reach_store_up"), metric("reach_backlog"), metric("reach_calls_total")) == (0, None, 1)
