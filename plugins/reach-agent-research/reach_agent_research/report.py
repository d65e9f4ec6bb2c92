"""What the agents pass to each other, and the report they end with."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]

_MARKUP = re.compile(
    r"""
      (?P<citation> \[S[S\d, ]+\] (?![(:]) )   # stays as it is, unless what follows would make it a link
    | [\\\[\]<]
    | ^ (?P<indent>[ \t]*) (?: [#=] | -(?=-|$) | [-*+](?=[ ]+S\d) )
    """,
    re.VERBOSE | re.MULTILINE,
)


class _Model(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Plan(_Model):
    questions: list[Text] = Field(min_length=1)


class Question(_Model):
    request: str
    question: str


class Source(_Model):
    """A result of the search or a tool. Text cites it by its number, as in `[S1]`; each question counts from 1."""

    number: int
    label: str


class Notes(Question):
    """`sources` are those that the notes cite. `recalled` is true if they cite none."""

    notes: str
    sources: list[Source] = Field(default_factory=list)
    recalled: bool = False


class Section(_Model):
    question: str
    summary: str
    sources: list[Source] = Field(default_factory=list)
    recalled: bool = False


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
        blocks = [f"# {_heading(self.title)}", *self._warnings(), _inert(self.answer)]
        for section in self.sections:
            blocks += f"## {_heading(section.question)}", _inert(section.summary)
            if section.recalled:
                blocks.append("No sources: the model recalled this.")
            if section.sources:
                blocks.append("\n".join(f"- S{each.number}: {_heading(each.label)}" for each in section.sources))
        for question in self.unanswered:
            blocks += f"## {_heading(question)}", "Not answered: its research failed."
        return "\n\n".join(blocks)

    def _warnings(self) -> Iterator[str]:
        recalled, count = sum(section.recalled for section in self.sections), len(self.sections)
        if recalled:
            part = "this report" if recalled == count else f"{recalled} of the {count} answers below"
            yield f"**No sources stand behind {part}: the model only recalled, and may be wrong.**"


def _heading(text: str) -> str:
    return _inert(" ".join(text.split()))


def _inert(text: str) -> str:
    """Markdown in which a model's words cannot be a link, an image, HTML, a heading or a line in a list of sources."""
    return _MARKUP.sub(lambda match: match["citation"] or f"{match['indent'] or ''}\\{match[0][-1]}", text.strip())
