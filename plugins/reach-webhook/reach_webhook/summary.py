"""What a chat message says about one notice or a thousand, in text that can neither mention nor link."""

import re
from collections import defaultdict
from dataclasses import dataclass

from reach_core import Notice

_MOST_ITEMS = 5
_REASON_BYTES = 1000
_HEADLINES = {
    "review": "needs review",
    "question": "question",
    "approval": "needs approval",
    "failed": "task failed",
    "stalled": "stalled",
    "unread": "signal left unread",
}
# Two of the services have no escapes, so markup becomes characters that only look like it.
_LOOKALIKES = str.maketrans("<>[]@&", "＜＞［］＠＆")


@dataclass(frozen=True)
class Item:
    text: str
    url: str | None = None
    command: str = ""
    """Set when there is no link."""


@dataclass(frozen=True)
class Summary:
    title: str
    items: list[Item]

    @property
    def link(self) -> str | None:
        """The link, if the summary is one item that has one."""
        return self.items[0].url if len(self.items) == 1 else None

    def as_text(self, most_bytes: int) -> str:
        """Shortens the descriptions, and never a link or a command, which would be useless in part."""
        actions = [f"\n{item.url or item.command}" if item.url or item.command else "" for item in self.items]
        bytes_left = most_bytes - len("".join([self.title, *actions]).encode())
        bytes_each = bytes_left // len(self.items) - len("\n\n")
        lines = [clip(item.text, bytes_each) + action for item, action in zip(self.items, actions, strict=True)]
        return "\n\n".join([self.title, *lines])


def summarise(keyword: str, notices: list[Notice]) -> Summary:
    """A few notices each get an item. More are counted by agent and kind, with the first of each as an example."""
    if len(notices) == 1:
        return Summary(f"{keyword}: {_HEADLINES[notices[0].kind]}", [_item(notices[0], "")])
    title = f"{keyword}: {len(notices):,} notices"
    if len(notices) <= _MOST_ITEMS:
        return Summary(title, [_item(notice, f" ({_HEADLINES[notice.kind]})") for notice in notices])
    groups = defaultdict[tuple[str, str], list[Notice]](list)
    for notice in notices:
        groups[notice.agent, notice.kind].append(notice)
    largest = sorted(groups.values(), key=len, reverse=True)[: _MOST_ITEMS - 1]
    items = [_item(group[0], f" ({_HEADLINES[group[0].kind]} ×{len(group):,})") for group in largest]
    rest = len(notices) - sum(map(len, largest))
    listing = Item(f"{rest:,} more. To see all:" if rest else "To see all:", command="reach review list; reach tasks")
    return Summary(title, [*items, listing])


def clip(text: str, most_bytes: int) -> str:
    data = text.encode()
    if len(data) <= most_bytes:
        return text
    kept = data[: max(0, most_bytes - len("…".encode()))]
    return kept.decode(errors="ignore") + "…"  # the cut may have split a character


def _item(notice: Notice, label: str) -> Item:
    text = f"{notice.agent.translate(_LOOKALIKES)}{label}: {clip(_without_markup(notice.reason), _REASON_BYTES)}"
    return Item(text, notice.url, "" if notice.url else notice.command)


def _without_markup(text: str) -> str:
    """One line in which nothing can mention or link. Chat clients link any text that looks like an address."""
    line = "".join(filter(str.isprintable, " ".join(text.split()))).translate(_LOOKALIKES)
    line = re.sub(r":(?=[/\\])", "\N{FULLWIDTH COLON}", line)  # as in http://
    return re.sub(r"\.(?=[^\s.])", "\N{ONE DOT LEADER}", line)  # as in example.com
