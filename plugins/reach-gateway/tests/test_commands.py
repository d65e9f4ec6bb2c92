import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from reach_gateway import wrap

from reach_core import InvalidPayload, NeedsReview, UsageError
from tests.support.project import until, until_state

FAMILY = ["sh", "-c", "cat; sleep 600 & echo $$ $! > pids; wait"]
"""Its stdin ends only once the worker has seen it start."""


def python(code, *arguments, name="old", **options):
    return wrap([sys.executable, "-I", "-S", "-c", f"import json, sys; {code}", *arguments], name=name, **options)


def echo(*arguments):
    return python("print(json.dumps(sys.argv[1:]))", *arguments, output="json")


async def family():
    """The ids of `FAMILY`'s two processes, once both run."""
    return await until(lambda: Path("pids").exists() and Path("pids").read_text().split())


def alive(pids):
    states = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(pids)], capture_output=True, text=True).stdout
    return [state for state in states.split() if not state.startswith("Z")]


async def test_each_value_is_one_argument_and_stays_data(project):
    old = echo("{text}", "--size={size}", "{list}", "{{text}}", "{}", '{"a": {size}}')
    text = "a b; $(touch made) `touch made` * '{size}' \\1 中文\n"
    async with project.open(old) as reach:
        result = await reach.run(old, {"text": text, "size": -3, "list": [True]})
    assert result == [text, "--size=-3", "[true]", "{text}", "{}", '{"a": -3}']
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        ({"a": "--delete", "b": "", "c": ""}, "would be read as an option"),
        ({"a": "x", "b": "", "c": "-rf"}, "would be read as an option"),
        ({"a": -1, "b": "", "c": ""}, "would be read as an option"),
        ({"a": "x", "b": None}, "a value for b, c"),
        ("text", "a value for a, b, c"),
        ({"a": "\0", "b": "", "c": ""}, "NUL"),
        ({"a": "x", "b": "", "c": "", "dry_run": True}, "no field for 'dry_run': it takes a, b, c"),
    ],
)
async def test_a_payload_that_cannot_fill_the_arguments_is_refused(sqlite_project, payload, message):
    async with sqlite_project.open() as reach:
        with pytest.raises(InvalidPayload, match=message):
            await reach.submit(echo("{a}", "{b}{c}"), payload)


async def test_optional_flags_are_passed_only_when_the_payload_has_them(sqlite_project):
    program = [sys.executable, "-c", "import sys; print(*sys.argv[1:], end='')"]
    flags = [["--limit", "{limit}"], ["--span", "{start}", "{end}"], {"dry_run": "--dry-run"}]
    sqlite_project.configure(gateway={"old": {"command": [*program, *flags, "{path}"], "ignore_keys": ["note"]}})
    async with sqlite_project.open("old") as reach:
        assert await reach.run("old", "a.txt") == "a.txt"
        assert await reach.run("old", {"path": "a", "limit": None, "dry_run": False, "note": "x"}) == "a"
        assert await reach.run("old", {"path": "a", "limit": 0, "dry_run": True}) == "--limit 0 --dry-run a"
        assert await reach.run("old", {"path": "a", "start": 1, "end": 2}) == "--span 1 2 a"
        for extra, message in [
            ({"limt": 1}, "did you mean 'limit'"),
            ({"start": 1}, "all of start, end, or for none"),
            ({"dry_run": "no"}, "should be true or false"),
            ({"limit": "--all"}, "would be read as an option"),
        ]:
            with pytest.raises(InvalidPayload, match=message):
                await reach.submit("old", {"path": "a", **extra})


async def test_a_command_whose_fields_are_all_optional_needs_no_payload(sqlite_project):
    async with sqlite_project.open(old := echo(["--size={size}"], {"all": "--all"})) as reach:
        assert (await reach.run(old), await reach.run(old, {"all": True})) == ([], ["--all"])


@pytest.mark.parametrize(
    "command",
    [
        ["bash", "-o", "pipefail", "-c", "echo {x}"],
        ["sh", "-c", "-e", "echo {x}"],
        ["uv", "run", "python3.12", "-X", "utf8", "-c", "print('{x}')"],
        ["node", ["-e", "console.log({x})"]],
        ["perl", "-ne", "print if /{x}/"],
        ["perl", "-0777ne", "print if /{x}/"],
        ["perl", "-e", "use strict;", "-e", "print '{x}'"],
        ["ruby", "-e", "a = 1", "-w", "-e", "puts '{x}'"],
        ["node", "--eval=console.log({x})"],
        ["node", "--input-type", "module", "-e", "console.log({x})"],
        ["python", "-cprint('{x}')"],
        ["php", "-R", "echo '{x}';"],
        ["ash", "-c", "echo {x}"],
        ["fish", "--command", "echo {x}"],
        ["ssh", "-p", "22", "host", "cat", "{x}"],
        ["ssh", "-o", "ProxyCommand=nc {x} 22", "host"],
        ["pwsh", "-NoProfile", "-Command", "echo", "{x}"],
        ["pwsh", "-ExecutionPolicy", "Bypass", "-c", "echo {x}"],
        ["PowerShell.EXE", "tool.ps1", "{x}"],
        [r"C:\Windows\System32\cmd.exe", "/D", "/C", "echo", "{x}"],
        ["old/tool.bat", "{x}"],
        ["su", "-", "me", "-c", "echo {x}"],
        ["sudo", "runuser", "me", "--command=echo {x}"],
        ["flock", "lock", "-c", "echo {x}"],
        ["env", "-S", "echo {x}"],
        ["watch", "-n", "1", "ls", "{x}"],
        ["parallel", "echo {x}", ":::", "a"],
        ["psql", "shop", "-Atc", "select '{x}'"],
        ["docker", "exec", "db", "mysql", "-u", "me", "-e", "select '{x}'"],
        ["sqlite3", "-json", "shop.db", "select '{x}'"],
        ["duckdb", "-c", "select '{x}'"],
        ["mongosh", "--eval", "find('{x}')"],
        ["awk", "-F", ",", "/{x}/", "file"],
        ["sed", "-i", "s/a/{x}/", "file"],
        ["sed", "-e", "p", "-ne", "s/a/{x}/", "file"],
        ["jq", "--arg", "a", "b", ".{x}"],
        ["Rscript", "-e", "print('{x}')"],
        ["osascript", "-e", "beep", "-e", "say {x}"],
        ["lua5.4", "-e", "print({x})"],
        ["perl5.36", "-e", "print {x}"],
        ["py", "-3", "-c", "print({x})"],
        ["deno", "eval", "log({x})"],
    ],
)
def test_a_field_inside_code_is_refused(command):
    with pytest.raises(UsageError, match=r"would run \{x\} as code"):
        wrap(command, name="old")


@pytest.mark.parametrize(
    "command",
    [
        ["python", "tool.py", "-c", "{x}"],
        ["python", "-m", "tool", "-c", "{x}"],
        ["python", "-c", "import tool", "-c", "{x}"],
        ["perl", "-e", "use strict;", "-e", "print @ARGV", "{x}"],
        ["perl", "-s", "-e", "print $email", "--", "-email={x}"],
        ["ssh", "-p", "22", "{x}", "uptime"],
        ["rsync", "-e", "ssh", "{x}", "{y}"],
        ["pwsh", "tool.ps1", "-c", "{x}"],
        ["powershell", "-ExecutionPolicy", "Bypass", "-File", "tool.ps1", "{x}"],
        ["su", "{x}", "-c", "id"],
        ["psql", "-d", "{x}", "-v", "name={y}", "-f", "query.sql"],
        ["mysql", "-e", "select 1", "{x}"],
        ["sqlite3", "{x}", "select 1"],
        ["awk", "-v", "name={x}", "$1 == name", "{y}"],
        ["awk", "-f", "tool.awk", "{x}"],
        ["sed", "-n", "-e", "p", "{x}"],
        ["jq", "--arg", "name", "{x}", ".[$name]", "{y}"],
        ["Rscript", "tool.R", "-e", "{x}"],
        ["parallel", "gzip", ":::", "{x}"],
        ["python", "tool.py", "watch", "{x}"],
        ["env", "NAME={x}", "ls", "-S", "{y}"],
    ],
)
def test_a_field_beside_code_is_taken(command):
    assert wrap(command, name="old").name == "old"


async def test_a_sole_field_takes_the_whole_payload_and_a_dash_after_the_end_of_options(sqlite_project):
    async with sqlite_project.open(old := echo("--", "{name}")) as reach:
        assert await reach.run(old, "-x\n") == await reach.run(old, {"name": "-x"}) == ["--", "-x"]


async def test_without_fields_the_payload_goes_to_stdin(sqlite_project):
    cat, as_json = wrap(["cat"], name="cat"), wrap(["cat"], name="as_json", input="json")
    deaf = wrap(["true"], name="deaf")
    large = "中文 line\n" * 200_000
    async with sqlite_project.open(cat, as_json, deaf) as reach:
        assert await reach.run(cat, large) == large
        assert json.loads(await reach.run(cat, {"a": [1]})) == {"a": [1]}
        assert await reach.run(cat) == await reach.run(deaf, large) == ""
        assert await reach.run(as_json, "text") == '"text"\n'


async def test_paths_start_from_the_configuration(sqlite_project, monkeypatch):
    sqlite_project.write("old/where.sh", '#!/bin/sh\necho "$(basename "$(pwd -P)") $WHO"').chmod(0o755)
    here, there = {"command": ["old/where.sh"]}, {"command": ["./where.sh"], "cwd": "old", "env": {"WHO": "me"}}
    sqlite_project.configure(gateway={"here": here, "there": there})
    monkeypatch.chdir("/")
    async with sqlite_project.open("here", "there") as reach:
        assert await reach.run("here") == f"{sqlite_project.folder.name} \n"
        assert await reach.run("there") == "old me\n"


async def test_another_encoding_is_used_both_ways(sqlite_project):
    old = python("data = sys.stdin.buffer.read(); sys.stdout.buffer.write(data + b'%d' % len(data))", encoding="gbk")
    async with sqlite_project.open(old) as reach:
        assert await reach.run(old, "中文") == "中文4"


@pytest.mark.parametrize(
    ("old", "reason"),
    [
        (python("sys.stderr.write('x' * 10**6); sys.exit('bad line 3')"), "exited with status 1: x+bad line 3$"),
        (wrap(["sh", "-c", "kill -9 $$"], name="old"), "sh was ended by signal 9"),
        (wrap(["no-such-program"], name="old"), "cannot start no-such-program in .*: No such file"),
        (python("print('done')", output="json"), "its output is not JSON"),
        (python("sys.stdout.buffer.write(bytes([255]))"), "its output is not utf-8"),
        (wrap(["yes"], name="old"), "wrote more than limits.payload_bytes = 100,000"),
    ],
)
async def test_a_failure_goes_to_review_with_its_cause(sqlite_project, old, reason):
    async with sqlite_project.open(old, limits={"payload_bytes": 100_000}) as reach:
        with pytest.raises(NeedsReview, match=reason) as parked:
            await reach.run(old)
        assert [call.attempts for call in (await reach.task(parked.value.task_id).trace()).calls] == [1]


async def test_a_timeout_kills_the_process_group(sqlite_project):
    async with sqlite_project.open(wrap(FAMILY, name="old", timeout=2)) as reach:
        task = await reach.submit("old")
        pids = await family()
        assert "timeout = 2" in (await until_state(task, "manual_review")).reason
        await until(lambda: not alive(pids))


@pytest.mark.parametrize("end", ["cancel", "drain"])
async def test_a_cancel_or_a_drain_kills_the_process_group(sqlite_project, end):
    async with sqlite_project.open(wrap(FAMILY, name="old")) as reach:
        task = await reach.submit("old")
        pids = await family()
        assert len(alive(pids)) == 2
        await (task.cancel() if end == "cancel" else reach.stop_serving(drain=0))
        await until(lambda: not alive(pids))


async def test_the_worker_s_death_kills_the_process_group(sqlite_project):
    sqlite_project.configure(gateway={"old": {"command": FAMILY}})
    running = sqlite_project.start("run", "old")
    pids = await family()
    assert len(alive(pids)) == 2
    os.killpg(running.pid, signal.SIGKILL)
    await until(lambda: not alive(pids))


def test_the_command_line_keeps_stdout_for_the_result(sqlite_project):
    source = """
        import os
        print("on import")
        def count(text, unit="words"):
            print("in the call")
            os.system("echo in a subprocess")
            return {unit: len(text.split())}
    """
    sqlite_project.write("legacy.py", source)
    gateway = {"upper": {"command": ["tr", "a-z", "A-Z"]}, "count": {"function": "legacy.py:count"}}
    sqlite_project.configure(gateway=gateway, pipelines={"both": ["upper", "count"]})
    done = sqlite_project.run("run", "both", "--file", sqlite_project.write("log.txt", "[INFO] not JSON"))
    assert json.loads(done.stdout) == {"words": 3}
    assert all(line in done.stderr for line in ("on import", "in the call", "in a subprocess"))


async def test_bytes_fill_an_argument_as_they_are(sqlite_project):
    old = wrap(["sh", "-c", 'printf %s "$1" | od -An -tx1', "sh", "{name}"], name="old")
    async with sqlite_project.open(old) as reach:
        assert bytes.fromhex(await reach.run(old, {"name": b"caf\xe9"})) == b"caf\xe9"
        with pytest.raises(InvalidPayload, match="NUL"):
            await reach.submit(old, {"name": b"\0"})


async def test_json_output_may_begin_with_a_byte_order_mark(sqlite_project):
    old = python("sys.stdout.buffer.write('[1]'.encode('utf-8-sig'))", output="json")
    async with sqlite_project.open(old) as reach:
        assert await reach.run(old) == [1]
