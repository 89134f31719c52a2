"""OpenTelemetry spans, sent by OTLP over HTTP.

A span is made when its work has ended, from saved times, and its ids are worked out from the run's id. So a run
that lasts through restarts is still one trace, and nothing is held in memory for it.
"""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import NonRecordingSpan, SpanContext, SpanKind, StatusCode, set_span_in_context

from jr2_trio.records import Intent, RunRow

from .observer import Observer

if TYPE_CHECKING:
    from jr2_harness.protocol.turns import Used

_ROOT = "run"
_MISHAPS = ("unknown", "timeout", "killed", "unreachable", "refused", "rejected", "diverged", "raised", "ceiling")


class _GivenIds(IdGenerator):
    trace = span = 0

    def generate_trace_id(self) -> int:
        return self.trace

    def generate_span_id(self) -> int:
        return self.span


class Spans(Observer):
    """The provider is jr2's own, so a program that embeds it keeps its global one."""

    def __init__(self) -> None:
        resource = Resource.create()
        if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
            resource = resource.merge(Resource({SERVICE_NAME: "jr2"}))
        self._ids = _GivenIds()
        self._provider = TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False, id_generator=self._ids)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("jr2")

    def close(self) -> None:
        self._provider.shutdown()

    def run_ended(self, run: RunRow, now: float) -> None:
        # A run that can be resumed may end again, and no two spans may share an id.
        own, parent = (f"{_ROOT} {now}", _ROOT) if run.status in ("error", "drifted") else (_ROOT, None)
        attributes, failed = {"jr2.run.status": run.status}, run.status not in ("done", "cancelled")
        self._emit(run, f"run {run.workflow}", own, parent, (run.started_at, now), attributes, failed=failed)

    def turn_ended(self, run: RunRow, turn: Intent, now: float) -> None:
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": turn.slot}
        self._emit(run, f"invoke_agent {turn.slot}", str(turn.serial), _ROOT, (turn.began, now), attributes)

    def effect_ended(self, run: RunRow, effect: Intent, outcome: str, now: float) -> None:
        attributes = {"jr2.effect.kind": effect.kind, "jr2.effect.outcome": outcome}
        name, failed = f"effect {effect.slot}", outcome in _MISHAPS
        self._emit(run, name, str(effect.serial), _ROOT, (effect.began, now), attributes, failed=failed)

    def model_answered(self, run: RunRow, request: Used) -> None:
        provider, _, model = request.model.partition("/")
        usage = request.usage
        attributes: dict[str, str | float] = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": model,
            "gen_ai.usage.input_tokens": usage.tokens - usage.output,
            "gen_ai.usage.output_tokens": usage.output,
        }
        if usage.usd is not None:
            attributes["jr2.cost.usd"] = usage.usd
        # A Submission is named for its Turn's id, whose last part is the Turn's serial.
        turn = str(int(request.submission_id.partition(".")[0].rpartition("-")[2], 16))
        own, times = f"{request.submission_id} {request.at}", (request.at - request.seconds, request.at)
        self._emit(run, f"chat {model}", own, turn, times, attributes, kind=SpanKind.CLIENT)

    def _emit(
        self,
        run: RunRow,
        name: str,
        own: str,
        parent: str | None,
        times: tuple[float, float],
        attributes: Mapping[str, str | float],
        *,
        failed: bool = False,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> None:
        """`own` and `parent` name spans within the run."""
        self._ids.trace, self._ids.span = uuid.UUID(run.id).int, _span_id(run, own)
        context = Context()
        if parent is not None:
            above = SpanContext(self._ids.trace, _span_id(run, parent), is_remote=False)
            context = set_span_in_context(NonRecordingSpan(above), context)
        began, ended = (int(time * 1e9) for time in times)
        attributes = {"jr2.run.id": run.id, "jr2.workflow": run.workflow, **attributes}
        span = self._tracer.start_span(name, context, kind, attributes, start_time=began)
        if failed:
            span.set_status(StatusCode.ERROR)
        span.end(max(began, ended))


def _span_id(run: RunRow, name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{run.id} {name}".encode()).digest()[:8])
