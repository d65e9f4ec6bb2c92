"""Runs one process, and sees to it that its whole group ends with its call or with the worker."""

import asyncio
import atexit
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Literal, cast

_STDERR_KEPT = 8192
_WATCHDOG_PROGRAM = """
import contextlib, os, signal, sys
groups = set()
for line in sys.stdin:
    action, group = line.split()
    if action == "watch":
        groups.add(int(group))
    else:
        groups.discard(int(group))
for group in groups:
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)
"""

# The reader of a pipe sees its end only when every copy of the writing end is closed, and a fork copies them all. If
# wrapped code forks a pool, a command would wait for the end of its input for as long as that pool lives. So a forked
# child closes the writing ends that we hold, and a fork waits while a command starts, when more of them are open.
_writing_ends: set[IO[bytes]] = set()
_no_fork = threading.RLock()


class Process(asyncio.SubprocessProtocol):
    """Collects up to `limit` bytes of stdout, and the end of stderr."""

    def __init__(self, limit: int) -> None:
        self.stdout, self.stderr = bytearray(), bytearray()
        self.status: int | None = None
        self.overflowed = False
        self.done = asyncio.Event()
        self._limit = limit

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        if fd == 2:
            self.stderr = (self.stderr + data)[-_STDERR_KEPT:]
        elif len(self.stdout) + len(data) <= self._limit:
            self.stdout += data
        else:
            self.overflowed = True
            self.done.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.done.set()


async def run_process(
    arguments: Sequence[str], stdin: bytes, folder: Path, environment: Mapping[str, str] | None, limit: int
) -> Process:
    """Return once the process has exited and its output has ended, or has passed the limit."""
    with _no_fork:  # held across an await: every command starts on this one thread, which may take it again
        _watchdog.start()
        transport, process = await asyncio.get_running_loop().subprocess_exec(
            lambda: Process(limit), *arguments, cwd=folder, env=environment, start_new_session=True
        )
        pipe = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
        writing_end = pipe.get_extra_info("pipe")
        if writing_end:
            _writing_ends.add(writing_end)
    group = transport.get_pid()
    try:
        _watchdog.tell("watch", group)
        if not pipe.is_closing():
            pipe.write(stdin)
            pipe.close()
        await process.done.wait()
        process.status = transport.get_returncode()
        return process
    finally:
        if sys.platform != "win32" and (process.status is None or process.overflowed):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGKILL)
        transport.close()
        _writing_ends.discard(writing_end)
        _watchdog.tell("forget", group)


class _Watchdog:
    """A small process that kills the groups it was told of when its pipe closes, as it does even on `kill -9`."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        if sys.platform == "win32" or (self._process and self._process.poll() is None):
            return
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WATCHDOG_PROGRAM],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self._process.stdin
        _writing_ends.add(self._process.stdin)

    def tell(self, action: Literal["watch", "forget"], group: int) -> None:
        if self._process and self._process.stdin:
            with suppress(BrokenPipeError):
                self._process.stdin.write(f"{action} {group}\n".encode())

    def stop(self) -> None:
        if self._process and self._process.poll() is None:
            self._process.communicate(timeout=5)


def _close_inherited_pipes() -> None:
    global _no_fork
    _no_fork = threading.RLock()
    while _writing_ends:
        _writing_ends.pop().close()


_watchdog = _Watchdog()
atexit.register(_watchdog.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _no_fork.acquire(),
        after_in_parent=lambda: _no_fork.release(),
        after_in_child=_close_inherited_pipes,
    )
