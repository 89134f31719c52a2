"""Routes that only the Console calls. They may change in any release."""

from pydantic_core import from_json

from jr2_trio.wire.base import Json, Maybe, Wire
from jr2_trio.wire.callers import INSTANCE
from jr2_trio.wire.errors import NotFound

from .calls import Call
from .console.page import asset, page, served, wants_page
from .grants import ANYBODY
from .responses import WholeResponse
from .routes import Band, Field, RawBody, Routes
from .workflows import read_machine, read_run_machine

_open = Routes(Band.OPEN)
_read = Routes(Band.READ)


class WorkflowCounts(Wire):
    """By Workflow, how many runs are live, how many are queued, and how many Gates wait for whoever asks.

    `assembly` is the one that a new run would have.
    """

    runs: dict[str, int]
    queued: dict[str, int]
    gates: dict[str, int]
    assembly: Maybe[str] = None


@_open.add("GET /", band=Band.PUBLIC, answers={200: RawBody("text/html")}, refusals=[NotFound])
async def read_page(call: Call) -> WholeResponse:
    if not wants_page(call.request.accept_mimetypes):
        raise NotFound("this is the Console, for a browser; GET /openapi.json lists the API's routes")
    return page()


@_open.add("GET /assets/{file}", band=Band.PUBLIC, answers={200: RawBody("*/*")}, refusals=[NotFound])
async def read_asset(call: Call, name: str) -> WholeResponse:
    return asset(name)


@_open.add(
    "GET /console/diagram/{name}",
    query=[Field("run", "Draw the Machine that this run has."), Field("folded", "Box ids, joined by commas.")],
    answers={200: RawBody("image/svg+xml")},
    refusals=[NotFound],
)
async def read_diagram(call: Call, name: str) -> WholeResponse:
    query = call.query()
    doc = await (read_run_machine(call, name, query["run"]) if "run" in query else read_machine(call, name))
    svg = await call.context.diagrams.svg(doc, query.get("folded", "").split(","))
    return served(svg.encode(), ".svg")


@_open.add("GET /console/tally", answers={200: WorkflowCounts})
async def read_tally(call: Call) -> WorkflowCounts:
    await call.orchestrator.wait_restored()
    grant, census = call.grant, call.orchestrator.census()
    runs, queued = (
        {name: n for name, n in each.items() if n and grant.knows_of(name)} for each in (census.live, census.queued)
    )
    gates = await call.orchestrator.count_gates(
        "all" if grant is ANYBODY else grant.within("answer"), grant.identity or INSTANCE
    )
    assemblies = (each.assembly for name, each in call.orchestrator.workflows.items() if grant.knows_of(name))
    return WorkflowCounts(runs=runs, queued=queued, gates=gates, assembly=next(assemblies, None))


@_read.add(
    "GET /console/runs/{runId}/context",
    query=[Field("machine", "Its actor path, joined by `/`. By default, the root.")],
    answers={200: dict[str, Json]},
    refusals=[NotFound],
)
async def read_context(call: Call, run_id: str) -> dict[str, Json]:
    wanted, stored = call.query().get("machine", ""), await call.orchestrator.stored(run_id)
    for path, (_, context) in stored.machines.items():
        if "/".join(path) == wanted:
            return {"context": from_json(context)}
    raise NotFound(f"run {run_id} has no Machine at {wanted!r:.200} now.")


routes = [*_open, *_read]
