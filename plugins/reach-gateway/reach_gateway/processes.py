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
from typing import cast

_STDERR_KEPT = 8192
_WATCH = """
import contextlib, os, sys
groups = set()
for group in map(int, sys.stdin):
    groups.add(group) if group > 0 else groups.discard(-group)
for group in groups:
    with contextlib.suppress(OSError):
        os.killpg(group, 9)
"""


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
    _watchdog.start()
    transport, process = await asyncio.get_running_loop().subprocess_exec(
        lambda: Process(limit), *arguments, cwd=folder, env=environment, start_new_session=True
    )
    group = transport.get_pid()
    try:
        _watchdog.tell(group)
        pipe = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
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
        _watchdog.tell(-group)


class _Watchdog:
    """A small process that kills the groups it was told of when its pipe closes, as it does even on `kill -9`."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def start(self) -> None:
        with self._lock:
            if sys.platform != "win32" and (not self._process or self._process.poll() is not None):
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", "-c", _WATCH],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
                atexit.register(self._process.communicate, timeout=5)

    def tell(self, group: int) -> None:
        """A group to watch, or its negative once it has ended."""
        if self._process and self._process.stdin:
            with suppress(BrokenPipeError):
                self._process.stdin.write(b"%d\n" % group)


_watchdog = _Watchdog()
