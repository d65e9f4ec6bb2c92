"""Reasons that may go to an outside service.

A call's reason often quotes an exception or a provider, whose words can hold a payload, or a URL with a key in it.
Nothing can tell which do. So a reason is passed on only if its code shows that the engine wrote all of it.
"""

from msgspec import DecodeError, json

from reach_core import Call, Code, Notice
from reach_core.extend import Host, keys

_QUOTING_NOTHING = {Code.BUDGET, Code.EXPIRED, Code.LATE, Code.MAX_TURNS, Code.PROTOCOL, Code.TIMEOUT, Code.WORKER_LOST}
_NAMING_AN_EXCEPTION = {Code.BUG, Code.EXHAUSTED, Code.UNDONE}
_CAUSES: dict[str, str] = {
    Code.BUG: "it raised an exception that no retry would mend",
    Code.CHILD_FAILED: "a child failed or was discarded",
    Code.EXHAUSTED: "its retries are used up",
    Code.FAILURE: "it raised Failure",
    Code.INTERRUPTED: "it was cut off, and is not repeatable",
    Code.INVALID: "a value does not fit its type, or is past a limit",
    Code.MODEL_ACCESS: "its model is missing, or the provider refuses the key or the account",
    Code.PLUGIN: "a plugin needs a person",
    Code.REPLAY: "its replay does not match its journal",
    Code.UNDONE: "it failed, and then cleaned up",
}


async def reason_without_quotes(host: Host, notice: Notice) -> str:
    """The notice's reason, or else its cause in general words and where to read the rest."""
    if notice.kind not in ("review", "failed") or not notice.message_id:
        return notice.reason
    code = await _code_of(host, notice.message_id, notice.reason)
    if code in _QUOTING_NOTHING:
        return notice.reason
    cause = _CAUSES.get(code, "it cannot go on")
    exception, colon, _ = notice.reason.partition(": ")
    if code in _NAMING_AN_EXCEPTION and colon and exception.isidentifier():
        cause += f" ({exception})"
    return f"{cause}; `reach show {notice.message_id}` says why"


async def _code_of(host: Host, message_id: str, reason: str) -> str:
    """That of the call's move with this reason. It is empty if the call has been deleted, or cannot be read."""
    [stored] = await host.store.pick([(keys.call(message_id), keys.CALL)])
    try:
        moves = json.decode(stored, type=Call).history if stored else []
    except DecodeError:
        return ""
    return next((move.code for move in reversed(moves) if move.reason == reason), "")
