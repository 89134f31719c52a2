"""Prometheus metrics. Labels hold only names that an author wrote, so their number is bounded."""

from __future__ import annotations

from collections import Counter as Tally
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from jr2_trio.records import Intent, RunRow

from ..core.commit import Commit
from .observer import Census, Observer

if TYPE_CHECKING:
    from jr2_harness.protocol.turns import Used

_SECONDS = (0.01, 0.1, 1, 5, 15, 60, 300, 900, 3600, 6 * 3600, 86400)
_TOKEN_TYPES = ("input", "output", "cache_read", "cache_write")


class Metrics(Observer):
    def __init__(self, census: Callable[[], Census]) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_Gauges(census))

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"jr2_{name}", about, ("workflow", *labels), registry=registry)

        def durations(name: str, about: str, *labels: str) -> Histogram:
            return Histogram(f"jr2_{name}_seconds", about, ("workflow", *labels), registry=registry, buckets=_SECONDS)

        self._started = counter("runs_started", "Runs that were started or queued.")
        self._steps = counter("steps", "Steps that were saved.")
        self._tokens = counter("model_tokens", "Tokens of model requests.", "model", "type")
        self._dollars = counter("model_cost_dollars", "What model requests cost, where the price is known.", "model")
        self._runs = durations("run", "Runs that ended, from their start.", "status")
        self._turns = durations("turn", "Turns that ended.", "agent")
        self._effects = durations("effect", "Effects that ended.", "effect", "outcome")
        self._requests = durations("model_request", "Model requests that were answered.", "model")

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def committed(self, commit: Commit) -> None:
        if commit.draft.steps:
            self._steps.labels(_wrapper(commit.state.row.workflow)).inc(len(commit.draft.steps))
        super().committed(commit)

    def run_started(self, run: RunRow) -> None:
        self._started.labels(_wrapper(run.workflow)).inc()

    def run_ended(self, run: RunRow, now: float) -> None:
        self._runs.labels(_wrapper(run.workflow), run.status).observe(now - run.started_at)

    def turn_ended(self, run: RunRow, turn: Intent, now: float) -> None:
        self._turns.labels(_wrapper(run.workflow), turn.slot).observe(now - turn.began)

    def effect_ended(self, run: RunRow, effect: Intent, outcome: str, now: float) -> None:
        self._effects.labels(_wrapper(run.workflow), effect.slot, outcome).observe(now - effect.began)

    def model_answered(self, run: RunRow, request: Used) -> None:
        labels = _wrapper(run.workflow), request.model
        self._requests.labels(*labels).observe(request.seconds)
        self._dollars.labels(*labels).inc(request.usage.usd or 0)
        for type in _TOKEN_TYPES:
            self._tokens.labels(*labels, type).inc(getattr(request.usage, type))


class _Gauges(Collector):
    """Counted at each scrape, so they are right from the first one after a restart."""

    def __init__(self, census: Callable[[], Census]) -> None:
        self._census = census

    def collect(self) -> Iterator[GaugeMetricFamily]:
        census = self._census()
        yield _by_workflow("jr2_runs_live", "Runs that are running or parked.", census.live, census)
        yield _by_workflow("jr2_runs_queued", "Runs that wait under a limit.", census.queued, census)
        yield GaugeMetricFamily("jr2_runs_stalled", "Active runs that could not be restored.", census.stalled)
        yield GaugeMetricFamily("jr2_store_writable", "0 while the store takes no write.", census.is_writable)


def _by_workflow(name: str, about: str, counts: Tally[str], census: Census) -> GaugeMetricFamily:
    totals = Tally(dict.fromkeys(map(_wrapper, census.live), 0))
    for workflow, count in counts.items():
        totals[_wrapper(workflow)] += count
    gauge = GaugeMetricFamily(name, about, labels=["workflow"])
    for workflow, count in totals.items():
        gauge.add_metric([workflow], count)
    return gauge


def _wrapper(workflow: str) -> str:
    """Callers can name Charts without end, so each counts under its wrapper."""
    return workflow.partition("/")[0]
