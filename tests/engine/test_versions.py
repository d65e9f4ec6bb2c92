"""An agent's version covers the module-level text that it reads, and is the same in every process."""

import os
import subprocess
import sys

FILES = {
    "app.py": """
        import os
        import uuid
        from pathlib import Path

        import prompts
        from helpers import build
        from pkg import deep
        from pydantic import BaseModel, Field
        from starred import *

        from reach_core import Context, agent

        OWN = "own <1>"
        WORDS = 50
        JOINED = f"{OWN} in {WORDS} words"
        UNREAD = "unread <a>"
        text = "shadowed <b>"
        FROM_FILE = Path("prompt.txt").read_text()
        TABLE = {"a": "table <2>"}
        TABLE["b"] = "filled <3>"
        KEY = os.environ["SOME_KEY"]
        PASSWORD = "open sesame"
        RUN = f"run {uuid.uuid4()} of process {os.getpid()} <4>"
        LABELS = ", ".join({"red", "green", "blue", "black", "label <5>"})
        CHILD = "child <c>"

        class Verdict(BaseModel):
            why: str = Field(description="field <6>")

        @agent
        async def child(ctx: Context) -> str:
            return CHILD

        @agent
        async def writer(ctx: Context, text: str) -> str:
            from late import LATE

            await ctx.call(child)
            parts = [JOINED, FROM_FILE, TABLE["a"], KEY, PASSWORD, RUN, LABELS, LATE, STARRED, deep.DEEP, text]
            return await ctx.complete(prompts.SYSTEM, build([f"{part}" for part in parts]), output=Verdict)
    """,
    "prompts.py": 'SYSTEM = "other module <7>"\nOTHER = "unread <d>"',
    "helpers.py": """
        STYLE = "helper's constant <8>"

        def build(parts):
            return f"f-string <9> {STYLE} {build(parts[1:]) if parts else ''}"
    """,
    "late.py": 'LATE = "imported late <10>"',
    "starred.py": 'STARRED = "starred <11>"',
    "pkg/__init__.py": "",
    "pkg/deep.py": "from .base import BASE\nDEEP = BASE.strip()",
    "pkg/base.py": 'BASE = "relative <12>"',
    "prompt.txt": "from a file <13>",
}

# Makes each edit in turn, and prints the version that a fresh import then has.
PROBE = """
import importlib, sys
from pathlib import Path
from reach_core import Config
from reach_core.agents.versions import versions_of

sys.dont_write_bytecode = True
for mark in sys.argv[1:]:
    for file in filter(Path.is_file, Path().rglob("*")):
        file.write_text(file.read_text().replace(mark, mark + "00"))
    for name in ("app", "prompts", "helpers", "starred", "pkg", "pkg.deep", "pkg.base"):
        sys.modules.pop(name, None)
    print(versions_of(importlib.import_module("app").writer, Config())["normal"])
"""


def versions(project, *marks, **variables):
    environment = os.environ | {"SOME_KEY": "sk-1"} | variables
    command = [sys.executable, "-c", PROBE, *marks]
    return subprocess.check_output(command, cwd=project.folder, env=environment, text=True).split()


def write(project):
    for name, source in FILES.items():
        project.write(name, source)


def test_only_the_text_that_an_agent_reads_changes_its_version(sqlite_project):
    write(sqlite_project)
    unread, read = ["nothing", "<a>", "<b>", "<c>", "<d>"], [f"<{n}>" for n in range(1, 14)] + ["WORDS = 5"]
    found = versions(sqlite_project, *unread, *read)
    assert len(set(found[: len(unread)])) == 1
    assert [
        mark for mark, a, b in zip(read, found[len(unread) - 1 :], found[len(unread) :], strict=False) if a == b
    ] == []


def test_every_process_finds_the_same_version(sqlite_project):
    write(sqlite_project)
    first = versions(sqlite_project, "nothing", PYTHONHASHSEED="1")
    assert versions(sqlite_project, "nothing", PYTHONHASHSEED="2", SOME_KEY="sk-2") == first


def test_the_store_gets_no_constant(sqlite_project):
    write(sqlite_project)
    sqlite_project.configure(apps=["app.py"])
    sqlite_project.run("run", "writer", "x", check=3, env=os.environ | {"SOME_KEY": "sk-1"})  # it has no model
    stored = b"".join(file.read_bytes() for file in (sqlite_project.folder / ".reach").iterdir())
    assert b'"app.PASSWORD"' in stored and b"open sesame" not in stored
