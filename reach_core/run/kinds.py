"""The kinds of effect. A plugin declares its own in the same way, as `builtin/models` does for a model's answer."""

from dataclasses import dataclass
from typing import Literal

from reach_core.protocol.codes import Code


@dataclass(frozen=True)
class EffectKind:
    """All that the engine needs to know about a kind of journal entry."""

    name: str

    if_unmatched: Literal["review", "review_unless_last", "redo"] = "review"
    """What happens when a replay does not ask for a recorded entry.

    - "review": the effect has consequences outside the journal, so a person decides.
    - "review_unless_last": it has none, so the agent may return without it, but not start other work in its place.
    - "redo": it is simply done again, unless some other kind of entry is left unmatched too.
    """

    on_retry: Literal["keep", "redo"] = "keep"
    """What an operator's retry does to a result that the agent has not gone on from. A failure is always redone."""

    wait: Code = Code.PLUGIN
    """What its wait is called in the call's history."""

    @property
    def has_consequences(self) -> bool:
        return self.if_unmatched == "review"


STEP = EffectKind("step")
CHILD = EffectKind("child", wait=Code.CHILDREN)
QUESTION = EffectKind("question", wait=Code.PERSON)
SIGNAL = EffectKind("signal", wait=Code.SIGNAL)
SPAWN = EffectKind("spawn")
SLEEP = EffectKind("sleep", if_unmatched="review_unless_last", wait=Code.SLEEP)
DEADLINE = EffectKind("deadline", if_unmatched="redo", wait=Code.CHILDREN)
TIME = EffectKind("time", if_unmatched="review_unless_last")
RESULTS = EffectKind("results", if_unmatched="review_unless_last")
