"""A run's state between two commits. Nothing reachable from it ever changes, so rolling back is keeping the old one."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple, get_type_hints

from pydantic import TypeAdapter
from pydantic_core import to_json

from jr2_harness.protocol.picks import AgentDeliveryReceipt, PickAnswer
from jr2_trio.actors.forks import Inheritance, Lineage
from jr2_trio.records import Continued, Delete, DueDuty, Intent, MemoRow, ProgressRow, RunRow, StoredRun, Write
from jr2_trio.sandbox.work.records import WorkspaceRecord
from jr2_trio.statechart.chart import Chart, InvokeKind
from jr2_trio.statechart.parties import Party, parties
from jr2_trio.statechart.signals import Moment, Path
from jr2_trio.statechart.snapshot import Actor, Snapshot
from jr2_trio.wire.agents import ToolResult
from jr2_trio.wire.base import Instant, Json, Wire
from jr2_trio.wire.callers import Answer, Identity
from jr2_trio.wire.runs import Dispatched, PastOpening, Usage
from jr2_trio.wire.steering import SteeringMessage


class Code(NamedTuple):
    """The Machine that a run is to follow."""

    chart: Chart
    assembly: str | None
    fingerprint: str


class HeldPick(Wire):
    """A pick that has started work below its Agent's state, and waits for that work's answer."""

    delivery_id: str
    agent: str
    pick: str
    since: Instant
    turn: int
    path: Path
    state: str
    conversation: str | None
    sandbox: str | None
    answer: PickAnswer | None = None
    chosen: bool = False
    """An action gave the answer, so no reply from below replaces it."""


class KeptPick(NamedTuple):
    """What to answer if a pick is made again, or polled for."""

    sandbox: str | None
    receipt: AgentDeliveryReceipt
    turn: int = 0


class TurnRecord(NamedTuple):
    """The part of a Turn's ledger row that the run reads. Recording it opens the Turn to picks."""

    iid: str
    base: str | None
    """The name of the conversation over all its epochs, if the Turn continues it."""
    sandbox: str | None
    endpoint: str
    faulted: bool


def turn_record(intent: Intent | None) -> TurnRecord | None:
    if intent is None or not intent.is_turn or not intent.row:
        return None
    return TurnRecord(*map(intent.row.__getitem__, TurnRecord._fields))


class BoundOpening(NamedTuple):
    """The opening of a Gate in a Workspace, and its commit in each Repo Slot that could be read."""

    opening: int
    opened_at: float | None
    commits: Mapping[str, str | None]


class Approval(NamedTuple):
    """The commit that a Push may send, in each Repo Slot. `firm` names the slots that no Turn can free from it."""

    commits: Mapping[str, str | None]
    firm: tuple[str, ...] = ()


class KeptSteering(NamedTuple):
    """A Steering message, the Machine instance that it is for, and what a repeat of its idempotency key needs."""

    message: SteeringMessage
    number: int
    path: Path
    machine: int
    key: str | None = None
    digest: str | None = None
    was_open: bool = False


class Memory(NamedTuple):
    """What a run keeps besides its Machines and its ledger.

    Each field is saved and read back by its name and its type: a mapping as one row for each item, anything else as
    one row. A value is never changed in place, since a commit writes those that are new objects.
    """

    usage: Usage | None = None
    holds: Mapping[int, HeldPick] = {}
    """By the Turn's serial, as is `last_picks`."""
    last_picks: Mapping[int, AgentDeliveryReceipt] = {}
    picks: Mapping[str, KeptPick] = {}
    """By idempotency key and by delivery id: all of each live Turn, and the latest of the rest."""
    tool_results: Mapping[str, ToolResult] = {}
    """By call, for as long as its Turn lasts."""
    sends: Mapping[str, str] = {}
    """The latest idempotency keys of Gate events, each with a digest of its event, or "" if any event matches."""
    kept_taken: Mapping[str, int] = {}
    """The number of each kept event that it has taken, by key, for as long as the event is kept."""
    dispatched: Mapping[str, Dispatched] = {}
    """The latest runs that it started, by the Effect's id."""
    continued: Mapping[str, Continued] = {}
    notices: Mapping[str, list[Json]] = {}
    """What the next Turn of each continued conversation is to be told."""
    limit_keys: Mapping[str, str] = {}
    """A digest of each input field that a run limit is per."""
    closed: Mapping[str, PastOpening] = {}
    """The last opening of each Gate that closed lately, by the Gate's id."""
    bound: Mapping[int, BoundOpening] = {}
    """By the Gate's serial."""
    workspaces: Mapping[str, WorkspaceRecord] = {}
    """The last capture of each, by its Sandbox's name, as are `approvals`."""
    approvals: Mapping[str, Approval] = {}
    steering: Mapping[str, KeptSteering] = {}
    """By id: all that are held, and the latest of the rest."""
    stops: Mapping[int, SteeringMessage] = {}
    """What has stopped a Turn, by the Turn's serial."""
    refused_hosts: tuple[str, ...] | None = None
    """The latest that an Agent's commands asked for in vain."""
    started_by: Identity | None = None
    cancelled_by: Identity | None = None
    answers: Mapping[int, Answer] = {}
    """The latest that its Gates took, numbered in their order."""
    labels: Mapping[str, str] = {}
    fork: Lineage | None = None
    inherited: Mapping[str, Inheritance] = {}
    """The Workspaces that a fork has yet to make, by their Sandboxes' names."""
    notes: Mapping[str, Json] = {}
    """What actors keep for themselves, which the run never reads."""


IN_STATUS = ("usage", "labels", "holds", "steering", "refused_hosts", "dispatched")
"""The fields of `Memory` whose change shows a new status on the feeds."""
_EMPTY = Memory()
_NO_USAGE = Usage()


class LastCheckpoint(NamedTuple):
    """What the next checkpoint need not repeat."""

    changed: frozenset[Path]
    memory: Memory
    whole: int
    """The number of the last whole one."""
    room: int
    """The bytes to go until the next."""


class RunState(NamedTuple):
    row: RunRow
    progress: ProgressRow
    snapshot: Snapshot | None = None
    """None if the run has not taken its first step, or if its Machines were not read into their code."""
    intents: Mapping[int, Intent] = {}
    duties: Mapping[int, DueDuty] = {}
    memory: Memory = _EMPTY
    last_checkpoint: LastCheckpoint | None = None
    """Not saved."""

    @property
    def is_stored(self) -> bool:
        return self.progress.frames > 0  # the first commit shows a status

    @property
    def is_live(self) -> bool:
        return self.snapshot is not None and self.row.status == "active"

    @property
    def root(self) -> Actor | None:
        """The run's Machines, while it is active."""
        return self.snapshot.root if self.snapshot is not None and self.row.status == "active" else None

    @property
    def usage(self) -> Usage:
        return self.memory.usage or _NO_USAGE

    def moment(self, now: float) -> Moment:
        starter = self.memory.started_by.id if self.memory.started_by else None
        return Moment(self.row.id, self.row.instance_id, now, self.memory.usage or _NO_USAGE, starter)

    def invocation_id(self, serial: int) -> str:
        """A UUID: the random start of the run's own, then the serial."""
        return f"{self.row.id[:24]}{serial:012x}"

    def gates(self) -> list[Party]:
        return list(parties(root, InvokeKind.GATE)) if (root := self.root) else []

    def turns(self) -> Iterator[tuple[Party, TurnRecord]]:
        for party in parties(root, InvokeKind.TURN) if (root := self.root) else ():
            if (record := turn_record(self.intents.get(party.invocation.serial))) is not None:
                yield party, record


def party_at(root: Actor | None, path: Path, serial: int) -> Party | None:
    """That invocation, if it is running."""
    actor = root and root.find(path)
    return Party(path, actor, actor.invocations[serial]) if actor and serial in actor.invocations else None


def state_of(stored: StoredRun) -> RunState:
    """Without its snapshot, which needs its code. A memo that does not fit its type is noted as `stored.damage`."""
    try:
        memory = read_memory(stored.memos) if stored.memos else _EMPTY
    except (ValueError, TypeError):
        memory, stored.damage = _EMPTY, "a row of it in the store is corrupt (a memo does not fit its type)"
    return RunState(stored.row, stored.progress, None, stored.intents, stored.duties, memory)


def read_memory(memos: Mapping[str, Json]) -> Memory:
    fields: dict[str, Any] = {}
    for key, value in memos.items():
        name, is_item, item = key.partition("/")
        if is_item:
            fields.setdefault(name, {})[item] = value
        else:
            fields[name] = value
    return Memory(**{name: _adapter(name).validate_python(fields[name]) for name in Memory._fields if name in fields})


@cache
def _adapter(field: str) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(Memory, include_extras=True)[field])


def memory_writes(run: int, before: Memory, after: Memory) -> Iterator[Write]:
    fields: Iterator[tuple[str, Any, Any]] = zip(Memory._fields, before, after, strict=True)
    for name, old, new in fields:
        if old is new:
            continue
        if isinstance(new, Mapping):
            yield from (Delete(MemoRow, (run, f"{name}/{key}")) for key in old if key not in new)
            changed = (key for key, value in new.items() if key not in old or old[key] is not value)
            yield from (MemoRow(run, f"{name}/{key}", to_json(new[key])) for key in changed)
        else:
            yield Delete(MemoRow, (run, name)) if new is None else MemoRow(run, name, to_json(new))
