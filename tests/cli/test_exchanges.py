"""`reach trace` and `reach show` on a call whose model used tools."""

import re

from reach_core import Context, Failure, agent
from tests.support.model_server import Call, ModelServer, Reply


def look_up(number: int) -> str:
    raise Failure(f"No order {number}.\x1b[2J")


@agent
async def clerk(ctx: Context, question: str) -> str:
    return await ctx.complete("You are the clerk.", question)


@agent
async def expert(ctx: Context, question: str) -> str:
    return await ctx.call(clerk, question)


@agent
async def support(ctx: Context, text: str) -> str:
    return await ctx.complete("You are the help desk.", text, tools=[look_up, expert])


async def test_the_conversation_is_shown_turn_by_turn(sqlite_project):
    calls = [Call("look_up", {"number": 7}), Call("expert", {"question": "Where?"})]
    with ModelServer() as server:
        server.queue(Reply("Let me see.", calls=calls), Reply("In Oslo.", usage=(3, 2)), Reply(status=503), "Found.")
        sqlite_project.configure(models={"default": server.settings()})
        async with sqlite_project.open(support, expert, clerk) as reach:
            task = await reach.submit(support, "Where is order 7?")
            await task.result()
            child = (await task.trace()).calls[1].message_id

    table = sqlite_project.run("trace", task.id).stdout.partition(f"support · {task.id}\n")[2]
    assert [re.split(r"  +", re.sub(r"[\d.]+ m?s\b", "", line).strip()) for line in table.splitlines()[1:]] == [
        ["user", "Where is order 7?"],
        ["1", "model", "Let me see.", "10/5"],
        ["look_up", '{"number": 7} ✗ Error: No order 7.[2J'],
        ["expert", '{"question": "Where?"} → In Oslo.', "3/2", child],
        ["2", "model", "Found.", "10/5+?"],
    ]

    shown = sqlite_project.run("show", task.id).stdout
    parts = [
        "You are the help desk.",
        "Let me see.",
        "look_up: error\n  Error: No order 7.[2J",
        f"3/2 tokens in/out · {child}",
    ]
    parts += ["expert: result\n  In Oslo.", "turn 2: error request", "answered 503", "  Found."]
    assert re.search(".*".join(map(re.escape, parts)), shown, re.DOTALL), shown

    [exchange] = sqlite_project.json("trace", task.id)["exchanges"][task.id]
    assert sqlite_project.json("show", task.id)["exchanges"] == [exchange]
    use = exchange["turns"][0]["tools"][1]
    assert (use["message_id"], use["usage"]["input_tokens"], use["duration"] > 0) == (child, 3, True)
