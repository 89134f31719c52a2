"""Telling metrics, traces and the log what each save did. One that is not asked for is not imported."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import trio

from ..core.commit import Commit
from ..core.state import RunState
from .activity import ActivityLog
from .observer import Census, Observer

if TYPE_CHECKING:
    from .metrics import Metrics
    from .spans import Spans

log = logging.getLogger("jr2.telemetry")

_FLUSH_SECONDS = 3


class Telemetry:
    """Implements `Subscriber`."""

    def __init__(self, census: Callable[[], Census], *, metrics: bool) -> None:
        self._census = census
        self._spans = _configured_spans()
        self._activity = ActivityLog.if_wanted()
        self.metrics: Metrics | None = None
        self._observers: list[Observer] = []
        self.configure(metrics=metrics)

    def configure(self, *, metrics: bool) -> None:
        if not metrics:
            self.metrics = None
        elif self.metrics is None:
            from .metrics import Metrics

            self.metrics = Metrics(self._census)
        self._observers = [each for each in (self.metrics, self._spans, self._activity) if each is not None]

    def committed(self, commit: Commit) -> None:
        for observer in self._observers:
            try:
                observer.committed(commit)
            except Exception:  # this is the run's own task, which must outlive any fault of an onlooker
                log.exception("%s missed a save", type(observer).__name__)

    def ended(self, state: RunState) -> None:
        """Observers have been told by the commit that ended it."""

    async def flush(self) -> None:
        if self._spans is not None:
            with trio.move_on_after(_FLUSH_SECONDS):
                await trio.to_thread.run_sync(self._spans.close, abandon_on_cancel=True)


def _configured_spans() -> Spans | None:
    if not (os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
        return None
    if os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    if protocol not in (None, "", "http/protobuf"):
        log.warning("no spans will be sent: the OTLP protocol is set to %s, and jr2 has only http/protobuf.", protocol)
        return None
    try:
        from .spans import Spans

        return Spans()
    except ImportError:
        log.warning("an OTLP endpoint is set, but no spans will be sent. Install jr2-trio[otel].")
    except Exception as error:
        log.warning("no spans will be sent. Check the OTEL_ variables: %s", error)
    return None
