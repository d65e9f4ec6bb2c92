"""Turns events into spans, and sends them."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from reach_core import Config, Event
from reach_otel.settings import OtelSettings
from reach_otel.spans import spans_of

if TYPE_CHECKING:
    from reach_otel.sender import Sender


class OtelObserver:
    def __init__(self, config: Config) -> None:
        self._settings = config.section("otel", OtelSettings)
        self._namespace = config.namespace
        self._sender: Sender | None = None
        protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
        if protocol == "grpc" and not self._settings.endpoint:
            # No ConfigError: the variables may be meant for another program, and must not stop a worker.
            raise ValueError("the OTEL_* variables ask for gRPC; set `endpoint` under [otel] to an OTLP/HTTP address")

    def observe(self, event: Event) -> None:
        for span in spans_of(event, content=self._settings.capture_content):
            if not self._sender:  # a process that only submits ends no span, and is spared the SDK's import
                from reach_otel.sender import Sender

                self._sender = Sender(self._settings, self._namespace)
            self._sender.send(span)

    def close(self) -> None:
        if self._sender:
            self._sender.close()
