"""Where the sentences of minutes end, and which line introduces a list. Minutes often leave out the full stop."""

import re

_END = re.compile(
    r"""
      [。！？]+ [”’」）]*
    | (?<!\b[A-Z]) (?<!\b[DM]r) (?<!\bMs) (?<!\bMrs) [.!?] ["”’)]* (?=[ ]+[^\sa-z\d])
    | \n (?![ \t]*[a-z]) | (?<=[.!?\n]) \n   # a small letter continues a wrapped line
    """,
    re.VERBOSE,
)
_OPEN_ENDED_LINE = re.compile(r"(?:\b(?:not|never|to|that|if|unless|whether|until|and|or|of|the)|[,，不未])[ \t]*\n")
_LIST_MARK = re.compile(r"[ \t]*(?:(?:[-*+•]|\d+[.)])[ \t]+|\d+、)")
_HEADING_MARK = re.compile(r"#+ +")


def breaks(text: str) -> list[int]:
    """The positions between sentences, with the text's start and end."""
    wrapped = {line.end() for line in _OPEN_ENDED_LINE.finditer(text) if not _starts_block(text, line.end())}
    return [0, *(end.end() for end in _END.finditer(text) if end.end() not in wrapped), len(text)]


def lead_in(text: str, position: int) -> str:
    """What introduces the line at this position, as `Rejected:` does the list below it. Empty if nothing does."""
    line_start = text.rfind("\n", 0, position) + 1
    above = text[:line_start].splitlines()
    if not (mark := _LIST_MARK.match(text, line_start)):
        return _label(above[-1]) if above and _ends_in_colon(above[-1]) else ""
    depth = _indent(mark[0])
    for line in filter(str.strip, reversed(above)):
        is_item = _LIST_MARK.match(line)
        if _indent(line) > depth or (is_item and _indent(line) == depth):  # an earlier part of the same list
            continue
        return _label(line) if is_item or _HEADING_MARK.match(line) or _ends_in_colon(line) else ""
    return ""


def unmarked(text: str) -> str:
    """One line, without the mark of a list item, a heading or a quotation before it."""
    text = " ".join(text.split()).removeprefix("> ")
    mark = _LIST_MARK.match(text) or _HEADING_MARK.match(text)
    return text[mark.end() :] if mark else text


def _starts_block(text: str, position: int) -> bool:
    return text.startswith(("\n", "#"), position) or bool(_LIST_MARK.match(text, position))


def _ends_in_colon(line: str) -> bool:
    return line.rstrip(" \t*_").endswith((":", "："))


def _label(line: str) -> str:
    return unmarked(line).strip(" *_:：")


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
