"""Every exception the core raises, grouped by what the caller should do about it."""


class ReachError(Exception):
    """The base of all errors below. Its message is written to be shown without a traceback."""


# Fix the code, the input or the configuration.


class UsageError(ReachError):
    """The request cannot work as it was made."""


class ConfigError(UsageError):
    """`reach.toml`, the environment or a plugin is set up wrongly."""


class UnknownAgent(UsageError):
    """The name is neither local nor published by any worker."""


class InvalidPayload(UsageError):
    """A value does not fit its type, or cannot be stored."""


class LimitExceeded(UsageError):
    """A payload or a tree is past one of the `[limits]`."""


class NotFound(UsageError):
    """The store holds no task or call with this id."""


# Try again later.


class StoreUnavailable(ReachError):
    """The store is down, full or out of reach."""


# The work ended without a result, or waits for a person.


class Failure(ReachError):
    """Raise this in an agent to fail its call at once, without retries."""


class CallFailed(ReachError):
    """A call failed, or was cancelled or discarded. `message_id` and `agent` name the call where it began."""

    def __init__(self, reason: str, *, code: str, agent: str, message_id: str) -> None:
        super().__init__(f"{agent} ({message_id}): {reason}")
        self.reason = reason
        self.code = code
        self.agent = agent
        self.message_id = message_id


class NeedsReview(ReachError):
    """The awaited task waits for a person. `message_id` names the first of its calls in review."""

    def __init__(self, reason: str, *, code: str, task_id: str, agent: str, message_id: str) -> None:
        super().__init__(f"task {task_id} waits for a person at {agent} ({message_id}): {reason}")
        self.reason = reason
        self.code = code
        self.task_id = task_id
        self.agent = agent
        self.message_id = message_id


class Conflict(ReachError):
    """The call is no longer in a state that allows the action: usually someone else acted first."""


class IllegalMove(Conflict):
    """The transition table has no such move."""


# Raised by model adapters. Their messages are stored and logged, so they must hold no key.


class ModelError(ReachError):
    """A model request failed. `error_type` groups failures in traces: an HTTP status, or a word like "connection"."""

    def __init__(self, message: str = "", *, error_type: str | None = None) -> None:
        super().__init__(message)
        self.error_type = error_type


class ModelUnavailable(ModelError):
    """A timeout, a lost connection, a 5xx or a garbled reply. The request is sent again after a backoff."""

    def __init__(self, message: str, *, retry_after: float | None = None, error_type: str | None = None) -> None:
        super().__init__(message, error_type=error_type)
        self.retry_after = retry_after


class ModelThrottled(ModelUnavailable):
    """The provider asks for fewer requests. Every worker pauses."""


class ModelAccessDenied(ModelError):
    """A missing or refused key, an empty balance or an unknown model. The call goes to review at once."""


class ModelRejected(ModelError):
    """The provider will never accept this request. The call fails at once."""


class ContextTooLong(ModelRejected):
    """The prompt, with its history and files, does not fit in the model's context."""
