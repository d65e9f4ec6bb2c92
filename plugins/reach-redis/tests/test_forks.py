"""A process forks while it has a store open."""

import json
import multiprocessing
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.project import until
from tests.support.redis_server import RedisServer, free_port

PROGRAM = Path(__file__).with_name("forking.py")


def fork(url, loop, scenario, **settings):
    command = [sys.executable, PROGRAM, url, json.dumps(settings, default=str), loop, scenario]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
@pytest.mark.parametrize(
    "child", ["opens_its_own", "uses_the_inherited", "closes_the_inherited", "collects_the_inherited", "exits"]
)
def test_the_parent_is_not_disturbed_by_a_child_that(server, loop, child):
    fork(server.url, loop, child)


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_child_does_not_end_its_parent_s_tls_sessions(tmp_path, certificates, loop):
    port = free_port()
    with RedisServer(tmp_path, args=["--tls-port", port, *certificates.server_args]):
        fork(f"rediss://127.0.0.1:{port}", loop, "collects_the_inherited", **certificates.settings)


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
async def test_a_child_does_not_keep_open_what_its_parent_has_closed(ann, admin):
    hints = ann.store.hints()
    await anext(hints)
    await ann.send()
    forking = multiprocessing.get_context("fork")
    may_end = forking.Event()
    child = forking.Process(target=may_end.wait)
    child.start()
    try:
        await hints.aclose()
        await ann.store.close()
        await until(lambda: admin.info()["connected_clients"] == 1)
    finally:
        may_end.set()
        child.join()
