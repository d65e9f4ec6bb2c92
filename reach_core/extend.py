"""What a plugin needs to add behaviour: effects, which agents await, and services, which workers run.

`docs/extending.md` has an example of each.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, overload

from reach_core.agents.agent import annotation_of
from reach_core.agents.versions import versions_of
from reach_core.calls import counters
from reach_core.calls.background import resolve
from reach_core.calls.interceptor import Interceptor, NoResult, Result
from reach_core.calls.plugin_records import Records
from reach_core.calls.spending import Spending
from reach_core.client import history_log
from reach_core.client.host import Host
from reach_core.config import check as check_table
from reach_core.config import suggest, texts_in
from reach_core.errors import InvalidPayload
from reach_core.forked_child import end_forked_child
from reach_core.hookspecs import Service
from reach_core.logs import get_logger
from reach_core.models import exchanges
from reach_core.models.completer import Completer, ModelCall
from reach_core.plugins import PluginStatus
from reach_core.protocol import keys
from reach_core.protocol.codec import UNTYPED, Codec, codec_for, digest
from reach_core.protocol.explicit_form import BYTES_TAG
from reach_core.protocol.ids import first_id_at, time_of
from reach_core.protocol.inputs import digests
from reach_core.protocol.journal import Entry
from reach_core.protocol.records import Account, Outcome
from reach_core.run.context import Context, run_of
from reach_core.run.effect import Effect, watch_effects
from reach_core.run.kinds import EffectKind
from reach_core.run.outside import OutsideRequest
from reach_core.run.retries import backoff
from reach_core.thread_context import follow_threads
from reach_core.worker.jobs import every

__all__ = [
    "BYTES_TAG",
    "Account",
    "Codec",
    "Completer",
    "Effect",
    "EffectKind",
    "Entry",
    "Host",
    "Interceptor",
    "ModelCall",
    "NoResult",
    "Outcome",
    "OutsideRequest",
    "PluginStatus",
    "Records",
    "Result",
    "Service",
    "Spending",
    "annotation_of",
    "backoff",
    "check_size",
    "check_table",
    "counters",
    "digest",
    "effect",
    "end_forked_child",
    "every",
    "exchanges",
    "first_id_at",
    "follow_threads",
    "get_logger",
    "history_log",
    "keys",
    "log_of",
    "resolve",
    "service",
    "suggest",
    "texts_in",
    "time_of",
    "versions_of",
    "watch_effects",
]

_T = TypeVar("_T")


@overload
def effect(
    ctx: Context,
    kind: EffectKind,
    target: str,
    inputs: Mapping[str, object] = ...,
    *,
    key: str | None = None,
    output: type[_T],
    format_1_digest: Callable[[], str] | None = None,
) -> Effect[_T]: ...
@overload
def effect(
    ctx: Context,
    kind: EffectKind,
    target: str,
    inputs: Mapping[str, object] = ...,
    *,
    key: str | None = None,
    output: Any = ...,
) -> Effect[Any]: ...
def effect(
    ctx: Context,
    kind: EffectKind,
    target: str,
    inputs: Mapping[str, object] | None = None,
    *,
    key: str | None = None,
    output: Any = UNTYPED,
    format_1_digest: Callable[[], str] | None = None,
) -> Effect[Any]:
    """An effect of the call that `ctx` belongs to, for `async with`.

    It matches a recorded entry by `target`, which people also read, and by its named `inputs` or else its `key`. Its
    value has the type `output`, or is plain JSON. `format_1_digest` is for effects that storage format 1 already had.
    """
    try:
        parts = digests(inputs or {})
    except ValueError as error:
        if key is None:
            raise InvalidPayload(f"{target} has an input without a JSON form, so it needs key=: {error}") from None
        parts = {}
    former = (lambda: (key, format_1_digest())) if format_1_digest else None
    return Effect(run_of(ctx), kind, target, parts, key=key, codec=codec_for(output), format_1_identity=former)


def service(ctx: Context, kind: type[_T]) -> _T:
    """What one of this worker's services has yielded, by its class. Raises `UsageError` if none has."""
    return run_of(ctx).runtime.service(kind)


def log_of(ctx: Context, session: str, name: str) -> history_log.HistoryLog:
    """One of a session's histories, as it is stored."""
    return history_log.HistoryLog(run_of(ctx).runtime.connection, session, name)


def check_size(ctx: Context, value: object, kind: Any, what: str) -> None:
    """Raise unless the value has that type and is within the `[limits]`. `what` names it in the error."""
    codec_for(kind).encode(value, what, ctx.config.limits)
