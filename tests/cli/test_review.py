import json

from tests.support.model_server import ModelServer, Reply
from tests.support.project import until

PEOPLE = """
from reach_core import Context, agent

@agent
async def approve(ctx: Context) -> bool:
    await ctx.ask("第一个问题？", output=bool)
    return await ctx.ask("Really?", output=bool)

@agent(max_tokens_per_task=1)
async def spend(ctx: Context) -> str:
    await ctx.complete("", "one")
    return await ctx.complete("", "two")
"""


def parked(project, *texts):
    project.run("run", "all_picky", json.dumps(texts), check=3)
    return project.json("review", "list")[-1]


def test_retry_with_a_new_payload_serves_the_task_and_keeps_the_siblings(stored_app, ran):
    item = parked(stored_app, "a", "bad")
    assert (item["agent"], item["reason"]) == ("picky", "RuntimeError: cannot take it")
    assert stored_app.json("review", "retry", item["message_id"], "--payload", '"b"') == ["A", "B"]
    assert sorted(ran()) == ["picky a", "picky b", "picky bad"]
    shown = stored_app.run("show", item["message_id"]).stdout
    assert 'raise RuntimeError("cannot take it")' in shown
    assert "retry by" in shown


def test_a_wrong_edit_changes_nothing_and_a_second_action_is_told(app):
    id = parked(app, "bad")["message_id"]
    assert "double quotes" in app.run("review", "complete", id, "--result", "text", check=2).stderr
    assert "valid string" in app.run("review", "complete", id, "--result", "5", check=2).stderr
    assert app.json("review", "complete", id, "--result", '"by hand"') == ["by hand"]
    assert "it is completed" in app.run("review", "discard", id, check=1).stderr


def test_an_action_exits_as_the_task_ends(app):
    id = parked(app, "bad")["message_id"]
    app.run("review", "retry", id, check=3)
    assert "discarded" in app.run("review", "discard", id, check=1).stderr


def test_questions_are_answered_one_after_another(app):
    app.app(PEOPLE, "people.py")
    advice = app.run("run", "approve", check=3).stderr
    assert "reach review retry" not in advice
    assert "第一个问题？" in app.run("review", "list").stdout
    app.run("review", "complete", app.json("review", "list")[0]["message_id"], "--result", "true", check=3)
    assert app.json("review", "complete", app.json("review", "list")[0]["message_id"], "--result", "false") is False


def test_a_cap_on_tokens_can_be_raised(app):
    app.app(PEOPLE, "people.py")
    with ModelServer() as server:
        server.queue(Reply("first"), Reply("second"))
        app.configure(models={"default": server.settings()})
        assert "--max-tokens" in app.run("run", "spend", check=3).stderr
        [item] = app.json("review", "list", "--reason", "budget")
        assert app.json("review", "retry", item["message_id"], "--max-tokens", 10_000) == "second"


def test_bulk_actions_take_what_the_filters_choose(stored_app):
    stored_app.run("run", "picky", "--each", "-", input='"bad 1"\n"bad 2"\n', check=3)
    stored_app.run("review", "retry", check=2)
    assert stored_app.json("review", "discard", "--agent", "echo") == []
    stored_app.write("mended", "")
    assert "2 completed" in stored_app.run("review", "retry", "--agent", "picky", "--reason", "CANNOT").stderr
    assert [task["state"] for task in stored_app.json("tasks")] == ["completed"] * 2


async def test_an_action_leaves_the_task_to_a_live_worker(app):
    item = parked(app, "bad")
    worker = app.start("worker")
    await until(lambda: "worker started" in worker.log.read_text())
    app.run("review", "retry", item["message_id"], "--payload", '"b"')
    assert app.json("result", item["task_id"], "--wait", 30) == ["B"]
    await until(lambda: worker.log.read_text().count("call completed") == 2)


async def test_an_action_does_not_trust_a_worker_that_has_just_died(stored_app):
    item = parked(stored_app, "bad")
    worker = stored_app.start("worker")
    await until(lambda: "worker started" in worker.log.read_text())
    worker.kill()
    worker.wait()
    assert stored_app.json("review", "retry", item["message_id"], "--payload", '"b"') == ["B"]


async def test_an_action_does_not_leave_its_task_to_the_run_of_another(app, ran):
    item = parked(app, "bad")
    app.start("run", "held", "x")
    await until(lambda: "held x" in ran())
    assert app.json("review", "retry", item["message_id"], "--payload", '"b"') == ["B"]


def test_rollback_runs_one_call_and_its_ancestors_again(app, ran):
    app.run("run", "all_picky", '["a", "b"]')
    id = app.json("messages")[-1]["message_id"]
    assert app.json("rollback", id, "--payload", '"c"') == ["A", "C"]
    assert len(ran()) == 3
    app.run("rollback", id, "--no-serve")
    assert len(ran()) == 3
