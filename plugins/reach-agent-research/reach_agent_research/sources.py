"""The results of a search as sources, and the check that a model cites no others."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pydantic import TypeAdapter

from reach_agent_research.report import Source

LABEL_KEYS = ("title", "url", "source", "path")
LABEL_CHARACTERS = 200

# [S1] and [S1, S2]; and a bare [1], as models often write, unless it is an index as in `items[1]`.
_CITATION = re.compile(r"[\[【]S\d[S\d,，、; -]{0,60}[\]】]|(?<![A-Za-z\d_\]])\[\d{1,3}\]")
_LINK = re.compile(r"(?:https?://|www\.)[\w./:%?#&=+~@,;!$-]+", re.ASCII | re.IGNORECASE)


def split_results(result: object) -> list[Any]:
    """What the search agent returned, as plain JSON values, one for each source."""
    plain = TypeAdapter(Any).dump_python(result, mode="json")
    if isinstance(plain, dict) and isinstance(plain.get("results"), list):
        plain = plain["results"]
    return [each for each in (plain if isinstance(plain, list) else [plain]) if each]


def label(result: Any) -> str:
    """What tells a reader which result this is."""
    if isinstance(result, dict) and (names := [str(result[key]) for key in LABEL_KEYS if result.get(key)]):
        return ", ".join([*names, f"line {result['line']}"] if result.get("line") else names)
    text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    return text if len(text) <= LABEL_CHARACTERS else f"{text[:LABEL_CHARACTERS]}…"


def cited(text: str, sources: list[Source]) -> list[Source]:
    numbers = _numbers(text)
    return [source for source in sources if source.number in numbers]


def require_given(text: str, *, sources: list[Source], material: Any) -> None:
    """Refuse a citation of anything but these sources, and a link that is not in the material that the model got."""
    if unknown := _numbers(text) - {source.number for source in sources}:
        raise ValueError(f"there is no source {min(unknown)} to cite here: remove that citation")
    if invented := _links(text) - {link for each in _strings(material) for link in _links(each)}:
        raise ValueError(f"{min(invented)} is not in what you were given: remove that link")


def _numbers(text: str) -> set[int]:
    return {int(number) for citation in _CITATION.findall(text) for number in re.findall(r"\d+", citation)}


def _links(text: str) -> set[str]:
    return {link.rstrip("./:?,;!") for link in _LINK.findall(text)}


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
