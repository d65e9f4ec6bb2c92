"""Finding the JSON in a reply, and mending its punctuation.

The usual damage is a quote that the model did not escape. It ends a string early, and the rest of that string then
looks like further items, a comment or prose. So a repair is made only where it cannot be such a rest.
"""

import json
import re
from collections.abc import Iterator

_TAG = r"(?:think|thinking|thought|reasoning)"
_LEADING_REASONING = re.compile(rf"\s*<({_TAG})>.*?(?:</\1>|\Z)", re.DOTALL | re.IGNORECASE)

# A tag in code or in quotes is only mentioned, so these are matched too, to be passed over.
_TAG_OR_QUOTATION = re.compile(
    rf"""
      (?P<tag> <(?P<closing>/)?{_TAG}> )
    | ^ [ \t]*+ (?P<fence> `{{3,}}+ (?![^\n`]*+`) | ~{{3,}}+ ) .*? (?: ^ [ \t]*+ (?P=fence) [`~]*+ | \Z )
    | (?P<triple> ["]{{3}} | [']{{3}} | [`]{{3}} ) .*? (?: (?P=triple) | \Z )
    | `` [^`\n]*+ `` | ` [^`\n]*+ `
    | (?<![\w\\]) " (?: [^"\\\n] | \\. )*+ "
    | (?<![\w\\]) ' (?: [^'\\\n] | \\. )*+ ' (?!\w)
    """,
    re.DOTALL | re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_END_OF_REASONING = "</think>"

# Where JSON starts in prose. A "{name}", a citation or a checkbox does not count, nor does "{}" in a sentence.
_START = re.compile(
    r"""
      \{ (?= \s*+ (?: ["'/] | \w++\s*+: | \Z ) )                  # an object with a key
    | \[ (?= \s*+ ["{] )                                          # an array of strings or objects
    | (?: ^ | : | ```(?:json)? ) [ \t]*+                          # and only at the start of a line or a value:
      (?: \[ (?! [\s\d]*+ \] ) (?= \s*+ (?: [-\d'\[] | true | false | \Z ) )    # any other array
        | [{\[] (?= [\s\d]*+ [}\]] [ \t\r.`]*+ $ )                # {}, [] or [1], if it ends the line too
      )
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


class Unusable(ValueError):
    """The reply holds no answer. The message is sent back to the model and stored, so it quotes no values."""


def after_reasoning(text: str) -> str:
    start = 0
    while block := _LEADING_REASONING.match(text, start):
        start = block.end()
    return text[start:]


def after_unopened_reasoning(text: str) -> str:
    """Some servers put the opening tag in the prompt, so that the reply has only the closing one."""
    tag = next((tag for tag in _tags(text) if tag[0] in ("<think>", _END_OF_REASONING)), None)
    if not tag or not tag["closing"] or text.endswith((" ", "\t"), 0, tag.start()):  # after a space it is a word
        return text
    return text[tag.end() :]


def is_json(text: str) -> bool:
    try:
        json.loads(text, parse_constant=int)  # int() refuses NaN and Infinity, which JSON does not have
    except (ValueError, RecursionError):
        return False
    return True


def candidates(text: str) -> list[str]:
    """The outermost objects and arrays that follow the last piece of reasoning."""
    spans = list(_spans(text))
    gaps = list(_gaps(spans, len(text)))
    tags = list(_tags(_only_gaps(text, gaps)))
    if tags and not tags[-1]["closing"]:
        raise Unusable("the reply ends inside its reasoning")
    if spans and spans[-1][1] > len(text):
        raise Unusable("the JSON is cut off, or a quote or bracket is not closed")
    answers = [(start, end) for start, end in spans if not tags or start >= tags[-1].end()]
    if answers:
        prose_after = [text[start:end] for start, end in gaps if start >= answers[0][1]]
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


def _tags(text: str) -> Iterator[re.Match[str]]:
    """The reasoning tags that the text uses, and does not just quote."""
    return (match for match in _TAG_OR_QUOTATION.finditer(text) if match["tag"])


def _only_gaps(text: str, gaps: list[tuple[int, int]]) -> str:
    """The text with its JSON blanked out, so that the quotes in it do not pair with those of the prose."""
    pieces, position = [], 0
    for start, end in gaps:
        pieces += [" " * (start - position), text[start:end]]
        position = end
    return "".join(pieces)


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each outermost value starts and ends. One that never closes ends past the text."""
    end = 0
    while end < len(text) and (opening := _START.search(text, end)):
        start, end, depth = opening.end() - 1, len(text) + 1, 0
        for token in _TOKEN.finditer(text, start):
            if text.startswith(f"\n{_END_OF_REASONING}", token.start() - 1):  # a draft may be left open
                end = token.start() - 1
                break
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
