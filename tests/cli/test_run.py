import json
import signal

from tests.support.project import until

ORDER = '{"item": "茶", "amount": 3}'


def test_a_result_prints_as_text_as_its_own_str_or_as_json(stored_app):
    assert stored_app.run("run", "echo", "你好").stdout == "你好\n"
    assert json.loads(stored_app.run("run", "same", ORDER).stdout) == json.loads(ORDER)
    stored_app.configure(pipelines={"checkout": ["same", "bill"]})
    assert stored_app.run("run", "checkout", ORDER).stdout == "合计 3\n"
    id = stored_app.json("tasks")[0]["task_id"]
    assert stored_app.run("result", id).stdout == "合计 3\n"
    assert stored_app.json("result", id) == {"total": 3}


def test_a_pipe_gets_control_characters_and_a_terminal_does_not(app, screen):
    text = "a\x1b]0;title\x07\x9bb"
    assert app.run("run", "echo", text).stdout == text + "\n"
    shown = screen("run", "echo", text)
    shown.finish()
    assert b"a]0;titleb" in shown.raw


def test_nothing_that_an_agent_prints_reaches_stdout(app):
    source = """
        import os, sys
        from reach_core import agent

        @agent
        def loud() -> str:
            print("from print")
            sys.__stdout__.write("from the original\\n")
            os.system("echo from a child")
            return "result"
    """
    app.app(source, "loud.py")
    done = app.run("run", "loud")
    assert done.stdout == "result\n"
    expected = {"noise from an import", "from print", "from the original", "from a child"}
    assert set(done.stderr.splitlines()) == expected


def test_the_exit_code_says_how_the_task_ended(app):
    assert "十三不吉利" in app.run("run", "double", 13, check=1).stderr
    assert "reach review retry" in app.run("run", "picky", "bad", check=3).stderr
    parked, failed = (task["task_id"] for task in app.json("tasks"))
    app.run("result", failed, check=1)
    app.run("result", parked, check=3)


def test_commands_that_serve_run_no_task_but_their_own(stored_app, ran):
    stored_app.run("submit", "picky", "--each", "-", input='"older"\n' * 20)
    assert stored_app.json("run", "picky", "one") == "ONE"
    stored_app.run("run", "picky", "--each", "-", input='"each"\n"bad"\n', check=3)
    assert stored_app.json("result", stored_app.json("submit", "picky", "kept")["task_id"], "--serve") == "KEPT"
    stored_app.run("review", "retry", "--all", check=3)
    [item] = stored_app.json("review", "list")
    assert stored_app.json("review", "retry", item["message_id"], "--payload", '"edit"') == "EDIT"
    assert sorted(ran()) == [f"picky {text}" for text in ("bad", "bad", "each", "edit", "kept", "one")]


async def test_result_serve_takes_over_from_a_run_that_was_killed(stored_app, ran):
    stored_app.configure(worker={"lease": 1})
    process = stored_app.start("run", "held_then_echo", "x")
    await until(ran)
    process.kill()
    process.wait()
    stored_app.write("go", "")
    assert stored_app.json("result", stored_app.json("tasks")[0]["task_id"], "--serve") == "x"


def test_a_call_in_review_does_not_stop_its_siblings(app, ran):
    app.configure(agents={"picky": {"concurrency": 1}})
    texts = ["bad", *map(str, range(200))]
    app.run("run", "all_picky", json.dumps(texts), check=3)
    assert len(ran()) == len(texts)


def test_run_tries_its_notices_before_it_exits(stored_app):
    assert '"event":"needs a person"' in stored_app.run("run", "picky", "bad", check=3).stderr


async def test_ctrl_c_lets_the_running_call_finish_and_says_how_to_go_on(stored_app, ran):
    process = stored_app.start("run", "held_then_echo", "x")
    await until(ran)
    process.send_signal(signal.SIGINT)
    await until(lambda: "Ctrl-C again" in process.log.read_text())
    stored_app.write("go", "")
    assert process.wait() == 130
    advice = process.log.read_text().splitlines()[-1].split()
    assert stored_app.run(*advice[1:]).stdout == "x\n"
    assert ran() == ["held x"]


async def test_a_task_that_ends_during_the_drain_prints_its_result(app, ran):
    process = app.start("run", "held", "x")
    await until(ran)
    process.terminate()
    await until(lambda: "Ctrl-C again" in process.log.read_text())
    app.write("go", "")
    assert (process.wait(), process.stdout.read()) == (0, "x\n")


async def test_a_second_ctrl_c_hands_back_at_once(app, ran):
    app.configure(worker={"drain": 1000})
    process = app.start("run", "held", "x")
    await until(ran)
    process.send_signal(signal.SIGINT)
    await until(lambda: "Ctrl-C again" in process.log.read_text())
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    [call] = app.json("trace", app.json("tasks")[0]["task_id"])["calls"]
    assert (call["history"][-1]["code"], call["attempts"]) == ("handed_back", 1)


def test_a_terminal_shows_the_tree_while_the_task_runs(app, screen):
    shown = screen("run", "held_then_echo", "the result")
    shown.read_until("held  processing")
    app.write("go", "")
    assert shown.finish().endswith("the result\n")


async def test_run_says_when_no_worker_serves_the_agent(app):
    app.run("run", "echo", "published by this run")
    app.configure(apps=[])
    process = app.start("run", "echo", "x")
    await until(lambda: "no live worker serves echo" in process.log.read_text())


def test_a_child_forked_by_a_plain_agent_ends_with_its_own_status(sqlite_project):
    sqlite_project.app("""
        import os, signal, sys
        from reach_core import agent

        @agent
        def forks() -> int:
            if child := os.fork():
                return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            signal.alarm(20)  # a child that hangs must not outlive the test
            sys.exit(7)
    """)
    assert sqlite_project.run("run", "forks").stdout.strip() == "7"
