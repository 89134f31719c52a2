"""Limits on live runs, and the runs that wait under them.

- A queued run is saved as `active`, with its input kept in `pending`. It has no Machines and no task.
- Places are never saved. They are counted from the runs that there are, so a kill cannot leak one. Until a boot has
  restored them all, none is given out.
- A run keeps its places until its own task ends, which is after its tasks are joined and its remote work is stopped.
- A place that is freed is given at once to the first waiting run that it makes room for. A run therefore waits only
  while it has no room, and a new run that does have room can start without passing anybody.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import trio
from pydantic import BaseModel

from jr2_trio.authoring.config import RunLimit
from jr2_trio.wire import limits
from jr2_trio.wire.errors import Conflict, TooMany

from .core.gates import digest
from .core.state import RunState

_ADMISSION_SECONDS = 0.01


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
    """`admit` is to give a run its first step, and then set the event. It is called only while `may_admit`.

    A run in `held` keeps its turn, but others pass it.
    """

    def __init__(
        self, admit: Callable[[str, trio.Event], None], may_admit: Callable[[], bool], held: Container[str]
    ) -> None:
        self._admit, self._may_admit, self._held = admit, may_admit, held
        self.limits: Sequence[RunLimit] = ()
        self._placed: dict[str, _Ticket] = {}
        self._waiting: dict[str, _Ticket] = {}
        self._unrestored: dict[str, _Ticket] = {}
        self._taken: Counter[_Lane] = Counter()
        self.lengths: Counter[str] = Counter()
        """How many runs of each Workflow wait."""

    def keep_places(self, stalled: Iterable[RunState]) -> None:
        """A run that could not be restored keeps its places, since a publish may bring it back."""
        self._unrestored |= {state.row.id: _ticket_of(state) for state in stalled}

    def restore(self, queued: Iterable[RunState]) -> None:
        self._waiting = {state.row.id: _ticket_of(state) for state in queued}
        self.lengths.update(ticket.workflow for ticket in self._waiting.values())

    def recount(self, run_limits: Sequence[RunLimit], hosted: Iterable[RunState]) -> None:
        """Follow new limits. A lower one stops no run that is live."""
        self.limits = run_limits
        holders = self._unrestored | self._placed
        for state in hosted if run_limits else ():
            if not state.row.is_queued and (state.row.status == "active" or state.duties):
                holders.setdefault(state.row.id, _ticket_of(state))
        self._placed, self._taken = {}, Counter()
        for id, ticket in holders.items():
            self._place(id, self._with_lanes(ticket))
        for ticket in self._waiting.values():
            self._with_lanes(ticket)
        self._call_next()

    def keys_of(self, workflow: str, input: Mapping[str, Any], model: type[BaseModel] | None) -> dict[str, str]:
        pers = (limit.per for limit in self._limits_of(workflow) if limit.per is not None)
        return {per: digest(_value_of(per, input, model)) for per in pers}

    def enter(self, run_id: str, workflow: str, keys: Mapping[str, str]) -> bool:
        """Give a new run its places and return True, or put it at the end of the queue."""
        ticket = self._with_lanes(_Ticket(workflow, keys))
        if not ticket.lanes or (self._may_admit() and self._has_room(ticket)):
            self._place(run_id, ticket)
            return True
        if self.lengths[workflow] >= limits.QUEUED_RUNS:
            raise TooMany(f"{limits.QUEUED_RUNS} runs of {workflow} are queued, which is the limit. Ask later.")
        self._waiting[run_id] = ticket
        self.lengths[workflow] += 1
        return False

    def reenter(self, state: RunState, *, dry_run: bool) -> None:
        """Give a run that is being resumed its places back, or refuse."""
        if state.row.status in ("error", "drifted") and state.row.id not in self._placed:
            ticket = self._with_lanes(_ticket_of(state))
            if not self._has_room(ticket):
                raise Conflict(
                    f"{state.row.workflow} is at its limit of live runs. Resume this one when there is room, "
                    "or raise the RunLimit."
                )
            if not dry_run:
                self._place(state.row.id, ticket)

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
        ticket = self._waiting.get(run_id) or self._placed.get(run_id)
        if ticket is not None and not ticket.called.is_set():
            await ticket.called.wait()
        else:  # its first step is being taken
            await trio.sleep(_ADMISSION_SECONDS)

    def close(self) -> None:
        for ticket in (*self._waiting.values(), *self._placed.values()):
            ticket.called.set()

    def _limits_of(self, workflow: str) -> list[RunLimit]:
        return [limit for limit in self.limits if limit.workflow in (workflow, workflow.partition("/")[0])]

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
        if not self._may_admit():
            return
        called = []
        for id, ticket in self._waiting.items():
            if (freed is not None and freed.isdisjoint(ticket.lanes)) or not self._has_room(ticket) or id in self._held:
                continue
            self._place(id, ticket)
            called.append(id)
            if freed is not None:
                freed = frozenset(lane for lane in freed if self._taken[lane] < lane.live)
                if not freed:
                    break
        for id in called:
            self._admit(id, self._dequeue(id).called)


def _ticket_of(state: RunState) -> _Ticket:
    return _Ticket(state.row.workflow, state.memory.limit_keys)


def _value_of(name: str, input: Mapping[str, Any], model: type[BaseModel] | None) -> object:
    """A limit names a field as Python does, and the input has it under its alias."""
    declared = model.model_fields.get(name) if model else None
    return input.get((declared and declared.serialization_alias) or name)
