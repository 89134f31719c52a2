"""All that can happen to a run, as values.

A *request* comes from outside and gets a reply or a refusal. A *report* comes from the run's own tasks, or from the
runtime, and cannot be refused: one that cannot be saved yet is taken again later.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from pydantic import JsonValue

from jr2_harness.protocol.picks import AgentDeliveryReceipt
from jr2_trio.records import Continued, ConversationRow, Duty, HistoryRow, JsonObject, ProgressRow, RunRow, Transcript
from jr2_trio.sandbox.work.records import WorkspaceRecord
from jr2_trio.statechart.signals import Done, Fault, Path
from jr2_trio.statechart.snapshot import Snapshot
from jr2_trio.wire.callers import INSTANCE, Identity
from jr2_trio.wire.runs import Dispatched, ResumeReport, Status
from jr2_trio.wire.steering import Steer, SteeringReceipt

from .state import Code, Memory

Reply = TypeVar("Reply")


class CallableTool(Protocol):
    """One of an Agent's `@effect`s."""

    @property
    def kind(self) -> str: ...
    @property
    def name(self) -> str: ...
    def decode_outcome(self, outcome: Any, /) -> object: ...


class KeptEvent(NamedTuple):
    """A send that no Gate took. It is for the runs up to `last_run`, which are those that had started by then."""

    number: int
    key: str
    meta: JsonObject
    body: JsonObject
    caller: Identity
    workflow: str | None
    last_run: int
    expires: float


class Kept(Protocol):
    """The kept events, by key."""

    def __len__(self) -> int: ...
    def __contains__(self, key: object, /) -> bool: ...
    def waiting_for(self, row: RunRow, meta: JsonObject, now: float, /) -> Iterator[KeptEvent]: ...


# Reports


class ActorEnded(NamedTuple):
    path: Path
    serial: int
    kind: str
    slot: str
    began: float
    result: Done | Fault


@dataclass(frozen=True, slots=True)
class ToolEnded:
    """A call that a Turn made has ended. It is on the ledger, though no state runs it."""

    ending: ActorEnded
    turn: int
    call: str
    tool: CallableTool


@dataclass(frozen=True, slots=True)
class Recorded:
    """An actor's new ledger row. `owner` is the invocation that must still be running: its own, or its Turn's."""

    path: Path
    owner: int
    serial: int
    row: JsonObject
    duty: Duty | None = None
    transcript: Transcript | None = None


@dataclass(frozen=True, slots=True)
class Remembered:
    key: str
    value: JsonValue


class Shown(NamedTuple):
    name: str
    data: JsonObject


@dataclass(frozen=True, slots=True)
class ActorSent:
    """One of jr2's own events, from the invocation `serial` to the Machine at `to`."""

    path: Path
    serial: int
    to: Path
    name: str
    payload: JsonObject


@dataclass(frozen=True, slots=True)
class DispatchMade:
    effect: str
    dispatched: Dispatched


@dataclass(frozen=True, slots=True)
class ConversationMoved:
    base: str
    continued: Continued
    notices: list[JsonValue]


@dataclass(frozen=True, slots=True)
class DutyDone:
    serial: int
    result: tuple[str, JsonObject] | Transcript | None


@dataclass(frozen=True, slots=True)
class Checkpointed:
    """Record where the run is now."""

    reason: str
    about: str


@dataclass(frozen=True, slots=True)
class Captured:
    """What a Workspace's Worktrees hold. Their objects are on disk."""

    record: WorkspaceRecord
    since_serial: int = 0
    """Gates up to this one were open, and the Turns before them had no process left, when the capture began."""
    own_moves: Sequence[tuple[str, str | None, str | None]] = ()
    """Each Repo Slot whose branch one of the Machine's Effects has moved, from where, and to where."""


@dataclass(frozen=True, slots=True)
class WorkspaceReplaced:
    """A new Workspace is about to take the name of an earlier one."""

    sandbox: str


@dataclass(frozen=True, slots=True)
class WorkspaceInherited:
    """A fork's Workspace has been made, and has its original's files."""

    sandbox: str


@dataclass(frozen=True, slots=True)
class IntentMissing:
    """The snapshot has an invocation that was entered during a shutdown, so the ledger does not."""

    path: Path
    serial: int


@dataclass(frozen=True, slots=True)
class IntentsWithdrawn:
    """This work never began, and will not begin in this process."""

    serials: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Refitted:
    """Reading the stored run into its code has changed it, as by a rename or a migration."""

    code: Code
    snapshot: Snapshot


@dataclass(frozen=True, slots=True)
class SetAside:
    """The run has no code that fits it."""

    status: Status
    problem: str


@dataclass(frozen=True, slots=True)
class KeptOffered:
    """Some kept event may be for one of the run's open Gates."""

    kept: Kept


class TimerDue(NamedTuple):
    """They sort by deadline."""

    deadline: float
    serial: int
    path: Path


# Requests


@dataclass(frozen=True, slots=True)
class Request(Generic[Reply]):
    caller: Identity = field(default=INSTANCE, kw_only=True)


class Inherited(NamedTuple):
    """What a fork starts with, in the place of an input."""

    first_step: JsonObject
    memory: Memory
    rows: Sequence[ConversationRow | HistoryRow]
    """Their `run` is yet to be set."""
    entries: int


@dataclass(frozen=True, slots=True)
class StartRun(Request[None]):
    """A new run's first message. If its row says that it is queued, it takes no step yet."""

    code: Code
    input: JsonObject
    limit_keys: dict[str, str]
    labels: dict[str, str] = field(default_factory=dict)
    fork: Inherited | None = None


@dataclass(frozen=True, slots=True)
class Admit(Request[None]):
    """There is room for a queued run."""

    code: Code | SetAside


@dataclass(frozen=True, slots=True)
class SendToGate(Request[None]):
    gate: str
    body: JsonObject
    key: str | None = None
    opening: int | None = None


@dataclass(frozen=True, slots=True)
class SendByMeta(Request[bool]):
    """To each Gate that has these items and takes the event. The reply says whether one ever did."""

    meta: JsonObject
    body: JsonObject
    key: str
    last_run: int
    """It is for the runs up to this one, which had started when it was first sent."""
    kept: Kept


@dataclass(frozen=True, slots=True)
class SteerAgent(Request[SteeringReceipt]):
    """A repeat of `key` must have the same `digest`, which is of the order."""

    order: Steer
    key: str | None
    digest: str


@dataclass(frozen=True, slots=True)
class CancelRun(Request[None]):
    keep: bool = False


@dataclass(frozen=True, slots=True)
class ResumeRun(Request[ResumeReport | None]):
    """Go on from `snapshot`, which was read into `code`. The reply is None if the run has moved since `basis`."""

    basis: ProgressRow
    code: Code
    snapshot: Snapshot | None
    upgrade: bool
    changes: list[str]


@dataclass(frozen=True, slots=True)
class Pick(Request[AgentDeliveryReceipt]):
    iid: str
    path: Path
    turn: int
    body: JsonObject
    key: str | None
    delivery_id: str


@dataclass(frozen=True, slots=True)
class CallTool(Request[str]):
    """The reply names the call, whose result will be in the run's `tool_results`."""

    iid: str
    path: Path
    turn: int
    tool: CallableTool
    input: Any
    key: str | None


Report = (
    ActorEnded
    | ToolEnded
    | Recorded
    | Remembered
    | Shown
    | ActorSent
    | DispatchMade
    | ConversationMoved
    | DutyDone
    | Checkpointed
    | Captured
    | WorkspaceReplaced
    | WorkspaceInherited
    | IntentMissing
    | IntentsWithdrawn
    | Refitted
    | SetAside
    | KeptOffered
)
Message = Report | TimerDue | Request[Any]
