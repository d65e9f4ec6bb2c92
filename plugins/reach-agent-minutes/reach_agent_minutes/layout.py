"""The report as Markdown. Decisions, actions and sources are laid out here, so the writing model cannot drop one."""

import re
from collections.abc import Iterator

from reach_agent_minutes.meeting import Draft, Material

_HEADINGS = {
    "Attendees": "参会人",
    "Summary": "概要",
    "Decisions": "决议",
    "Action items": "待办事项",
    "Background": "背景",
    "unassigned": "未指派",
}


def lay_out(material: Material, draft: Draft) -> str:
    return "\n\n".join(_blocks(material, draft)) + "\n"


def _blocks(material: Material, draft: Draft) -> Iterator[str]:
    meeting = material.meeting
    chinese = len(re.findall("[\u3400-\u9fff]", draft.summary)) > len(re.findall("[A-Za-z]+", draft.summary))
    words = _HEADINGS if chinese else {heading: heading for heading in _HEADINGS}
    yield f"# {_inert(meeting.title)}" + (f" ({meeting.date})" if meeting.date else "")
    if meeting.attendees:
        yield f"{words['Attendees']}: {_inert(', '.join(meeting.attendees))}"
    yield f"## {words['Summary']}\n\n{_inert(draft.summary)}"
    cited = [(note.text, material.passages[note.passage - 1]) for note in draft.background]
    lists = {
        "Decisions": [f"{topic.title}: {decision}" for topic in meeting.topics for decision in topic.decisions],
        "Action items": [
            f"{', '.join(action.owners) or words['unassigned']}: {action.task}"
            + (f" ({action.due})" if action.due else "")
            for action in material.actions
        ],
        "Background": [f"{text} ({passage.source}:{passage.line})" for text, passage in cited],
    }
    for heading, items in lists.items():
        if items:
            yield f"## {words[heading]}\n\n" + "\n".join(f"- {_inert(item)}" for item in items)


def _inert(text: str) -> str:
    """One line in which nothing is a link, an image, HTML or a heading."""
    return re.sub(r"[\\`*\[\]<]|^[#>~+-]", r"\\\g<0>", " ".join(text.split()))
