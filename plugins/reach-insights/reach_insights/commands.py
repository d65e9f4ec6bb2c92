"""`reach stats`, `reach compare` and `reach doctor`."""

from datetime import datetime

import click

from reach_core.cli import (
    Time,
    asynchronous,
    json_option,
    load_config,
    open_reach,
    print_json,
    reserve_stdout,
    terminal,
)
from reach_insights.comparison import compare_versions
from reach_insights.doctor import examine
from reach_insights.stats import read_stats
from reach_insights.views.comparison import show_comparison
from reach_insights.views.findings import show_finding
from reach_insights.views.stats import show_stats

_since_option = click.option(
    "--since", type=Time(), help="A time, a date, or an age such as 15m, 2h or 7d. Default: all that is retained."
)


@click.command()
@_since_option
@click.option("--agent", metavar="NAME", help="Only this agent or pipeline.")
@json_option
@asynchronous
async def stats(since: datetime | None, agent: str | None, as_json: bool) -> None:
    """Show success, latency, tokens and backlogs, over all workers."""
    reserve_stdout()
    async with open_reach() as reach:
        found = await read_stats(reach, since=since, agent=agent, timeline=as_json)
    if as_json:
        print_json(found)
    else:
        show_stats(terminal(), found, since)


@click.command()
@click.argument("agent")
@click.argument("before", required=False)
@click.argument("after", required=False)
@_since_option
@json_option
@asynchronous
async def compare(agent: str, before: str | None, after: str | None, since: datetime | None, as_json: bool) -> None:
    """Show what changed between two versions of AGENT, and how success, latency and tokens moved.

    It does not look at outputs. AFTER is by default the version that had calls last, and BEFORE the one before it.
    """
    reserve_stdout()
    async with open_reach() as reach:
        found = await compare_versions(reach, agent, before=before, after=after, since=since)
    if as_json:
        print_json(found)
    else:
        show_comparison(terminal(), found)


@click.command()
@click.option("--skip-models", is_flag=True, help="Send no request to any model.")
@click.option(
    "--watch",
    type=click.IntRange(0, 3600),
    default=5,
    show_default=True,
    metavar="SECONDS",
    help="How long to watch the queues, if they hold work.",
)
@json_option
@asynchronous
async def doctor(skip_models: bool, watch: int, as_json: bool) -> None:
    """Check the configuration, plugins, storage, queues and models, and say what to do.

    To check its key, each model is asked for one word. The exit code is 2 if the configuration has a
    problem, 1 if anything else has, and 0 with only warnings.
    """
    reserve_stdout()
    findings = []
    async for finding in examine(load_config, ask_models=not skip_models, watch=watch):
        findings.append(finding)
        if not as_json:
            show_finding(terminal(), finding)
    if as_json:
        print_json(findings)
    if failed := {finding.check for finding in findings if finding.level == "problem"}:
        raise click.exceptions.Exit(2 if "configuration" in failed else 1)
