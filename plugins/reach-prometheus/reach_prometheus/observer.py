"""Turns events into metrics."""

import socket

from reach_core import PERSON, Call, Config, Event, ModelAttempt, ModelEvent, State
from reach_prometheus.endpoint import Endpoint
from reach_prometheus.ledger import Ledger, Metric
from reach_prometheus.settings import PrometheusSettings

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 3, 5, 10, 20, 30, 60, 120, 300, 600, 3600)
_TOKENS = tuple(2**power for power in range(7, 21))
_CALL, _TASK, _MODEL = ("agent", "lane"), ("called", "lane"), ("agent", "model")
_STOPS = (State.COMPLETED, State.FAILED, State.CANCELLED, State.MANUAL_REVIEW)

CALLS = Metric("reach_calls", "Times that a call ended or entered review.", (*_CALL, "state"))
FIRST_ATTEMPT = Metric("reach_first_attempt_calls", "Calls completed with no retry and no operator.", _CALL)
RETRIES = Metric("reach_retries", "Attempts after a call's first, counted when it ends or enters review.", _CALL)
HOP = Metric("reach_hop_seconds", "From sent to acknowledged, less models, children and people.", _CALL, _SECONDS)
TASKS = Metric("reach_tasks", "Times that a task ended.", (*_TASK, "state"))
TASK_TIME = Metric("reach_task_seconds", "From submitted to completed or failed.", _TASK, _SECONDS)
REQUESTS = Metric("reach_model_requests", "Requests to models.", (*_MODEL, "outcome"))
MODEL_TIME = Metric("reach_model_seconds", "How long a model took to reply.", _MODEL, _SECONDS)
TOKENS = Metric("reach_model_tokens", "Tokens that providers reported. Input includes cached.", (*_MODEL, "type"))
UNMEASURED = Metric("reach_model_unmeasured_requests", "Requests whose tokens were not reported.", _MODEL)
CONTEXT = Metric("reach_model_context_tokens", "Input tokens per request.", _MODEL, _TOKENS)
COST = Metric("reach_model_cost", "In the currency of the model's prices.", _MODEL)


class PrometheusObserver:
    def __init__(self, config: Config) -> None:
        settings = config.section("prometheus", PrometheusSettings)
        # One folder per endpoint: two that served the same files would be counted twice.
        folder = config.root / settings.directory / f"{config.namespace}-{socket.gethostname()}-{settings.port}"
        folder.mkdir(parents=True, exist_ok=True)
        self._ledger = Ledger(folder)
        self._endpoint = Endpoint(config, settings, folder)
        self._endpoint.start()

    def observe(self, event: Event) -> None:
        if isinstance(event, ModelEvent):
            self._count_request(event.call, event.attempt)
        elif event.call.state in _STOPS and event.call.agent != PERSON:
            self._count_call(event.call)
            if event.ends_task:
                self._count_task(event.call)

    def close(self) -> None:
        self._ledger.close()
        self._endpoint.close()

    def _count_call(self, call: Call) -> None:
        ledger, labels = self._ledger, (call.agent, call.lane)
        unaided = call.attempts <= 1 and not call.edition and call.history[-1].by is None
        ledger.add(CALLS, (*labels, call.state.value))
        ledger.add(FIRST_ATTEMPT, labels, call.state is State.COMPLETED and unaided)
        ledger.add(RETRIES, labels, call.new_retries)
        if call.state in (State.COMPLETED, State.FAILED):
            ledger.observe(HOP, labels, call.hop_time)

    def _count_task(self, call: Call) -> None:
        self._ledger.add(TASKS, (call.called, call.lane, call.state.value))
        if call.state is not State.CANCELLED:
            self._ledger.observe(TASK_TIME, (call.called, call.lane), max(0, call.history[-1].at - call.submitted_at))

    def _count_request(self, call: Call, attempt: ModelAttempt) -> None:
        ledger, labels, usage = self._ledger, (call.agent, attempt.model), attempt.usage
        ledger.add(REQUESTS, (*labels, attempt.outcome))
        ledger.add(UNMEASURED, labels, usage.unmeasured)
        if attempt.text is not None:
            ledger.observe(MODEL_TIME, labels, attempt.duration)
        tokens = {"input": usage.input_tokens, "output": usage.output_tokens, "cached": usage.cached_tokens}
        for kind, amount in tokens.items():
            if amount is not None:
                ledger.add(TOKENS, (*labels, kind), amount)
        if usage.input_tokens:
            ledger.observe(CONTEXT, labels, usage.input_tokens)
        if usage.cost is not None:
            ledger.add(COST, labels, usage.cost)
