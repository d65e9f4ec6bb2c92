"""What a run remembers about its *outside requests*: those that its code sends to a model itself, not through `ctx`."""

import threading
from math import isclose
from time import monotonic

from msgspec import Struct

from reach_core.protocol.journal import Entry
from reach_core.protocol.usage import NO_USAGE, Usage

_claiming = threading.Lock()


class Measured(Struct, eq=False):
    """What the reply to an outside request has said about its usage so far."""

    step: Entry | None
    usage: Usage = NO_USAGE
    stated_input_tokens: int = 0
    """The input tokens as the provider's reply names them. Anthropic's leave out the cache."""


class OutsideRequests(Struct, gc=False):
    is_refused: bool = False
    unstored: list[Usage] = []
    """Their charges that the store has not confirmed yet."""
    unclaimed: dict[Measured, None] = {}
    """Those that no `record_usage` has repeated, oldest first."""
    _in_line: int = 0
    _in_flight: int = 0
    _held_since: float | None = None
    _held_time: float = 0

    @property
    def held_time(self) -> float:
        """For how long some have waited in line while none was in flight."""
        return self._held_time + (monotonic() - self._held_since if self._held_since else 0)

    def count(self, *, in_line: int = 0, in_flight: int = 0) -> None:
        self._held_time = self.held_time
        self._in_line += in_line
        self._in_flight += in_flight
        self._held_since = monotonic() if self._in_line and not self._in_flight else None

    def claim(self, recorded: Usage, step: Entry | None) -> Usage | None:
        """If `record_usage` only repeats what has been measured, return that. No request is claimed twice.

        It does so if its figures are those of one request, or the sum of the latest ones of its step or its call.
        """
        with _claiming:
            latest_first = list(self.unclaimed)[::-1]
            of_step = [each for each in latest_first if each.step is step]
            for candidates in (*([each] for each in latest_first), of_step, latest_first):
                total, stated = NO_USAGE, 0
                for count, each in enumerate(candidates, 1):
                    total, stated = total + each.usage, stated + each.stated_input_tokens
                    if _repeats(recorded, total, stated):
                        for claimed in candidates[:count]:
                            del self.unclaimed[claimed]
                        return total
        return None


def _repeats(recorded: Usage, measured: Usage, stated_input_tokens: int) -> bool:
    if recorded.input_tokens is None and recorded.output_tokens is None:
        return recorded.cost is not None and measured.cost is not None and isclose(recorded.cost, measured.cost)
    has_its_input = recorded.input_tokens in (None, measured.input_tokens, stated_input_tokens)
    return has_its_input and recorded.output_tokens in (None, measured.output_tokens)
