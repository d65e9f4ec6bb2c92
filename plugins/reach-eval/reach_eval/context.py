"""The `ctx` of a call in an evaluation. It gives the recorded ids, histories and results, and opens no resource."""

import asyncio
from collections.abc import Collection
from contextlib import nullcontext
from functools import cached_property
from typing import Any, NoReturn, TypeVar

from msgspec import json

from reach_core import Agent, Call, Context, History, Resource
from reach_core.extend import Entry
from reach_eval.runs import CallRun, CaseRun, Stop

_T = TypeVar("_T")


class RecordedContext(Context):
    """It has the recorded call's ids, since an agent may pass those to its steps."""

    def __init__(self, run: Any, call: Call, call_run: CallRun, allowed: Collection[str]) -> None:
        super().__init__(run)
        self._call = call
        self._call_run = call_run
        self._allowed = allowed
        self._histories: dict[str, History] = {}
        self._unopened: dict[Resource[Any], Resource[Any]] = {}
        recording = call_run.case_run.recording
        self._first = recording.chain[0].call if recording else call
        self._own = call_run.recorded.call if call_run.recorded else call

    @property
    def task_id(self) -> str:
        return self._first.task_id

    @property
    def message_id(self) -> str:
        return self._own.message_id

    @property
    def session(self) -> str | None:
        return self._first.session

    @property
    def idempotency_key(self) -> str:
        """A step that is allowed to run is new work, so the key inside it is new."""
        key = super().idempotency_key
        return self._own.idempotency_key if key == self._call.idempotency_key else key

    @cached_property
    def task_input(self) -> Any:
        recording = self._call_run.case_run.recording
        return json.decode((recording and recording.task_input) or self._call_run.case_run.input)

    async def history(self, name: str | None = None) -> History:
        """A copy, which no session hears of."""
        name, recorded = name or self._call.agent, self._call_run.recorded
        if self.session is None:
            return History()
        if name not in self._histories:
            if not recorded or name not in recorded.histories:
                await self._halt(f"the history {name} is not in the recording, or its session has been forgotten")
            self._histories[name] = History.model_validate_json(recorded.histories[name])
        return self._histories[name]

    async def results(self, agent: Agent[Any, Any] | str) -> list[Any]:
        """The recorded results of the calls that this case does not make again, and then its own."""
        call_run, name = self._call_run, agent if isinstance(agent, str) else agent.name
        own = await super().results(agent)
        if not call_run.case_run.recording:
            return own
        entry = call_run.entries.take(Entry("", f"the results of {name}", "", "results"), trusts_key=False)
        if not call_run.recorded or not entry or not entry.value:
            await self._halt(f"the results of {name} are not in the recording")
        replaced = _replaced(call_run.case_run)
        kept = [call_run.recorded.results.get(id) for id in json.decode(entry.value) if id not in replaced]
        if isinstance(agent, str):
            return [*(json.decode(result) for result in kept if result), *own]
        return [*(agent.output.decode(result, f"the result of {name}") for result in kept if result), *own]

    async def use(self, resource: Resource[_T]) -> _T:
        """Most resources are only passed to steps, which do not run. So none is opened unless it is allowed."""
        if not isinstance(resource, Resource) or resource.name in self._allowed:
            return await super().use(resource)
        unopened = nullcontext(_Unopened(resource.name, self._call_run.case_run))
        value: _T = await super().use(self._unopened.setdefault(resource, Resource(resource.name, lambda: unopened)))
        return value

    async def _halt(self, reason: str) -> NoReturn:
        await self._call_run.case_run.halt(Stop(f"{self._call.agent}: {reason}"))


def _replaced(case_run: CaseRun) -> set[str]:
    """The recorded calls that have a new one in their place, and the children of those that have run again."""
    replaced: set[str] = set()
    for call_run in case_run.call_runs.values():
        if call_run.recorded:
            replaced.add(call_run.recorded.call.message_id)
        if call_run.recorded and call_run.runs:
            replaced.update(each.call.message_id for chain in call_run.recorded.children.values() for each in chain)
    return replaced


class _Unopened:
    """Stands for a resource's value. It can be passed around, and any use of it stops the case."""

    def __init__(self, name: str, case_run: CaseRun) -> None:
        self._name = name
        self._case_run = case_run

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):  # libraries look for such names to see what kind of object this is
            raise AttributeError(name)
        self._stop()

    def _stop(self, *_: object, **__: object) -> NoReturn:
        self._case_run.end(Stop(f"the resource {self._name} is used, and has not been opened", self._name))
        raise asyncio.CancelledError

    __aenter__ = __aexit__ = __aiter__ = __enter__ = __exit__ = __iter__ = __call__ = _stop
    __bool__ = __contains__ = __getitem__ = __setitem__ = __delitem__ = __len__ = __str__ = __fspath__ = _stop
