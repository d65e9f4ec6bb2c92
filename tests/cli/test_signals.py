"""The processes that an agent starts get signals as they would from a plain script."""

import signal

import pytest

APP = """
import asyncio, os, signal, sys, time
from reach_core import agent

def exit_code_after(number):
    if not (child := os.fork()):
        time.sleep(30)
        os._exit(0)
    os.kill(child, number)  # at once, so it may arrive before the child has run any Python
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

@agent
def from_a_thread() -> set[int]:
    return {exit_code_after(signal.SIGTERM) for _ in range(20)}

@agent
async def from_the_loop() -> set[int]:
    return {exit_code_after(signal.SIGTERM) for _ in range(20)}

@agent
async def child_s_handlers() -> list[str]:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    reader, writer = os.pipe()
    if not (child := os.fork()):
        found = signal.getsignal(signal.SIGINT).__name__, signal.getsignal(signal.SIGTERM).name
        os.write(writer, f"{found[0]} {found[1]} {signal.set_wakeup_fd(-1)}".encode())
        os._exit(0)
    os.waitpid(child, 0)
    os.close(writer)
    return os.read(reader, 100).decode().split()

@agent
async def blocked() -> list[str]:
    look = "import signal; print(signal.pthread_sigmask(signal.SIG_BLOCK, []))"
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", look, stdout=asyncio.subprocess.PIPE)
    in_program, _ = await process.communicate()
    return [in_program.decode().strip(), str(signal.pthread_sigmask(signal.SIG_BLOCK, []))]
"""


@pytest.fixture(autouse=True)
def _app(sqlite_project):
    sqlite_project.app(APP)


@pytest.mark.parametrize("name", ["from_a_thread", "from_the_loop"])
def test_a_forked_child_can_be_terminated_at_once(sqlite_project, name):
    assert sqlite_project.json("run", name) == [-signal.SIGTERM]


def test_a_forked_child_has_python_s_handlers_and_the_agent_s_own(sqlite_project):
    def as_in_a_terminal():  # a shell's background job ignores SIGINT
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    found = sqlite_project.json("run", "child_s_handlers", preexec_fn=as_in_a_terminal)
    assert found == ["default_int_handler", "SIG_IGN", "-1"]


def test_starting_a_program_leaves_no_signal_blocked(sqlite_project):
    assert sqlite_project.json("run", "blocked") == ["set()", "set()"]
