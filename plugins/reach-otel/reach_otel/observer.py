"""Turns events into spans, and sends them."""

from __future__ import annotations

import logging
import os
from typing import TYPE_CHECKING

from reach_core import Config, Event, ToolEvent
from reach_otel.settings import OtelSettings
from reach_otel.spans import Span, spans_of, tool_span

if TYPE_CHECKING:
    from reach_otel.sender import Sender


class OtelObserver:
    def __init__(self, config: Config) -> None:
        self._settings = config.section("otel", OtelSettings)
        self._namespace = config.namespace
        self._sender: Sender | None = None
        self._models = config.models
        _check_protocol(self._settings)

    def observe(self, event: Event) -> None:
        for span in spans_of(event, self._models, content=self._settings.capture_content):
            self._send(span)

    def observe_tool(self, event: ToolEvent) -> None:
        self._send(tool_span(event.call, event.tool, content=self._settings.capture_content))

    def close(self) -> None:
        if self._sender:
            self._sender.close()

    def _send(self, span: Span) -> None:
        if not self._sender:  # imported late: a process that only submits tasks never sends a span
            from reach_otel.sender import Sender

            self._sender = Sender(self._settings, self._namespace)
        self._sender.send(span)


def _check_protocol(settings: OtelSettings) -> None:
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    if not protocol or protocol.strip().lower() == "http/protobuf":
        return
    problem = f"the OTEL_* variables ask for {protocol}, but spans can only be sent as http/protobuf"
    if not settings.endpoint:
        # Not a ConfigError, which would stop the worker: the variables may be meant for another program.
        raise ValueError(f"{problem}; none are sent until `endpoint` under [otel] names an address that takes it")
    logging.getLogger("reach").warning("%s, and so they are to the `endpoint` under [otel]", problem)
