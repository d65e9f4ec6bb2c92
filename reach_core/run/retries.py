"""Which exceptions are worth another attempt, and how long to wait before it."""

from traceback import format_exception

from pydantic import ValidationError
from tenacity import RetryCallState, Retrying, wait_exponential, wait_random

from reach_core.config import AgentOptions
from reach_core.errors import UsageError
from reach_core.protocol.codec import storable
from reach_core.protocol.exceptions import message_of

_BUGS = (
    AttributeError,
    ImportError,
    NameError,
    NotImplementedError,
    RecursionError,
    SyntaxError,
    TypeError,
    UsageError,
)
_LONGEST = 3600


def is_bug(error: BaseException) -> bool:
    return isinstance(error, _BUGS)


def summarise(error: BaseException) -> str:
    """A reason goes into notices, so it leaves out the input that pydantic would quote."""
    text = message_of(error)
    for source in (error, error.__cause__, error.__context__):  # a wrapper's message often quotes its cause
        if isinstance(source, ValidationError):
            problems = (": ".join([*map(str, detail["loc"]), detail["msg"]]) for detail in source.errors()[:3])
            text = text.replace(str(source), "; ".join(problems))
    return f"{type(error).__name__}: {text}"


def format_traceback(error: BaseException) -> str:
    """From the agent's own first frame on."""
    frame = error.__traceback__
    while frame and frame.tb_next and frame.tb_frame.f_globals.get("__name__", "").startswith("reach_core."):
        frame = frame.tb_next
    return storable("".join(format_exception(type(error), error, frame))[-20_000:])


def backoff(options: AgentOptions, failures: int) -> float:
    """The seconds to wait after so many failures.

    Tenacity supplies the policy but not the loop, since the wait is stored, and may end in another process.
    """
    policy = wait_exponential(multiplier=options.backoff, max=max(_LONGEST, options.backoff))
    jitter = wait_random(0, min(0.8, 0.4 * options.backoff))
    state = RetryCallState(Retrying(), None, (), {})
    state.attempt_number = failures
    return float((policy + jitter)(state))
