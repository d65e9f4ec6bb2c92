"""Makes a reason fit to go to an outside service.

A reason often quotes an exception, whose words can hold a key or a part of the call's input.
"""

import asyncio
import os
import re
from json import dumps

from msgspec import DecodeError, json

from reach_core import Notice
from reach_core.extend import Host, keys, texts_in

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
    if notice.kind not in ("review", "failed"):  # the engine has written all of it
        return notice.reason
    [request] = await host.store.pick([(keys.call(notice.message_id or ""), keys.REQUEST)])
    return await asyncio.to_thread(_mask, notice.reason, request)  # a large input takes seconds


def _mask(reason: str, request: bytes | None) -> str:
    of_environment = [value for name, value in os.environ.items() if re.fullmatch(_SECRET_NAME, name, re.IGNORECASE)]
    for text in (*of_environment, *_texts_of_input(request)):
        if len(text) >= _SHORTEST:
            reason = _mask_quotes_of(text, reason)
    for pattern in _SECRETS:
        reason = pattern.sub(lambda match: match.groupdict().get("kept", "") + _MASK, reason)
    return reason


def _mask_quotes_of(text: str, reason: str) -> str:
    """A message often quotes only the start of a long text, and with the escapes of Python or of JSON."""
    spellings = {text, repr(text)[1:-1], dumps(text)[1:-1], dumps(text, ensure_ascii=False)[1:-1]}
    kept = []
    while starts := [reason.find(each[:_OPENING]) for each in spellings if each[:_OPENING] in reason]:
        before, rest = reason[: min(starts)], reason[min(starts) :]
        quoted = max(len(os.path.commonprefix([rest, each])) for each in spellings)  # noqa: RUF071 (these are no paths)
        kept.append(before)
        reason = rest[quoted:]
    return _MASK.join([*kept, reason])


def _texts_of_input(request: bytes | None) -> list[str]:
    """Longest first. There are none if the call has been deleted, or cannot be read."""
    try:
        return sorted(set(texts_in(json.decode(request)["payload"])), key=len, reverse=True) if request else []
    except DecodeError:
        return []
