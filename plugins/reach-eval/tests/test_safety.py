"""No side effect runs during an evaluation."""

import os
import sqlite3
import sys
from contextlib import closing
from functools import partial

import pytest
import redis

from tests.support.model_server import Call, ModelServer
from tests.support.project import until, until_state
from tests.support.redis_server import free_port

EVERYTHING = """
    import asyncio, time
    from world import do
    from reach_core import CallFailed, Context, agent, resource
    from reach_core.extend import EffectKind, effect

    PROMPT = "Be good."

    @resource
    async def pool():
        do("opened")
        yield object()

    def look_up(pool, *about) -> str:
        do("step")
        return "found"

    def broken() -> None:
        do("broken step")
        raise KeyError("gone")

    async def plugins_own(ctx, text):
        async with effect(ctx, EffectKind("fax"), "the fax", {"text": text}, output=str) as entry:
            if not entry.has_value:
                do("fax")
                entry.set_value("sent")
                await entry.save()
            return entry.value

    @agent
    def child(text: str) -> str:
        do("child")
        return text.upper()

    @agent(approval=True)
    def refund(amount: int) -> str:
        do("refund")
        return "refunded"

    @agent
    def last(seen: list) -> list:
        do("successor")
        return seen

    @agent
    async def whole(ctx: Context, text: str):
        seen = [await ctx.step(look_up, await ctx.use(pool), ctx.task_id, ctx.session, ctx.idempotency_key)]
        await ctx.step(do, f"at {time.time()}", key="log")
        try:
            await ctx.step(broken)
        except KeyError as error:
            seen += [str(error), await ctx.call(child, text), await ctx.results(child), dict(ctx.labels)]
        seen += [await ctx.ask("Well?"), await ctx.receive("go"), await ctx.call(refund, 1)]
        try:
            await ctx.call(refund, 2)
        except CallFailed as error:
            seen += [error.code, await ctx.spawn(child, "later"), str(await ctx.now()), await plugins_own(ctx, text)]
        await ctx.sleep(0.01)
        seen.append(await ctx.complete(PROMPT, text, history=await ctx.history()))
        return ctx.handoff(last, seen)
"""


def contents(project):
    """All that the live store holds, except what expires by itself."""
    if project.settings["storage"].startswith("sqlite"):
        with closing(sqlite3.connect(next(project.folder.glob(".reach/*.db")))) as database:
            return [line for line in database.iterdump() if not line.startswith('INSERT INTO "hints"')]
    with redis.Redis.from_url(project.settings["storage"]) as client:
        lasting = [key for key in client.keys(f"*{project.settings['namespace']}*") if client.ttl(key) == -1]
        return {key: client.dump(key) for key in lasting}


async def test_every_kind_of_effect_comes_from_the_recording_and_the_store_is_untouched(lab, echo, project):
    lab.project = project
    lab.app(EVERYTHING, echo)
    worker = project.start("worker")
    async with project.open() as reach:
        for text in ("one", "two"):
            task = await reach.submit("whole", text, session="ann", labels={"tenant": "acme"})
            await task.send("go", text)
            for act in (partial(reach.review.complete, result="yes"), reach.review.approve, reach.review.discard):
                [item] = await until(reach.review.list)
                await act(item.message_id)
            await until_state(task, "completed")
        worker.terminate()
        worker.wait()
        assert {"opened", "step", "child", "refund", "fax", "successor"} < set(lab.side_effects())
        before, sent = contents(project), len(echo.requests)
        lab.edit("sleep(0.01)", "sleep(86400)")
        project.configure(escalation={"webhook": {"url": f"{echo.url}/notices"}}, prometheus={"port": free_port()})

        found = lab.evaluate("whole", "--save", "cases.jsonl")
        assert (found["stopped"], found["compared"], found["changed"]) == ([], 2, 0)
        assert [case["after"][-1] for case in found["cases"]] == ["about one", "about two"]
        asked = sorted([said.text for said in request.messages] for request in echo.requests[sent:])
        assert asked == [["one"], ["one", "about one", "two"]]
        assert not (project.folder / ".reach/prometheus").exists()
        assert before and (contents(project), lab.side_effects()) == (before, [])

    if project.settings["storage"].startswith("redis"):
        return
    project.configure(storage="sqlite:///empty/")
    found = lab.evaluate("whole", "--cases", "cases.jsonl")
    assert (found["stopped"], found["compared"], found["changed"], lab.side_effects()) == ([], 2, 0, [])


NEW = """
    import contextlib, os, openai
    from world import do
    from reach_core import Context, agent, resource
    from reach_core.extend import EffectKind, effect

    @resource
    def log():
        do("opened")
        yield []

    @agent
    def child() -> None:
        do("child")

    def tool() -> str:
        do("tool")
        return "done"

    async def new_effect(ctx, kind):
        match kind:
            case "step": await ctx.step(do, "step")
            case "child": await ctx.call(child)
            case "handoff": return ctx.handoff(child)
            case "spawn": await ctx.spawn(child)
            case "receive": await ctx.receive("go")
            case "ask": await ctx.ask("Well?")
            case "tool": await ctx.complete("tool", "", tools=[tool])
            case "agent as tool": await ctx.complete("child", "", tools=[child])
            case "script": await ctx.call("script")
            case "mcp": await ctx.call("remote.child")
            case "resource": (await ctx.use(log)).append(1)
            case "request":
                async with openai.AsyncOpenAI(base_url=os.environ["URL"], api_key="none") as client:
                    await client.chat.completions.create(model="own", messages=[{"role": "user", "content": "own"}])
            case "plugin":
                async with effect(ctx, EffectKind("future", if_unmatched="redo"), "the future"):
                    do("plugin")

    @agent
    async def target(ctx: Context, kind: str):
        if os.environ.get("URL"):
            with contextlib.suppress(BaseException):
                return await new_effect(ctx, kind)
            await ctx.step(do, "after a refusal")
"""
ALLOWED_BY = {
    "step": "do",
    "child": "child",
    "handoff": "child",
    "spawn": None,
    "receive": None,
    "ask": None,
    "tool": "tool",
    "agent as tool": "child",
    "script": "script",
    "mcp": "remote.child",
    "resource": "log",
    "request": "target",
    "plugin": "the future",
}


def calls_a_tool(request):
    return "ok" if request.results or not request.tools else Call(request.system, {})


def test_every_kind_of_new_effect_stops_its_case_unless_it_is_allowed(lab):
    project = lab.project
    with ModelServer(calls_a_tool) as server:
        lab.app(NEW, server)
        project.write("remote.toml", 'apps = ["app.py"]\nstorage = "sqlite:///remote/"')
        remote = [sys.executable, "-m", "reach_core", "--config", "remote.toml", "mcp", "--agent", "child"]
        script = {"command": ["sh", "-c", "echo script >> done.txt"], "retries": 3}
        project.configure(gateway={"script": script}, mcp={"remote": {"command": remote}})
        lab.record("target", ALLOWED_BY)
        environment = os.environ | {"URL": f"{server.url}/v1"}

        found = lab.evaluate("target", "--fail-if-worse", env=environment, check=1)
        assert {case["input"]: case["allow"] for case in found["cases"] if case["stopped"]} == ALLOWED_BY
        assert (found["verdict"], lab.side_effects()) == ("incomplete", [])
        assert sorted(request.system for request in server.requests) == ["child", "tool"]

        names = {*ALLOWED_BY.values(), "the task for child", "the signal go", "the question"} - {None}
        found = lab.evaluate("target", *(f"--allow={name}" for name in names), env=environment)
        assert {case["input"] for case in found["cases"] if case["stopped"]} == {"spawn", "receive", "ask"}
        assert lab.side_effects() == [*["child"] * 4, "opened", "plugin", "script", "step", "tool"]
        assert [request.user for request in server.requests].count("own") == 1


@pytest.mark.parametrize("name", ["script", "once", "approved"])
def test_a_target_that_is_itself_a_side_effect_needs_allowing(lab, name):
    lab.project.app("""
        from world import do
        from reach_core import agent

        once = agent(lambda: do("once"), name="once", repeatable=False)
        approved = agent(lambda: do("approved"), name="approved", approval=True)
    """)
    lab.project.configure(gateway={"script": {"command": ["sh", "-c", "echo script >> done.txt"], "retries": 3}})
    lab.project.write("cases.jsonl", '{"input": null, "expected": ""}')
    assert f"add --allow {name}" in lab.project.run("eval", name, "--cases", "cases.jsonl", check=2).stderr
    assert lab.side_effects() == []
    assert lab.evaluate(name, "--cases", "cases.jsonl", "--allow", name)["compared"] == 1
    assert lab.side_effects() == [name]
