"""`reach trace`."""

import click

from reach_core.cli.commands import asynchronous, json_option, read_config
from reach_core.cli.exchanges import COLUMNS as TURN_COLUMNS
from reach_core.cli.exchanges import rows as turn_rows
from reach_core.cli.output import print_json, say, stdout, write
from reach_core.cli.table import lay_out, width_of
from reach_core.cli.tree import COLUMNS, TROUBLE, Tree, summary
from reach_core.client.exchanges import Exchange
from reach_core.client.reach import Reach
from reach_core.client.trace import Trace
from reach_core.protocol.codes import Code
from reach_core.protocol.records import Call
from reach_core.protocol.usage import NO_USAGE


@click.command()
@click.argument("task_id", metavar="ID")
@click.option("--all", "unfolded", is_flag=True, help="Give every call and turn its own row.")
@json_option
@asynchronous
async def trace(task_id: str, unfolded: bool, as_json: bool) -> None:
    """Draw a task's tree of calls, with their states, attempts, times and tokens, and their models' turns."""
    async with Reach(config=read_config()) as reach:
        found = await reach.task(task_id).trace()
        if as_json:
            return print_json(found.as_json() | {"exchanges": await _exchanges_of(reach, found.calls)})
        tree, width = Tree(found.calls, fold=not unfolded), width_of(stdout())
        lines = lay_out(COLUMNS, list(tree.rows()), width)
        said = await _exchanges_of(reach, tree.shown)
    for call in tree.shown:
        if call.message_id in said:
            lines += "", f"{call.agent} · {call.message_id}"
            lines += lay_out(TURN_COLUMNS, turn_rows(said[call.message_id], fold=not unfolded), width)
    write("\n".join([summary(found, width), "", *lines]), styled=True)
    if width and (legend := _legend(found, tree, lines[0])):
        say("\n".join(["", *legend]))
    return None


async def _exchanges_of(reach: Reach, calls: list[Call]) -> dict[str, list[Exchange]]:
    """By message id, for those calls that have any."""
    asked = [call.message_id for call in calls if call.model_time or call.in_flight or call.usage != NO_USAGE]
    return {id: found for id in asked if (found := await reach.exchanges(id))}


def _legend(trace: Trace, tree: Tree, header: str) -> list[str]:
    causes = [call for call in trace.calls if call.state in TROUBLE and call.history[-1].code != Code.CHILD_FAILED]
    lines = {
        "*  on the critical path": tree.critical,
        "→  handed over by the call before": any(call.predecessor for call in trace.calls),
        "×  folded, with the longest times; --all unfolds": tree.folded,
        "A wider window or a pipe shows every column.": COLUMNS[-1].title not in header,
    }
    return [line for line, applies in lines.items() if applies] + [f"reach show {c.message_id}" for c in causes[:1]]
