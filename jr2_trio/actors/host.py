"""What a running actor may ask of its run.

An actor is `async def run(host, slot) -> JsonValue`, a task inside its state's cancel scope.

- It starts only once its ledger row, the intent, is on disk. `host.resumed` says that an earlier process wrote
  that row, so the work may have begun: re-attach, or settle `unknown`. There is no other restore path.
- What it returns is its outcome, in wire form, and is saved with the transition that it drives. An exception is
  a defect, which goes to `on_error` or ends the run `error`. Raise `Defect` to leave the traceback out.
- It cannot tell why it was cancelled, and does no remote clean-up then: its run may only be parking. Work that
  must end with the state is a `Duty`, left with `record` before that work begins.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from pydantic import JsonValue

from jr2_trio.records import Cause as Cause
from jr2_trio.records import Continued
from jr2_trio.records import Duty as Duty
from jr2_trio.records import Transcript as Transcript
from jr2_trio.statechart.chart import Chart
from jr2_trio.wire.runs import Usage

if TYPE_CHECKING:
    from jr2_harness.protocol.picks import AgentDeliveryReceipt
    from jr2_trio.authoring.config import Config
    from jr2_trio.sandbox.port import Attached, Sandboxes
    from jr2_trio.sandbox.work.records import WorkspaceRecord
    from jr2_trio.statechart.parties import Party
    from jr2_trio.wire.runs import Dispatched, DispatchedBy, RunStatus, StartedRun
    from jr2_trio.wire.steering import SteeringMessage
    from jr2_trio.wire.work import WorktreeDiff

    from .forks import Inheritance, Lineage

Row = Mapping[str, Any]
"""A JSON object."""


class Defect(Exception):
    """The actor cannot do its work, for a reason that the message explains in full."""


@dataclass(frozen=True, slots=True)
class MachineView:
    """One live Machine of the run, as last saved."""

    path: tuple[str, ...]
    chart: Chart
    context: Any
    """A fresh copy."""


class Runs(Protocol):
    """The other runs of this Orchestrator. Refusals are `RequestError`s."""

    async def start(self, workflow: str, input: Row, *, dispatched_by: DispatchedBy) -> StartedRun: ...
    async def wait_ended(self, run_id: str) -> RunStatus: ...


class KeptWork(Protocol):
    """The checkpoints of this Orchestrator's runs. A record is None if there is no Worktree, or no longer one."""

    def record_of(self, run_id: str, sandbox: str) -> WorkspaceRecord | None:
        """As of the last capture."""

    def approved(self, run_id: str, sandbox: str) -> Mapping[str, str | None] | None:
        """The commit that a Push may send in each Repo Slot, if an approval stands."""

    async def begin_turn(self, run_id: str, sandbox: str | None, agent: str) -> None: ...
    async def capture(
        self,
        sandbox: str,
        *,
        ending: bool = False,
        moved_from: Mapping[str, str | None] | None = None,
        pushed: tuple[str, str, str] | None = None,
    ) -> WorkspaceRecord | None:
        """Save what the Sandbox's Worktrees hold now.

        `ending` is for a Turn's own duty. `moved_from` has the tips from before an Effect of the Machine's own, and
        `pushed` the slot, source and published commit of a push.
        """

    async def review(self, run_id: str, record: WorkspaceRecord, slot: str) -> WorktreeDiff:
        """Raises `Conflict` if the record's objects cannot be read."""

    async def release(self, sandbox: str, *, keep: bool = False) -> WorkspaceRecord | None:
        """Capture it, then delete it, unless `keep` or unless the capture lacks something."""

    async def make_way(self, run_id: str, sandbox: str) -> None:
        """Before a Workspace is made under a name that the run may have used. Raises `SandboxError`."""

    async def inherit(self, run_id: str, sandbox: str, attached: Attached | None) -> None:
        """Give a fork's new Worktrees their files, and let what waits for them go on. Raises `SandboxError`."""

    async def inherited_history(self, run_id: str, conversation: str) -> bytes | None:
        """What a fork has of that conversation from its original, until a Harness has taken it up."""


@dataclass(frozen=True, slots=True)
class Services:
    """What the whole Orchestrator shares with its actors."""

    now: Callable[[], float]
    """Wall time, in seconds since the epoch."""
    config: Callable[[], Config]
    """The current Config, which a publish replaces."""
    sandboxes: Sandboxes
    work: KeptWork
    runs: Runs
    deps: Sequence[object]
    swaps: Mapping[str, Callable[..., Any]]
    """Functions that stand in for Effects, by slot name."""


class Host(Protocol):
    """One invocation's view of its run."""

    @property
    def id(self) -> str:
        """A UUID: the same after a restart, new when the state is entered again."""

    @property
    def key(self) -> str:
        """Its idempotency key: its id, or the original's if a fork is calling it again."""

    @property
    def serial(self) -> int: ...
    @property
    def lineage(self) -> Lineage | None:
        """None unless the run is a fork."""

    @property
    def inheritance(self) -> Inheritance | None:
        """For a Lease in a fork, the Workspace that it has yet to make."""

    @property
    def run_id(self) -> str: ...
    @property
    def instance_id(self) -> str: ...
    @property
    def workflow(self) -> str: ...
    @property
    def depth(self) -> int:
        """How many dispatches led to this run."""

    @property
    def path(self) -> tuple[str, ...]:
        """The invoking Machine's actor ids below the root."""

    @property
    def input(self) -> Any:
        """The invoke's input, as JSON."""

    @property
    def services(self) -> Services: ...
    @property
    def resumed(self) -> bool: ...
    @property
    def began(self) -> float:
        """The wall time of the first intent row."""

    @property
    def row(self) -> Row:
        """What was last recorded; empty at first. `RunStatus.waiting` lists each live row's `waiting`."""

    async def record(self, row: Row, *, on_exit: Duty | None = None) -> None:
        """Replace the row, and the duty if one is given; return once that is on disk.

        If the invocation has ended meanwhile, this never returns, so the work that it guards never begins.
        """

    def recall(self, key: str) -> Any:
        """A JSON value that an actor of this run remembered, or None."""

    def remember(self, key: str, value: JsonValue) -> None:
        """Keep a value for the run's life; None forgets it.

        What an actor reports with no checkpoint in between, its outcome too, lands in one save.
        """

    def note_dispatched(self, dispatched: Dispatched) -> None:
        """List a run that this invocation started in `RunStatus.dispatched`."""

    def show(self, name: str, data: Row) -> None:
        """Put a frame on the run's feed, once saved. The run itself shows an Effect's `settled` and `aborted`."""

    def send(self, name: str, payload: Row, *, to: tuple[str, ...] = ()) -> None:
        """Send one of jr2's own events to the invoking Machine, or to the descendant of it at `to`."""

    def uninterrupted(self) -> AbstractContextManager[None]:
        """A stretch that a shutdown or an upgrade waits for, such as between recording a send and making it."""

    def pause(self, what: str) -> None:
        """Say that no call is in progress until `go_on`, and what is waited for.

        If nothing has been recorded, the work has not begun, so a shutdown meanwhile leaves it to start afresh.
        """

    async def go_on(self) -> None:
        """End a pause. If the Orchestrator is stopping, this never returns."""

    def waits_on(self, what: str) -> None:
        """Say, for `jr2 status --tree`, what this task is waiting for."""

    def machines(self) -> Iterator[MachineView]:
        """The invoking Machine, then its ancestors."""

    async def wait_duties(self, key: str) -> None:
        """Return once this run has no duty with this key left to do."""


class TurnHost(Host, Protocol):
    """What a Turn may ask besides. Its row's `iid` and `sandbox` are what opens its surface."""

    catch_up: Callable[[], Awaitable[None]] | None
    """Awaited before each pick is stepped, so that the step sees the usage that led to it."""

    @property
    def usage(self) -> Usage:
        """The whole run's."""

    @property
    def last_pick(self) -> AgentDeliveryReceipt | None:
        """The receipt of this Turn's latest pick, as it stands now."""

    def note(self, row: Row, *, on_exit: Duty | None = None, transcript: Transcript | None = None) -> None:
        """As `record`, without waiting. If the Turn has ended meanwhile, none of it is kept."""

    def conversation(self, base: str) -> tuple[Continued, list[JsonValue]]:
        """Where a continued conversation has got to, and what its next Turn is to be told."""

    def move_conversation(self, base: str, continued: Continued, notices: list[JsonValue]) -> None: ...
    def party(self) -> Party | None: ...
    def allowed(self) -> Sequence[str]: ...
    def at_rest(self) -> bool: ...
    def is_taken(self, iid: str) -> bool:
        """Whether another live Turn of the run is in that conversation."""

    async def wait_saved(self) -> None:
        """Return after the run's next save."""

    @property
    def steering(self) -> Sequence[SteeringMessage]:
        """The messages that are held for this Turn's Agent, oldest first."""

    @property
    def stopped_by(self) -> SteeringMessage | None: ...
    @property
    def is_watched(self) -> bool:
        """Whether anyone is reading the run's feed."""

    def stream(self, pieces: Iterable[Row]) -> None:
        """Show `stream` frames to those who watch now. They are not saved."""

    async def wait_alert(self) -> None:
        """Return when `steering`, `stopped_by` or `is_watched` may have changed."""
