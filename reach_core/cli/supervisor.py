"""Runs the processes of `[worker] processes`, and starts again those that end.

A child prints a line once it serves, and takes a byte on its stdin as it would a SIGTERM.
"""

from __future__ import annotations

import asyncio
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from time import monotonic

import click

from reach_core.cli import exits
from reach_core.cli.serving import unless
from reach_core.config import Lane
from reach_core.errors import ConfigError
from reach_core.logs import get_logger

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30
_STEADY_AFTER = 10
"""A process that lived this long starts again without a longer pause."""
_REFUSALS = 3
"""After this many starts in a row that end in a configuration error, a process is given up."""


class Supervisor:
    """Setting `drain`, and then `hurry`, is passed on to the processes as a first and a second SIGTERM would be."""

    def __init__(
        self,
        counts: Mapping[Lane, int],
        lanes: Sequence[Lane],
        options: list[str],
        *,
        drain: asyncio.Event,
        hurry: asyncio.Event,
    ) -> None:
        self._plan = [[lane] for lane in lanes for _ in range(counts.get(lane, 0))]
        if unlisted := [lane for lane in lanes if lane not in counts]:
            self._plan.append(unlisted)
        if not self._plan:
            raise ConfigError(f"configuration: worker.processes gives no process to {', '.join(lanes)}")
        self._options = options
        self._drain = drain
        self._hurry = hurry
        self._serving = asyncio.Event()
        self._log = get_logger()
        # Not as arguments, which every user of the machine can read: a URL may hold a password.
        overrides = click.get_current_context().find_root().params
        self._environment = os.environ | {f"REACH_{name.upper()}": str(v) for name, v in overrides.items() if v}

    async def run(self) -> int:
        """Return the exit code. The first process starts alone, so that a mistake in the project is reported once."""
        first = asyncio.create_task(self._keep(0))
        await unless(self._serving, asyncio.shield(first))
        others = [self._keep(index) for index in range(1, len(self._plan))] if self._serving.is_set() else []
        return max(await asyncio.gather(first, *others))

    async def _keep(self, index: int) -> int:
        """Run one process again and again until the drain, or until it is given up. Returns an exit code."""
        pause, refusals = _FIRST_PAUSE, 0
        while not self._drain.is_set():
            began = monotonic()
            code, served = await self._run_once(index)
            if self._drain.is_set():
                return exits.FAILED if code and served else exits.DONE
            if not self._serving.is_set():
                return code if code > 0 else exits.FAILED
            fields = {"index": index, "lanes": self._plan[index], "exit_code": code}
            refusals = refusals + 1 if code == exits.USAGE and not served else 0
            if refusals == _REFUSALS:
                self._log.error("worker process cannot start, and is given up", **fields)
                return exits.USAGE
            pause = _FIRST_PAUSE if monotonic() - began > _STEADY_AFTER else min(pause * 2, _LONGEST_PAUSE)
            self._log.warning("worker process ended, and will be restarted", **fields, pause=pause)
            await unless(self._drain, asyncio.sleep(pause))
        return exits.DONE

    async def _run_once(self, index: int) -> tuple[int, bool]:
        """Return the process's exit code, and whether it got as far as serving."""
        # -P keeps the project's folder, where a script may be called `email.py`, off the front of the import path.
        command = [sys.executable, "-P", "-m", "reach_core", "worker", "--supervised", *self._options]
        process = await asyncio.create_subprocess_exec(
            *command,
            *(f"--lane={lane}" for lane in self._plan[index]),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment | {"REACH_PROCESS_INDEX": str(index)},
        )
        assert process.stdin and process.stdout
        passing_on = asyncio.create_task(self._pass_on_stops(process.stdin))
        if served := bool(await process.stdout.readline()):
            self._serving.set()
        code = await process.wait()
        passing_on.cancel()
        return code, served

    async def _pass_on_stops(self, child: asyncio.StreamWriter) -> None:
        for request in (self._drain, self._hurry):
            await request.wait()
            with suppress(OSError, RuntimeError):  # it has just ended
                child.write(b".")
