"""Finding runs by the `meta` of their open Gates, at a cost that does not grow with the number of Gates."""

from collections.abc import Iterable

from jr2_trio.records import JsonObject
from jr2_trio.statechart.chart import InvokeKind
from jr2_trio.statechart.commands import Child
from jr2_trio.statechart.signals import Path
from jr2_trio.statechart.snapshot import LiveInvoke

from .core.commit import Commit
from .core.gates import meta_of
from .core.state import RunState


def item_hashes(meta: JsonObject) -> list[int]:
    """Equal items have equal hashes. So may others, so what is found by one must still be compared."""
    return [hash((key, None if isinstance(value, dict | list) else value)) for key, value in meta.items()]


class GateIndex:
    def __init__(self) -> None:
        self._gates: dict[int, dict[str, int]] = {}
        """By an item's hash and a run's id, how many of the run's open Gates have the item."""

    def candidates(self, meta: JsonObject) -> list[str]:
        """The ids of all runs that have a Gate with these items, and perhaps of others."""
        rarest = min(item_hashes(meta), key=lambda item: len(self._gates.get(item, ())))
        return list(self._gates.get(rarest, ()))

    def add(self, state: RunState) -> list[JsonObject]:
        """Take in a run that was restored. Returns the `meta` of each of its Gates that has any."""
        self._count(state.row.id, opened := _all_metas(state), 1)
        return opened

    def follow(self, commit: Commit) -> list[JsonObject]:
        """Returns the `meta` of each Gate that the commit opened."""
        state = commit.state
        if commit.draft.restarts or not state.is_live:
            self._count(state.row.id, _all_metas(commit.draft.base), -1)
            return self.add(state)
        if closed := _metas(commit.commands.stop):
            self._count(state.row.id, closed, -1)
        if opened := _metas(commit.commands.start):
            self._count(state.row.id, opened, 1)
        return opened

    def _count(self, run_id: str, metas: list[JsonObject], change: int) -> None:
        for meta in metas:
            for item in item_hashes(meta):
                runs = self._gates.setdefault(item, {})
                runs[run_id] = runs.get(run_id, 0) + change
                if not runs[run_id]:
                    del runs[run_id]
                if not runs:
                    del self._gates[item]


def _all_metas(state: RunState) -> list[JsonObject]:
    return [meta for gate in state.gates() if (meta := meta_of(gate))]


def _metas(children: Iterable[tuple[Path, Child]]) -> list[JsonObject]:
    return [
        child.input["meta"]
        for _, child in children
        if isinstance(child, LiveInvoke) and child.invoke.kind is InvokeKind.GATE and (child.input or {}).get("meta")
    ]
