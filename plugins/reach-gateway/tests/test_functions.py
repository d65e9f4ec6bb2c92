"""Unedited scripts, named in `reach.toml`."""

import asyncio
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from reach_gateway import wrap

from reach_core import ConfigError, NeedsReview, UsageError, pipeline
from tests.support.project import until, until_state

FLAKY = """
    runs = []
    def flaky():
        runs.append(1)
        return len(runs) if len(runs) > 2 else None + 1
"""


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_an_exception_or_an_exit_goes_to_review_after_one_attempt(old, kind):
    source = f"""
        import sys
        {kind} end(how):
            if how == "bug":
                return None + 1
            if how == "interrupt":
                raise KeyboardInterrupt
            sys.exit(how)
    """
    reasons = {"bug": "TypeError: unsupported", "interrupt": "KeyboardInterrupt", 3: r"exit\(3\)", "no key": "no key"}
    async with old(source, "end") as reach:
        for how, reason in reasons.items():
            with pytest.raises(NeedsReview, match=reason) as parked:
                await reach.run("end", how)
            assert [call.attempts for call in (await reach.task(parked.value.task_id).trace()).calls] == [1]
        assert await reach.run("end", 0) is None


async def test_only_the_agent_s_own_options_turn_retries_on(old, sqlite_project):
    sqlite_project.configure(defaults={"retries": 5, "backoff": 0})
    async with old(FLAKY, "flaky") as reach:
        with pytest.raises(NeedsReview):
            await reach.run("flaky")
    async with old(FLAKY, "flaky", retries=1, priority="low") as reach:
        task = await reach.submit("flaky")
        assert (await task.result(), (await task.status()).lane) == (3, "low")


async def test_old_code_prints_to_stderr_while_the_program_keeps_stdout(old, capsys):
    source = """
        import asyncio, io, logging, sys, threading
        from concurrent.futures import ThreadPoolExecutor
        log = logging.Logger("old")
        log.addHandler(logging.StreamHandler(sys.stdout))
        sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8", line_buffering=True)
        print("on import")
        started, go_on, pool = threading.Event(), threading.Event(), ThreadPoolExecutor(1)

        def noisy():
            print("in the call")
            started.set()
            go_on.wait()
            log.warning("from a handler")
            thread = threading.Thread(target=print, args=["in a thread"])
            thread.start(), thread.join()
            pool.submit(print, "in a pool").result()
            sys.stdout.close()

        async def also():
            sys.stdout = io.TextIOWrapper(sys.stdout.detach(), encoding="utf-8", line_buffering=True)
            await asyncio.create_task(asyncio.to_thread(print, "in a task"))
    """
    async with old(source, "noisy", "also") as reach:
        task, legacy = await reach.submit("noisy"), sys.modules["legacy"]
        await until(legacy.started.is_set)
        print("the program's own")
        legacy.go_on.set()
        await task.result()
        await reach.run("also")
        with legacy.pool as pool:
            pool.submit(print, "its own, in that pool")
    out, err = capsys.readouterr()
    assert out == "the program's own\nits own, in that pool\n"
    assert err.splitlines() == ["on import", "in the call", "from a handler", "in a thread", "in a pool", "in a task"]


async def test_old_code_sees_neither_the_program_s_arguments_nor_its_input(old, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["reach", "worker", "--lane", "high"])
    source = """
        import argparse, sys
        parser = argparse.ArgumentParser()
        parser.add_argument("--lane", default="its default")
        on_import = parser.parse_args().lane
        def main():
            return [on_import, parser.parse_args().lane, len(sys.argv), [*sys.stdin, sys.stdin.buffer.read().decode()]]
        def ask():
            return input()
    """
    async with old(source, "main", "ask") as reach:
        assert await reach.run("main") == ["its default", "its default", 1, [""]]
        with pytest.raises(NeedsReview, match="EOFError"):
            await reach.run("ask")
    assert sys.argv[1:] == ["worker", "--lane", "high"]


async def test_changes_to_the_arguments_stay_in_the_call(old):
    source = """
        import sys
        def main(flag):
            sys.argv += [flag]
            return [sys.argv[1:], "--first" in sys.argv]
    """
    before = list(sys.argv)
    async with old(source, "main") as reach:
        assert await reach.run("main", "--first") == [["--first"], True]
        assert await reach.run("main", "--second") == [["--second"], False]
    assert sys.argv == before


async def test_a_function_cannot_move_the_worker_to_another_directory(old):
    here = Path.cwd()
    async with old("import os\ndef move(to): os.chdir(to)", "move") as reach:
        await reach.run("move", str(here))
        with pytest.raises(NeedsReview, match="wrap the script as a command"):
            await reach.run("move", "..")
    assert Path.cwd() == here


async def test_a_script_without_a_main_guard_is_served(old):
    source = """
        import asyncio, sys
        FACTOR = asyncio.run(asyncio.sleep(0, 2))
        def double(n):
            return n * FACTOR
        sys.exit(print(double(1)))
    """
    async with old(source, "double") as reach:
        assert await reach.run("double", 4) == 8


@pytest.mark.parametrize(
    ("line", "reason"),
    [("sys.exit('set API_KEY')", "SystemExit at broken.py:2: set API_KEY"), ("sys.argv[1]", "IndexError at broken.py")],
)
async def test_a_script_that_stops_as_it_loads_affects_only_its_own_calls(sqlite_project, caplog, line, reason):
    sqlite_project.write("broken.py", f"import sys\n{line}\ndef work(): ...")
    sqlite_project.configure(gateway={"work": {"function": "broken.py:work"}, "name": {"function": "os:path.basename"}})
    async with sqlite_project.open("work", "name") as reach:
        assert reason in caplog.text
        with pytest.raises(NeedsReview, match=reason):
            await reach.run("work")
        assert await reach.run("name", "a/b") == "b"


async def test_old_code_is_imported_only_when_needed(sqlite_project):
    sqlite_project.write("legacy.py", 'open("imported", "w").close()\ndef work():\n    "Does the work."')
    sqlite_project.configure(gateway={"work": {"function": "legacy.py:work"}, "other": {"command": ["true"]}})
    async with sqlite_project.open() as reach:
        await reach.submit("other")
        assert not Path("imported").exists()
        assert reach.installed["work"].description == "Does the work."
        assert Path("imported").exists()


async def test_async_functions_keep_a_module_s_connection_between_calls_and_workers(old):
    source = """
        import asyncio
        connection = None
        async def echo(text):
            global connection
            connection = connection or await asyncio.open_connection("127.0.0.1", %d)
            connection[1].write(text.encode() + b"\\n")
            return (await connection[0].readline()).decode().strip()
        async def hang_up():
            connection[1].close()
            await connection[1].wait_closed()
    """
    closed = []

    async def answer(reader, writer):
        async for line in reader:
            writer.write(line)
        closed.append(writer.close())

    async with await asyncio.start_server(answer, "127.0.0.1") as server:
        source %= server.sockets[0].getsockname()[1]
        async with old(source, "echo") as reach:
            assert [await reach.run("echo", text) for text in "ab"] == ["a", "b"]
        async with old(source, "echo", "hang_up") as reach:
            assert await reach.run("echo", "c") == "c"
            await reach.run("hang_up")
        assert len(await until(lambda: closed)) == 1


async def test_an_async_function_that_blocks_or_exits_in_a_task_leaves_the_worker_running(old):
    source = """
        import asyncio, sys, threading
        blocked, go_on = threading.Event(), threading.Event()
        async def leave():
            sys.exit(5)
        async def block():
            blocked.set()
            go_on.wait()
            await asyncio.gather(leave())
        async def later():
            return await asyncio.wait_for(asyncio.sleep(0, "fine"), 30)
        def plain():
            go_on.set()
    """
    async with old(source, "block", "plain", "later") as reach:
        task = await reach.submit("block")
        await until(sys.modules["legacy"].blocked.is_set)
        await reach.run("plain")
        with pytest.raises(NeedsReview, match=r"exit\(5\)"):
            await task.result()
        assert await reach.run("later") == "fine"


async def test_an_async_function_is_cancelled_at_its_timeout(old):
    source = """
        import asyncio
        seen = []
        async def hang():
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                seen.append("cancelled")
                raise
    """
    async with old(source, "hang", timeout=0.5) as reach:
        await until_state(await reach.submit("hang"), "manual_review")
        assert await until(lambda: sys.modules["legacy"].seen) == ["cancelled"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({}, "gateway.x: set either function"),
        ({"function": "legacy.py:work", "command": ["true"]}, "gateway.x: set either function"),
        ({"fuction": "legacy.py:work"}, r"unknown key gateway.x.fuction \(did you mean 'function'"),
        ({"function": "legacy.py:work", "retries": -1}, "gateway.x.retries"),
        ({"function": "legacy.py"}, 'should read "file.py:function"'),
        ({"function": "lost.py:work"}, "gateway.x: there is no file"),
        ({"function": "no_such_module:work"}, "No module named 'no_such_module'"),
        ({"function": "legacy.py:wrok"}, "legacy.py has no function 'wrok'; it defines work"),
        ({"function": "legacy.py:work", "output": "json"}, "output can only be set for a command"),
        ({"command": "python lint.py"}, "gateway.x.command: Input should be a valid list"),
        ({"command": []}, "begins with its program"),
        ({"command": ["{program}"]}, "cannot come from the payload"),
        ({"command": ["bash", "-ec", "echo {text}"]}, "bash would run {text} as code"),
        ({"command": ["ls", ["-l"]]}, "write a switch as"),
        ({"command": ["ls", {"width": "--width={width}"}]}, "a switch takes no value"),
        ({"command": ["true"], "encoding": "utf-9"}, "gateway.x.encoding"),
    ],
)
async def test_a_wrong_table_is_refused_at_the_start(sqlite_project, table, message):
    sqlite_project.write("legacy.py", "def work(): ...")
    sqlite_project.configure(gateway={"x": table})
    with pytest.raises(ConfigError, match=message):
        async with sqlite_project.open("x"):
            pass


async def test_one_python_call_wraps_a_function_by_name_or_a_command(sqlite_project):
    sqlite_project.write("old/legacy.py", "def count(text): return len(text.split())")
    count, upper = wrap("old/legacy.py:count"), wrap(["tr", "a-z", "A-Z"], name="upper")
    async with sqlite_project.open(count, upper) as reach:
        assert (await reach.run("count", "a b"), await reach.run(upper, "a b")) == (2, "A B")
    with pytest.raises(UsageError, match="a command needs a name"):
        wrap(["true"])


async def test_bytes_stay_bytes_at_any_depth_and_along_a_pipeline(sqlite_project):
    png = b"\x89PNG\xff\x00"

    @dataclass
    class Page:
        images: tuple

    def fetch():
        return png

    def measure(data: bytes):
        return {"size": len(data), "pages": (Page((bytearray(data),)) for _ in range(1))}

    measured = pipeline("measured", wrap(fetch), wrap(measure))
    piped = pipeline("piped", "fetch", wrap(["od", "-An", "-tx1"], name="od"))
    async with sqlite_project.open(measured, piped) as reach:
        assert await reach.run("fetch") == png
        assert await reach.run(measured) == {"size": 6, "pages": [{"images": [png]}]}
        assert bytes.fromhex(await reach.run(piped)) == png


async def test_a_result_whose_keys_would_merge_goes_to_review(old):
    async with old('def count(): return [{1: "a", "1": "b"}]', "count") as reach:
        with pytest.raises(NeedsReview, match="two keys that would become the same text"):
            await reach.run("count")


async def test_each_call_of_a_plain_function_finds_an_event_loop_as_a_main_thread_would(old):
    source = """
        import asyncio
        def main(closes):
            loop = asyncio.get_event_loop()
            assert loop is asyncio.get_event_loop()
            try:
                return loop.run_until_complete(asyncio.sleep(0, "done"))
            finally:
                if closes:
                    loop.close()
    """
    async with old(source, "main") as reach:
        assert [await reach.run("main", closes) for closes in (True, False, True)] == ["done"] * 3
