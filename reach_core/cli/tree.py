"""Lays a task's calls out as a tree. A successor follows the call that handed over, and a crowd of calls is folded."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from reach_core.cli.output import count, duration
from reach_core.cli.table import Column, Note, Row, paint
from reach_core.client.trace import Trace
from reach_core.protocol.codes import Code
from reach_core.protocol.records import Call
from reach_core.protocol.states import ENDED, State
from reach_core.protocol.usage import NO_USAGE, Usage

COLUMNS = (
    Column("call", elastic=True),
    Column("state"),
    Column("tries", right=True, spare=3),
    Column("queue", right=True, spare=5),
    Column("own", right=True, spare=1),
    Column("model", right=True, spare=4),
    Column("tokens", right=True, spare=2),
    Column("message id", spare=6),
)
TROUBLE = (State.MANUAL_REVIEW, State.FAILED)
_CROWD, _FEW = 12, 3
"""Among more children than a crowd, those that are alike are folded, unless there are only a few of them."""
_TROUBLES_SHOWN, _OTHERS_SHOWN = 10, 2


class Tree:
    """`calls` are in time order. The critical path is the run of calls that the end of the task waited for."""

    def __init__(self, calls: Sequence[Call], *, fold: bool = True) -> None:
        self._fold = fold
        self._children: defaultdict[str | None, list[Call]] = defaultdict(list)
        for call in sorted(calls, key=lambda call: call.origin):
            self._children[call.parent_message_id].append(call)
        self._troubled: set[str | None] = set()
        """The calls that failed or are in review, and their ancestors."""
        for call in reversed(calls):
            if call.state in TROUBLE or call.message_id in self._troubled:
                self._troubled |= {call.message_id, call.parent_message_id}
        self.critical: set[str] = set()
        self.folded = False
        self.shown: list[Call] = []
        """The calls that `rows` has given a row of their own."""
        if len(calls) > 1 and all(call.state in ENDED for call in self._children[None]):
            self._mark_critical(None)

    def rows(self, parent: str | None = None, indent: str = "") -> Iterator[Row]:
        groups = self._groups(self._children.get(parent, []))
        for group in groups:
            branch, stem = ("", "") if not parent else ("└ ", "  ") if group is groups[-1] else ("├ ", "│ ")
            if len(group) > 1:
                yield from self._folded_rows(group, indent + branch, indent + stem)
                continue
            [call] = group
            self.shown.append(call)
            yield [indent + branch + self._name(group, call.agent), call.state, *_figures([call]), call.message_id]
            if reason := _reason(call):
                yield Note(indent + stem + ("│ " if call.message_id in self._children else "  ") + reason)
            yield from self.rows(call.message_id, indent + stem)

    def _mark_critical(self, parent: str | None) -> None:
        """Take the child that ended last, then the last to end before that one began, and so on."""
        before = float("inf")
        for call in sorted(self._children.get(parent, []), key=lambda call: (_end(call), call.message_id))[::-1]:
            if _end(call) <= before or call.successor in self.critical:
                self.critical.add(call.message_id)
                self._mark_critical(call.message_id)
                before = call.created_at

    def _groups(self, calls: list[Call]) -> list[list[Call]]:
        """The calls in order: alone, or with the others of their agent and state where the first of those stood."""
        if not self._fold or len(calls) <= _CROWD:
            return [[call] for call in calls]
        troubled = [call for call in calls if call.message_id in self._troubled]
        critical = [call for call in calls if call.message_id in self.critical]
        shown = sorted(troubled, key=lambda call: call.state is not State.MANUAL_REVIEW)[:_TROUBLES_SHOWN]
        shown += sorted(critical, key=lambda call: call.created_at - _end(call))[:_OTHERS_SHOWN]
        alone = {call.message_id for call in shown}
        sizes = Counter(map(_kind, calls))
        groups = defaultdict(list)
        for call in calls:
            stands_alone = call.message_id in alone or sizes[_kind(call)] <= _FEW
            groups[call.message_id if stands_alone else _kind(call)].append(call)
        return list(groups.values())

    def _folded_rows(self, calls: list[Call], lead: str, indent: str) -> Iterator[Row]:
        """One row for the group, and one for each agent and state among its descendants."""
        self.folded = True
        below = defaultdict(list)
        pending = calls.copy()
        for call in pending:
            pending += (children := self._children.get(call.message_id, []))
            for child in children:
                below[_kind(child)].append(child)
        groups = list(below.values())
        for group in (calls, *groups):
            start = lead if group is calls else indent + ("└ " if group is groups[-1] else "├ ")
            name = start + self._name(group, f"{group[0].agent} ×{len(group):,}")
            yield [name, group[0].state, *_figures(group), group[0].message_id if len(group) == 1 else ""]
            if group[0].state in TROUBLE:
                [(reason, times)] = Counter(map(_reason, group)).most_common(1)
                stem = indent if group is calls else indent + ("  " if group is groups[-1] else "│ ")
                yield Note(f"{stem}  {reason} (×{times:,})" if len(group) > 1 else f"{stem}  {reason}")

    def _name(self, group: list[Call], label: str) -> str:
        """The label of a row, with the marks for a handoff and for the critical path."""
        name = f"→ {label}" if group[0].predecessor else label
        return f"{name} *" if any(call.message_id in self.critical for call in group) else name


def summary(trace: Trace, width: int | None) -> str:
    first, usage = trace.calls[0], trace.usage
    parts = [first.called, paint(trace.state, width), count(len(trace.calls), "call")]
    if trace.state in ENDED:
        parts.append(duration(max(call.history[-1].at for call in trace.calls) - first.created_at))
    if spent := tokens(usage):
        parts.append("tokens unknown" if spent == "?" else f"{spent} tokens in/out")
    if usage.cost is not None:
        parts.append(f"cost {usage.cost:,.4f}")
    return " · ".join(parts)


def tokens(usage: Usage) -> str:
    """Input and output. A `?` stands for what the provider did not report."""
    if usage == NO_USAGE:
        return ""
    if usage.input_tokens is None and usage.output_tokens is None:
        return "?"
    both = "/".join("?" if number is None else f"{number:,}" for number in (usage.input_tokens, usage.output_tokens))
    return f"{both}+?" if usage.unmeasured else both


def _figures(calls: list[Call]) -> list[str]:
    """The highest attempts and times among the calls, and the sum of their tokens."""
    times = [max(getattr(call, name) for call in calls) for name in ("queue_time", "own_time", "model_time")]
    return [
        str(max(call.attempts for call in calls) or ""),
        *(duration(time) if time else "" for time in times),
        tokens(sum((call.usage for call in calls), NO_USAGE)),
    ]


def _kind(call: Call) -> tuple[str, State, bool]:
    return call.agent, call.state, bool(call.predecessor)


def _end(call: Call) -> float:
    return call.history[-1].at


def _reason(call: Call) -> str:
    """Why it is in its state, unless the rows below say so."""
    last = call.history[-1]
    return "" if last.code in (Code.CHILDREN, Code.CHILD_FAILED) or call.state is State.COMPLETED else last.reason[:500]
