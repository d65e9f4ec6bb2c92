"""The counters and histograms, as the processes record them."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Metric:
    """A histogram if it has `buckets`, else a counter."""

    name: str
    help: str
    labels: tuple[str, ...]
    buckets: tuple[float, ...] = ()


_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 3, 5, 10, 20, 30, 60, 120, 300, 600, 3600)
_TOKENS = tuple(2**power for power in range(7, 21))
_CALL = ("agent", "lane")
_TASK = ("called", "lane")
_MODEL = ("agent", "model")

CALLS = Metric("reach_calls", "Times that a call ended or entered review.", (*_CALL, "state"))
FIRST_ATTEMPT = Metric("reach_first_attempt_calls", "Calls completed with no retry and no operator.", _CALL)
RETRIES = Metric("reach_retries", "Attempts after a call's first, counted when it ends or enters review.", _CALL)
HOP = Metric("reach_hop_seconds", "From sent to acknowledged, less models, children and people.", _CALL, _SECONDS)
TASKS = Metric("reach_tasks", "Times that a task ended.", (*_TASK, "state"))
TASK_TIME = Metric("reach_task_seconds", "From submitted to completed or failed.", _TASK, _SECONDS)
REQUESTS = Metric("reach_model_requests", "Requests to models.", (*_MODEL, "outcome"))
MODEL_TIME = Metric("reach_model_seconds", "How long a model took to reply.", _MODEL, _SECONDS)
TOKENS = Metric("reach_model_tokens", "Tokens that providers reported.", (*_MODEL, "type"))
UNMEASURED = Metric("reach_model_unmeasured_requests", "Requests whose tokens were not reported.", _MODEL)
CONTEXT = Metric("reach_model_context_tokens", "Input tokens per request.", _MODEL, _TOKENS)
COST = Metric("reach_model_cost", "In the currency of the model's prices.", _MODEL)
# Not by the tool's name: a model can make names up, and each would be a series for good.
TOOLS = Metric("reach_tool_calls", "Tools that models called, counted when they end.", ("agent", "outcome"))
