"""What mypy says of a user's code. Each line that is marked must give an error, and no other."""

import re
import subprocess
import sys

PROGRAM = """
from typing import assert_type

from reach_core import Agent, Context, agent


def add(a: int, b: int = 0) -> int:
    return a + b


async def fetch(url: str) -> bytes:
    return b""


@agent(retries=1, repeatable=False, tags=["a"])
async def word(ctx: Context, n: int) -> str:
    return str(n)


@agent(retrys=1)  # wrong
def misspelt(n: int) -> int:
    return n


async def use(ctx: Context) -> None:
    assert_type(word, Agent[int, str])
    text, number, data = await ctx.gather(ctx.call(word, 1), ctx.step(add, 1, b=2), ctx.step(fetch, "a", key="k"))
    assert_type((text, number, data), tuple[str, int, bytes])
    assert_type(await ctx.gather(*(ctx.call(word, n) for n in range(3))), list[str])
    assert_type(await ctx.step(add, 1, b=2, key="k"), int)
    await ctx.step(add, "one")  # wrong
    await ctx.step(add, "one", key="k")  # wrong
    await ctx.step(add, 1, c=2)  # wrong
    await ctx.step(fetch)  # wrong
"""


def test_mypy_catches_these_mistakes_and_no_others(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"]
    said = subprocess.run(command, capture_output=True, text=True).stdout
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if "#" in line}
    assert {int(number) for number in re.findall(r"^program.py:(\d+): error", said, re.MULTILINE)} == wrong, said
