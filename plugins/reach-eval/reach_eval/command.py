"""`reach eval`."""

import logging
from datetime import datetime
from functools import partial
from math import inf
from pathlib import Path
from typing import Any

import click
import structlog
from rich.progress import Progress

from reach_core import Config, Reach, UsageError
from reach_core.cli import (
    Column,
    Intake,
    Stop,
    Time,
    json_option,
    load_config,
    print_json,
    print_table,
    printable,
    serves,
    started,
    stdout,
    terminal,
    unless,
)
from reach_eval import case_files, cases, page, wording
from reach_eval.cases import Case
from reach_eval.evaluation import Evaluation
from reach_eval.report import Report
from reach_eval.runner import Options

_SAMPLE = 200
_MOST_STOPS = 10
_NOT_PASSED, _INTERRUPTED = 1, 130
_new_file = click.Path(dir_okay=False, writable=True, path_type=Path)


def _positive(text: str) -> float:
    """Unlike `click.FloatRange`, this refuses "nan", which as a cap would hold nothing."""
    if not 0 < float(text) < inf:
        raise ValueError(f"{text} is not a number above 0")
    return float(text)


@click.command()
@click.argument("agent")
@click.option("--since", type=Time(), help="A time, a date, or an age such as 2h or 1d. Default: all that is retained.")
@click.option(
    "--sample", "size", type=click.IntRange(1), metavar="N", help=f"Default: {_SAMPLE} calls, or all of --cases."
)
@click.option("--against", metavar="VERSION", help="Only the calls of this version.")
@click.option(
    "--cases",
    "source",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Inputs with expected results, in place of recorded calls.",
)
@click.option("--save", type=_new_file, help="Keep the sample as a file for --cases.")
@click.option("--model", metavar="NAME", help="Ask this [models.X] in place of the agents' own.")
@click.option("--judge", metavar="AGENT", help="Have this agent score each output.")
@click.option("--allow", "allowed", multiple=True, metavar="NAME", help="Let this agent, step or resource really run.")
@click.option("--max-cost", type=_positive, metavar="X", help="A cap on the whole evaluation, with its judge.")
@click.option("--max-tokens", type=click.IntRange(1), metavar="N", help="The same, in tokens.")
@click.option("--concurrency", type=click.IntRange(1), default=8, show_default=True, metavar="N", help="Cases at once.")
@click.option("--timeout", type=_positive, default=600, show_default=True, metavar="SECONDS", help="For each case.")
@click.option("--html", type=_new_file, help="Write a page of the differences.")
@click.option("--fail-if-worse", is_flag=True, help="Exit with 1 if it is worse, or a case was stopped or not judged.")
@json_option
@serves
async def evaluate(
    agent: str,
    since: datetime | None,
    size: int | None,
    against: str | None,
    source: Path | None,
    save: Path | None,
    html: Path | None,
    fail_if_worse: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Run today's AGENT on its recorded inputs, and compare the results.

    Models are asked anew. Steps, children, signals and people's answers come from the recording, and any other effect
    stops its case. Nothing is written to the store.
    """
    if source and (since or against):
        raise UsageError("--since and --against choose recorded calls, so they do not go with --cases")
    _check_files(source, save, html)
    async with Reach(config=_quiet_config()) as live:
        evaluation, stop = Evaluation(live, agent, Options(**options)), Stop()
        started()

        async def work() -> Report:
            if source:
                chosen = case_files.read(source, await Intake.of(live, agent), evaluation.result_type)
                chosen = cases.choose(chosen, size or len(chosen))
            elif not (chosen := await cases.sample(live, evaluation.target, size or _SAMPLE, since, against)):
                raise UsageError(f"no such call of {agent} has ended: run it first, widen the choice, or give --cases")
            if save:
                case_files.save(save, chosen)
            return await _with_progress(evaluation, chosen)

        if not (report := await unless(stop.drain, work())):
            raise click.exceptions.Exit(_INTERRUPTED)
    if as_json:
        print_json(report)
    else:
        _show(report)
    if html:
        html.write_text(page.render(report), encoding="utf-8")
    if fail_if_worse and not report.passes:
        raise click.exceptions.Exit(_NOT_PASSED)


def _check_files(source: Path | None, *written: Path | None) -> None:
    """Before anything is spent."""
    paths = [path.resolve() for path in (source, *written) if path]
    if len(set(paths)) < len(paths):
        raise UsageError("--cases, --save and --html each need a file of their own")
    for path in filter(None, written):
        if not path.parent.is_dir():
            raise UsageError(f"cannot write {path}: there is no folder {path.parent}")


def _quiet_config() -> Config:
    """The worker's warnings are about calls that will be gone in a moment, and the report says the same."""
    config = load_config(quiet=True)
    if "log_level" not in config.model_fields_set:
        structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    return config


async def _with_progress(evaluation: Evaluation, chosen: list[Case]) -> Report:
    console = terminal(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        return await evaluation.run(chosen, partial(progress.advance, progress.add_task("Running", total=len(chosen))))


def _show(report: Report) -> None:
    def show(*lines: str) -> None:
        click.echo(printable("\n".join(lines)), file=stdout())

    show(f"{report.agent}: {report.verdict}. {report.reason}", "")
    if rows := wording.measure_rows(report):
        first, *figures, last = wording.HEADERS
        print_table([Column(first), *(Column(title, right=True) for title in figures), Column(last)], rows)
        show("")
    show(*wording.facts(report), *map(wording.stop_line, report.stopped[:_MOST_STOPS]))
    if rest := report.stopped[_MOST_STOPS:]:
        show(f"{sum(stop.cases for stop in rest):,} stopped for other reasons, which --json and --html show.")
