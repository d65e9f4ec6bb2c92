"""A tool loop whose worker dies, or whose code is changed while it waits."""

from collections import Counter
from functools import partial

import pytest

from reach_core import Context, History, NeedsReview, agent
from reach_core.testing import Sandbox, ScriptedModel, call_tool
from reach_core.testing.crashes import CrashingStore
from tests.support.model_server import Call, ModelServer
from tests.support.project import until

TURNS = 5


def five_turns(prompt):
    turn = sum(message.role == "assistant" for message in prompt.messages)
    if turn == TURNS - 1:
        return " ".join(message.text for message in prompt.messages if message.role == "tool")
    return [f"Turn {turn}.", *(call_tool(name, turn=turn) for name in ("on_loop", "in_thread", "child"))]


async def test_a_worker_that_dies_at_any_write_repeats_only_what_was_in_flight(monkeypatch):
    ran, writes_left = Counter(), 0
    exchange = CrashingStore.exchange

    async def die_in_the_end(store, batch):
        """The worker dies just before one of the batches in which it writes for `desk`."""
        nonlocal writes_left
        fences = [c.guards[0] for c in batch.changes if c.guards and getattr(c.guards[0], "field", "") == "lease"]
        if fences := [fence for fence in fences if store._agents.get(fence.key) == "desk" and fence.value]:
            writes_left -= 1
            if writes_left == 0:
                store.kill(fences[0].key, fences[0].value)
        return await exchange(store, batch)

    monkeypatch.setattr(CrashingStore, "exchange", die_in_the_end)

    def note(name, turn):
        ran[name, turn] += 1
        return f"{name}{turn}"

    async def on_loop(turn: int) -> str:
        return note("a", turn)

    def in_thread(turn: int) -> str:
        return note("b", turn)

    @agent
    async def child(turn: int) -> str:
        return note("c", turn)

    @agent
    async def desk(ctx: Context, text: str) -> str:
        tools = [on_loop, in_thread, child]
        return await ctx.complete("Help.", text, tools=tools, history=await ctx.history(), stream=True)

    expected = " ".join(f"{name}{turn}" for turn in range(TURNS - 1) for name in "abc")
    model, point = ScriptedModel().when("Help.", five_turns), 0
    repeats = set()
    async with Sandbox(desk, child, model=model) as reach:
        while writes_left <= 0:  # until a run ends before its point has come
            writes_left = point = point + 1
            ran.clear()
            model.prompts.clear()
            task = await reach.submit(desk, "Go.", session=str(point))
            assert await task.result() == expected

            repeated = [tool for tool, times in ran.items() for _ in range(times - 1)]
            assert len({turn for _, turn in repeated}) + len(model.prompts) - TURNS <= 1, point
            repeats |= {name for name, _ in repeated} | ({"request"} if model.prompts[TURNS:] else set())
            assert sorted(name for name, _ in repeated) in ([], ["a"], ["b"], ["a", "b"]), point
            assert len(await reach.history(str(point), desk)) == 1 + TURNS + len(ran)

            texts, kinds = {}, Counter()
            async for event in task.stream():
                kinds[event.kind] += 1
                if event.kind in ("text", "reset"):
                    texts[event.source] = texts.get(event.source, "") + event.data if event.data else ""
            assert list(filter(None, texts.values())) == [*(f"Turn {turn}." for turn in range(TURNS - 1)), expected]
            assert kinds["tool_call"] == kinds["tool_result"] == len(ran), point
    assert point > 4 * TURNS
    assert repeats >= {"a", "request"}


APP = """
import os, signal
from pathlib import Path
from reach_core import Context, agent

def tool(turn: int, name: str) -> str:
    with open("ran", "a") as log:
        print(name, turn, file=log)
    if (name, turn) == ("b", 2) and not Path("killed").exists():
        Path("killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return f"{name}{turn}"

@agent
async def desk(ctx: Context, text: str) -> str:
    return await ctx.complete("Help.", text, tools=[tool], history=await ctx.history())
"""


async def test_another_process_goes_on_after_kill_9(project):
    def reply(request):
        if request.turn == TURNS - 1:
            return " ".join(said.text for said in request.messages if said.role == "tool")
        return [Call("tool", {"turn": request.turn, "name": name}) for name in "ab"]

    with ModelServer(reply) as server:
        project.app(APP)
        project.configure(models={"default": server.settings()}, worker={"lease": 1})
        first = project.start("worker")
        async with project.open() as reach:
            task = await reach.submit("desk", "Go.", session="ann")
            await until(lambda: first.poll() is not None)
            project.start("worker")
            assert await task.result(60) == "a0 b0 a1 b1 a2 b2 a3 b3"
            assert len(await reach.history("ann", "desk")) == 1 + TURNS + 8
    ran = Counter((project.folder / "ran").read_text().splitlines())
    assert {tool for tool, times in ran.items() if times > 1} in ({"b 2"}, {"a 2", "b 2"})
    assert [request.turn for request in server.requests] == list(range(TURNS))


class Desk:
    """Deploys of one help desk. Its first turn looks an order up and asks for a refund, which needs approval."""

    def __init__(self, project, server):
        self.project, self.server, self.ran = project, server, []
        server.queue([Call("look_up", {"number": 7}), Call("refund", {"number": 7})])
        project.configure(models={"default": server.settings()})

    def deploy(self, version, pin):
        def look_up(number: int, *, index: str) -> str:
            self.ran.append("look_up")
            return f"order {number} from {index}"

        def find(customer: str) -> str: ...

        @agent(approval=True)
        async def refund(number: int) -> str:
            self.ran.append("refund")
            return "refunded"

        tools = {"old": [partial(look_up, index="old"), refund], "pruned": [find]}
        tools["new"] = [refund, find, partial(look_up, index="new")]
        tools["reworded"] = tools["old"]

        @agent(max_tool_result=100 if version == "old" else 5)
        async def desk(ctx: Context, text: str) -> str:
            pins = {"key": {"key": "desk"}, "History": {"history": History()}, "nothing": {}}
            pinned = {"history": await ctx.history()} if pin == "session" else pins[pin]
            return await ctx.complete(f"The {version} prompt.", text, tools=tools[version], **pinned)

        return self.project.open(desk, refund)

    async def leave_waiting(self, pin):
        async with self.deploy("old", pin) as reach:
            task = await reach.submit("desk", "Refund 7.", session="ann")
            with pytest.raises(NeedsReview) as waiting:
                await task.result()
            await until(lambda: self.ran)
        return task.id, waiting.value.message_id


@pytest.fixture
def desk(project):
    with ModelServer(lambda request: "Done.") as server:
        yield Desk(project, server)


@pytest.mark.parametrize(("pin", "version"), [("session", "new"), ("History", "pruned"), ("key", "new")])
async def test_a_prompt_edited_while_an_approval_waits_changes_only_later_turns(desk, pin, version):
    id, approval = await desk.leave_waiting(pin)
    async with desk.deploy(version, pin) as reach:
        await reach.review.approve(approval)
        assert await reach.task(id).result() == "Done."
        await reach.run("desk", "Thanks.", session="ann")
    first, second, later = desk.server.requests
    assert (second.system, second.tools) == ("The old prompt.", first.tools)
    assert (second.results, desk.ran) == (["order 7 from old", "refunded"], ["look_up", "refund"])
    assert (later.system, "find" in later.tools) == (f"The {version} prompt.", True)


async def test_without_a_history_or_a_key_a_person_decides_and_no_tool_runs_twice(desk):
    id, approval = await desk.leave_waiting("nothing")
    async with desk.deploy("reworded", "nothing") as reach:
        await reach.review.approve(approval)
        await until(lambda: reach.review.list(reason="replay"))
        desk.server.queue([Call("refund", {"number": 7}), Call("look_up", {"number": 7})])
        await reach.review.retry(id)
        assert await reach.task(id).result() == "Done."
        [*_, exchange] = await reach.exchanges(id)
    assert (desk.server.requests[-1].system, desk.ran) == ("The reworded prompt.", ["look_up", "refund"])
    assert [use.message_id for use in exchange.turns[0].tools] == [approval, None]
