"""Which calls beneath the target run again."""

from tests.support.model_server import Call, ModelServer

TREE = """
    from world import do
    from reach_core import Context, Failure, agent, pipeline

    LEAF = "Be good."

    @agent
    def fetch(text: str) -> str:
        do("fetch")
        return text

    @agent
    async def steady(ctx: Context, text: str) -> str:
        return await ctx.complete("Steady.", text)

    @agent
    async def leaf(ctx: Context, text: str) -> str:
        await ctx.step(do, "leaf's step")
        return await ctx.complete(LEAF, text)

    chain = pipeline("chain", fetch, leaf)

    @agent
    async def middle(ctx: Context, text: str) -> str:
        return await ctx.call(chain, text)

    @agent
    async def top(ctx: Context, text: str) -> dict[str, str]:
        deep, other = await ctx.gather(ctx.call(middle, text), ctx.call(steady, text))
        return {"deep": deep, "other": other}

    @agent
    async def sends(ctx: Context, text: str) -> str:
        return await ctx.call(fetch, await ctx.call(leaf, text), key="the same")
"""


def test_an_edit_deep_in_the_tree_is_seen_and_nothing_else_runs(lab, echo):
    lab.app(TREE, echo)
    lab.record("top", ["a", "b"])
    lab.side_effects()
    lab.edit("Be good.", "Loud. Shout.")
    lab.edit('do("fetch")', 'do("fetching")')
    sent = len(echo.requests)
    found = lab.evaluate("top")
    assert [case["after"] for case in found["cases"]] == [{"deep": f"ABOUT {x}", "other": f"about {x}"} for x in "ab"]
    assert (found["changed_fields"], found["passed_over"]) == ({"deep": 2}, ["fetch"])
    assert (len(echo.requests) - sent, lab.side_effects()) == (2, [])
    assert (found["measures"]["tokens"]["before"], found["measures"]["tokens"]["after"]) == (30, 30)

    for target in ("leaf", "chain"):  # which have only ever been children
        assert sorted(case["after"] for case in lab.evaluate(target)["cases"]) == ["ABOUT a", "ABOUT b"]
    assert lab.side_effects() == []


def test_a_key_does_not_pass_off_an_old_result_for_a_new_input(lab, echo):
    lab.app(TREE, echo)
    lab.record("sends", ["a"])
    lab.side_effects()
    lab.edit("Be good.", "Loud. Shout.")
    stop = {"reason": "the call to fetch has another input than in the recording", "allow": "fetch", "cases": 1}
    assert (lab.evaluate("sends")["stopped"], lab.side_effects()) == ([stop], [])


def test_a_tool_has_its_recorded_result_for_the_same_arguments_only(lab):
    def respond(request):
        if request.results:
            return request.results[0]
        return Call("look_up", {"number": int(request.user) if "Be good." in request.system else 1})

    with ModelServer(respond) as server:
        source = """
            from world import do
            from reach_core import Context, agent

            def look_up(number: int) -> str:
                do("looked")
                return f"order {number}"

            @agent
            async def desk(ctx: Context, number: int) -> str:
                return await ctx.complete("Be good.", str(number), tools=[look_up], history=await ctx.history())
        """
        lab.app(source, server)
        lab.record("desk", [1, 2])
        lab.side_effects()
        lab.edit("Be good.", "Always the first.")
        found = lab.evaluate("desk")
    assert [(case["after"], case["allow"]) for case in found["cases"]] == [("order 1", None), (None, "look_up")]
    assert lab.side_effects() == []


def test_failures_are_paired_and_a_race_keeps_its_winner(lab, echo):
    source = """
        import asyncio
        from reach_core import Context, Failure, agent

        @agent(retries=0)
        async def flaky(ctx: Context, n: int) -> str:
            signal, sleep = asyncio.ensure_future(ctx.receive("never")), asyncio.ensure_future(ctx.sleep(0.01))
            await asyncio.wait([signal, sleep], return_when=asyncio.FIRST_COMPLETED)
            signal.cancel()
            await ctx.now()
            if n < 2:
                raise (Failure if n else ConnectionError)("no good")
            return "fine"
    """
    lab.app(source, echo)
    lab.record("flaky", range(12), check=1)
    lab.edit("n < 2", "n < 10")
    found = lab.evaluate("flaky", "--save", "cases.jsonl")
    failures = found["measures"]["failures"]
    assert (found["verdict"], found["stopped"], failures["before"], failures["after"]) == ("worse", [], 2 / 12, 10 / 12)
    saved = lab.evaluate("flaky", "--cases", "cases.jsonl")
    assert saved["measures"]["failures"] == failures
    assert sorted(case["input"] for case in saved["cases"] if not case["is_expected"]) == [0, 1]


def test_the_report_names_a_child_whose_model_was_not_asked_again(lab, echo):
    """It may read its prompt from a file as it runs, and then an edit does not change its version."""
    lab.app(TREE, echo)
    lab.record("top", ["a"])
    lab.edit("Be good.", "Loud. Shout.")
    assert lab.evaluate("top")["not_asked_again"] == ["steady"]
    assert "`reach eval steady`" in lab.project.run("eval", "top").stdout


def test_a_successor_has_the_same_input_though_its_bytes_were_recorded_as_text(lab):
    lab.project.app("""
        from reach_core import Context, Handoff, agent

        @agent
        def twice(data: bytes) -> bytes:
            return data * 2

        @agent
        async def hands(ctx: Context, text: str) -> Handoff[bytes]:
            return ctx.handoff(twice, text.encode())
    """)
    lab.record("hands", ["hi"])
    lab.evaluate("hands", "--save", "cases.jsonl")
    lab.edit(r"{\"~reach:base64\":\"aGk=\"}", r"\"aGk=\"", file="cases.jsonl")
    [case] = lab.evaluate("hands", "--cases", "cases.jsonl")["cases"]
    assert (case["stopped"], case["changed"]) == (None, [])


def test_bytes_that_were_tagged_for_the_next_stage_are_no_change(lab):
    lab.project.app("""
        from pydantic import BaseModel
        from reach_core import agent, pipeline

        class Page(BaseModel):
            body: bytes

        @agent
        def fetch(text: str) -> Page:
            return Page(body=text.encode())

        @agent
        def size(page: dict[str, bytes]) -> int:
            return len(page["body"])

        both = pipeline("both", fetch, size)
    """)
    lab.record("both", ["abcd"])
    [case] = lab.evaluate("fetch")["cases"]
    assert (case["stopped"], case["changed"]) == (None, [])
