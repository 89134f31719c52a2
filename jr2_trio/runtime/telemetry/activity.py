"""A log record for each run that starts or ends, and each Turn and Effect that ends. None holds a run's data."""

from __future__ import annotations

import logging

from jr2_trio.records import Intent, RunRow

from .observer import Observer

log = logging.getLogger("jr2.activity")


class ActivityLog(Observer):
    @classmethod
    def if_wanted(cls) -> ActivityLog | None:
        return cls() if log.isEnabledFor(logging.DEBUG) else None

    def run_started(self, run: RunRow) -> None:
        _say(run, "run queued" if run.is_queued else "run started")

    def run_ended(self, run: RunRow, now: float) -> None:
        _say(run, f"run ended {run.status} after {now - run.started_at:.3f} s")

    def turn_ended(self, run: RunRow, turn: Intent, now: float) -> None:
        _say(run, f"Turn of {turn.slot} ended after {now - turn.began:.3f} s")

    def effect_ended(self, run: RunRow, effect: Intent, outcome: str, now: float) -> None:
        _say(run, f"Effect {effect.slot} ended {outcome} after {now - effect.began:.3f} s")


def _say(run: RunRow, what: str) -> None:
    log.debug("%s: %s", run.workflow, what, extra={"run": run.id})
