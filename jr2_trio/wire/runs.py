"""Runs and their Gates, as the HTTP API shows them."""

from typing import Literal, TypeAlias

from pydantic import Field

from jr2_harness.protocol.picks import Sender

from . import limits
from .base import Instant, Json, Maybe, Wire
from .callers import Answer, CallerId, Identity
from .forks import ForkLink
from .steering import SteeringMessage
from .work import Unpublished

Status: TypeAlias = Literal["active", "done", "failed", "error", "cancelled", "drifted", "lost"]


class RunChild(Wire):
    """One live child Machine of a run. It has no context. With no token, an id made of data is an alias."""

    id: str
    src: str
    status: str
    value: Json
    children: list["RunChild"]


class ObservedDispatchedBy(Wire):
    """The run that dispatched this one, without the idempotency key."""

    run: str
    slot: str
    depth: int
    instance: Maybe[str] = None


class DispatchedBy(Wire):
    """The run that dispatched this one. `effect` is the idempotency key; a foreign caller has `instance`."""

    run: str
    slot: str
    effect: str
    depth: int
    instance: Maybe[str] = None


class ObservedDispatched(Wire):
    """A run that this one dispatched."""

    slot: str
    run: str


class Dispatched(Wire):
    """A run that this one dispatched, and when."""

    slot: str
    run: str
    at: Instant


class RunWaiting(Wire):
    """A Workspace that waits for capacity. `child` is its actor path, joined by `/`."""

    child: str
    on: Literal["node", "quota"]
    message: str
    since: Instant


class RunHeld(Wire):
    """An Agent's pick that is outstanding."""

    agent: str
    pick: str
    since: Instant


class Usage(Wire):
    """What a run's model requests have used: tokens, US dollars, and how many requests.

    `unpriced` counts the requests whose price is not known. `cost` leaves those out.
    """

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cost: float = 0.0
    requests: int = 0
    unpriced: int = 0


class RunObservation(Wire):
    """A run as anybody may see it: which states are active, and none of its data."""

    run_id: str
    workflow: str
    status: Status
    value: Json
    children: list[RunChild]
    bound: Maybe[Literal[True]] = None
    chart_hashes: Maybe[list[str]] = None
    dispatched_by: Maybe[ObservedDispatchedBy] = None
    dispatched: Maybe[list[ObservedDispatched]] = None


class RunStatus(Wire):
    """A run's whole state. `fault` goes with `error`, `reason` with `drifted` and `lost`.

    A `queued` run is `active`, and waits for its first step under a limit on live runs. A run that was dispatched has
    the `started_by` of the run that dispatched it. `answers` has the latest that its Gates took, oldest first.
    `refused_hosts` are those that an Agent asked for and that `egress` does not list.
    """

    run_id: str
    workflow: str
    instance_id: str
    status: Status
    value: Json
    context: Json
    children: list[RunChild]
    waiting: list[RunWaiting]
    held: list[RunHeld]
    started_at: Instant
    ended_at: Maybe[Instant] = None
    queued: Maybe[Literal[True]] = None
    output: Maybe[Json] = None
    fault: Maybe[str] = None
    reason: Maybe[str] = None
    usage: Maybe[Usage] = None
    assembly: Maybe[str] = None
    bound: Maybe[Literal[True]] = None
    chart_hashes: Maybe[list[str]] = None
    dispatched_by: Maybe[DispatchedBy] = None
    dispatched: Maybe[list[Dispatched]] = None
    forked_from: Maybe[ForkLink] = None
    steering: Maybe[list[SteeringMessage]] = None
    refused_hosts: Maybe[list[str]] = None
    unpublished: Maybe[list[Unpublished]] = None
    labels: Maybe[dict[str, str]] = None
    started_by: Maybe[Identity] = None
    cancelled_by: Maybe[Identity] = None
    answers: Maybe[list[Answer]] = None

    def observed(self) -> RunObservation:
        """What the open band may show of this run. Each field is named, so a new one is private."""
        by = self.dispatched_by
        return RunObservation(
            run_id=self.run_id,
            workflow=self.workflow,
            status=self.status,
            value=self.value,
            children=self.children,
            bound=self.bound,
            chart_hashes=self.chart_hashes,
            dispatched_by=ObservedDispatchedBy(run=by.run, slot=by.slot, depth=by.depth, instance=by.instance)
            if by
            else None,
            dispatched=[ObservedDispatched(slot=each.slot, run=each.run) for each in self.dispatched]
            if self.dispatched
            else None,
        )


class GateEvent(Wire):
    """An event that a Gate accepts. `input` is the JSON Schema of its payload."""

    name: str
    description: Maybe[str] = None
    input: Json


class PastOpening(Wire):
    """How a Gate's last opening ended: by an `event`, because the branch `moved`, or because its state was left.

    In a Workspace, `commits` has the commit of each Repo Slot that it was for.
    """

    opening: int
    closed_at: Instant
    event: Maybe[str] = None
    moved: Maybe[Literal[True]] = None
    commits: Maybe[dict[str, str | None]] = None


class GateView(Wire):
    """An open Gate. `accepts_now` names the events that would move the run at present.

    `opening` is new each time that the Gate opens, and each time that its Workspace's branch moves. An answer that
    names it is taken for no other. `previous` says that the Gate has been open before.

    `by` and `not_starter` narrow who may answer, and `refusal` says why whoever asked may not. A `quiet` Gate waits for
    a system and not a person. `workspace` names the
    Workspace that it is in, as a diff takes it; the root's name is empty.
    """

    gate: str
    opening: int
    opened_at: Maybe[Instant] = None
    previous: Maybe[PastOpening] = None
    path: list[str]
    workspace: Maybe[str] = None
    accepts: list[GateEvent]
    accepts_now: list[str]
    meta: Maybe[dict[str, Json]] = None
    by: Maybe[list[str]] = None
    not_starter: Maybe[Literal[True]] = None
    quiet: Maybe[Literal[True]] = None
    refusal: Maybe[str] = None


class OpenGate(GateView):
    """An open Gate, with the run that it belongs to."""

    run_id: str
    workflow: str
    started_by: Maybe[Identity] = None


class RunDetail(RunStatus):
    """A run's whole state, with its open Gates. `stopping` names the cancelled tasks whose clean-up is awaited.

    It is `partial` for a Caller that lacks the scope `read`: it then has no context, output or other data of the run.
    """

    partial: Maybe[Literal[True]] = None
    gates: list[GateView]
    stopping: Maybe[list[str]] = None
    forks: Maybe[list[ForkLink]] = None


class StartedRun(Wire):
    """The answer to a start. `existing` says that its key had already started this run.

    `unread` names each field of the input that the Workflow does not take, and that was dropped.
    """

    run_id: str
    instance_id: str
    existing: Maybe[Literal[True]] = None
    unread: Maybe[list[str]] = None


class RunFilter(Wire):
    """Which runs to list. They come newest first; `status` None means every status.

    `since` bounds the start time. `before` is a run id, the last of the previous page. `prefix` is the start of
    an id, `caller` is who started the run, and `state` is one that any of its Machines is in, or ended in.
    That may follow the Machine's path, as in `body.review`.
    """

    workflow: str | None = None
    status: Status | None = "active"
    since: Instant | None = None
    limit: int | None = Field(default=None, ge=1, le=limits.RUNS_PER_PAGE)
    before: str | None = None
    prefix: str | None = None
    labels: dict[str, str] = {}  # noqa: RUF012
    caller: CallerId | None = None
    state: str | None = None


class Resolved(Wire):
    """The ids of the runs, live or ended, that start with `prefix`."""

    prefix: str
    run_ids: list[str]
    truncated: bool


class TaskNode(Wire):
    """One of a run's Trio tasks, and the tasks in its nurseries."""

    name: str
    waits_on: str
    children: list["TaskNode"]


class HistoryStep(Wire):
    """One step of a run. `actor` is the path of the Machine that got the event, joined by `/`.

    `caller` is who asked for it, such as `token/ci`, if it is a start, an answer, a cancel or a resume.
    """

    step: int
    at: Instant
    event: str
    actor: str = ""
    payload: Maybe[Json] = None
    sender: Maybe[Sender] = None
    caller: Maybe[str] = None
    left: list[str]
    entered: list[str]
    outcome: Maybe[Json] = None
    context: Maybe[Json] = None


class ResumeReport(Wire):
    """What a resume did, or would do if `dry_run`. `changes` has a line for each rename and migration.

    `lostWorkspace` says that a held run's Sandbox is gone, so it gets `WorkspaceLost`. A fork goes on with its work.
    """

    run_id: str
    dry_run: bool
    was: Status
    status: Status
    value: Json
    assembly: Maybe[str] = None
    changes: list[str]
    was_held: Maybe[Literal[True]] = None
    lost_workspace: Maybe[Literal[True]] = None


class ResumedAll(Wire):
    """Whether the store was held after a restore, the runs that were let go, and those that have `lost` a Workspace."""

    was_held: bool
    run_ids: list[str]
    lost: Maybe[list[str]] = None
