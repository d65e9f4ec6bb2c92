"""A user's folder: its `reach.toml`, its files, and the processes started in it."""

import asyncio
import inspect
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress

import tomli_w

from reach_core import Config, Reach

EXAMPLES = ["inspection", "minutes", "research"]


class Project:
    """Retries come quickly here, unless a test configures `defaults` itself.

    The example agents are left out unless `examples` is true: serving them is a third of a short `reach run`.
    """

    def __init__(self, folder, *, examples=False, **settings):
        self.folder = folder
        self.settings = {"defaults": {"backoff": 0.01}}
        if not examples:
            self.settings["plugins"] = {"disabled": EXAMPLES}
        self.processes = []
        self.configure(**settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()

    def configure(self, **settings):
        """Replace top-level keys of `reach.toml`."""
        self.settings |= settings
        (self.folder / "reach.toml").write_text(tomli_w.dumps(self.settings))

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def app(self, source, name="app.py"):
        """Write a file of agents, and list it under `apps`."""
        self.write(name, source)
        self.configure(apps=[*dict.fromkeys([*self.settings.get("apps", []), name])])

    def open(self, *agents, plugins=(), **overrides):
        """A `Reach` in this process, for `async with`."""
        return Reach(agents, config=Config.load(self.folder / "reach.toml", **overrides), plugins=plugins)

    def run(self, *arguments, check=0, **options):
        """Run a `reach` command to its end, and assert its exit code unless `check` is `None`."""
        done = subprocess.run(_command(arguments), cwd=self.folder, capture_output=True, text=True, **options)
        assert check in (None, done.returncode), f"exit code {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def start(self, *arguments, **options):
        """Start a `reach` command, which is killed when the test ends. Its stderr goes to the file `process.log`."""
        log = self.folder / f"process-{len(self.processes)}.log"
        with log.open("w") as stderr:
            options = {"stderr": stderr, "stdout": subprocess.PIPE, "text": True, **options}
            process = subprocess.Popen(_command(arguments), cwd=self.folder, start_new_session=True, **options)
        process.log = log
        self.processes.append(process)
        return process


async def until(condition, within=30):
    """Return the first true value of a plain or async function."""
    deadline = time.monotonic() + within
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert time.monotonic() < deadline, f"still not true after {within} s: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(0.02)


async def until_state(task, state, agent=None):
    """Wait until the task, or a call to the agent, is in the state. Returns the task's status, or the call."""

    async def reached():
        if agent:
            return next((c for c in (await task.trace()).calls if (c.agent, c.state) == (agent, state)), None)
        return (status := await task.status()).state == state and status

    return await until(reached)


def _command(arguments):
    return [sys.executable, "-m", "reach_core", *map(str, arguments)]
