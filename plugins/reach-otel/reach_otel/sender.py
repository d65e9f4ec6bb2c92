"""Sends spans over OTLP/HTTP, through a tracer provider of its own: the program's global one is left alone."""

import os
from hashlib import sha256
from importlib.metadata import version

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import (
    Link,
    NonRecordingSpan,
    SpanContext,
    SpanKind,
    StatusCode,
    TraceFlags,
    set_span_in_context,
)
from opentelemetry.util.types import AttributeValue

from reach_otel.models import Attributes
from reach_otel.settings import OtelSettings
from reach_otel.spans import Span

_PATH = "/v1/traces"
_FLUSH_EVERY = 1024
"""The SDK drops spans once 2,048 are queued. Waiting for it before then slows only the observer's own thread."""


class _GivenIds(IdGenerator):
    """Makes the SDK use ids that we have worked out, where it would draw random ones."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class Sender:
    def __init__(self, settings: OtelSettings, namespace: str) -> None:
        name = settings.service_name or OTELResourceDetector().detect().attributes.get("service.name") or "reach"
        resource = Resource.create({"service.name": name, "reach.namespace": namespace, "process.pid": os.getpid()})
        endpoint = settings.endpoint.rstrip("/").removesuffix(_PATH) + _PATH if settings.endpoint else None
        self._ids = _GivenIds()
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint)))
        self._tracer = self._provider.get_tracer("reach-otel", version("reach-otel"))
        self._sent = 0

    def send(self, span: Span) -> None:
        trace_id = _hash(span.task_id, 16)
        # Every process asks the sampler what it would say of the root, so that a trace is kept or dropped whole.
        if self._provider.sampler.should_sample(Context(), trace_id, span.name).decision is Decision.DROP:
            return

        def context_of(key: str) -> SpanContext:
            return SpanContext(trace_id, _hash(key, 8), is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))

        self._ids.trace_id, self._ids.span_id = trace_id, _hash(span.key, 8)
        started = self._tracer.start_span(
            span.name,
            set_span_in_context(NonRecordingSpan(context_of(span.parent))) if span.parent else Context(),
            SpanKind.CLIENT if span.is_client else SpanKind.INTERNAL,
            _without_none(span.attributes | {"error.type": span.error}),
            [Link(context_of(key)) for key in span.links],
            int(span.start * 1e9),
        )
        for name, at, attributes in span.events:
            started.add_event(name, _without_none(attributes), int(at * 1e9))
        if span.error:
            started.set_status(StatusCode.ERROR, span.reason)
        started.end(int(max(span.start, span.end) * 1e9))
        self._sent += 1
        if self._sent % _FLUSH_EVERY == 0:
            self._provider.force_flush()

    def close(self) -> None:
        self._provider.shutdown()


def _hash(text: str, length: int) -> int:
    return int.from_bytes(sha256(text.encode()).digest()[:length])


def _without_none(attributes: Attributes) -> dict[str, AttributeValue]:
    return {name: value for name, value in attributes.items() if value is not None}
