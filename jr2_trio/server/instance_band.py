"""Routes that start and control runs, and read their data. Each takes a scope, or the Instance token."""

from functools import partial
from typing import Annotated, Literal

import pydantic

from jr2_trio.runtime.pacing import paced_map
from jr2_trio.wire import limits
from jr2_trio.wire.agents import ConversationEntry
from jr2_trio.wire.base import Instant, Json
from jr2_trio.wire.bodies import read_model, read_object
from jr2_trio.wire.errors import BadRequest, Conflict, NotFound, TooMany, Unavailable, Unprocessable
from jr2_trio.wire.repos import Repos
from jr2_trio.wire.requests import Cancel, Cancelled, DispatchHeader, EventBody, Ok, Resume, ResumeAll
from jr2_trio.wire.runs import (
    DispatchedBy,
    OpenGate,
    Resolved,
    ResumedAll,
    ResumeReport,
    RunDetail,
    RunFilter,
    RunStatus,
    StartedRun,
    Status,
    TaskNode,
)

from .calls import IDEMPOTENCY_KEY, LABEL, Call
from .feeds import Feed
from .redaction import detail_for, frame_for, status_for
from .routes import Band, Field, RawBody, Routes

routes = Routes(Band.READ)

DISPATCHED_BY = Field(
    "jr2-dispatched-by",
    "From another Orchestrator's `Dispatch`: JSON `{run, slot, effect, depth, instance}`.",
)
_LAST_EVENT_ID = Field("Last-Event-ID", "The id of the last frame read. The feed goes on from the next.")
_WORKFLOW = Field("workflow", "Only those of this Workflow.")


@routes.add(
    "POST /workflows/{name}/runs",
    band=Band.START,
    query=[LABEL],
    body=dict[str, Json],
    headers=[IDEMPOTENCY_KEY, DISPATCHED_BY],
    answers={201: StartedRun, 200: StartedRun},
    refusals=[NotFound, Conflict, Unprocessable, TooMany, Unavailable],
)
async def start_run(call: Call, name: str) -> tuple[int, StartedRun]:
    """Start a run, with the body as its input. A repeated key gets 200 and the run that it started."""
    dispatched_by, labels = _dispatched_by(call), call.labels()
    started = await call.orchestrator.start(
        name, await call.json(), key=call.key, labels=labels, dispatched_by=dispatched_by, caller=call.caller
    )
    return 200 if started.existing else 201, started


def _dispatched_by(call: Call) -> DispatchedBy | None:
    text = call.request.headers.get(DISPATCHED_BY.name)
    if text is None:
        return None
    what = f"the header {DISPATCHED_BY.name}"
    header = read_model(DispatchHeader, read_object(text.encode("latin-1"), what), what)
    return DispatchedBy(**header.model_dump())


@routes.add(
    "GET /runs",
    query=[
        _WORKFLOW,
        Field("status", "Only those with this status, or `all`. By default, `active`.", Status | Literal["all"]),
        Field("since", "Only those started at or after this time.", Instant),
        Field(
            "limit",
            f"At most this many. By default, all active runs, or {limits.RUNS_PER_PAGE} of any other status.",
            Annotated[int, pydantic.Field(ge=1, le=limits.RUNS_PER_PAGE)],
        ),
        Field("before", "The id of the last run of the previous page."),
        Field("prefix", "Only those whose ids start with this."),
        LABEL,
        Field("caller", "Only those that this Caller started, such as `token/ci`."),
        Field("state", "Only those with a Machine in this state, such as `review` or `open.escalated`."),
    ],
    answers={200: list[RunStatus]},
    refusals=[NotFound],
)
async def list_runs(call: Call) -> list[RunStatus]:
    """Runs with their whole status, newest first."""
    query: dict[str, object] = {**call.query(), "labels": call.labels()}
    if query.get("status") == "all":
        query["status"] = None
    found = await call.orchestrator.runs(read_model(RunFilter, query, "the query"), within=call.within)
    return await paced_map(partial(status_for, call.grant), found)


@routes.add(
    "GET /runs/resolve",
    band=Band.SCOPED,
    query=[Field("prefix", f"At least {limits.PREFIX_LENGTH} characters.", required=True)],
    answers={200: Resolved},
)
async def resolve_prefix(call: Call) -> Resolved:
    """The ids of the runs, live or ended, that start with a prefix."""
    prefix = call.query().get("prefix", "")
    if len(prefix) < limits.PREFIX_LENGTH:
        raise BadRequest(f"prefix needs at least {limits.PREFIX_LENGTH} characters")
    return await call.orchestrator.resolve(prefix, within=call.within)


@routes.add("GET /runs/{runId}", band=Band.SCOPED, answers={200: RunDetail}, refusals=[NotFound])
async def read_run(call: Call, run_id: str) -> RunDetail:
    """One run, live or ended, with its open Gates. Its data needs the scope `read`, and its Gates that or `answer`."""
    return detail_for(call.grant, await call.orchestrator.status(run_id, caller=call.caller))


@routes.add(
    "GET /runs/{runId}/events",
    headers=[_LAST_EVENT_ID],
    answers={
        200: RawBody(
            "text/event-stream",
            "`status`, `emit`, `retry`, `admission`, `pick`, `placing`, `placed`, `child-error`, "
            "`agent-fault`, `effect`, `gap` and `gone`",
        )
    },
    refusals=[BadRequest, NotFound, TooMany, Unavailable],
)
async def watch_run(call: Call, run_id: str) -> Feed:
    """A feed of everything that one run does, until it ends. For an ended run, its last status."""
    last = call.request.headers.get(_LAST_EVENT_ID.name)
    after = _number(last, _LAST_EVENT_ID.name) if last else None
    return await call.feed(call.orchestrator.watch_run(run_id, after=after), partial(frame_for, call.grant))


@routes.add(
    "POST /runs/{runId}/events",
    band=Band.CANCEL,
    body=Cancel,
    limit=limits.SMALL_BODY_BYTES,
    answers={200: Cancelled},
    refusals=[Unavailable],
)
async def cancel_run(call: Call, run_id: str) -> Cancelled:
    """Cancel a run. For one that is unknown or has ended, nothing changes."""
    body = await call.json()
    if body.get("type") != "CANCEL":
        raise BadRequest(
            'the only event that a run itself takes is {"type": "CANCEL"}. '
            "Send any other to an open Gate: POST /runs/{runId}/gates/{gate}/events"
        )
    unpublished = await call.orchestrator.cancel(
        run_id, keep=read_model(Cancel, body, "the body").keep, caller=call.caller
    )
    return Cancelled(unpublished=unpublished or None)


@routes.add(
    "POST /runs/{runId}/gates/{gate}/events",
    band=Band.ANSWER,
    body=EventBody,
    query=[
        Field(
            "opening",
            "The Gate's `opening` that this answers. Without it, the event goes to whichever is open; but if the "
            "Gate has been open before, only the Instance token may leave it out.",
            Annotated[int, pydantic.Field(ge=1)],
        )
    ],
    headers=[IDEMPOTENCY_KEY],
    answers={200: Ok},
    refusals=[NotFound, Conflict, TooMany, Unavailable],
)
async def answer_gate(call: Call, run_id: str, gate: str) -> Ok:
    """Deliver an event to an open Gate. A 409 has the present `opening`, or lists in `acceptsNow` what it takes."""
    query = call.query()
    opening = _number(query["opening"], "opening") if "opening" in query else None
    await call.orchestrator.send(run_id, gate, await call.json(), key=call.key, opening=opening, caller=call.caller)
    return Ok()


@routes.add(
    "POST /runs/{runId}/resume",
    band=Band.START,
    body=Resume,
    limit=limits.SMALL_BODY_BYTES,
    answers={200: ResumeReport},
    refusals=[NotFound, Conflict, Unavailable],
)
async def resume_run(call: Call, run_id: str) -> ResumeReport:
    """Continue an `error`, `drifted` or held run from its last saved step, or move a run to the current code."""
    ask = read_model(Resume, await call.json(), "the body")
    return await call.orchestrator.resume(run_id, upgrade=ask.upgrade, dry_run=ask.dry_run, caller=call.caller)


@routes.add(
    "POST /runs/resume",
    band=Band.INSTANCE,
    body=ResumeAll,
    limit=limits.SMALL_BODY_BYTES,
    answers={200: ResumedAll},
    refusals=[Unavailable],
)
async def resume_all(call: Call) -> ResumedAll:
    """Let go all that a restored backup holds: its runs, schedules, notices and clean-up."""
    ask = read_model(ResumeAll, await call.json(), "the body")
    return await call.orchestrator.resume_all(dry_run=ask.dry_run, caller=call.caller)


@routes.add("GET /runs/{runId}/tree", answers={200: TaskNode}, refusals=[NotFound])
async def read_tree(call: Call, run_id: str) -> TaskNode:
    """A live run's tasks, as read from Trio, with what each waits on."""
    return await call.orchestrator.tree(run_id)


@routes.add(
    "GET /runs/{runId}/conversation",
    query=[Field("after", "The `number` of the last entry read.", Annotated[int, pydantic.Field(ge=0)])],
    answers={200: list[ConversationEntry]},
    refusals=[NotFound],
)
async def read_conversation(call: Call, run_id: str) -> list[ConversationEntry]:
    """One page of what the run's Agents were told, said and did. An empty page is the end, for now."""
    return await call.orchestrator.conversation(run_id, after=_number(call.query().get("after", "0"), "after"))


@routes.add(
    "GET /gates",
    band=Band.ANSWER,
    query=[
        Field("attention", "If `true`, only Gates that are not quiet, and that this Caller may answer.", bool),
        _WORKFLOW,
        Field("meta", "A JSON object. Only Gates whose `meta` has each of its items."),
        Field("limit", "At most this many.", Annotated[int, pydantic.Field(ge=1)]),
    ],
    answers={200: list[OpenGate]},
)
async def list_gates(call: Call) -> list[OpenGate]:
    """The open Gates of all runs, oldest run first."""
    query = call.query()
    meta = read_object(query["meta"].encode(), "meta") if "meta" in query else None
    limit = _number(query["limit"], "limit") if "limit" in query else None
    if limit == 0:
        raise BadRequest("limit must be at least 1")
    if (attention := query.get("attention", "false")) not in ("true", "false"):
        raise BadRequest("attention is true or false")
    return await call.orchestrator.gates(
        workflow=query.get("workflow"),
        meta=meta,
        limit=limit,
        attention=attention == "true",
        within=call.within,
        caller=call.caller,
    )


@routes.add("GET /repos", band=Band.INSTANCE, answers={200: Repos})
async def list_repos(call: Call) -> Repos:
    """Each Repo, and the state of its caches."""
    return await call.orchestrator.sandboxes.repos()


def _number(text: str, name: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise BadRequest(f"{name} must be a whole number")
    return int(text)
