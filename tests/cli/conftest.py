import fcntl
import os
import pty
import re
import struct
import termios
from contextlib import suppress

import pytest

APP = '''
import asyncio, datetime, os, pathlib, time
from pydantic import BaseModel
from reach_core import Context, Failure, agent, pipeline

print("noise from an import")

class Order(BaseModel):
    item: str
    amount: int

class Receipt(BaseModel):
    total: int

    def __str__(self):
        return f"合计 {self.total}"

def note(text):
    with open("ran.txt", "a") as file:
        print(text, file=file)

@agent
async def echo(text: str) -> str:
    """Say it back."""
    return text

@agent
async def double(number: int) -> int:
    if number == 13:
        raise Failure("十三不吉利")
    return 2 * number

@agent
async def same(order: Order) -> Order:
    return order

@agent
async def bill(order: Order) -> Receipt:
    return Receipt(total=order.amount)

@agent(retries=0)
def picky(text: str) -> str:
    note(f"picky {text}")
    if text.startswith("bad") and not os.path.exists("mended"):
        raise RuntimeError("cannot take it")
    return text.upper()

@agent
async def all_picky(ctx: Context, texts: list[str]) -> list[str]:
    return await ctx.gather(*(ctx.call(picky, text) for text in texts))

@agent
async def fan(ctx: Context, width: int) -> int:
    return len(await ctx.gather(*(ctx.call(double, n) for n in range(width)), return_exceptions=True))

@agent
async def held(text: str) -> str:
    """Runs until the file `go` exists."""
    note(f"held {text}")
    while not os.path.exists("go"):
        await asyncio.sleep(0.01)
    return text

twice = pipeline("twice", double, double)
held_then_echo = pipeline("held_then_echo", held, echo)
'''


@pytest.fixture
def app(sqlite_project):
    """A project on SQLite with the agents above."""
    sqlite_project.app(APP)
    return sqlite_project


@pytest.fixture
def stored_app(project):
    """The same, once on each store."""
    project.app(APP)
    return project


@pytest.fixture
def ran(tmp_path):
    """Gives the lines that agents have noted."""
    path = tmp_path / "ran.txt"
    return lambda: path.read_text().splitlines() if path.exists() else []


class Screen:
    """A command with a pseudo-terminal for its stdout and stderr."""

    def __init__(self, project, arguments, columns):
        self._reader, writer = pty.openpty()
        fcntl.ioctl(writer, termios.TIOCSWINSZ, struct.pack("4H", 40, columns, 0, 0))
        environment = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
        options = {"stdin": writer, "stdout": writer, "stderr": writer, "env": environment | {"TERM": "xterm"}}
        self.process = project.start(*arguments, **options)
        os.close(writer)
        self.raw = b""

    @property
    def text(self):
        return re.sub(r"\x1b\[[\d;?]*[a-zA-Z]|\r", "", self.raw.decode(errors="replace"))

    def read_until(self, text):
        while text not in self.text:
            self.raw += (chunk := os.read(self._reader, 65536))
            assert chunk, self.text

    def finish(self):
        with suppress(OSError):  # how Linux reports the end
            while chunk := os.read(self._reader, 65536):
                self.raw += chunk
        os.close(self._reader)
        self.process.wait()
        return self.text


@pytest.fixture
def screen(app):
    return lambda *arguments, columns=120: Screen(app, arguments, columns)
