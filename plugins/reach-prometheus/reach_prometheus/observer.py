"""Turns events into metrics."""

import socket

from reach_core import PERSON, Call, Config, Event, ModelAttempt, ModelEvent, State, ToolEvent
from reach_prometheus import metrics
from reach_prometheus.counts import ProcessCounts
from reach_prometheus.endpoint import Endpoint
from reach_prometheus.settings import PrometheusSettings

_COUNTED_STATES = (State.COMPLETED, State.FAILED, State.CANCELLED, State.MANUAL_REVIEW)


class PrometheusObserver:
    def __init__(self, config: Config) -> None:
        settings = config.section("prometheus", PrometheusSettings)
        # One folder per endpoint: two that served the same files would be counted twice.
        folder = config.root / settings.directory / f"{config.namespace}-{socket.gethostname()}-{settings.port}"
        folder.mkdir(parents=True, exist_ok=True)
        self._counts = ProcessCounts(folder)
        self._endpoint = Endpoint(config, settings, folder)
        self._endpoint.start()

    def observe(self, event: Event) -> None:
        if isinstance(event, ModelEvent):
            self._count_request(event.call, event.attempt)
        elif event.call.state in _COUNTED_STATES and event.call.agent != PERSON:
            self._count_call(event.call)
            if event.ends_task:
                self._count_task(event.call)

    def observe_tool(self, event: ToolEvent) -> None:
        self._counts.add(metrics.TOOLS, (event.call.agent, "error" if event.tool.is_error else "ok"))

    def close(self) -> None:
        self._counts.close()
        self._endpoint.close()

    def _count_call(self, call: Call) -> None:
        counts, labels = self._counts, (call.agent, call.lane)
        operator_acted = call.edition > 0 or call.history[-1].by is not None
        at_first_attempt = call.state is State.COMPLETED and call.attempts <= 1 and not operator_acted
        counts.add(metrics.CALLS, (*labels, call.state.value))
        counts.add(metrics.FIRST_ATTEMPT, labels, 1 if at_first_attempt else 0)  # adding 0 makes the series exist
        counts.add(metrics.RETRIES, labels, call.new_retries)
        if call.state in (State.COMPLETED, State.FAILED):
            counts.observe(metrics.HOP, labels, call.hop_time)

    def _count_task(self, call: Call) -> None:
        self._counts.add(metrics.TASKS, (call.called, call.lane, call.state.value))
        if call.state is not State.CANCELLED:
            self._counts.observe(
                metrics.TASK_TIME, (call.called, call.lane), max(0, call.history[-1].at - call.submitted_at)
            )

    def _count_request(self, call: Call, attempt: ModelAttempt) -> None:
        counts, labels, usage = self._counts, (call.agent, attempt.model), attempt.usage
        counts.add(metrics.REQUESTS, (*labels, attempt.outcome))
        counts.add(metrics.UNMEASURED, labels, usage.unmeasured)
        if attempt.text is not None:
            counts.observe(metrics.MODEL_TIME, labels, attempt.duration)
        tokens = {"input": usage.input_tokens, "output": usage.output_tokens, "cached": usage.cached_tokens}
        for kind, amount in tokens.items():
            if amount is not None:
                counts.add(metrics.TOKENS, (*labels, kind), amount)
        if usage.input_tokens:
            counts.observe(metrics.CONTEXT, labels, usage.input_tokens)
        if usage.cost is not None:
            counts.add(metrics.COST, labels, usage.cost)
