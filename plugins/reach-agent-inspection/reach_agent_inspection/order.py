"""Which of two tickets is the earlier one. Trackers often export the newest first, so the file's order comes last."""

import re
from collections.abc import Iterator
from datetime import datetime

from reach_agent_inspection.tickets import Ticket

_NUMBERED = re.compile(r"(.*\D)?\d+")


def chronological(tickets: list[Ticket]) -> list[int]:
    """Positions from the earliest ticket on: by date and then id. The undated follow, by id if that is a counter."""
    dated: dict[int, datetime] = {number: each.created for number, each in enumerate(tickets) if each.created}
    undated = [number for number in range(len(tickets)) if number not in dated]

    def by_id(number: int) -> tuple[int, str]:
        return len(tickets[number].id), tickets[number].id

    if _are_counted([tickets[number] for number in undated]):
        undated.sort(key=by_id)
    return sorted(dated, key=lambda number: (dated[number], by_id(number))) + undated


def notes_on_order(tickets: list[Ticket]) -> Iterator[str]:
    """What a reader of the report must know about tickets that lack an id or a date."""
    if unnamed := sum(not ticket.id for ticket in tickets):
        yield f"No id on {unnamed:,} of {len(tickets):,}: such a ticket is named by its place, as in #1."
    if undated := [ticket for ticket in tickets if not ticket.created]:
        basis = "the numbers in their ids" if _are_counted(undated) else "the order in which they were given"
        others = ", and count as later than the rest" if len(undated) < len(tickets) else ""
        yield f"No date on {len(undated):,} of {len(tickets):,}: such tickets go by {basis}{others}."


def _are_counted(tickets: list[Ticket]) -> bool:
    """Whether the ids differ only in a final number, as OPS-9 and OPS-12 do."""
    ids = [_NUMBERED.fullmatch(ticket.id) for ticket in tickets]
    return all(ids) and len({match[1] for match in ids if match}) == 1
