"""`reach submit`, and the part of `reach run` that is the same."""

from __future__ import annotations

import asyncio
import gc
import sys
from collections import Counter
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, BinaryIO, TypeVar

import click

from reach_core.cli.commands import Time, asynchronous, json_option, label_option, read_config
from reach_core.cli.live import progress
from reach_core.cli.output import print_json, reserve_stdout, to_json
from reach_core.cli.payloads import Intake
from reach_core.client.reach import Reach
from reach_core.config import LANES, Lane
from reach_core.protocol.codec import digest

_Command = TypeVar("_Command", bound=Callable[..., Any])
_PAGE = 500
_PARAMETERS = (
    click.argument("agent"),
    click.argument("text", metavar="[INPUT]", required=False),
    click.option("--file", type=click.File("rb"), metavar="FILE", help="Read INPUT from a file, or with - from stdin."),
    click.option("--each", type=click.File("rb"), metavar="F.jsonl", help="Make a task of each line of JSON."),
    click.option("--priority", type=click.Choice(LANES, case_sensitive=False), help="The lane; else the agent's own."),
    click.option("--key", metavar="KEY", help="The same agent and key give the same task, so it is safe to repeat."),
    click.option("--session", metavar="NAME", help="Run after the earlier tasks of this session, one at a time."),
    click.option("--at", type=Time(future=True), help="Start no earlier than this time or date, or in 15m, 2h or 7d."),
    label_option("Give the task a label. It can be repeated."),
    json_option,
)


@dataclass
class Arguments:
    """What the command line asks to have submitted."""

    agent: str
    text: str | None
    file: BinaryIO | None
    each: BinaryIO | None
    priority: Lane | None
    key: str | None
    session: str | None
    at: datetime | None
    labels: dict[str, str]

    def __post_init__(self) -> None:
        if sum(source is not None for source in (self.text, self.file, self.each)) > 1:
            raise click.UsageError("Give only one of INPUT, --file and --each.")

    async def read(self, reach: Reach) -> dict[int, Any]:
        """Check all the input, and return the payloads by line number."""
        intake = await Intake.of(reach, self.agent)
        if self.each:
            return dict(intake.from_lines(self.each))
        if self.file or self.text == "-":
            return {1: intake.from_file(self.file or sys.stdin.buffer)}
        if self.text is None:
            intake.from_nothing()
            return {1: None}
        return {1: intake.from_text(self.text)}

    async def submit(self, reach: Reach, payloads: dict[int, Any]) -> AsyncIterator[list[str]]:
        """Yield the ids of the tasks in order, a page at a time."""
        agent, values = reach.installed.get(self.agent, self.agent), list(payloads.values())
        seen: Counter[str] = Counter()

        def key_of(payload: Any) -> str | None:
            """By content and not by line number, so that a file can be edited and submitted again."""
            if self.key is None or not self.each:
                return self.key
            seen[content := digest(payload)[:16]] += 1
            return f"{self.key}:{content}:{seen[content]}"

        submit = partial(reach.submit, priority=self.priority, session=self.session, at=self.at, labels=self.labels)
        for start in range(0, len(values), _PAGE):
            page = values[start : start + _PAGE]
            tasks = await asyncio.gather(*(submit(agent, payload, key=key_of(payload)) for payload in page))
            yield [task.id for task in tasks]


def task_parameters(command: _Command) -> _Command:
    for parameter in reversed(_PARAMETERS):
        command = parameter(command)
    return command


@click.command()
@task_parameters
@asynchronous
async def submit(as_json: bool, **parameters: Any) -> None:
    """Queue a task for a worker, and print its id.

    INPUT is text for an agent that takes str, and JSON otherwise.
    """
    arguments = Arguments(**parameters)
    reserve_stdout()
    async with Reach(config=read_config(quiet=True)) as reach:
        payloads = await arguments.read(reach)
        gc.freeze()
        with progress("Submitting", len(payloads) if arguments.each else 0) as bar:
            async for ids in arguments.submit(reach, payloads):
                if as_json and not arguments.each:
                    print_json({"task_id": ids[0]})
                else:
                    bar.write("\n".join(to_json({"task_id": id}, indent=0) if as_json else id for id in ids))
                bar.advance(len(ids))
