"""Routes that only the Console calls. They show nothing that the open band does not, and may change in any release."""

from quart import Response

from jr2_trio.wire.base import Wire
from jr2_trio.wire.errors import NotFound

from .calls import Call
from .console.page import asset, page, served, wants_page
from .routes import Band, Field, Media, Routes
from .workflows import read_machine, read_run_machine

routes = Routes(Band.OPEN)


class Tally(Wire):
    """By Workflow, how many runs are live, and how many Gates they have open."""

    runs: dict[str, int]
    gates: dict[str, int]


@routes.add("GET /", answers={200: Media("text/html")}, refusals=[NotFound])
async def read_page(call: Call) -> Response:
    if not wants_page(call.request.accept_mimetypes):
        raise NotFound("this is the Console, for a browser; GET /openapi.json lists the API's routes")
    return page()


@routes.add("GET /assets/{file}", answers={200: Media("*/*")}, refusals=[NotFound])
async def read_asset(call: Call, name: str) -> Response:
    return asset(name)


@routes.add(
    "GET /console/diagram/{name}",
    query=[Field("run", "Draw the Machine that this run has."), Field("folded", "Box ids, joined by commas.")],
    answers={200: Media("image/svg+xml")},
    refusals=[NotFound],
)
async def read_diagram(call: Call, name: str) -> Response:
    query = call.query()
    doc = await (read_run_machine(call, name, query["run"]) if "run" in query else read_machine(call, name))
    svg = await call.context.diagrams.svg(doc, query.get("folded", "").split(","))
    return served(svg.encode(), ".svg")


@routes.add("GET /console/tally", answers={200: Tally})
async def read_tally(call: Call) -> Tally:
    live = +call.orchestrator.census().live
    return Tally(runs=live, gates=call.orchestrator.count_gates())
