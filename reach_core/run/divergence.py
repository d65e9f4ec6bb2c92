"""Explains to a person how a replay differs from its journal. A reason goes into notices, so it quotes no value."""

from collections import Counter
from collections.abc import Sequence

from reach_core.protocol.journal import Entry

_MOST_NAMES = 5


def explain(problem: str, recorded: Sequence[Entry], asked: Sequence[Entry]) -> str:
    """`recorded` holds the entries that the replay has not matched, and `asked` what it asked for without a match."""
    sentences = [f"After a restart, {problem}."]
    if recorded:
        sentences.append(f"Recorded, and not asked for: {_names(recorded)}.")
    if asked:
        sentences.append(f"Asked for, and not recorded: {_names(asked)}.")
    if recorded and asked:
        sentences.append(_first_difference(recorded, asked))
    if asked:
        sentences.append(f"A retry runs {_names(asked)} anew, and then whatever else matches no entry.")
    else:
        sentences.append("A retry goes on, and runs whatever matches no entry anew.")
    return " ".join(sentences)


def _first_difference(recorded: Sequence[Entry], asked: Sequence[Entry]) -> str:
    first = recorded[0]
    new = next((entry for entry in asked if entry.branch == first.branch), asked[0])
    if new.target != first.target:
        return f"They first differ where {first.target} was recorded and {new.target} is asked for."
    if new.key != first.key and first.kind:
        return f"They first differ in the key of {first.target}."
    names = [name for name in first.inputs | new.inputs if first.inputs.get(name) != new.inputs.get(name)]
    parts = ", ".join(names[:_MOST_NAMES]) if first.kind else "its digest"
    return (
        f"They first differ at {first.target}, which got an input that matches none of the "
        f"{sum(entry.target == first.target for entry in recorded)} recorded for it ({parts}). It may hold a time or "
        "a random value: get those from ctx.now() or a step, or pass key=."
    )


def _names(entries: Sequence[Entry]) -> str:
    counts = Counter(entry.target for entry in entries)
    names = [f"{target} ×{n}" if n > 1 else target for target, n in counts.items()]
    if len(names) > _MOST_NAMES:
        return f"{', '.join(names[:_MOST_NAMES])} and {len(names) - _MOST_NAMES} more"
    return ", ".join(names)
