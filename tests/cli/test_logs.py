import json

import pytest

OLD_CODE = """
import logging, threading
from concurrent.futures import ThreadPoolExecutor
from reach_core import Context, agent

logging.basicConfig(level=logging.DEBUG, force=True)
log = logging.getLogger("old")
pool = ThreadPoolExecutor(1)

@agent
def old(ctx: Context, secret: str) -> str:
    log.info("from %s", "logging")
    log.debug("too fine")
    logging.getLogger("httpx2").info("POST https://example.com/?key=%s", secret)
    ctx.log.info("from ctx", odd={(1, 2): object()})
    thread = threading.Thread(target=log.info, args=["from a thread"])
    thread.start()
    thread.join()
    pool.submit(log.info, "from a pool").result()
    try:
        1 / 0
    except ZeroDivisionError:
        log.exception("from a handler")
    return secret
"""


@pytest.fixture
def old_code(sqlite_project):
    sqlite_project.app(OLD_CODE, "old.py")
    sqlite_project.configure(log_level="info")
    return sqlite_project


def test_every_line_of_a_call_is_json_with_its_ids_and_without_its_payload(old_code):
    log = old_code.run("run", "old", "--each", "-", input='"hunter2"\n"hunter3"\n').stderr
    lines = [json.loads(line) for line in log.splitlines()]
    story = ["from logging", "from ctx", "from a thread", "from a pool", "from a handler", "call completed"]
    first, second = old_code.json("tasks")
    for id in (first["task_id"], second["task_id"]):
        own = [line for line in lines if line["task_id"] == id]
        assert [line["event"] for line in own] == story
        assert {(line["message_id"], line["agent_name"]) for line in own} == {(id, "old")}
        assert "ZeroDivisionError" in own[-2]["exception"]
    assert "hunter" not in log


def test_the_level_comes_from_the_configuration(old_code):
    old_code.configure(log_level="debug")
    log = old_code.run("run", "old", "hunter2").stderr
    assert "too fine" in log
    assert "hunter2" not in log
    old_code.configure(log_level="error")
    assert json.loads(old_code.run("run", "old", "x").stderr)["event"] == "from a handler"


def test_a_terminal_gets_readable_lines(old_code, screen):
    assert "info    from a thread " in (text := screen("run", "old", "x").finish())
    assert "agent_name=old" in text
