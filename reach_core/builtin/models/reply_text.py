"""Finding the JSON in a reply, and mending its punctuation.

The usual damage is a quote that the model did not escape. It ends a string early, and the rest of that string then
looks like further items, a comment or prose. So a repair is made only where it cannot be such a rest.
"""

import json
import re
from collections.abc import Iterator

_TAG = r"(?:think|thinking|thought|reasoning)"
_LEADING_REASONING = re.compile(rf"\s*<({_TAG})>.*?(?:</\1>|\Z)", re.DOTALL | re.IGNORECASE)
_ANY_TAG = re.compile(rf"<(?P<closing>/?){_TAG}>", re.IGNORECASE)
_UNOPENED_END = re.compile(r"(?<![ `'\"])</think>|</think>(?=\n)")  # and not a sentence that mentions the tag

# Where JSON starts in prose. A "{name}" or a citation such as "[1]" in mid-sentence does not count.
_START = re.compile(
    r"""
      \{ (?= \s*+ (?: ["'}/] | \w++\s*+: | \Z ) )                          # an object
    | \[ (?= \s*+ ["{] )                                                   # an array of strings or objects
    | (?! ^ [ \t]*+ \[ [ \d]*+ \] :? [ \t]++ \S )                          # (not a checkbox or a footnote's number)
      (?:^|:) [ \t]*+ \[ (?= \s*+ (?: [-\d'\[\]] | true | false | \Z ) )   # any array that starts a line or a value
    """,
    re.MULTILINE | re.VERBOSE,
)
_TOKEN = re.compile(
    r"""
      (?P<string>  "(?:[^"\\]++|\\.)*+"? | '(?:[^'\\]++|\\.)*+'? )
    | (?P<comment> //[^\n]*+ | /\*.*?(?:\*/|\Z) )
    | (?P<mark>    [][{}:,] )
    | (?P<word>    [^][{}:,"\s]++ )
    """,
    re.DOTALL | re.VERBOSE,
)
_END_OF_A_STRING = re.compile(r"""["']\s*+(?:[]}]|,\s*+["']\w++["']\s*+:)""")
_NEXT_ITEM = re.compile(r"""\s*+,\s*+["']""")
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_REQUOTED = {"\\'": "'", '"': '\\"'}
_NOT_JSON = "the reply is not valid JSON; check its quotes, backslashes, commas and brackets"

# JSON reads the start of \frac or \times as a control character. Tabs and line breaks are common in real text, so
# they count only where the letters after them spell a command, and a short one only where it stands as in a formula.
_SHORT_COMMAND = r"\\(?:to|top|tan|tau|text|tt|tag|ne|neg|ni|nu|not)(?![a-zA-Z])"
_LONE_BACKSLASH = re.compile(
    rf"""
      \\[bfr][a-zA-Z]
    | \\t (?: imes | heta | ilde | frac | binom | anh | riangle[a-z]* | herefore | hinspace
            | ext(?:bf|it|rm|tt|sf|sc|style|color|width|degree|superscript|subscript) ) (?![a-zA-Z])
    | \\n (?: abla | eq | otin | leq | geq | mid | exists | ewline | ewcommand | ewpage | oindent | onumber
            | subseteq | parallel | rightarrow | leftarrow | ormalsize | olimits ) (?![a-zA-Z])
    | [ "$=(^_+*/] {_SHORT_COMMAND}
    | {_SHORT_COMMAND} [{{($^_]
    | \$ [^$"\\]*+ {_SHORT_COMMAND} [^$"\\]*+ \$
    | \b[C-H]:\\[nt][a-z]                                                  # a Windows path
    """,
    re.VERBOSE,
)


class Unusable(ValueError):
    """The reply holds no answer. The message is sent back to the model and stored, so it quotes no values."""


def after_reasoning(text: str) -> str:
    start = 0
    while block := _LEADING_REASONING.match(text, start):
        start = block.end()
    return text[start:]


def after_unopened_reasoning(text: str) -> str:
    """Some servers put the opening tag in the prompt, so that the reply has only the closing one."""
    end = _UNOPENED_END.search(text)
    return text[end.end() :] if end and "<think>" not in text[: end.start()] else text


def is_json(text: str) -> bool:
    try:
        json.loads(text, parse_constant=int)  # int() refuses NaN and Infinity, which JSON does not have
    except (ValueError, RecursionError):
        return False
    return True


def check_backslashes(document: str) -> None:
    """Refuse JSON that is valid only by accident, as LaTeX with single backslashes is."""
    if _LONE_BACKSLASH.search(document.replace("\\\\", "#")):
        raise Unusable(
            "a backslash in a string would be read as a control character; write each backslash twice, "
            "and a control character that you do mean as \\u and four digits"
        )


def candidates(text: str) -> list[str]:
    """The outermost objects and arrays that follow the last piece of reasoning."""
    spans = list(_spans(text))
    tags = [tag for start, end in _gaps(spans, len(text)) for tag in _ANY_TAG.finditer(text, start, end)]
    if tags and not tags[-1]["closing"]:
        raise Unusable("the reply ends inside its reasoning")
    if spans and spans[-1][1] > len(text):  # a draft in the reasoning may be left open; the answer may not
        _, closed, rest = text[spans[-1][0] :].rpartition("</think>\n")
        if not closed:
            raise Unusable("the JSON is cut off, or a quote or bracket is not closed")
        return candidates(rest)
    answers = [(start, end) for start, end in spans if not tags or start >= tags[-1].end()]
    if answers:
        prose_after = [text[start:end] for start, end in _gaps(spans, len(text)) if start >= answers[0][1]]
        if any(map(_is_rest_of_json, prose_after)):
            raise Unusable(_NOT_JSON)
    return [text[start:end] for start, end in answers]


def repair(candidate: str) -> str:
    """Valid JSON with the same brackets, keys and values."""
    if is_json(candidate):
        return candidate
    tokens = _without_comments(candidate)
    pieces = [tokens[0][0]]
    for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        is_key = after[0] == ":"
        if token[0] == "," and after[0] in ("]", "}") and _ends_value(before):
            continue
        starts_line = "\n" in candidate[before.end() : token.start()]
        if (is_key and starts_line and _ends_value(before)) or before[0] + token[0] in ("}{", "]["):
            pieces.append(",")
        pieces.append(_in_json_spelling(token, is_key))
    repaired = " ".join([*pieces, tokens[-1][0]])
    if not is_json(repaired):
        raise Unusable(_NOT_JSON)
    return repaired


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each outermost value starts and ends. One that never closes ends past the text."""
    end = 0
    while end < len(text) and (opening := _START.search(text, end)):
        start, end, depth = opening.end() - 1, len(text) + 1, 0
        for token in _TOKEN.finditer(text, start):
            if token[0] in ("{", "["):
                depth += 1
            elif token[0] in ("}", "]"):
                depth -= 1
            if depth == 0:
                end = token.end()
                break
        yield start, end


def _gaps(spans: list[tuple[int, int]], length: int) -> Iterator[tuple[int, int]]:
    position = 0
    for start, end in spans:
        yield position, start
        position = end
    yield position, length


def _is_rest_of_json(prose: str) -> bool:
    """Whether the value before this text may have been closed too early."""
    closes_more = prose.count("}") > prose.count("{") or prose.count("]") > prose.count("[")
    return closes_more or bool(_NEXT_ITEM.match(prose) or _END_OF_A_STRING.search(prose))


def _without_comments(candidate: str) -> list[re.Match[str]]:
    tokens, last_quote = [], '"'
    for token in _TOKEN.finditer(candidate):
        if token["string"]:
            last_quote = token[0][0]
        if not token["comment"]:
            tokens.append(token)
        elif last_quote in token[0]:  # as in "<a href="//example.org">"
            raise Unusable(_NOT_JSON)
    return tokens


def _ends_value(token: re.Match[str]) -> bool:
    return token[0] not in ("{", "[", ":", ",")


def _in_json_spelling(token: re.Match[str], is_key: bool) -> str:
    text = token[0]
    if token["word"]:  # only a key may go without quotes, or "..." and <name> would become values
        return json.dumps(text) if is_key and re.fullmatch(r"[\w$-]+", text) else _PYTHON_WORDS.get(text, text)
    if text.startswith("'"):
        text = '"' + re.sub(r'\\.|"', lambda part: _REQUOTED.get(part[0], part[0]), text[1:-1]) + '"'
    return re.sub(r"\\.|[\x00-\x1f]", _escaped, text, flags=re.DOTALL)


def _escaped(part: re.Match[str]) -> str:
    """A raw line break or tab is what it seems, so it gets the spelling that cannot be taken for LaTeX."""
    return part[0] if part[0].startswith("\\") else f"\\u{ord(part[0]):04x}"
