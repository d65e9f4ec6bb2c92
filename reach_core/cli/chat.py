"""`reach chat`. Each line is a task of one session, so the chat itself keeps nothing, and can be left at any time."""

from __future__ import annotations

import asyncio
import secrets
import shlex
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click
import structlog

from reach_core.cli import exits
from reach_core.cli.asking import payload_of, settle
from reach_core.cli.attend import attend, print_unless_said, readable, serving, wind_down
from reach_core.cli.commands import label_option, load_config
from reach_core.cli.keyboard import Keyboard
from reach_core.cli.narrator import Narrator
from reach_core.cli.output import say, to_json
from reach_core.cli.payloads import Intake
from reach_core.cli.serving import Stop, serves, unless
from reach_core.client.reach import Reach
from reach_core.client.status import TaskStatus
from reach_core.client.task import Task
from reach_core.errors import CallFailed, ReachError, UsageError
from reach_core.protocol.placement import check_labels, check_session
from reach_core.protocol.states import ENDED, State

_PROMPT = "\n> "
_TURNS_RECALLED = 3
_MOST_UNFINISHED = 1000


@click.command()
@click.argument("agent")
@click.option("--session", metavar="NAME", help="Begin or resume this conversation. By default it is a new one.")
@label_option("Give each task a label. It can be repeated.")
@serves
async def chat(agent: str, session: str | None, labels: dict[str, str]) -> None:
    """Talk with an agent, which is served here. Each line is its input, as for `reach run`.

    Ctrl-C cancels an answer, and Ctrl-D leaves. Lines from a pipe are messages only: they never approve or answer.
    """
    config = load_config(quiet=True)
    shown: set[str] = set()
    _leave_out_of_log(shown)
    async with Reach(config=config) as reach:
        intake = await Intake.of(reach, agent)
        session = check_session(session) or f"chat-{secrets.token_hex(6)}"
        unfinished = await _unfinished(reach, session)
        async with serving(reach, [status.task_id for status in unfinished]) as stop:
            try:
                await _Chat(reach, stop, agent, intake, session, check_labels(labels), shown).run(unfinished)
            finally:
                say(f"To go on: {shlex.join(['reach', 'chat', agent, '--session', session])}")


async def _unfinished(reach: Reach, session: str) -> list[TaskStatus]:
    """The tasks that a new one would wait for, beginning with the one that has the turn."""
    found = {}
    for state in set(State) - set(ENDED):
        for status in await reach.tasks(session=session, state=state, limit=_MOST_UNFINISHED):
            if (await reach.call(status.task_id)).call.not_before <= await reach.overview.now():
                found[status.task_id] = status
    return sorted(found.values(), key=lambda status: (status.state is State.CREATED, status.task_id))


def _leave_out_of_log(shown: set[str]) -> None:
    """For these tasks, the log does not say that a person is needed. It would print that across their prompt."""

    class Logger(structlog.get_config()["wrapper_class"]):  # type: ignore[misc]
        def warning(self, event: object = None, *arguments: object, **fields: Any) -> None:
            is_said_by_chat = event in ("call manual_review", "needs a person") and fields.get("kind") != "unread"
            if not (is_said_by_chat and fields.get("task_id") in shown):
                super().warning(event, *arguments, **fields)

    structlog.configure(wrapper_class=Logger)


class _Chat:
    def __init__(
        self,
        reach: Reach,
        stop: Stop,
        agent: str,
        intake: Intake,
        session: str,
        labels: dict[str, str],
        shown: set[str],
    ) -> None:
        """`shown` collects the ids of the tasks that a person follows here."""
        self._reach = reach
        self._stop = stop
        self._agent = agent
        self._intake = intake
        self._session = session
        self._labels = labels
        self._shown = shown
        self._keyboard = Keyboard(reach.config.limits.payload_bytes)

    async def run(self, unfinished: list[TaskStatus]) -> None:
        if self._keyboard.has_person:
            self._shown.update(status.task_id for status in unfinished)
            say(f"{self._agent}, in session {self._session}. Ctrl-C cancels an answer, and Ctrl-D leaves.")
            await self._recall()
        for status in unfinished:
            say(f"\nGoing on with task {status.task_id}.")
            await self._show_input(status)
            await self._follow(self._reach.task(status.task_id))
        while task := await unless(self._stop.drain, self._submit_next()):
            await self._follow(task)
        if self._keyboard.has_person:
            say("")
        if self._stop.drain.is_set():
            raise click.exceptions.Exit(exits.INTERRUPTED)

    async def _recall(self) -> None:
        """Show the latest turns that have ended."""
        reach, ended = self._reach, []
        for state in ENDED:
            ended += await reach.tasks(session=self._session, agent=self._agent, state=state, limit=_TURNS_RECALLED)
        for status in sorted(ended, key=lambda status: status.task_id)[-_TURNS_RECALLED:]:
            say("")
            await self._show_input(status)
            if status.state is State.COMPLETED:
                result = await reach.task(status.task_id).result()
                say(await readable(reach, status.task_id, status.agent, result, indent=2))
            else:
                say(f"({status.state}: {status.reason})")

    async def _show_input(self, status: TaskStatus) -> None:
        payload = payload_of(await self._reach.call(status.task_id))
        other_agent = "" if status.agent == self._agent else status.agent
        say(f"{other_agent}> {payload if isinstance(payload, str) else to_json(payload, indent=0)}")

    async def _submit_next(self) -> Task[Any] | None:
        """Make a task of the next line. `None` at the end of the input."""
        agent = self._reach.installed.get(self._agent, self._agent)
        while True:
            try:
                if (line := await self._keyboard.message(_PROMPT)).strip():
                    payload = self._intake.from_text(line)
                    return await self._reach.submit(agent, payload, session=self._session, labels=self._labels)
            except EOFError:
                return None
            except UsageError as error:
                if not self._keyboard.has_person:
                    raise
                say(exits.explain(error))

    async def _follow(self, task: Task[Any]) -> None:
        """Without a person, a turn that gives no result ends the chat: the next lines were written for one that did."""
        if not self._keyboard.has_person:
            return await attend(self._reach, task, self._stop, as_json=False)
        self._shown.add(task.id)
        narrator = Narrator(sys.stderr)
        conversing = asyncio.create_task(self._converse(task, narrator))
        try:
            with _first_ctrl_c(conversing.cancel):
                await unless(self._stop.drain, conversing)
        except EOFError:
            say(f"\nTask {task.id} still waits for a person.")
            raise click.exceptions.Exit(exits.NEEDS_PERSON) from None
        if self._stop.drain.is_set():
            await wind_down(self._reach, self._stop)
            raise click.exceptions.Exit(exits.INTERRUPTED)
        if conversing.cancelled() and await task.cancel():
            return say("\nCancelled.")
        try:
            await print_unless_said(self._reach, task, await task.result(), narrator, as_json=False)
        except CallFailed as error:
            say(exits.explain(error))

    async def _converse(self, task: Task[Any], narrator: Narrator) -> None:
        """Show the task's stream to its end, and ask about each call that enters review."""
        waiting = asyncio.create_task(_wait_for(task))
        try:
            async for event in task.stream():
                if event.kind == "review":
                    narrator.finish()
                    await settle(self._reach, self._keyboard, event.message_id)
                elif event.kind != "end":
                    narrator.show(event)
        finally:
            waiting.cancel()
            narrator.finish()


async def _wait_for(task: Task[Any]) -> None:
    """While a result is awaited, the log says if nobody serves the task, or if another is ahead of it."""
    with suppress(ReachError):
        await task.result(wait_for_review=True)


@contextmanager
def _first_ctrl_c(action: Callable[[], object]) -> Iterator[None]:
    """Within the block, the first Ctrl-C does only this. The next one stops the command as usual."""
    loop = asyncio.get_running_loop()

    def handle(*_: object) -> None:
        signal.signal(signal.SIGINT, usual)
        loop.call_soon_threadsafe(action)

    usual = signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
