"""What the agents pass to each other, and the report they end with."""

import re
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _Model(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Plan(_Model):
    questions: list[Text] = Field(min_length=1)


class Question(_Model):
    request: str
    question: str


class Notes(Question):
    notes: str


class Section(_Model):
    question: str
    summary: str


class Findings(_Model):
    """`unanswered` holds the questions whose research failed or was discarded."""

    request: str
    sections: list[Section]
    unanswered: list[str]


class Conclusion(_Model):
    title: Text
    answer: Text = Field(description="The answer to the request, in a few paragraphs of plain text")


class Report(Findings, Conclusion):
    def __str__(self) -> str:
        blocks = [f"# {_heading(self.title)}", _inert(self.answer)]
        for section in self.sections:
            blocks += f"## {_heading(section.question)}", _inert(section.summary)
        for question in self.unanswered:
            blocks += f"## {_heading(question)}", "Not answered: its research failed."
        return "\n\n".join(blocks)


def _heading(text: str) -> str:
    return _inert(" ".join(text.split()))


def _inert(text: str) -> str:
    """Markdown in which a model's words cannot be a link, an image or HTML."""
    return re.sub(r"[\\\[\]<]", r"\\\g<0>", text.strip())
