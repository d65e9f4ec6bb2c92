"""Is the title well formed, and is the body complete? No message quotes the ticket, which may hold a secret."""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from reach_agent_inspection.settings import BodyRules, TitleRules
from reach_agent_inspection.text import CONTROL, fold, gist, length
from reach_agent_inspection.tickets import Finding, Ticket

_SHOUT = re.compile(r"[!?！？]{2}")
_NOT_PROSE = re.compile(
    r"""
      !\[[^\]\n]{0,200}\]\([^)\s]{0,500}\)             # a Markdown image
    | ![^!\n]{1,200}\.(?:png|jpe?g|gif)[^!\n]{0,60}!   # a Jira image
    | \[[~^][^\]\n]{1,200}\]                           # a Jira mention or attachment
    | \{(?:code|noformat|quote|panel|color)[^}\n]{0,100}\}
    | </?(?:p|br|div|span|img|a|b|i)\b[^>\n]{0,500}> | &nbsp;
    | https?://[!-~]+
    """,
    re.VERBOSE | re.IGNORECASE,
)


def check_title(ticket: Ticket, rules: TitleRules) -> Iterator[Finding]:
    title, size = ticket.title, length(ticket.title)
    if not title:
        yield Finding(rule="missing", message="there is no title")
        return
    if _holds_only(gist(title), rules.vague_words):
        yield Finding(rule="vague", message="does not say what the ticket is about")
    elif size < rules.min_length:
        yield Finding(rule="too_short", message=f"too short: length {size}, at least {rules.min_length} needed")
    if size > rules.max_length:
        yield Finding(rule="too_long", message=f"too long: length {size}, at most {rules.max_length} allowed")
    if CONTROL.search(title):
        yield Finding(rule="control_character", message="holds a line break or a control character")
    if _SHOUT.search(title) or (title.isupper() and len(re.findall(r"\b[A-Z]{2,}\b", title)) > 3 and title.isascii()):
        yield Finding(rule="shouting", message="is all capitals, or repeats ! or ?")
    if rules.pattern and not rules.pattern.search(title):
        yield Finding(rule="pattern", message=f"does not match {rules.pattern.pattern}")


def check_body(ticket: Ticket, rules: BodyRules) -> Iterator[Finding]:
    if not ticket.body:
        yield Finding(rule="missing", message="there is no body")
        return
    prose = " ".join(_NOT_PROSE.sub(" ", ticket.body).split())
    size, words = length(prose), gist(prose)
    if not words:
        yield Finding(rule="no_text", message="holds only links, attachments or punctuation")
    elif _holds_only(words, rules.placeholders):
        yield Finding(rule="placeholder", message="is only a placeholder")
    elif words == gist(ticket.title):
        yield Finding(rule="repeats_title", message="only repeats the title")
    elif size < rules.min_length:
        yield Finding(rule="too_short", message=f"too short: length {size}, at least {rules.min_length} needed")
    for section in _unfilled(ticket.body, rules.sections):
        yield Finding(rule="section", message=f'the section "{section}" is missing or empty')


def _holds_only(words: str, phrases: tuple[str, ...]) -> bool:
    return not _any_phrase(phrases).sub("", words).strip()


@cache
def _any_phrase(phrases: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{_alternatives(map(gist, phrases))})\b")


def _alternatives(phrases: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(phrases, key=len, reverse=True)))


def _unfilled(body: str, sections: tuple[str, ...]) -> list[str]:
    """The sections with no heading, or with nothing under it. A section's other names are separated by `|`."""
    if not sections:
        return []
    names = {fold(name): section for section in sections for name in section.split("|")}
    either = _alternatives(names)
    # A heading begins a line, after any markup or numbering, or else is followed by a colon.
    heading = rf"^(?:h\d\.)?[\W\d_]{{0,8}}?({either})(?![a-z])|(?<![a-z])({either})(?= ?[:】])"
    _, *parts = re.split(heading, "\n".join(map(fold, body.splitlines())), flags=re.MULTILINE)
    triples = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    filled = {names[leading or inline] for leading, inline, content in triples if gist(content)}
    return [section for section in sections if section not in filled]
