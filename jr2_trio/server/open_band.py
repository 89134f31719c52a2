"""Routes that need no token: structure and observation. None shows a run's data, and none controls one."""

from importlib import metadata

from jr2_trio.wire.errors import NotFound, TooMany, Unavailable
from jr2_trio.wire.frames import Frame
from jr2_trio.wire.requests import Health, Ready
from jr2_trio.wire.runs import RunObservation, RunStatus

from .calls import Call
from .feeds import Feed
from .routes import Band, Media, Routes

routes = Routes(Band.OPEN)


@routes.add("GET /healthz", answers={200: Health})
async def health(call: Call) -> Health:
    """Whether the Orchestrator is alive, and its version."""
    return Health(version=metadata.version("jr2-trio"), hash=call.context.image_hash)


@routes.add("GET /readyz", answers={200: Ready}, refusals=[Unavailable])
async def readiness(call: Call) -> Ready:
    """Whether it takes requests. It does not while it stops, or while its store cannot be written."""
    if reason := call.orchestrator.not_ready:
        raise Unavailable(reason, ready=False)
    return Ready()


@routes.add("GET /workflows/{name}/runs", answers={200: list[RunObservation]})
async def observe_runs(call: Call, name: str) -> list[RunObservation]:
    """The live runs of a Workflow, without their data. An unknown Workflow has none."""
    return await call.orchestrator.observations(name)


@routes.add(
    "GET /workflows/{name}/events",
    answers={200: Media("text/event-stream", "`runs`, then `status`, `emit`, `retry` and `gone`")},
    refusals=[TooMany, Unavailable],
)
async def observe_workflow(call: Call, name: str) -> Feed:
    """A feed of every run of a Workflow, without their data. It outlives each run."""
    return await call.feed(call.orchestrator.watch_workflow(name))


@routes.add(
    "GET /workflows/{name}/runs/{runId}/events",
    answers={200: Media("text/event-stream", "`status`, `emit` and `retry`")},
    refusals=[NotFound, TooMany, Unavailable],
)
async def observe_run(call: Call, name: str, run_id: str) -> Feed:
    """A feed of one live run, without its data, until it ends."""
    run = await call.orchestrator.status(run_id)
    if (run.workflow, run.status) != (name, "active"):
        raise NotFound(f"{name} has no live run {run_id}")
    return await call.feed(call.orchestrator.watch_run(run_id, after=None), _observed)


def _observed(frame: Frame) -> Frame | None:
    """What anybody may see of a frame. Each kind and field is named, so a new one is private."""
    match frame.event:
        case "status":
            return Frame("status", RunStatus.model_validate(frame.data).observed())
        case "emit":
            return Frame("emit", {"type": frame.data["type"]})
        case "retry":
            return Frame("retry", {"child": frame.data["child"], "attempt": frame.data["attempt"]})
    return None
