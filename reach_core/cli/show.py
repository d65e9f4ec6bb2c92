"""`reach show`."""

from collections.abc import Iterator
from textwrap import indent

import click
from msgspec import Raw, json, structs

from reach_core.cli.commands import asynchronous, json_option, read_config
from reach_core.cli.exchanges import sections as exchange_sections
from reach_core.cli.output import clock, duration, print_json, printable, stdout, to_json, write
from reach_core.cli.table import paint, print_fields, width_of
from reach_core.cli.tree import tokens
from reach_core.client.exchanges import Exchange
from reach_core.client.reach import Reach
from reach_core.client.trace import CallDetail, Trace
from reach_core.protocol.records import Call, ModelAttempt

_LONGEST = 2000


@click.command()
@click.argument("message_id", metavar="ID")
@click.option("--full", is_flag=True, help=f"Do not cut texts at {_LONGEST:,} characters.")
@json_option
@asynchronous
async def show(message_id: str, full: bool, as_json: bool) -> None:
    """Open one call: its input and result, its prompts and answers, its exceptions, and what people did to it.

    ID is a message id, as `reach trace` shows them. A task's id is that of its first call.
    """
    async with Reach(config=read_config()) as reach:
        detail, exchanges = await reach.call(message_id), await reach.exchanges(message_id)
    call = detail.call
    if as_json:
        [record] = Trace(task_id=call.task_id, state=call.state, usage=call.usage, calls=[call]).as_json()["calls"]
        print_json(structs.asdict(detail) | {"call": record, "exchanges": exchanges})
        return
    print_fields(_fields(call))
    width = width_of(stdout())
    for title, text in _sections(detail, exchanges):
        body = indent(printable(text if full else _shorten(text)), "  ")
        write(f"\n{paint(printable(title), width, dim=True)}\n{body}", styled=True)


def _fields(call: Call) -> dict[str, str | None]:
    times = {"queue": call.queue_time, "own": call.own_time, "model": call.model_time, "waiting": call.wait_time}
    return {
        "call": call.message_id,
        "task": call.task_id,
        "parent": call.parent_message_id,
        "handed from": call.predecessor,
        "handed to": call.successor,
        "agent": call.agent + (f", version {call.version}" if call.version else ""),
        "state": call.state,
        "reason": call.history[-1].reason,
        "lane": call.lane,
        "attempts": str(call.attempts),
        "created": clock(call.created_at),
        "time": ", ".join(f"{name} {duration(time)}" for name, time in times.items() if time),
        "tokens in/out": tokens(call.usage),
    }


def _sections(detail: CallDetail, exchanges: list[Exchange]) -> Iterator[tuple[str, str]]:
    call = detail.call
    yield "input", _payload(detail.request.payload)
    if call.answer_schema:
        yield "the answer must fit", to_json(call.answer_schema)
    if detail.reply and detail.reply.intent == "response":
        yield "handed on" if call.successor else "result", _payload(detail.reply.payload)
    for number, exchange in enumerate(exchanges, 1):
        yield from exchange_sections(f"exchange {number}", exchange)
    turns = {turn.id for exchange in exchanges for turn in exchange.turns}
    for number, attempt in enumerate(detail.model_attempts, 1):
        if attempt.turn not in turns:
            yield from _model_sections(f"model request {number}", attempt)
    for remark in detail.remarks:
        yield f"{remark.target} at {clock(remark.at)}", remark.text
    for traceback in detail.tracebacks:
        yield f"exception at {clock(traceback.at)}", traceback.text
    for action in detail.actions:
        changes = f"before: {to_json(action.before, indent=0)}\nafter:  {to_json(action.after, indent=0)}"
        yield f"{action.action} by {action.by} at {clock(action.at)}", changes
    moves = [
        f"{'+' + duration(move.at - call.created_at):>9}  {move.state:13}  {move.reason or move.code}".rstrip()
        for move in call.history
    ]
    yield "history", "\n".join(moves)


def _model_sections(title: str, attempt: ModelAttempt) -> Iterator[tuple[str, str]]:
    spent = tokens(attempt.usage)
    facts = [attempt.model, attempt.provider_model, attempt.outcome, attempt.finish_reason]
    facts += [duration(attempt.duration), spent and f"{spent} tokens in/out"]
    yield title, " · ".join(filter(None, facts))
    parts = {
        "sent": to_json(attempt.sent, indent=0) if attempt.sent else "",
        "system prompt": attempt.system_prompt,
        "user prompt": attempt.user_prompt,
        "answer": attempt.text,
        "error": attempt.error,
    }
    yield from ((f"{title}: {name}", text) for name, text in parts.items() if text)


def _payload(raw: Raw) -> str:
    """JSON, so that it can be edited and given to `--payload`."""
    return json.format(bytes(raw), indent=2).decode()


def _shorten(text: str) -> str:
    """Keep both ends: a traceback's cause is at the bottom."""
    if len(text) <= _LONGEST:
        return text
    half = _LONGEST // 2
    return f"{text[:half]}\n… {len(text) - _LONGEST:,} more characters (--full shows them) …\n{text[-half:]}"
