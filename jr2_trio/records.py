"""What is kept of a run: the values that actors, the runtime's core and the store hand to each other.

A `...Row` is one row of one table, with a field for each column and the key first. A field of type `bytes` is JSON.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from jr2_trio.statechart.signals import Path
from jr2_trio.wire.runs import Status, Usage

if TYPE_CHECKING:
    from jr2_harness.protocol.turns import Used

JsonObject = Mapping[str, Any]


class RunRow(NamedTuple):
    run: int
    """The run's key in every table. It grows with the start time."""
    id: str
    workflow: str
    instance_id: str
    started_at: float
    fingerprint: str
    assembly: str | None = None
    start_key: str | None = None
    start_digest: str | None = None
    """Of the input that came with a caller's `start_key`."""
    dispatched_by: bytes | None = None
    status: Status = "active"
    ended_at: float | None = None
    output: bytes | None = None
    problem: str | None = None
    """The fault of an `error` run, or the reason of a `drifted` one."""
    pending: bytes | None = None
    """What an `error` run was given and could not take, for when it is resumed; or a queued run's start."""

    @property
    def is_queued(self) -> bool:
        return self.pending is not None and self.status == "active"

    @property
    def standing(self) -> str:
        return "queued" if self.is_queued else self.status


class ProgressRow(NamedTuple):
    """A run's counters."""

    run: int
    serial: int = 0
    steps: int = 0
    frames: int = 0
    journal_bytes: int = 0
    entries: int = 0
    checkpoints: int = 0


class MachineRow(NamedTuple):
    run: int
    path: bytes
    place: bytes
    context: bytes


class LedgerRow(NamedTuple):
    run: int
    serial: int
    kind: str
    slot: str
    began: float
    state: Literal["intent", "settled", "aborted"]
    row: bytes | None = None
    duty: bytes | None = None
    call: str | None = None
    outcome: str | None = None


class DutyRow(NamedTuple):
    run: int
    serial: int
    kind: str
    key: str
    data: bytes
    cause: str


class MemoRow(NamedTuple):
    run: int
    key: str
    value: bytes


class JournalRow(NamedTuple):
    run: int
    upto: int
    """All the bytes that the run has ever journalled, these included."""
    last_frame: int
    steps: bytes | None
    frames: bytes | None


class ConversationRow(NamedTuple):
    run: int
    number: int
    entry: bytes


class HistoryRow(NamedTuple):
    """What a Turn added to a conversation, as the model saw it. `text` is lines of JSON that only a Harness reads."""

    run: int
    conversation: str
    turn: int
    """Its serial, or 0 for what a fork inherited."""
    checkpoint: int
    """The number of the first that came after it."""
    from_start: bool
    text: bytes


class CheckpointRow(NamedTuple):
    """Where a run was. Unless it `is_whole`, `machines` and `memos` have only what changed since the row before."""

    run: int
    number: int
    step: int
    entries: int
    """How many entries the run's conversations had."""
    serial: int
    at: float
    reason: str
    about: str
    is_whole: bool
    machines: bytes | None
    """None if the run had stopped, and its Machines are as they are stored."""
    memos: bytes


class MarkRow(NamedTuple):
    """A small value that belongs to no run."""

    kind: str
    key: str
    expires: float | None
    value: bytes


HELD = "held-run"
"""The kind of the mark that holds the run with that id, in a store that was restored."""
RESTORED = ("store", "restored")
"""The mark that holds the rest of such a store."""


class LabelRow(NamedTuple):
    """The index by which runs are found. A run's own labels are in its memory."""

    run: int
    key: str
    value: str


STARTER_KEY = "@starter"
"""The key under which the index of labels has who started each run. No label can have it."""


class AuditRow(NamedTuple):
    """One thing that a Caller did. The store numbers it, and never deletes it."""

    at: float
    action: str
    caller: bytes
    workflow: str | None = None
    run_id: str | None = None
    detail: bytes | None = None


class UsageRow(NamedTuple):
    """One model request. It is never deleted."""

    at: float
    run_id: str
    workflow: str
    model: str
    caller: str | None
    input: int
    output: int
    cache_read: int
    cache_write: int
    cost: float
    requests: int
    unpriced: int


Row = (
    RunRow
    | ProgressRow
    | MachineRow
    | LedgerRow
    | DutyRow
    | MemoRow
    | JournalRow
    | ConversationRow
    | HistoryRow
    | CheckpointRow
    | MarkRow
    | LabelRow
    | AuditRow
    | UsageRow
)


class Delete(NamedTuple):
    """The rows of a table whose first columns are `key`. With `up_to`, the last of those is a bound."""

    table: type[Row]
    key: tuple[object, ...]
    up_to: bool = False


Write = Row | Delete


class Cause(StrEnum):
    """Why a duty came due."""

    EXIT = "exit"  # its state exited, its Machine ended, or the run ended done or failed
    CANCEL = "cancel"
    CANCEL_KEEP = "cancel-keep"


class Duty(NamedTuple):
    """Remote work to end if the invocation is stopped before it settles.

    It is saved with the step that stops the invocation, and run as `async def end(services, data, cause)` of the
    same actor module until that returns: after errors, across restarts, and after the run has ended. `end` may
    return a frame as `(name, data)` to say how it went, or a last `Transcript`. Successors find the duty by `key`.
    """

    key: str
    data: JsonObject


class DueDuty(NamedTuple):
    """The duty of an invocation that has been stopped."""

    serial: int
    kind: str
    key: str
    data: JsonObject
    cause: Cause


class Intent(NamedTuple):
    """An open row of the ledger: a Turn, an Effect or a service that may have begun and has not ended."""

    serial: int
    kind: str
    slot: str
    began: float
    row: JsonObject | None = None
    """What its actor last recorded."""
    duty: Duty | None = None
    call: str | None = None
    """For an Agent's tool call: its Turn's serial and its idempotency key, joined by `/`."""

    @property
    def is_turn(self) -> bool:
        return self.kind == "agent"

    @property
    def is_effect(self) -> bool:
        return self.kind not in ("agent", "workspace")


class HistoryPart(NamedTuple):
    """More of a conversation, for a fork to go on from. With `from_start`, it replaces all before it."""

    conversation: str
    from_start: bool
    text: bytes


@dataclass(frozen=True, slots=True)
class Transcript:
    """What a Turn read from its Harness: conversation entries, and the usage that they add."""

    entries: Sequence[JsonObject]
    usage: Usage
    used: Sequence[Used] = ()
    """Each model request."""
    refused_hosts: Sequence[str] = ()
    history: HistoryPart | None = None


@dataclass(frozen=True, slots=True)
class Continued:
    """A conversation that Turns continue: how often it was begun anew, and its present name once it has begun."""

    epoch: int = 0
    iid: str | None = None


@dataclass(slots=True)
class StoredRun:
    """A run as it was read."""

    row: RunRow
    progress: ProgressRow
    machines: dict[Path, tuple[bytes, bytes]] = field(default_factory=dict)
    """The place and the context of each."""
    intents: dict[int, Intent] = field(default_factory=dict)
    duties: dict[int, DueDuty] = field(default_factory=dict)
    memos: dict[str, Any] = field(default_factory=dict)
    damage: str | None = None
    """Why some row of it could not be read."""


class EndedRun(NamedTuple):
    """What a sweep needs to know of a run."""

    ended_at: float
    run: int
    id: str
    had_workspace: bool
