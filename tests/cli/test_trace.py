import re

from rich.cells import cell_len

from tests.support.model_server import ModelServer, Reply

TREE = """
import asyncio
from reach_core import Context, agent

@agent
async def 快(ctx: Context) -> int:
    ctx.record_usage(input_tokens=1200, output_tokens=34)
    return 1

@agent
async def slow(ctx: Context) -> int:
    while not await ctx.results(快):
        await asyncio.sleep(0.01)
    return 2

@agent
async def top(ctx: Context):
    await ctx.gather(ctx.call(slow), ctx.call(快))
    return ctx.handoff("twice", 1)

@agent
async def think(ctx: Context, question: str) -> str:
    return await ctx.complete("Be brief.", question)
"""


def latest(project):
    return project.json("tasks")[0]["task_id"]


def rows(output):
    return [re.split(r"(?<=[^│])  +", line) for line in output.splitlines()[3:]]


def test_the_tree_shows_handoffs_in_order_and_the_critical_path(stored_app):
    stored_app.app(TREE, "tree.py")
    stored_app.run("run", "top")
    output = stored_app.run("trace", id := latest(stored_app)).stdout
    assert [row[0] for row in rows(output)] == ["top *", "├ slow *", "└ 快", "→ double *", "→ double *"]
    assert "1,200/34" in rows(output)[2]
    trace = stored_app.json("trace", id)
    assert (trace["task_id"], trace["state"], trace["usage"]["input_tokens"]) == (id, "completed", 1200)
    assert [call["message_id"] for call in trace["calls"]] == [row[-1] for row in rows(output)]


def test_a_wide_fan_out_is_folded_and_its_failure_stays_visible(app):
    app.run("run", "fan", 500)
    output = app.run("trace", id := latest(app)).stdout
    assert len(output.splitlines()) < 12
    assert re.search(r"double ×49\d( \*)? +completed", output)
    assert re.search(r"double( \*)? +failed .*\n.*十三不吉利", output)
    assert app.run("trace", id, "--all").stdout.count("double") == 500


def test_the_tree_fits_a_narrow_terminal(app, screen):
    app.app(TREE, "tree.py")
    app.run("run", "top")
    lines = screen("trace", latest(app), columns=50).finish().splitlines()
    assert max(map(cell_len, lines[2:])) <= 50
    assert len({cell_len(line.partition("completed")[0]) for line in lines[3:8]}) == 1


def test_show_opens_prompts_and_unreported_tokens_are_not_zero(app):
    app.app(TREE, "tree.py")
    with ModelServer() as server:
        server.queue(Reply("Blue\x1b[2J.", usage=None))
        app.configure(models={"default": server.settings()})
        app.run("run", "think", "Which colour?")
    id = latest(app)
    assert "?" in rows(app.run("trace", id).stdout)[0]
    shown = app.run("show", id).stdout
    assert all(text in shown for text in ("Be brief.", "Which colour?", "Blue[2J."))
    assert app.json("show", id)["model_attempts"][0]["text"] == "Blue\x1b[2J."
