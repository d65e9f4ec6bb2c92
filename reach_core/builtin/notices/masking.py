"""Makes a reason fit to go to an outside service.

A reason often quotes an exception, whose words can hold a key or a part of the call's input.
"""

import os
import re
from collections.abc import Iterator

from msgspec import DecodeError, json

from reach_core import Notice
from reach_core.extend import Host, keys

_MASK = "…"
_SHORTEST = 6  # anything shorter is as likely to be an ordinary word
_OPENING = 20
_SECRET_NAME = r"[\w-]*(?:key|token|secret|passw(?:or)?d|credentials?|authorization)"
_SECRETS = [
    re.compile(r"(?<=://)[^/\s]+(?=@)"),  # a URL's user and password
    re.compile(r"(?P<kept>://[^/?\s'\"]+[/?])[^\s'\"]+"),  # its path and query
    re.compile(rf"(?P<kept>\b{_SECRET_NAME}['\"]?(?:=|: )['\"]?(?:Bearer |Basic )?)[^\s'\",]+", re.IGNORECASE),
    re.compile(r"\b(?=[\w-]*[0-9])(?=[\w-]*[A-Za-z])[\w-]{28,}", re.ASCII),  # longer than a call's id
]


async def masked_reason(host: Host, notice: Notice) -> str:
    reason = notice.reason
    if notice.kind not in ("review", "failed"):  # the engine has written all of it
        return reason
    of_environment = [value for name, value in os.environ.items() if re.fullmatch(_SECRET_NAME, name, re.IGNORECASE)]
    for text in (*of_environment, *await _texts_of_input(host, notice)):
        if len(text) >= _SHORTEST:
            reason = _mask_quotes_of(text, reason)
    for pattern in _SECRETS:
        reason = pattern.sub(lambda match: match.groupdict().get("kept", "") + _MASK, reason)
    return reason


def _mask_quotes_of(text: str, reason: str) -> str:
    """A message often quotes only the start of a long text."""
    before, opening, after = reason.partition(text[:_OPENING])
    if not opening:
        return reason
    quoted = os.path.commonprefix([opening + after, text])  # noqa: RUF071 (these are no paths)
    return before + _MASK + _mask_quotes_of(text, after[len(quoted) - len(opening) :])


async def _texts_of_input(host: Host, notice: Notice) -> list[str]:
    """Longest first. There are none if the call has been deleted, or cannot be read."""
    [request] = await host.store.pick([(keys.call(notice.message_id or ""), keys.REQUEST)])
    try:
        return sorted(set(_texts_in(json.decode(request)["payload"])), key=len, reverse=True) if request else []
    except DecodeError:
        return []


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)
