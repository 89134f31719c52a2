"""What the store keeps of a run. A field of type `bytes` is JSON text."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from jr2_trio.wire.runs import Status

Path = tuple[str, ...]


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


class Progress(NamedTuple):
    """A run's counters."""

    serial: int = 0
    steps: int = 0
    frames: int = 0
    journal_bytes: int = 0
    said: int = 0


@dataclass(slots=True)
class LedgerRow:
    serial: int
    kind: str
    slot: str
    began: float
    state: Literal["intent", "settled", "aborted"] = "intent"
    row: Mapping[str, Any] | None = None
    duty: tuple[str, Mapping[str, Any]] | None = None
    """Its key and data."""
    call: str | None = None
    """For an Agent's tool call: its Turn's serial and its idempotency key, joined by `/`."""
    outcome: str | None = None
    unsent: bool = False
    """Not saved: this process wrote the intent, and has yet to start the work."""


class DutyRow(NamedTuple):
    serial: int
    kind: str
    key: str
    data: Mapping[str, Any]
    cause: str


@dataclass(slots=True)
class StoredRun:
    """A run as it was read. Only open ledger rows are read."""

    row: RunRow
    progress: Progress = field(default_factory=Progress)
    machines: dict[Path, tuple[bytes, bytes]] = field(default_factory=dict)
    ledger: dict[int, LedgerRow] = field(default_factory=dict)
    duties: dict[int, DutyRow] = field(default_factory=dict)
    memos: dict[str, Any] = field(default_factory=dict)
    damage: str | None = None
    """Why some row of it could not be read."""
