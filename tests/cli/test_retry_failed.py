"""A bulk retry, and the calls that have failed."""

from collections import Counter

import pytest

from reach_core import CallFailed, Context, Failure, agent
from tests.support.project import until

APP = """
from pathlib import Path
from reach_core import Context, Failure, agent

@agent
def look_up(text: str) -> str:
    if not Path("mended").exists():
        raise Failure("no such customer")
    return text

@agent
async def report(ctx: Context, text: str) -> str:
    return await ctx.call(look_up, text)
"""


def test_failed_calls_are_counted_and_retried_only_when_asked(sqlite_project):
    project = sqlite_project
    project.app(APP)
    project.write("in.jsonl", '"a"\n"b"')
    project.run("run", "report", "--each", "in.jsonl", check=1)
    project.write("mended", "")
    said = project.run("review", "retry", "--agent", "look_up").stderr
    assert "Passing over 2 failed calls" in said
    assert "Retried 0 calls" in said
    assert "Tasks: 2 completed" in project.run("review", "retry", "--agent", "look_up", "--failed").stderr


@pytest.mark.parametrize(("parts", "steps_run"), [(1, 1), (3, 2)])
async def test_one_retry_mends_a_task_however_many_of_its_calls_failed(project, parts, steps_run):
    ran, failing = Counter(), set(range(parts))

    @agent
    async def part(ctx: Context, number: int) -> int:
        await ctx.step(lambda: ran.update([number]), key="note")
        await until(lambda: len(ran) == parts)
        if number in failing:
            raise Failure("not yet")
        return number

    @agent
    async def whole(ctx: Context) -> list[int]:
        return await ctx.gather(*(ctx.call(part, number) for number in range(parts)))

    async with project.open(whole, part) as reach:
        task = await reach.submit(whole)
        with pytest.raises(CallFailed):
            await task.result()
        assert await reach.review.list_failed(agent="other") == await reach.review.list_failed(reason="503") == []
        failing.clear()
        assert len(await reach.review.retry_all(agent="part", reason="not yet", failed=True)) == 1
        assert await task.result() == list(range(parts))
    assert max(ran.values()) == steps_run
