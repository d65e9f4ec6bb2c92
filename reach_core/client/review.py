"""What an operator can do to a call. The CLI and the console do it through here.

Each action is one commit, guarded by everything it read, and records who acted, when, and what changed.
"""

from __future__ import annotations

import asyncio
import builtins
import getpass
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec import UNSET

from reach_core.agents.agent import Agent
from reach_core.agents.directory import AgentRef, name_of
from reach_core.calls.cancel import cancel, cancel_unless_ended, sweep_tree
from reach_core.calls.commit import Commit
from reach_core.calls.reopen import reopen_callers, run_again
from reach_core.calls.runtime import Runtime
from reach_core.calls.stored import Stored, load, load_one, load_task
from reach_core.client import caps
from reach_core.client.failures import calls_to_retry
from reach_core.client.review_items import ReviewItem, failed_item, matches, read_items
from reach_core.errors import Conflict, UnknownAgent, UsageError
from reach_core.protocol import keys
from reach_core.protocol.codec import ANY, digest
from reach_core.protocol.codes import CODES, Code
from reach_core.protocol.envelope import approval_of, payload_of, read_envelope
from reach_core.protocol.journal import read_entries
from reach_core.protocol.records import PERSON, Account, Action, Call
from reach_core.protocol.states import State

_PAGE = 200


class Review:
    """`reach.review`. An action raises `Conflict` if the call's state does not allow it, or someone else was first."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._connection = runtime.connection

    async def list(
        self, *, agent: AgentRef | None = None, reason: str | None = None, after: str = "", limit: int | None = None
    ) -> builtins.list[ReviewItem]:
        """Oldest first, after the message id `after`. `reason` is a code, or a part of the reason in any case."""
        name = None if agent is None else name_of(agent)
        found: builtins.list[ReviewItem] = []
        while (limit is None or len(found) < limit) and (
            ids := await self._runtime.store.scan(keys.REVIEW, after=after, limit=_PAGE)
        ):
            for item in await read_items(self._connection, await load(self._connection, ids)):
                if name in (None, item.agent) and matches(item, reason):
                    found.append(item)
            after = ids[-1]
        return found[:limit]

    async def list_failed(
        self, *, agent: AgentRef | None = None, reason: str | None = None
    ) -> builtins.list[ReviewItem]:
        """For each failed task, oldest first, the call to retry, with the code and reason of the first failure.

        `agent` is the one where the failure began, or the one that the task was submitted to.
        """
        name = None if agent is None else name_of(agent)
        found, after = [], ""
        while ids := await self._runtime.store.scan(keys.tasks_in(State.FAILED), after=after, limit=_PAGE):
            for first in await load(self._connection, ids):
                if calls := await calls_to_retry(self._connection, first):
                    item = failed_item(*calls)
                    if name in (None, calls[0].agent, first.call.called) and matches(item, reason):
                        found.append(item)
            after = ids[-1]
        return found

    async def retry(
        self,
        message_id: str,
        *,
        payload: Any = UNSET,
        max_tokens: int | None = None,
        max_cost: float | None = None,
        from_start: bool = False,
        keep: bool = False,
        by: str | None = None,
        edition: int | None = None,
    ) -> None:
        """Run a call in review, or a failed one, again. What it has gone on from stays, and the rest is done again.

        `max_tokens` and `max_cost` replace the task's caps, and also resume its other calls that the caps stopped.
        If it is the task's pool that is at a cap, as a batch can be, they replace the pool's.
        A cap that the task has already reached, or of a kind that it does not have, raises `UsageError`.
        `from_start` forgets all that the call has done. A call that cleaned up after it failed needs that, or `keep`.
        """
        if from_start and keep:
            raise UsageError("a retry either starts afresh or keeps the call's results, not both")
        raised, account = caps.as_fields(max_tokens, max_cost), None

        async def build(commit: Commit, stored: Stored, action: Action) -> None:
            nonlocal account
            call = stored.call
            _require(call, "retry", State.MANUAL_REVIEW, State.FAILED)
            _refuse_approval(call, "retry")
            if call.is_undone and not (from_start or keep):
                raise Conflict(
                    f"call {message_id} cleaned up after it failed, so its earlier results may no longer hold: "
                    "retry it with --from-start (from_start=True), or with --keep (keep=True)"
                )
            if raised:
                account = await caps.account_to_raise(self._connection, call)
                await caps.check_caps(self._connection, account, max_tokens, max_cost)
                for field, cap in raised.items():
                    commit.put(keys.call(account.id), field, cap)
            call.is_undone, edited = False, bool(await self._edit(commit, call, action, payload))
            await run_again(
                self._connection, commit, stored, Code.RETRY, action.by, edited=edited, from_start=from_start
            )
            action.after |= {name: True for name, given in (("from_start", from_start), ("keep", keep)) if given}
            action.after |= {field: ANY.decode(cap, "a cap") for field, cap in raised.items()}
            for each in call.accounts:
                commit.delete(keys.call(each.id), [keys.UNPRICED])

        await self._act("retry", message_id, by, edition, build)
        if from_start:
            await self._cancel_earlier_children(message_id, operator_name(by))
        if account:
            await self._resume(account, by)

    async def approve(
        self, message_id: str, *, payload: Any = UNSET, by: str | None = None, edition: int | None = None
    ) -> None:
        """Start a call that waits for approval, perhaps with another payload. `discard` denies it."""

        async def build(commit: Commit, stored: Stored, action: Action) -> None:
            call = stored.call
            _require(call, "approve", State.MANUAL_REVIEW)
            if call.history[-1].code != Code.APPROVAL:
                raise Conflict(f"call {message_id} needs no approval: it is in review as {call.history[-1].code}")
            [request] = await self._runtime.store.pick([(keys.call(message_id), keys.REQUEST)])
            edited = await self._edit(commit, call, action, payload)
            call.approved = approval_of(edited or payload_of(request or b""))
            await run_again(
                self._connection, commit, stored, Code.APPROVED, action.by, edited=bool(edited), from_start=False
            )

        await self._act("approve", message_id, by, edition, build)

    async def complete(
        self, message_id: str, result: Any, *, by: str | None = None, edition: int | None = None
    ) -> None:
        """Give a call in review, or a failed one, this result. That is also how a question is answered."""

        async def build(commit: Commit, stored: Stored, action: Action) -> None:
            _require(stored.call, "complete", State.MANUAL_REVIEW, State.FAILED)
            data = await self._encode(stored.call, result, "result")
            action.after["result"] = ANY.decode(data, "the result")
            await reopen_callers(self._connection, commit, stored, action.action, action.by)
            call = commit.take(stored)
            if call.route:
                destination = await self._runtime.directory.next_on_route(call.route[0])
                if agent := self._code_of(call):
                    data = destination.input_from(data, agent.output, self._runtime.config.limits)
                commit.hand_off(call, data, destination, call.route[1:], None, action.by)
            else:
                commit.complete(call, data, action.by)
            if call.attempts:
                commit.cancel_children(call)

        await self._act("complete", message_id, by, edition, build)
        await sweep_tree(self._runtime, message_id)

    async def discard(self, message_id: str, *, by: str | None = None, edition: int | None = None) -> None:
        """Cancel a call in review. Its parent gets `CallFailed`, with the code "discarded"."""

        async def build(commit: Commit, stored: Stored, action: Action) -> None:
            _require(stored.call, "discard", State.MANUAL_REVIEW)
            cancel(commit, stored, Code.DISCARDED, f"discarded by {action.by}", action.by)

        await self._act("discard", message_id, by, edition, build)
        await sweep_tree(self._runtime, message_id)

    async def rollback(
        self, message_id: str, *, payload: Any = UNSET, by: str | None = None, edition: int | None = None
    ) -> None:
        """Run a call and its ancestors again. Its failures and model answers are redone, as is what gets new input."""

        async def build(commit: Commit, stored: Stored, action: Action) -> None:
            _require(stored.call, "roll back", State.COMPLETED, State.FAILED, State.MANUAL_REVIEW)
            _refuse_approval(stored.call, "roll back")
            edited = bool(await self._edit(commit, stored.call, action, payload))
            await run_again(self._connection, commit, stored, Code.ROLLBACK, action.by, edited=edited, from_start=False)

        await self._act("rollback", message_id, by, edition, build)

    async def retry_all(
        self, *, agent: AgentRef | None = None, reason: str | None = None, failed: bool = False, by: str | None = None
    ) -> builtins.list[ReviewItem]:
        """Retry what `list` gives, and with `failed` what `list_failed` gives. Return those that nobody got to first.

        It passes over questions, approvals, and calls for which a person must choose between `from_start` and `keep`.
        """
        items = await self.list(agent=agent, reason=reason)
        if failed:
            items += await self.list_failed(agent=agent, reason=reason)
        return await self._retry_items(items, by)

    async def retry_task(self, task_id: str, *, by: str | None = None) -> builtins.list[ReviewItem]:
        """As `retry_all(failed=True)`, for the calls of one task."""
        stored = await load_task(self._connection, task_id)
        if calls := await calls_to_retry(self._connection, stored[0]):
            return await self._retry_items([failed_item(*calls)], by)
        return await self._retry_items(await read_items(self._connection, stored), by)

    async def discard_all(
        self, *, agent: AgentRef | None = None, reason: str | None = None, by: str | None = None
    ) -> builtins.list[ReviewItem]:
        """Discard what `list` gives, and return those that nobody else got to first."""
        items = await self.list(agent=agent, reason=reason)
        return await _each(items, lambda item: self.discard(item.message_id, by=by, edition=item.edition))

    async def _act(
        self,
        name: str,
        message_id: str,
        by: str | None,
        edition: int | None,
        build: Callable[[Commit, Stored, Action], Awaitable[None]],
    ) -> None:
        await self._connection.set_clock()
        while True:
            stored = await load_one(self._connection, message_id)
            call, commit = stored.call, Commit(self._runtime, patient=False)
            if edition not in (None, call.edition):
                raise Conflict(f"cannot {name} call {message_id}: {_last_action(call) or 'it has changed'}")
            edition = call.edition  # should the commit be refused, act on nothing but what was seen here
            action = Action(action=name, by=operator_name(by), at=commit.now, before={"state": call.state}, after={})
            await build(commit, stored, action)
            action.after["state"] = call.state
            commit.note(call, action)
            if await commit.apply():
                return

    async def _resume(self, account: Account, by: str | None) -> int:
        """Retry the calls that its caps have stopped, and return their number."""
        return len(await _each(await caps.stopped_by(self._connection, account), lambda id: self.retry(id, by=by)))

    async def _retry_items(self, items: builtins.list[ReviewItem], by: str | None) -> builtins.list[ReviewItem]:
        items = [item for item in items if CODES[item.code].in_bulk]
        return await _each(items, lambda item: self.retry(item.message_id, by=by, edition=item.edition))

    async def _edit(self, commit: Commit, call: Call, action: Action, payload: Any) -> bytes | None:
        """Replace the call's payload if a different one is given, and return that as it is stored."""
        if call.agent == PERSON:
            raise UsageError(f"{call.message_id} is a question: answer it with `complete`, or discard it")
        if payload is UNSET:
            return None
        [raw] = await self._runtime.store.pick([(keys.call(call.message_id), keys.REQUEST)])
        request, data = read_envelope(raw or b""), await self._encode(call, payload, "payload")
        before, after = ANY.decode(bytes(request.payload), "the payload"), ANY.decode(data, "the payload")
        if digest(before) == digest(after):  # not `==` on the values, since to Python 1 == True
            return None
        action.before["payload"], action.after["payload"] = before, after
        commit.put_request(call, data, request.from_agent)
        return data

    async def _cancel_earlier_children(self, message_id: str, by: str) -> None:
        """After a fresh start, nobody waits for the children that the call made before it."""
        call = (await load_one(self._connection, message_id)).call
        [journal] = await self._runtime.store.read([keys.journal(message_id)])
        children = [entry.child for entry in read_entries(journal) if entry.child and entry.edition < call.restarted_in]

        async def cancel_child(child: str) -> None:
            reason = "its parent has started afresh"
            if id := await cancel_unless_ended(self._runtime, child, Code.PARENT_ENDED, reason, by, patient=False):
                await sweep_tree(self._runtime, id)

        await _each(children, cancel_child)

    def _code_of(self, call: Call) -> Agent[Any, Any] | None:
        directory = self._runtime.directory
        return directory.local.get(call.agent) or directory.installed.get(call.agent, ("", None))[1]

    async def _encode(self, call: Call, value: Any, part: str) -> bytes:
        """Check an edit against the agent's own type if its code is at hand, else against its published schema."""
        from reach_core.client.edits import check_fits_one, check_kept  # jsonschema is slow to import

        directory, limits = self._runtime.directory, self._runtime.config.limits
        what, schemas = f"the {part} for {call.agent}", [call.answer_schema or {}]
        data = ANY.encode(value, what, limits)
        if agent := self._code_of(call):
            codec = agent.input if part == "payload" else agent.output
            stored = codec.encode(codec.decode(data, what), what, limits)
            check_kept(ANY.decode(data, what), codec, stored, what)
            return stored
        if call.agent != PERSON:
            try:
                profile, _ = await directory.find(call.agent)
                schemas = [profile.input_schema if part == "payload" else profile.output_schema]
                schemas += filter(None, [profile.schemas_by_name.get(part)])
            except UnknownAgent:
                pass  # no worker has ever served it, and the first that does will check
        check_fits_one(ANY.decode(data, what), schemas, what)
        return data


def operator_name(by: str | None) -> str:
    try:
        return by or getpass.getuser()
    except (KeyError, OSError):  # a container whose user has no name
        return "unknown"


def _require(call: Call, verb: str, *states: State) -> None:
    if call.state not in states:
        hint = "; only rollback reopens it" if call.state is State.COMPLETED and verb == "retry" else ""
        after = f" ({last})" if (last := _last_action(call)) else ""
        raise Conflict(f"cannot {verb} call {call.message_id}: it is {call.state}{after}{hint}")


def _refuse_approval(call: Call, verb: str) -> None:
    if call.history[-1].code == Code.APPROVAL:
        raise Conflict(f"cannot {verb} call {call.message_id}: it waits for approval, so approve or discard it")


def _last_action(call: Call) -> str | None:
    return next((f"{move.by} has moved it to {move.state}" for move in reversed(call.history) if move.by), None)


async def _each(items: Sequence[Any], action: Callable[[Any], Awaitable[None]]) -> list[Any]:
    async def attempt(item: Any) -> bool:
        try:
            await action(item)
        except Conflict:
            return False
        return True

    done = []
    for start in range(0, len(items), _PAGE):
        page = items[start : start + _PAGE]
        done += [item for item, won in zip(page, await asyncio.gather(*map(attempt, page)), strict=True) if won]
    return done
