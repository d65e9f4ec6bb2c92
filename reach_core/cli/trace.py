"""`reach trace`."""

import click

from reach_core.cli.commands import asynchronous, json_option, read_config
from reach_core.cli.output import print_json, say, stdout, write
from reach_core.cli.table import lay_out, width_of
from reach_core.cli.tree import COLUMNS, TROUBLE, Tree, summary
from reach_core.client.reach import Reach
from reach_core.client.trace import Trace
from reach_core.protocol.codes import Code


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
    lines = lay_out(COLUMNS, list(tree.rows()), width)
    write("\n".join([summary(found, width), "", *lines]), styled=True)
    if width and (legend := _legend(found, tree, lines[0])):
        say("\n".join(["", *legend]))
    return None


def _legend(trace: Trace, tree: Tree, header: str) -> list[str]:
    causes = [call for call in trace.calls if call.state in TROUBLE and call.history[-1].code != Code.CHILD_FAILED]
    lines = {
        "*  on the critical path": tree.critical,
        "→  handed over by the call before": any(call.predecessor for call in trace.calls),
        "×  folded, with the longest times; --all unfolds": tree.folded,
        "A wider window or a pipe shows every column.": COLUMNS[-1].title not in header,
    }
    return [line for line, applies in lines.items() if applies] + [f"reach show {c.message_id}" for c in causes[:1]]
