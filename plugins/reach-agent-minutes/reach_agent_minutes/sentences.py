"""Where the sentences of minutes end, and which line introduces a list. Minutes often leave out the full stop."""

import re

_END = re.compile(
    r"""
      [。！？]+ [”’」）]*
    | (?<!\b[A-Z]) (?<!\b[DM]r) (?<!\bMs) (?<!\bMrs) [.!?] ["”’)]* (?=[ ]+[^\sa-z\d])
    | \n (?![ \t]*[a-z](?!\))) | (?<=[.!?\n]) \n   # a small letter continues a wrapped line, but not as in a)
    """,
    re.VERBOSE,
)
_OPEN_ENDED_LINE = re.compile(r"(?:\b(?:not|never|to|that|if|unless|whether|until|and|or|of|the)|[,，不未])[ \t]*\n")
_LIST_MARK = re.compile(
    r"""
    [ \t]* (?:
          (?: [-*+–—] | \d+[.)] | [a-z]\) ) [ \t]+
        | (?: [•·●○◦▪■\uf0a7\uf0b7] | \d+[、）] | [(（]\d\d?[)）] ) [ \t]*   # U+F0A7 and U+F0B7 are Word's bullets
        | (?: - | \d+[.．)] ) (?=[^\W\d])   # typed without a space, and not as in -5 or 1.5
    )
    """,
    re.VERBOSE,
)
_UNDERLINE = re.compile(r"[-=]{3,}\s*$")
_STATEMENT = re.compile(r"[:：]|[.!?。！？][\W_]*$")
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
        if not _UNDERLINE.match(line):
            return _label(line) if is_item or _is_heading(line) else ""
    return ""


def unmarked(text: str) -> str:
    """One line, without the mark of a list item, a heading or a quotation before it."""
    text = " ".join(text.split()).removeprefix("> ")
    mark = _LIST_MARK.match(text) or _HEADING_MARK.match(text)
    return text[mark.end() :] if mark else text


def _starts_block(text: str, position: int) -> bool:
    return text.startswith(("\n", "#"), position) or bool(_LIST_MARK.match(text, position))


def _is_heading(line: str) -> bool:
    """A heading that is copied from a word processor has no mark. It only lacks a sentence's punctuation."""
    return bool(_HEADING_MARK.match(line)) or _ends_in_colon(line) or not _STATEMENT.search(line)


def _ends_in_colon(line: str) -> bool:
    return line.rstrip(" \t*_").endswith((":", "："))


def _label(line: str) -> str:
    return unmarked(line).strip(" *_:：")


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
