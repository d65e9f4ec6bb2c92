"""The results of a search and of tools as sources, and the check that a model cites no others."""

import json
import re
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from reach_agent_research.report import Source
from reach_core import History, ToolCall
from reach_core.extend import texts_in

LABEL_KEYS = ("title", "url", "source", "path")
LABEL_CHARACTERS = 200

# [S1] and [S1, S2]; and a bare [1], as models often write, unless it is an index as in `items[1]`.
_CITATION = re.compile(r"[\[【]S\d[S\d,，、; -]{0,60}[\]】]|(?<![A-Za-z\d_\]])\[\d{1,3}\]")
_LINK = re.compile(r"(?:https?://|www\.)[\w./:%?#&=+~@,;!$-]+", re.ASCII | re.IGNORECASE)


class Found(NamedTuple):
    """One source."""

    label: str
    """What tells a reader which it is."""
    content: Any
    """What the model is shown, as plain JSON."""


def from_search(result: object) -> list[Found]:
    items = _split(TypeAdapter(Any).dump_python(result, mode="json"))
    return [Found(_own_name(item) or _first_words(item), item) for item in items]


def from_tools(history: History) -> list[Found]:
    """What the tools returned, each thing once. An error or a denial is no source."""
    calls: dict[str, ToolCall] = {}
    found: dict[str, Found] = {}
    for message in history:
        calls |= {call.id: call for call in message.tool_calls}
        if message.role == "tool" and not message.is_error:
            for item in _split(_parsed(message.text)):
                source = _from_call(calls[message.tool_call_id], item)
                found.setdefault(json.dumps(source.content), source)
    return list(found.values())


def _from_call(call: ToolCall, item: Any) -> Found:
    """A result that does not name itself, such as a file's text, is known by the call that returned it."""
    if name := _own_name(item):
        return Found(name, item)
    asked = f"{call.name} {_first_words(_parsed(call.arguments or '{}'))}"
    return Found(f"{asked}: {_first_words(item)}", {"from": asked, "result": item})


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _split(result: Any) -> list[Any]:
    """An item for each source. MCP servers wrap whatever is no object as `{"result": ...}`."""
    if isinstance(result, dict) and result.keys() == {"result"}:
        result = result["result"]
    if isinstance(result, dict) and isinstance(result.get("results"), list):
        result = result["results"]
    items = result if isinstance(result, list) else [result]
    return [item for item in items if item not in (None, "", [], {})]


def _own_name(item: Any) -> str:
    if not isinstance(item, dict) or not (names := [str(item[key]) for key in LABEL_KEYS if item.get(key)]):
        return ""
    return ", ".join([*names, f"line {item['line']}"] if item.get("line") else names)


def _first_words(item: Any) -> str:
    text = item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)
    return text if len(text) <= LABEL_CHARACTERS else f"{text[:LABEL_CHARACTERS]}…"


def cited(text: str, sources: list[Source]) -> list[Source]:
    numbers = _numbers(text)
    return [source for source in sources if source.number in numbers]


def require_given(text: str, *, sources: list[Source], material: Any) -> None:
    """Refuse a citation of anything but these sources, and a link that is not in the material that the model got."""
    if unknown := _numbers(text) - {source.number for source in sources}:
        raise ValueError(f"there is no source {min(unknown)} to cite here: remove that citation")
    require_given_links(text, material)


def require_given_links(text: str, material: Any) -> None:
    if invented := _links(text) - {link for each in texts_in(material) for link in _links(each)}:
        raise ValueError(f"{min(invented)} is not in what you were given: remove that link")


def _numbers(text: str) -> set[int]:
    return {int(number) for citation in _CITATION.findall(text) for number in re.findall(r"\d+", citation)}


def _links(text: str) -> set[str]:
    return {link.rstrip("./:?,;!") for link in _LINK.findall(text)}
