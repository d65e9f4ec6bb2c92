"""The report as Markdown. Decisions, actions and sources are laid out here, so the writing model cannot drop one."""

import re
from collections.abc import Iterator

from reach_agent_minutes.meeting import Action, Material, Passage

_HEADINGS = {
    "Attendees": "参会人",
    "Summary": "概要",
    "Decisions": "决议",
    "Action items": "待办事项",
    "Background": "背景",
    "unassigned": "未指派",
}


def lay_out(material: Material, summary: str, background: list[Passage]) -> str:
    return "\n\n".join(_blocks(material, summary, background)) + "\n"


def _blocks(material: Material, summary: str, background: list[Passage]) -> Iterator[str]:
    meeting = material.meeting
    chinese = len(re.findall("[\u3400-\u9fff]", summary)) > len(re.findall("[A-Za-z]+", summary))
    words = _HEADINGS if chinese else {heading: heading for heading in _HEADINGS}
    yield f"# {_inert(meeting.title)}" + (f" ({meeting.date})" if meeting.date else "")
    if meeting.attendees:
        yield f"{words['Attendees']}: {_inert(', '.join(meeting.attendees))}"
    yield f"## {words['Summary']}\n\n{_inert(summary)}"
    lists = {
        "Decisions": [_inert(f"{topic.title}: {each}") for topic in meeting.topics for each in topic.decisions],
        "Action items": [_action(action, words["unassigned"]) for action in material.actions],
        "Background": [_inert(f"{passage.text} ({passage.source}:{passage.line})") for passage in background],
    }
    for heading, items in lists.items():
        if items:
            yield f"## {words[heading]}\n\n" + "\n".join(f"- {item}" for item in items)


def _action(action: Action, nobody: str) -> str:
    due = f" ({action.due})" if action.due else ""
    line = _inert(f"{', '.join(action.owners) or nobody}: {action.task}{due}")
    return f"{line}\n  > {_inert(action.quote)}" if action.quote else line


def _inert(text: str) -> str:
    """One line in which nothing is a link, an image, HTML or a heading."""
    return re.sub(r"[\\`*\[\]<]|^[#>~+-]", r"\\\g<0>", " ".join(text.split()))
