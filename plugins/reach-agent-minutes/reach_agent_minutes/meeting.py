"""What the agents pass to each other. Field descriptions are part of what the model is told."""

import datetime
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _Model(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Topic(_Model):
    title: Text
    discussion: Text = Field(description="What was said, in a few sentences")
    quote: str = Field(default="", description="Always: a sentence on this topic, copied word for word")
    decisions: list[Text] = Field(description="For each, the sentences that record it, copied word for word")


class Meeting(_Model):
    title: Text
    date: datetime.date | None = Field(description="Null unless the minutes give day, month and year")
    date_quote: str = Field(default="", description="The date of the meeting, copied word for word; empty if none")
    attendees: list[Text] = Field(description="Those who were there, spelled as in the minutes")
    topics: list[Topic]


class Action(_Model):
    task: Text
    owners: list[Text] = Field(description="Spelled as in the minutes; empty if nobody took it")
    due: str | None = Field(description="In the words of the minutes; null if none was set")
    quote: str = Field(default="", description="Always: the stretch with task, owners and due date, word for word")


class Actions(_Model):
    actions: list[Action]


class Passage(_Model):
    """`source` is a path inside the folder of documents, and `line` is where the passage starts."""

    source: str
    line: int
    text: str


class Material(_Model):
    meeting: Meeting
    actions: list[Action]
    passages: list[Passage]


class Note(_Model):
    text: Text = Field(description="The sentences of the passage that a reader should know, copied word for word")
    passage: int = Field(description="The number of that passage")


class Draft(_Model):
    summary: Text = Field(description="One paragraph for someone who was not there")
    background: list[Note] = Field(description="Only from passages that bear on the meeting; may be empty")


class DailyReport(_Model):
    title: str
    date: datetime.date | None
    markdown: str
    actions: list[Action]
    pushed_to: list[str] = Field(default_factory=list)

    def __str__(self) -> str:
        return self.markdown.rstrip()
