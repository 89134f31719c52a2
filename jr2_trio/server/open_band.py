"""Routes that need no token: structure and observation. None shows a run's data, and none controls one.

A Caller who may read a Workflow gets the names that a run's data made, such as a pool's workers', as they are. The
Config may close these routes, but for the two probes; they then take any scope for the Workflow.
"""

from collections.abc import Callable
from functools import partial
from importlib import metadata

from jr2_trio.wire.base import Json
from jr2_trio.wire.errors import Conflict, NotFound, TooMany, Unavailable
from jr2_trio.wire.frames import Frame
from jr2_trio.wire.requests import Health, Ready
from jr2_trio.wire.runs import RunObservation, RunStatus

from .anonymous import Anonymous
from .calls import Call
from .feeds import Feed
from .redaction import frame_for
from .routes import Band, RawBody, Routes
from .workflows import read_machine

routes = Routes(Band.OPEN)


@routes.add("GET /healthz", band=Band.PUBLIC, answers={200: Health})
async def health(call: Call) -> Health:
    """Whether the Orchestrator is alive, and its version."""
    return Health(version=metadata.version("jr2-trio"), hash=call.context.image_hash)


@routes.add("GET /readyz", band=Band.PUBLIC, answers={200: Ready}, refusals=[Unavailable])
async def readiness(call: Call) -> Ready:
    """Whether it takes requests. It does not while it stops, or while its store cannot be written."""
    if reason := call.orchestrator.not_ready:
        raise Unavailable(reason, ready=False)
    return Ready()


@routes.add("GET /workflows/{name}/runs", answers={200: list[RunObservation]})
async def observe_runs(call: Call, name: str) -> list[Json]:
    """The live runs of a Workflow, without their data. An unknown Workflow has none."""
    view = await _view(call, name)
    runs: list[Json] = view(Frame("runs", await call.orchestrator.observations(name))).data
    return runs


@routes.add(
    "GET /workflows/{name}/events",
    answers={200: RawBody("text/event-stream", "`runs`, then `status`, `emit`, `retry` and `gone`")},
    refusals=[TooMany, Unavailable],
)
async def observe_workflow(call: Call, name: str) -> Feed:
    """A feed of every run of a Workflow, without their data. It outlives each run."""
    return await call.feed(call.orchestrator.watch_workflow(name), await _view(call, name))


@routes.add(
    "GET /workflows/{name}/runs/{runId}/events",
    answers={200: RawBody("text/event-stream", "`status`, `emit` and `retry`")},
    refusals=[NotFound, TooMany, Unavailable],
)
async def observe_run(call: Call, name: str, run_id: str) -> Feed:
    """A feed of one live run, without its data, until it ends."""
    run = await call.orchestrator.status(run_id)
    if (run.workflow, run.status) != (name, "active"):
        raise NotFound(f"{name} has no live run {run_id}")
    view = await _view(call, name)
    watch = call.orchestrator.watch_run(run_id, after=None)
    return await call.feed(watch, lambda frame: (observed := _observed(frame)) and view(observed))


async def _view(call: Call, name: str) -> Callable[[Frame], Frame]:
    linked = partial(frame_for, call.grant)
    if call.grant.allows(name, "read"):
        return linked
    try:
        doc = await read_machine(call, name)
        takes_charts = any(
            each.binder for chart in call.orchestrator.workflows[name].chart.family() for each in chart.invokes()
        )
    except (NotFound, Conflict, KeyError):  # A Workflow that is gone may still have live runs.
        doc, takes_charts = None, True
    anonymous = Anonymous.of(doc, takes_charts=takes_charts, key=call.context.alias_key)
    return lambda frame: anonymous.frame(linked(frame))


def _observed(frame: Frame) -> Frame | None:
    """What anybody may see of a frame. Each kind and field is named, so a new one is private."""
    match frame.event:
        case "status":
            return Frame("status", RunStatus.model_validate(frame.data).observed().model_dump(mode="json"))
        case "emit":
            return Frame("emit", {"type": frame.data["type"]})
        case "retry":
            return Frame("retry", {"child": frame.data["child"], "attempt": frame.data["attempt"]})
    return None
