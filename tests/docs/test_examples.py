"""Runs the docs, a page at a time, in an empty folder.

A block with `title="FILE"` is written to that file. A `console` block is a shell session: its `$ ` lines are run, and
what follows each is the output it must give, with `...` for anything. Other Python and TOML blocks must be well formed.
"""

import ast
import os
import re
import signal
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest

from reach_core import Config
from tests.docs.test_reference import PAGES, ROOT
from tests.support.model_server import Call, ModelServer

BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)
END = "--end of command--"


def blocks(path):
    return BLOCK.findall(path.read_text(encoding="utf-8"))


def name_of(path):
    return str(path.relative_to(ROOT))


@pytest.mark.parametrize("path", PAGES, ids=name_of)
def test_snippets_are_well_formed(path, tmp_path):
    for language, title, text in blocks(path):
        if language == "python":
            compile(text, title or path.name, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        elif language == "toml" and "project" not in tomllib.loads(text):
            (tmp_path / "reach.toml").write_text(text, encoding="utf-8")
            assert Config.load().root == tmp_path


@pytest.mark.parametrize(
    "path", [p for p in PAGES if re.search(r"^```console", p.read_text("utf-8"), re.M)], ids=name_of
)
def test_sessions_give_the_output_shown(path, tmp_path):
    with ModelServer(answer) as server, start_shell(tmp_path) as shell:
        try:
            for language, title, text in blocks(path):
                if title:
                    (tmp_path / title).parent.mkdir(parents=True, exist_ok=True)
                    text = re.sub(r'base_url = ".*"', f'base_url = "{server.settings()["base_url"]}"', text)
                    (tmp_path / title).write_text(text, encoding="utf-8")
                elif language == "console":
                    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                        check(shell, command, shown, tmp_path)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)


def answer(request):
    """Calls each tool that the user's text names, one a turn. Then answers with whatever fits the schema."""
    called = {call.name for said in request.messages for call in said.calls}
    for name, tool in request.tools.items():
        if name in request.user and name not in called:
            return Call(name, example_of(tool["parameters"]))
    return example_of(request.schema) if request.schema else "An answer."


def example_of(schema):
    """In the docs, a schema is of an object of numbers, texts and lists of texts."""
    examples = {"integer": 7, "array": ["An item."]}
    return {name: examples.get(field["type"], "A text.") for name, field in schema.get("properties", {}).items()}


def start_shell(folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "DEEPSEEK_API_KEY": "a-key-for-the-local-server"}
    environment["DO_NOT_TRACK"] = "1"  # or Pydantic AI asks PyPI for updates
    with (folder / "stderr.log").open("w") as stderr:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
        return subprocess.Popen(["bash"], cwd=folder, env=environment, text=True, start_new_session=True, **pipes)


def check(shell, command, shown, folder):
    print(f'{{ {command}\n}} < /dev/null; echo "\n{END} $?"', file=shell.stdin, flush=True)
    output = ""
    while not (line := shell.stdout.readline()).startswith(END):
        assert line, f"the shell ended at: {command}"
        output += line
    context = f"$ {command}\n{output}\n{(folder / 'stderr.log').read_text()[-2000:]}"
    assert line.split()[-1] == "0", context
    assert re.fullmatch(".*".join(map(re.escape, shown.strip().split("..."))), output.strip(), re.DOTALL), context
