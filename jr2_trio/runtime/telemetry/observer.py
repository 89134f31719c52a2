"""What can be read off a commit. All of it has just ended, so an observer keeps nothing for a live run."""

from collections import Counter
from typing import NamedTuple

from jr2_harness.protocol.turns import Used
from jr2_trio.records import Intent, RunRow

from ..core.commit import Commit
from ..core.draft import Closed


class Census(NamedTuple):
    """The runs of an Orchestrator at one instant. The counters are by Workflow, and `live` names them all."""

    live: Counter[str]
    queued: Counter[str]
    stalled: int
    is_writable: bool


class Observer:
    def committed(self, commit: Commit) -> None:
        draft, run, now = commit.draft, commit.state.row, commit.draft.moment.now
        if draft.is_new:
            self.run_started(run)
        for request in draft.used:
            self.model_answered(run, request)
        for entry in draft.ledger.values():
            if isinstance(entry, Closed) and entry.intent.is_turn:
                self.turn_ended(run, entry.intent, now)
            elif isinstance(entry, Closed) and entry.intent.is_effect:
                self.effect_ended(run, entry.intent, entry.outcome or entry.state, now)
        if commit.row_changed and run.ended_at == now:
            self.run_ended(run, now)

    def run_started(self, run: RunRow) -> None:
        pass

    def run_ended(self, run: RunRow, now: float) -> None:
        pass

    def turn_ended(self, run: RunRow, turn: Intent, now: float) -> None:
        pass

    def effect_ended(self, run: RunRow, effect: Intent, outcome: str, now: float) -> None:
        pass

    def model_answered(self, run: RunRow, request: Used) -> None:
        pass
