"""What one request counts for against its task's caps, which must hold even if the provider reports nothing."""

from collections.abc import Callable
from dataclasses import dataclass

from reach_core import ModelAttempt, ModelError, ModelThrottled, ModelUnavailable, Usage

_BYTES_PER_TOKEN = 3
_ADDED_BY_SERVER = 1000
"""Room, in tokens, for a chat template and for instructions of the provider's own."""


@dataclass(frozen=True, kw_only=True)
class Charges:
    prompt_bytes: int
    other_bytes: int
    """The rest of what is sent, such as a schema or an image. It is reserved for, but left out of estimates."""
    output_limit: int
    price: Callable[[Usage], Usage]

    @property
    def most(self) -> Usage:
        """The most that the request can use. No token is shorter than a byte."""
        asked = self.prompt_bytes + self.other_bytes + _ADDED_BY_SERVER
        return self.price(Usage(input_tokens=asked, output_tokens=self.output_limit))

    @property
    def if_cut_off(self) -> Usage:
        return self.estimate(output_tokens=0)

    def of(self, attempt: ModelAttempt) -> Usage:
        """What was measured, and an estimate of the rest."""
        if not attempt.usage.unmeasured:
            return attempt.usage
        if attempt.text is None:
            return self.if_cut_off if attempt.error_type in ("timeout", "cancelled") else attempt.usage
        if attempt.finish_reason == "length":  # the tokens may have gone on reasoning, which the text does not show
            return attempt.usage + self.estimate(output_tokens=self.output_limit)
        return attempt.usage + self.estimate(output_tokens=tokens_in(attempt.text))

    def estimate(self, *, output_tokens: int) -> Usage:
        """For a request whose usage is not reported, and whose reply had about that many tokens."""
        return self.price(Usage(input_tokens=self.prompt_bytes // _BYTES_PER_TOKEN, output_tokens=output_tokens))


def tokens_in(text: str) -> int:
    """An estimate."""
    return len(text.encode(errors="replace")) // _BYTES_PER_TOKEN


def is_free(error: ModelError) -> bool:
    """Whether the provider refused the request, and so has charged nothing."""
    return isinstance(error, ModelThrottled) or not isinstance(error, ModelUnavailable)
