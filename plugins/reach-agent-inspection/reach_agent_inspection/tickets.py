"""What the checks receive and what they answer."""

import unicodedata
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

Part = Literal["title", "body"]
PARTS: tuple[Part, ...] = ("title", "body")
NEAREST = 3
"""How many neighbours a ticket is given."""


def _tidy(text: str) -> str:
    """Remove what differs between programs that save the same text.

    Each agent that gets a ticket does this again. That must change nothing, or the positions of secrets would shift.
    """
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").strip()


def _with_zone(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Text = Annotated[str, AfterValidator(_tidy)]


class Data(BaseModel):
    """Builds its validator on first use, since every `reach run` imports these classes and few use them."""

    model_config = ConfigDict(defer_build=True)


class Ticket(Data):
    """A ticket without an `id` is known by its place in the list: `#1`, `#2` and so on."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, hide_input_in_errors=True)

    id: Text = ""
    title: Text
    body: Text = ""
    created: Annotated[datetime, AfterValidator(_with_zone)] | None = None


def _absent(value: object) -> bool:
    return value is None


class Finding(Data):
    """One reason to hold a ticket back. `message` never holds a secret."""

    rule: str
    message: str
    part: Part | None = Field(default=None, exclude_if=_absent)
    spans: list[tuple[int, int]] | None = Field(default=None, exclude_if=_absent)
    """Where secrets start and end in that part, in characters."""
    similar_to: str | None = Field(default=None, exclude_if=_absent)
    score: float | None = Field(default=None, exclude_if=_absent)


Answer = list[Finding] | str
"""What a check found in one ticket, or why it could not look."""


class Neighbour(Data):
    """An earlier ticket with shared wording. `score` is 1 for the same text."""

    id: str
    score: float


class Shortlist(Data):
    """A ticket and its neighbours. Those that only the history has are `remembered`, by id."""

    ticket: Ticket
    earlier: list[Ticket]
    remembered: list[str]


def labels(tickets: list[Ticket]) -> list[str]:
    """The name that a report gives each ticket."""
    return [ticket.id or f"#{number}" for number, ticket in enumerate(tickets, 1)]
