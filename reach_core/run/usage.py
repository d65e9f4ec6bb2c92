"""`ctx.record_usage`: count a model request that the agent's own code has sent."""

from decimal import Decimal
from math import inf
from numbers import Real
from typing import Any

from reach_core.errors import UsageError
from reach_core.models.completer import Completer
from reach_core.protocol.codec import storable
from reach_core.protocol.records import ModelAttempt
from reach_core.protocol.usage import Usage
from reach_core.run.run import Run
from reach_core.run.steps import running_step, step_usage


def check_usage(input_tokens: object, output_tokens: object, cached_tokens: object, cost: object) -> Usage:
    """Turn any kind of number into a plain one. The call's own record holds their sums, and must stay readable."""
    return Usage(
        input_tokens=_amount("input_tokens", input_tokens, int),
        output_tokens=_amount("output_tokens", output_tokens, int),
        cached_tokens=_amount("cached_tokens", cached_tokens, int),
        cost=_amount("cost", cost, float),
        unmeasured=int(input_tokens is None or output_tokens is None),
    )


def record(run: Run, usage: Usage, model: str) -> None:
    """This may be called from any thread. The usage is stored with the call's next commit."""
    model = storable(str(model or ""))
    usage = run.runtime.service(Completer).price(model or run.options.model, usage)
    if measured := run.outside_requests.claim(usage, running_step.get()):
        # A plugin has counted this request as it was sent. Only a cost that it did not know is left to add.
        if measured.cost is not None or usage.cost is None:
            return
        usage = Usage(cost=usage.cost)
    now = run.runtime.connection.now()
    run.writer.usage_to_store.append(ModelAttempt(model=model, started_at=now, outcome="recorded", usage=usage))
    if (of_step := step_usage.get()) is not None:
        of_step.append(usage)


def _amount(name: str, value: object, plain: type) -> Any:
    if value is None:
        return None
    if not isinstance(value, Real | Decimal) or not 0 <= float(value) < inf:
        raise UsageError(f"record_usage takes a number of 0 or more as {name}, not {value!r}")
    return plain(value)
