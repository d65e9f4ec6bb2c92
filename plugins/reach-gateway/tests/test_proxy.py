import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
from reach_gateway import proxy, wrap

from reach_core import CallFailed, Failure, agent
from tests.support.project import until


def add(a: int, b: int = 1):
    if a < 0:
        raise Failure("negative")
    return a + b


def script(project, source):
    command = [sys.executable, "-W", "error", project.write("caller.py", source)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


async def test_a_script_calls_from_anywhere_over_one_connection_and_exits_cleanly(project):
    source = """
        import asyncio, gc
        from concurrent.futures import ThreadPoolExecutor
        from reach_core import CallFailed, Reach, UnknownAgent
        from reach_gateway import proxy

        add = proxy("add")
        async def in_a_loop():
            return add(a=5, b=5)

        with ThreadPoolExecutor(8) as pool:
            print(list(pool.map(add, range(8))))
        print(add(1, 2), asyncio.run(in_a_loop()))
        for call in (lambda: add(-1), proxy("ad"), proxy("hang", timeout=0.05)):
            try:
                call()
            except (CallFailed, UnknownAgent, TimeoutError) as error:
                print(type(error).__name__)
        print(sum(type(each) is Reach for each in gc.get_objects()))
    """

    @agent
    async def hang() -> None:
        await asyncio.Event().wait()

    async with project.open(wrap(add), hang):
        out, err = await asyncio.to_thread((caller := script(project, source)).communicate)
    assert (caller.returncode, err) == (0, "")
    assert out.splitlines() == ["[1, 2, 3, 4, 5, 6, 7, 8]", "3 10", "CallFailed", "UnknownAgent", "TimeoutError", "1"]


async def test_without_a_worker_a_script_says_so_and_waits_for_one(sqlite_project):
    sqlite_project.write("legacy.py", "def add(a, b): return a + b")
    sqlite_project.configure(gateway={"add": {"function": "legacy.py:add"}})
    with script(sqlite_project, "from reach_gateway import proxy; print(proxy('add')(1, 2))") as caller:
        assert "start one with `reach worker`" in await asyncio.to_thread(caller.stderr.readline)
        async with sqlite_project.open("add"):
            assert await asyncio.to_thread(caller.stdout.read) == "3\n"
        assert (caller.stderr.read(), caller.wait()) == ("", 0)


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_inside_a_call_it_makes_a_child_and_holds_no_slot(project, kind):
    source = f"""
        from reach_gateway import proxy
        {kind} factorial(n):
            return n * proxy("factorial")(n - 1) if n else 1
    """
    project.write("legacy.py", source)
    project.configure(gateway={"factorial": {"function": "legacy.py:factorial", "concurrency": 1}})
    async with project.open("factorial") as reach:
        tasks = [await reach.submit("factorial", 12) for _ in range(2)]
        assert [await task.result() for task in tasks] == [479001600] * 2
        calls = (await tasks[0].trace()).calls
        assert [call.parent_message_id for call in calls] == [None, *(call.message_id for call in calls[:12])]


async def test_threads_and_tasks_of_old_code_make_children_too(old):
    source = """
        import asyncio
        from concurrent.futures import ThreadPoolExecutor
        from reach_gateway import proxy
        arrived = asyncio.Barrier(3)

        async def meet(n):
            await arrived.wait()
            return n
        async def one(n):
            return proxy("meet")(n)
        async def with_tasks():
            return await asyncio.gather(*map(one, range(3)))
        def with_threads():
            with ThreadPoolExecutor(3) as pool:
                return list(pool.map(proxy("meet"), range(3)))
    """
    async with old(source, "meet", "with_tasks", "with_threads", concurrency=3) as reach:
        for name in ("with_tasks", "with_threads"):
            task = await reach.submit(name)
            assert (await task.result(), (await task.status()).calls) == ([0, 1, 2], 4)
        assert len(await reach.tasks()) == 2


async def test_a_retry_reuses_the_children_and_a_failed_child_fails_the_caller(project):
    runs = []

    def caller(n):
        runs.append(proxy("add")(n))
        return runs[1]

    async with project.open(wrap(add), wrap(caller, retries=1)) as reach:
        task = await reach.submit("caller", 1)
        assert (await task.result(), (await task.status()).calls) == (2, 2)
        with pytest.raises(CallFailed, match="negative"):
            await reach.run("caller", -1)


async def test_cancelling_ends_old_code_that_retries_on_any_exception(old):
    source = """
        import asyncio, pathlib
        from reach_gateway import proxy
        async def hang():
            pathlib.Path("started").touch()
            await asyncio.Event().wait()
        def stubborn():
            try:
                while True:
                    try:
                        return proxy("hang")()
                    except Exception:
                        pass
            finally:
                pathlib.Path("ended").touch()
    """
    async with old(source, "hang", "stubborn") as reach:
        task = await reach.submit("stubborn")
        await until(Path("started").exists)
        await task.cancel()
        await until(Path("ended").exists)
        assert (await task.status()).calls == 2
