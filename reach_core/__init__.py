"""Small agents that reach each other durably, through one protocol.

Names load on first use, so that `reach --help` and a plugin's `from reach_core import hookimpl` stay quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reach_core.agents.agent import Agent, Handoff, agent, pipeline
    from reach_core.agents.directory import Profile
    from reach_core.agents.loading import import_source
    from reach_core.client.overview import Backlog, Overview
    from reach_core.client.reach import Reach
    from reach_core.client.review import Review, ReviewItem
    from reach_core.client.status import TaskStatus
    from reach_core.client.task import Task
    from reach_core.client.trace import CallDetail, Trace
    from reach_core.config import LANES, AgentOptions, Config, Lane, ModelSettings, Settings, suggest
    from reach_core.engine.context import Context, current_context
    from reach_core.engine.counters import Counters, Period, Series
    from reach_core.engine.observers import CallEvent, Event, ModelEvent, Observer
    from reach_core.engine.presence import WorkerStatus
    from reach_core.errors import (
        CallFailed,
        ConfigError,
        Conflict,
        Failure,
        IllegalMove,
        InvalidPayload,
        LimitExceeded,
        ModelAccessDenied,
        ModelError,
        ModelRejected,
        ModelThrottled,
        ModelUnavailable,
        NeedsReview,
        NotFound,
        ReachError,
        StoreUnavailable,
        UnknownAgent,
        UsageError,
    )
    from reach_core.escalation.notice import Escalator, Notice
    from reach_core.hookspecs import Command, Storage, hookimpl
    from reach_core.models.adapter import ModelAdapter, ModelResponse
    from reach_core.models.http import Complaint, HTTPAdapter, HTTPSettings
    from reach_core.plugins import PluginStatus
    from reach_core.protocol.envelope import Envelope
    from reach_core.protocol.records import PERSON, Action, Call, ModelAttempt, Move
    from reach_core.protocol.states import State
    from reach_core.protocol.usage import Usage
    from reach_core.thread_context import follow_threads

__all__ = [
    "LANES",
    "PERSON",
    "Action",
    "Agent",
    "AgentOptions",
    "Backlog",
    "Call",
    "CallDetail",
    "CallEvent",
    "CallFailed",
    "Command",
    "Complaint",
    "Config",
    "ConfigError",
    "Conflict",
    "Context",
    "Counters",
    "Envelope",
    "Escalator",
    "Event",
    "Failure",
    "HTTPAdapter",
    "HTTPSettings",
    "Handoff",
    "IllegalMove",
    "InvalidPayload",
    "Lane",
    "LimitExceeded",
    "ModelAccessDenied",
    "ModelAdapter",
    "ModelAttempt",
    "ModelError",
    "ModelEvent",
    "ModelRejected",
    "ModelResponse",
    "ModelSettings",
    "ModelThrottled",
    "ModelUnavailable",
    "Move",
    "NeedsReview",
    "NotFound",
    "Notice",
    "Observer",
    "Overview",
    "Period",
    "PluginStatus",
    "Profile",
    "Reach",
    "ReachError",
    "Review",
    "ReviewItem",
    "Series",
    "Settings",
    "State",
    "Storage",
    "StoreUnavailable",
    "Task",
    "TaskStatus",
    "Trace",
    "UnknownAgent",
    "Usage",
    "UsageError",
    "WorkerStatus",
    "agent",
    "current_context",
    "follow_threads",
    "hookimpl",
    "import_source",
    "pipeline",
    "suggest",
]

_HOMES = {
    "agents.agent": "Agent Handoff agent pipeline",
    "agents.directory": "Profile",
    "agents.loading": "import_source",
    "client.reach": "Reach",
    "client.review": "Review ReviewItem",
    "client.task": "Task",
    "client.status": "TaskStatus",
    "client.overview": "Backlog Overview",
    "plugins": "PluginStatus",
    "client.trace": "CallDetail Trace",
    "config": "LANES AgentOptions Config Lane ModelSettings Settings suggest",
    "engine.context": "Context current_context",
    "engine.counters": "Counters Period Series",
    "engine.observers": "CallEvent Event ModelEvent Observer",
    "engine.presence": "WorkerStatus",
    "escalation.notice": "Escalator Notice",
    "hookspecs": "Command Storage hookimpl",
    "models.adapter": "ModelAdapter ModelResponse",
    "models.http": "Complaint HTTPAdapter HTTPSettings",
    "thread_context": "follow_threads",
    "protocol.envelope": "Envelope",
    "protocol.records": "PERSON Action Call ModelAttempt Move",
    "protocol.states": "State",
    "protocol.usage": "Usage",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = next((module for module, names in _HOMES.items() if name in names.split()), "errors")
        return getattr(import_module(f"{__name__}.{home}"), name)
