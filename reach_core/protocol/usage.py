"""What model calls consumed."""

from __future__ import annotations

from typing import TypeVar

from msgspec import Struct

_Number = TypeVar("_Number", int, float)


class Usage(Struct, frozen=True, kw_only=True):
    """Tokens and cost. `None` is "not measured", and `input_tokens` includes `cached_tokens`.

    A sum holds what was measured, and `unmeasured` counts the requests whose tokens are missing from it.
    """

    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cached_tokens: int | None = None
    cost: float | None = None
    unmeasured: int = 0

    @classmethod
    def unknown(cls) -> Usage:
        """The usage of one request for which the provider reported none."""
        return cls(input_tokens=None, output_tokens=None, unmeasured=1)

    @property
    def tokens(self) -> int:
        """The input and output tokens that were measured."""
        return (self.input_tokens or 0) + (self.output_tokens or 0)

    def __add__(self, other: Usage) -> Usage:
        if self == NO_USAGE or other == NO_USAGE:  # or the zero of "no requests" would pass for a measurement
            return other if self == NO_USAGE else self
        return Usage(
            input_tokens=_sum(self.input_tokens, other.input_tokens),
            output_tokens=_sum(self.output_tokens, other.output_tokens),
            cached_tokens=_sum(self.cached_tokens, other.cached_tokens),
            cost=_sum(self.cost, other.cost),
            unmeasured=self.unmeasured + other.unmeasured,
        )


NO_USAGE = Usage()


def _sum(first: _Number | None, second: _Number | None) -> _Number | None:
    return first if second is None else second if first is None else first + second
