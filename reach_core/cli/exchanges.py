"""A call's exchanges with its model: as a table for `reach trace`, and in full for `reach show`."""

from collections.abc import Iterator

from reach_core.cli.output import count, duration
from reach_core.cli.table import Column, Note, Row
from reach_core.cli.tree import tokens
from reach_core.client.exchanges import Exchange, Turn
from reach_core.protocol.events import ToolUse

COLUMNS = (
    Column("turn", right=True),
    Column("who", elastic=True),
    Column("said", elastic=True),
    Column("time", right=True, spare=1),
    Column("tokens", right=True, spare=2),
    Column("message id", spare=3),
)
_LATEST_ROWS = 60
_LONGEST_CELL = 60


def rows(exchanges: list[Exchange], *, fold: bool) -> list[Row]:
    found: list[Row] = []
    for exchange in exchanges:
        found.append(["", "user", _brief(_with_files(exchange.user_prompt, exchange.files)), "", "", ""])
        for number, turn in enumerate(exchange.turns, 1):
            said = "(no reply)" if turn.text is None else _brief(turn.text)
            found.append([str(number), "model", said, _time(turn.duration), tokens(turn.usage), ""])
            found += map(_tool_row, turn.tools)
    if fold and len(found) > _LATEST_ROWS:
        return [Note(f"{count(len(found) - _LATEST_ROWS, 'earlier row')}; --all unfolds"), *found[-_LATEST_ROWS:]]
    return found


def sections(title: str, exchange: Exchange) -> Iterator[tuple[str, str]]:
    """Titles and texts."""
    facts = [f"tools: {', '.join(tool.name for tool in exchange.tools) or 'none'}"]
    if exchange.earlier_messages:
        facts.append(f"after {count(exchange.earlier_messages, 'message')} of history")
    yield title, " · ".join(facts)
    yield f"{title}: system prompt", exchange.system_prompt
    yield f"{title}: user prompt", _with_files(exchange.user_prompt, exchange.files)
    for number, turn in enumerate(exchange.turns, 1):
        yield from _turn_sections(f"turn {number}", turn)


def _turn_sections(title: str, turn: Turn) -> Iterator[tuple[str, str]]:
    for request in turn.requests:
        if request.error:
            yield f"{title}: {request.outcome} request", "\n".join(filter(None, (request.error, request.text)))
    model = turn.requests[-1].provider_model if turn.requests else ""
    said = "(no reply)" if turn.text is None else turn.text or f"(calls {count(len(turn.tools), 'tool')})"
    yield _heading(title, model, _time(turn.duration), tokens(turn.usage), None), said
    for use in turn.tools:
        yield _heading(title, use.name, _time(use.duration), tokens(use.usage), use.message_id), use.arguments
        yield f"{title} · {use.name}: {'error' if use.is_error else 'result'}", _result(use)


def _heading(title: str, name: str, time: str, spent: str, message_id: str | None) -> str:
    return " · ".join(filter(None, (title, name, time, spent and f"{spent} tokens in/out", message_id)))


def _tool_row(use: ToolUse) -> Row:
    said = f"{_brief(use.arguments)} {'✗' if use.is_error else '→'} {_brief(_result(use))}"
    return ["", _brief(use.name), said, _time(use.duration), tokens(use.usage), use.message_id or ""]


def _result(use: ToolUse) -> str:
    return "(no result)" if use.result is None else use.result


def _with_files(text: str, names: list[str]) -> str:
    return " ".join([*(f"[{name}]" for name in names), text])


def _time(seconds: float | None) -> str:
    return duration(seconds) if seconds else ""


def _brief(text: str) -> str:
    return text if len(text) <= _LONGEST_CELL else f"{text[: _LONGEST_CELL - 1]}…"
