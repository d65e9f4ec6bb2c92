"""What the commands print of a batch."""

from reach_batch.batches import Batch
from reach_batch.status import Status, first_problems, read_status
from reach_core import Reach
from reach_core.cli import Column, print_fields, print_json, print_table, say

_COLUMNS = (
    Column("name", elastic=True),
    Column("agent", elastic=True, spare=1),
    Column("state"),
    *(Column(title, right=True) for title in ("rows", "completed", "failed", "in review")),
    Column("spent", spare=2),
    Column("started", spare=3),
)


def show_list(statuses: list[Status], *, as_json: bool) -> None:
    statuses = sorted(statuses, key=lambda each: each.created_at, reverse=True)
    if as_json:
        print_json(statuses)
    elif statuses:
        print_table(_COLUMNS, list(map(_listed, statuses)))
    else:
        say("There are no batches.")


async def show_batch(reach: Reach, found: Batch, *, as_json: bool) -> Status:
    found = await found.reread()
    shown = await read_status(reach, found)
    if as_json:
        print_json(shown)
        return shown
    problems = await first_problems(reach, found) if shown.failed or shown.in_review else []
    print_fields(
        {
            "batch": shown.name,
            "agent": shown.agent,
            "state": shown.state,
            "rows": f"{shown.rows:,}: {shown.tally()}",
            "spent": shown.spending(),
            "problems": "\n".join(problems),
            "next": "\n".join(_ways_on(shown)),
        }
    )
    return shown


def _ways_on(shown: Status) -> list[str]:
    ways = []
    if shown.state == "paused":
        caps = [
            option for option, cap in (("--max-cost X", shown.max_cost), ("--max-tokens N", shown.max_tokens)) if cap
        ]
        ways.append(f"reach batch resume {shown.name} {' '.join(caps)}")
    elif shown.state != "cancelled" and (shown.failed or shown.in_review):
        ways.append(f"reach batch retry {shown.name}")
        if shown.in_review:
            ways.append("reach review list")
    return [*ways, f"reach batch export {shown.name} --output FILE"] if shown.completed else ways


def _listed(each: Status) -> list[str]:
    counts = (f"{number:,}" for number in (each.rows, each.completed, each.failed, each.in_review))
    return [each.name, each.agent, each.state, *counts, each.spending(), f"{each.created_at:%Y-%m-%d %H:%M}"]
