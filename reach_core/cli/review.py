"""`reach review` and `reach rollback`. After an action, the command serves whatever no live worker would."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import click
from msgspec import UNSET

from reach_core.calls.workers import Served
from reach_core.cli import exits
from reach_core.cli.attend import attend, print_result, serving, wind_down
from reach_core.cli.commands import asynchronous, json_option, load_config, parse_json, read_config
from reach_core.cli.live import progress
from reach_core.cli.outcomes import can_serve, in_order, outcome_in_session
from reach_core.cli.output import count, duration, print_json, say
from reach_core.cli.serving import serves, unless
from reach_core.cli.table import Column, print_table
from reach_core.client.reach import Reach
from reach_core.client.review import Review
from reach_core.client.review_items import ReviewItem
from reach_core.errors import CallFailed, NeedsReview
from reach_core.protocol.states import ENDED, State

_COLUMNS = (
    Column("message id"),
    Column("agent", elastic=True),
    Column("waiting", right=True, spare=2),
    Column("code", spare=1),
    Column("reason", elastic=True),
)


_payload = click.option("--payload", metavar="JSON", callback=parse_json, help="Replace the call's input first.")
_agent = click.option("--agent", metavar="NAME", help="The calls of this agent.")
_reason = click.option("--reason", metavar="TEXT", help="The calls with this code, or with this in their reason.")
_all = click.option("--all", "everything", is_flag=True, help="Every call in review.")
_serve = click.option("--no-serve", is_flag=True, help="Leave the work to a worker, even if none is up.")


@click.group()
def review() -> None:
    """Take over the calls that wait for a person. An ID here is a message id.

    If no live worker serves the task, an action serves it here, prints its result and exits as `reach run` does.
    """


@review.command("list")
@_agent
@_reason
@json_option
@asynchronous
async def list_(agent: str | None, reason: str | None, as_json: bool) -> None:
    """List the calls in review, oldest first."""
    async with Reach(config=read_config()) as reach:
        items, now = await reach.review.list(agent=agent, reason=reason), await reach.overview.now()
    if as_json:
        print_json(items)
    elif items:
        print_table(_COLUMNS, [(i.message_id, i.agent, duration(now - i.since), i.code, i.reason) for i in items])
    else:
        say("No call in review matches." if agent or reason else "Nothing waits for a person.")


@review.command()
@click.argument("id", required=False)
@_payload
@click.option("--max-tokens", type=click.IntRange(min=1), metavar="N", help="Replace the task's cap on tokens.")
@click.option("--max-cost", type=click.FloatRange(0, min_open=True), metavar="X", help="Replace its cap on cost.")
@click.option("--from-start", is_flag=True, help="Forget what the call has done, and do all of it again.")
@click.option("--keep", is_flag=True, help="Keep its results, though it cleaned up after it failed.")
@_agent
@_reason
@_all
@click.option("--failed", is_flag=True, help="With those three, also the calls that have failed their tasks.")
@_serve
@json_option
def retry(id: str | None, payload: Any, failed: bool, **options: Any) -> None:
    """Run a call again, or many. What it had finished is kept."""
    chosen = _choose(id, options)
    how = {name: options.pop(name) for name in ("max_tokens", "max_cost", "from_start", "keep")}
    if id:
        _act_on_one("Retried", id, lambda review: review.retry(id, payload=payload, **how), **options)
    elif payload is not UNSET or any(how.values()):
        raise click.UsageError("--payload, --max-tokens, --max-cost, --from-start and --keep need an ID.")
    else:
        _act_on_many("Retried", partial(_retry_many, failed=failed, **chosen), **options)


async def _retry_many(review: Review, *, failed: bool, agent: str | None, reason: str | None) -> list[ReviewItem]:
    if not failed and (passed_over := await review.list_failed(agent=agent, reason=reason)):
        say(f"Passing over {count(len(passed_over), 'failed call')}. With --failed, those are retried too.")
    return await review.retry_all(agent=agent, reason=reason, failed=failed)


@review.command()
@click.argument("id")
@_payload
@_serve
@json_option
def approve(id: str, payload: Any, **options: Any) -> None:
    """Start a call that waits for approval. `reach show ID` has its input, and `discard` denies it."""
    _act_on_one("Approved", id, lambda review: review.approve(id, payload=payload), **options)


@review.command()
@click.argument("id")
@click.option(
    "--result", metavar="JSON", required=True, callback=parse_json, help="The result, or a question's answer."
)
@_serve
@json_option
def complete(id: str, result: Any, **options: Any) -> None:
    """Give a call its result by hand, or answer a question."""
    _act_on_one("Completed", id, lambda review: review.complete(id, result), **options)


@review.command()
@click.argument("id", required=False)
@_agent
@_reason
@_all
@_serve
@json_option
def discard(id: str | None, **options: Any) -> None:
    """Cancel a call, or many. The caller gets CallFailed."""
    chosen = _choose(id, options)
    if id:
        _act_on_one("Discarded", id, lambda review: review.discard(id), **options)
    else:
        _act_on_many("Discarded", lambda review: review.discard_all(**chosen), **options)


@click.command()
@click.argument("id")
@_payload
@_serve
@json_option
def rollback(id: str, payload: Any, **options: Any) -> None:
    """Run a finished call and its ancestors again. Other calls run again only if their input changes.

    ID is a message id, as `reach trace` shows them.
    """
    _act_on_one("Rolled back", id, lambda review: review.rollback(id, payload=payload), **options)


def _choose(id: str | None, options: dict[str, Any]) -> dict[str, Any]:
    """Take the filters out of the options."""
    chosen = {name: options.pop(name) for name in ("agent", "reason")}
    if bool(id) == (options.pop("everything") or any(chosen.values())):
        raise click.UsageError("Give either an ID, or choose calls with --agent, --reason or --all.")
    return chosen


@serves
async def _act_on_one(
    verb: str, id: str, action: Callable[[Review], Awaitable[None]], *, no_serve: bool, as_json: bool
) -> None:
    async with Reach(config=load_config(quiet=True)) as reach:
        await action(reach.review)
        call = (await reach.call(id)).call
        task = reach.task(call.task_id)
        say(f"{verb} {call.agent} ({id}).")
        if not no_serve and await _unserved(reach, [task.id]):
            async with serving(reach, [task.id]) as stop:
                await attend(reach, task, stop, as_json=as_json)
        elif (status := await task.status()).state is State.COMPLETED:
            await print_result(reach, task, await task.result(), as_json=as_json)
        else:
            say(f"Task {task.id} is {status.state}" + (f" ({status.reason})." if status.reason else "."))


@serves
async def _act_on_many(
    verb: str, action: Callable[[Review], Awaitable[list[ReviewItem]]], *, no_serve: bool, as_json: bool
) -> None:
    async with Reach(config=load_config(quiet=True)) as reach:
        items = await action(reach.review)
        task_ids = list(dict.fromkeys(item.task_id for item in items))
        say(f"{verb} {count(len(items), 'call')} in {count(len(task_ids), 'task')}.")
        if as_json:
            print_json(items)
        if not no_serve and (unserved := await _unserved(reach, task_ids)):
            async with serving(reach, unserved) as stop:
                if (codes := await unless(stop.drain, _exit_codes(reach, unserved))) is None:
                    await wind_down(reach, stop)
                    say("The tasks are kept, and `reach worker` goes on with them.")
                    raise click.exceptions.Exit(exits.INTERRUPTED)
            say(exits.tally(codes))
            raise click.exceptions.Exit(exits.worst(codes))


async def _unserved(reach: Reach, task_ids: list[str]) -> list[str]:
    """The tasks with calls that no live worker serves and this process can."""
    served, installed = Served(await reach.overview.workers(confirm=True)), reach.installed
    found = []
    async for traces in in_order(reach.task(id).trace() for id in task_ids):
        for trace in traces:
            open_calls = [call for call in trace.calls if call.state not in (*ENDED, State.MANUAL_REVIEW)]
            if any(can_serve(installed, call.agent) and (call.agent, call.lane) not in served for call in open_calls):
                found.append(trace.task_id)
    return found


async def _exit_codes(reach: Reach, task_ids: list[str]) -> list[int]:
    async def code_of(id: str) -> int:
        try:
            await outcome_in_session(reach, reach.task(id))
        except (CallFailed, NeedsReview) as error:
            return exits.code_of(error)
        finally:
            bar.advance(1)
        return exits.DONE

    with progress("Running", len(task_ids)) as bar:
        return [code async for codes in in_order(map(code_of, task_ids)) for code in codes]
