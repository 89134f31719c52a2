"""What can be read off a saved batch. All of it has just ended, so an observer keeps nothing for a live run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jr2_trio.runtime.batch import Batch, is_effect
from jr2_trio.store.records import LedgerRow, RunRow

if TYPE_CHECKING:
    from jr2_harness.protocol.turns import Used


class Observer:
    def saved(self, batch: Batch) -> None:
        run, now = batch.row, batch.moment.now
        for request in batch.used:
            self.model_answered(run, request)
        for entry in batch.ledger.values():
            if entry.state == "intent":
                continue
            if entry.kind == "agent":
                self.turn_ended(run, entry, now)
            elif is_effect(entry):
                self.effect_ended(run, entry, entry.outcome or entry.state, now)
        if batch.changed_row and run.ended_at == now:
            self.run_ended(run, now)

    def run_started(self, run: RunRow) -> None:
        pass

    def run_ended(self, run: RunRow, now: float) -> None:
        pass

    def turn_ended(self, run: RunRow, turn: LedgerRow, now: float) -> None:
        pass

    def effect_ended(self, run: RunRow, effect: LedgerRow, outcome: str, now: float) -> None:
        pass

    def model_answered(self, run: RunRow, request: Used) -> None:
        pass
