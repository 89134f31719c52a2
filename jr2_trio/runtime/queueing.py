"""Limits on live runs, and the runs that wait under them.

- A queued run is saved as `active`, with its input kept in `pending`. It has no Machines and no task.
- Places are never saved. They are counted from the runs that there are, so a kill cannot leak one.
- A run keeps its places until its task ends, which is after its remote work has been stopped.
- A freed place is given away in the same instant. So no waiting run has room, and a new one that has passes nobody.
"""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import trio
from pydantic import BaseModel
from pydantic_core import to_json

from jr2_trio.store.records import RunRow, StoredRun
from jr2_trio.store.writer import RETRY_SECONDS
from jr2_trio.wire import limits
from jr2_trio.wire.errors import Conflict, DriftError, Jr2Error, RequestError, StoreError, TooMany, Unavailable

from .batch import Batch
from .run import Run

if TYPE_CHECKING:
    from jr2_trio.authoring.config import RunLimit

    from .home import Home

_ADMISSION_SECONDS = 0.01
_KEYS = "limit-keys"
"""The memo with a digest of each input field that a limit is per."""


class _Lane(NamedTuple):
    """One limit, for one value of its field."""

    workflow: str
    per: str | None
    key: str | None
    live: int


@dataclass(slots=True)
class _Ticket:
    workflow: str
    keys: Mapping[str, str]
    lanes: frozenset[_Lane] = frozenset()
    called: trio.Event = field(default_factory=trio.Event)


class RunQueue:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._limits: Sequence[RunLimit] = ()
        self._placed: dict[str, _Ticket] = {}
        self._waiting: dict[str, _Ticket] = {}
        self._unrestored: dict[str, _Ticket] = {}
        self._taken: Counter[_Lane] = Counter()
        self.lengths: Counter[str] = Counter()
        """How many runs of each Workflow wait."""

    def restore(self, stalled: Iterable[StoredRun], queued: Iterable[StoredRun]) -> None:
        """A run that could not be restored keeps its places, since a publish may bring it back."""
        self._unrestored = {run.row.id: _ticket_of(run) for run in stalled}
        self._waiting = {run.row.id: _ticket_of(run) for run in queued}
        self.lengths.update(ticket.workflow for ticket in self._waiting.values())
        self.recount()

    def recount(self) -> None:
        """Follow the current Config. A lower limit stops no run that is live."""
        home = self._home
        self._limits = home.catalog.config().run_limits
        holders = self._unrestored | self._placed
        for id, run in home.runs.items() if self._limits else ():
            if id not in holders and not run.row.is_queued and (run.row.status == "active" or run.duties):
                holders[id] = _ticket_of(run)
        self._placed, self._taken = {}, Counter()
        for id, ticket in holders.items():
            self._place(id, self._with_lanes(ticket))
        for ticket in self._waiting.values():
            self._with_lanes(ticket)
        self._call_next()

    def enter(self, row: RunRow, input: Mapping[str, Any], model: type[BaseModel] | None) -> RunRow:
        """Give a new run its places, or put it at the end of the queue. Returns its row, which says which."""
        if self._limits != self._home.catalog.config().run_limits:
            self.recount()
        if not (applying := self._limits_of(row.workflow)):
            return row
        keys = {limit.per: _digest(_value_of(limit.per, input, model)) for limit in applying if limit.per is not None}
        ticket = self._with_lanes(_Ticket(row.workflow, keys))
        if self._has_room(ticket):
            self._place(row.id, ticket)
            return row
        if self.lengths[row.workflow] >= limits.QUEUED_RUNS:
            raise TooMany(f"{limits.QUEUED_RUNS} runs of {row.workflow} are queued, which is the limit. Ask later.")
        self._waiting[row.id] = ticket
        self.lengths[row.workflow] += 1
        return row._replace(pending=to_json([["start", input]]))

    def begin(self, batch: Batch, input: Mapping[str, Any]) -> None:
        """The first save of a run that has entered."""
        ticket = self._placed.get(batch.row.id) or self._waiting.get(batch.row.id)
        if ticket is not None and ticket.keys:
            batch.remember(_KEYS, ticket.keys)
        if batch.row.is_queued:
            batch.note("jr2.queued")
        else:
            batch.begin(input)
        if self._home.telemetry.observers:
            batch.afterwards.append(lambda: self._home.telemetry.started(batch.row))

    def reenter(self, run: Run, *, dry_run: bool) -> None:
        """Give a run that is being resumed its places back, or refuse."""
        if run.row.is_queued:
            raise Conflict(f"run {run.row.id} is queued, and starts by itself when there is room.")
        if run.row.status in ("error", "drifted") and run.row.id not in self._placed:
            ticket = self._with_lanes(_ticket_of(run))
            if not self._has_room(ticket):
                raise Conflict(
                    f"{run.row.workflow} is at its limit of live runs. Resume this one when there is room, "
                    "or raise the RunLimit."
                )
            if not dry_run:
                self._place(run.row.id, ticket)

    def leave(self, run_id: str) -> None:
        """The run has ended and has no work left, or was never saved."""
        self._unrestored.pop(run_id, None)
        if run_id in self._waiting:
            self._dequeue(run_id).called.set()
        elif (ticket := self._placed.pop(run_id, None)) is not None:
            for lane in ticket.lanes:
                self._taken[lane] -= 1
                if not self._taken[lane]:
                    del self._taken[lane]
            self._call_next(freed=ticket.lanes)

    async def wait_called(self, run_id: str) -> None:
        """Return when that queued run may have moved, or the Orchestrator stops."""
        if (ticket := self._waiting.get(run_id)) is not None:
            await ticket.called.wait()
        else:  # its first step is being taken
            await trio.sleep(_ADMISSION_SECONDS)

    def close(self) -> None:
        for ticket in self._waiting.values():
            ticket.called.set()

    def _limits_of(self, workflow: str) -> list[RunLimit]:
        return [limit for limit in self._limits if limit.workflow in (workflow, workflow.partition("/")[0])]

    def _with_lanes(self, ticket: _Ticket) -> _Ticket:
        """A run from before a limit per some field has no key for it, and so is outside that limit."""
        ticket.lanes = frozenset(
            _Lane(limit.workflow, limit.per, limit.per and ticket.keys[limit.per], limit.live)
            for limit in self._limits_of(ticket.workflow)
            if limit.per is None or limit.per in ticket.keys
        )
        return ticket

    def _has_room(self, ticket: _Ticket) -> bool:
        return all(self._taken[lane] < lane.live for lane in ticket.lanes)

    def _place(self, run_id: str, ticket: _Ticket) -> None:
        if ticket.lanes:
            self._placed[run_id] = ticket
            self._taken.update(ticket.lanes)

    def _dequeue(self, run_id: str) -> _Ticket:
        ticket = self._waiting.pop(run_id)
        self.lengths[ticket.workflow] -= 1
        return ticket

    def _call_next(self, freed: frozenset[_Lane] | None = None) -> None:
        """Admit each waiting run that has room. If only `freed` has gained any, only its runs are tried."""
        home = self._home
        if home.stopping or home.catalog.current() is None:
            return
        called = []
        for id, ticket in self._waiting.items():
            if (freed is not None and freed.isdisjoint(ticket.lanes)) or not self._has_room(ticket):
                continue
            self._place(id, ticket)
            called.append(id)
            if freed is not None:
                freed = frozenset(lane for lane in freed if self._taken[lane] < lane.live)
                if not freed:
                    break
        for id in called:
            home.start_soon(self._admit, id, self._dequeue(id), name="jr2 queue")

    async def _admit(self, run_id: str, ticket: _Ticket) -> None:
        home = self._home
        with suppress(RequestError):  # it was never saved, or its first step ended it
            while not home.stopping:
                try:
                    run = await home.find(run_id)
                    if isinstance(run, Run) and not run.is_stored:
                        await run.wait_saved()
                        continue
                    await home.hosting(run).ask(_take_first_step)
                    break
                except (Unavailable, StoreError):
                    await trio.sleep(RETRY_SECONDS)
        ticket.called.set()


def _take_first_step(batch: Batch) -> None:
    """It starts under the code whose door its input passed."""
    row = batch.row
    if not row.is_queued:
        return
    try:
        workflow = batch.run.home.catalog.held(row.assembly, row.workflow)
    except Jr2Error as error:
        batch.end("drifted" if isinstance(error, DriftError) else "error", None, problem=f"{row.workflow}: {error}")
    else:
        batch.replant(workflow, None)


def _ticket_of(run: Run | StoredRun) -> _Ticket:
    return _Ticket(run.row.workflow, run.memos.get(_KEYS, {}))


def _value_of(name: str, input: Mapping[str, Any], model: type[BaseModel] | None) -> object:
    """A limit names a field as Python does, and the input has it under its alias."""
    declared = model.model_fields.get(name) if model else None
    return input.get((declared and declared.serialization_alias) or name)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
