"""`reach trace`."""

import click

from reach_core.cli.commands import asynchronous, json_option, read_config
from reach_core.cli.output import count, duration, print_json, say, stdout, write
from reach_core.cli.table import lay_out, paint, width_of
from reach_core.cli.tree import COLUMNS, Tree, tokens
from reach_core.client.reach import Reach
from reach_core.client.trace import Trace
from reach_core.protocol.states import ENDED


@click.command()
@click.argument("task_id", metavar="ID")
@click.option("--all", "unfolded", is_flag=True, help="Give every call its own row.")
@json_option
@asynchronous
async def trace(task_id: str, unfolded: bool, as_json: bool) -> None:
    """Draw a task's tree of calls, with their states, attempts, times and tokens."""
    async with Reach(config=read_config()) as reach:
        found = await reach.task(task_id).trace()
    if as_json:
        return print_json(found.as_json())
    tree, width = Tree(found.calls, fold=not unfolded), width_of(stdout())
    write("\n".join([summary(found, width), "", *lay_out(COLUMNS, list(tree.rows()), width)]), styled=True)
    legend = ["* critical path"] * bool(tree.critical) + ["→ handoff"] * any(call.predecessor for call in found.calls)
    legend += ["×N folded: longest times, all tokens (--all unfolds)"] * tree.folded
    if width and legend:
        say("\n" + "   ".join(legend))
    return None


def summary(trace: Trace, width: int | None) -> str:
    first, usage = trace.calls[0], trace.usage
    parts = [first.called, paint(trace.state, width), count(len(trace.calls), "call")]
    if trace.state in ENDED:
        parts.append(duration(max(call.history[-1].at for call in trace.calls) - first.created_at))
    if spent := tokens(usage):
        parts.append("tokens unknown" if spent == "?" else f"{spent} tokens in/out")
    if usage.cost is not None:
        parts.append(f"cost {usage.cost:,.4f}")
    return " · ".join(parts)
