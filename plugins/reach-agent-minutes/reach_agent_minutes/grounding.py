"""Holds what a model extracted to its source.

Each function returns the items with their quotes widened to the source's own sentences, or raises a `ValueError` that
goes back to the model.
"""

from reach_agent_minutes.dates import spells
from reach_agent_minutes.meeting import Action, Actions, Draft, Meeting, Passage
from reach_agent_minutes.quotes import Source, mentions


def ground_meeting(meeting: Meeting, text: str) -> Meeting:
    minutes = Source(text, "the minutes")
    for name in meeting.attendees:
        if not mentions(text, name):
            raise ValueError(f"the minutes do not name {name!r}: spell attendees as they do, or leave this one out")
    if meeting.date and not (mentions(text, meeting.date_quote) and spells(meeting.date_quote, meeting.date)):
        raise ValueError(
            f"date_quote is not a quote of the minutes with the day, month and year of {meeting.date}:"
            " mend either, or give no date"
        )
    topics = [
        topic.model_copy(
            update={
                "quote": minutes.sentences(topic.quote).text,
                "decisions": list(dict.fromkeys(minutes.sentences(each).text for each in topic.decisions)),
            }
        )
        for topic in meeting.topics
    ]
    return meeting.model_copy(update={"topics": topics})


def ground_actions(answer: Actions, text: str) -> list[Action]:
    minutes = Source(text, "the minutes")
    actions = [each.model_copy(update={"quote": minutes.sentences(each.quote).text}) for each in answer.actions]
    for action in actions:
        for detail in filter(None, [*action.owners, action.due]):
            if not mentions(action.quote, detail):
                raise ValueError(
                    f"the quote for {action.task!r} does not say {detail!r}: spell owners and due dates as the minutes"
                    " do and quote enough to show them, or leave them out"
                )
    return actions


def ground_background(draft: Draft, passages: list[Passage]) -> list[Passage]:
    """The quoted sentences, each with the line on which it starts."""
    cited = []
    for note in draft.background:
        if not 1 <= note.passage <= len(passages):
            raise ValueError(f"there is no passage {note.passage}: cite one that was given, or drop the note")
        passage = passages[note.passage - 1]
        excerpt = Source(passage.text, f"passage {note.passage}").sentences(note.text)
        cited.append(Passage(source=passage.source, line=passage.line + excerpt.lines_above, text=excerpt.text))
    return cited
