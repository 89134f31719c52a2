"""Routes that describe Workflows, and those that keep and start named Charts."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic_core import from_json

from jr2_trio.analysis.doc import machine_doc
from jr2_trio.assembly.named_charts import Named
from jr2_trio.charts.grammar import grammar
from jr2_trio.charts.wrapper import Wrapper, read_chart
from jr2_trio.publishing.chart_workflows import bound_doc, listings, named_doc, workflow_view
from jr2_trio.publishing.past_machines import past_machine
from jr2_trio.runtime.runs import no_such_run
from jr2_trio.runtime.workflows import Workflow
from jr2_trio.wire.base import Json
from jr2_trio.wire.docs import MachineDoc
from jr2_trio.wire.errors import Conflict, Jr2Error, NotFound, TooMany, Unavailable, Unprocessable
from jr2_trio.wire.runs import StartedRun
from jr2_trio.wire.workflows import ChartKept, WorkflowListing, WorkflowView

from .calls import IDEMPOTENCY_KEY, LABEL, Call
from .instance_band import DISPATCHED_BY, start_run
from .routes import Band, Routes

if TYPE_CHECKING:
    from jr2_trio.publishing.publisher import Publisher

_open = Routes(Band.OPEN)
_instance = Routes(Band.INSTANCE)


@_open.add("GET /workflows", answers={200: list[WorkflowListing]})
async def list_workflows(call: Call) -> list[WorkflowListing]:
    """The Workflows that a run can start. A named Chart that cannot run now says why."""
    found = listings(call.orchestrator.workflows, call.context.publisher.named if call.context.publisher else [])
    return [each for each in found if call.grant.knows_of(each.name)]


@_open.add("GET /workflows/{name}", answers={200: WorkflowView}, refusals=[NotFound, Conflict])
async def read_workflow(call: Call, name: str) -> WorkflowView:
    """A Workflow, and the schema of its input. A browser gets the Console."""
    return workflow_view(_workflow(call, name), _named(call, name))


@_open.add("GET /workflows/{name}/machine", answers={200: MachineDoc}, refusals=[NotFound, Conflict])
async def read_machine(call: Call, name: str) -> MachineDoc:
    """The structure of a Workflow's Machine. That of a named Chart has the Chart drawn in."""
    workflow, named = _workflow(call, name), _named(call, name)
    return machine_doc(name, workflow.chart) if named is None else named_doc(workflow, named)


@_open.add("GET /workflows/{wrapper}/chart-schema", answers={200: dict[str, Json]}, refusals=[NotFound])
async def read_chart_schema(call: Call, name: str) -> dict[str, Json]:
    """The Chart grammar as JSON Schema, narrowed to what the Workflow's first Open body lends."""
    workflow = call.orchestrator.workflows.get(name)
    wrapper = Wrapper.of(workflow.chart) if workflow else None
    if wrapper is None:
        raise NotFound(f"there is no Workflow {name!r:.200} with an Open body.")
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **grammar(wrapper.bodies[0])}


@_open.add("GET /workflows/{name}/runs/{runId}/machine", answers={200: MachineDoc}, refusals=[NotFound, Conflict])
async def read_run_machine(call: Call, name: str, run_id: str) -> MachineDoc:
    """The Machine that a run has, from its own Assembly, with each Chart that it binds drawn in.

    A Chart that the run was given is its data, and is drawn only for a Caller who may read the run.
    """
    stored = await call.orchestrator.stored(run_id)
    if stored.row.workflow != name:
        raise no_such_run(run_id)
    may_read = call.grant.allows(name, "read")
    places = {path: from_json(place) for path, (place, _) in stored.machines.items() if may_read}
    try:
        workflow = call.orchestrator.catalog.held(stored.row.assembly, name)
    except Jr2Error:  # an ended run's Assembly may have been collected
        return await past_machine(call.orchestrator, stored.row, places)
    if not may_read:
        named = _named(call, name)
        return machine_doc(name, workflow.chart) if named is None else named_doc(workflow, named)
    return bound_doc(name, workflow.chart, places)


@_instance.add(
    "PUT /workflows/{wrapper}/charts/{name}",
    body=dict[str, Json],
    answers={201: ChartKept, 200: ChartKept},
    refusals=[NotFound, Conflict, Unprocessable, Unavailable],
)
async def put_chart(call: Call, wrapper: str, name: str) -> tuple[int, ChartKept]:
    """Admit and keep the Chart in the body, as the Workflow `<wrapper>/<name>`. 200 means it replaced one."""
    is_new, kept = await _publisher(call).put_chart(wrapper, name, read_chart(await call.body()), caller=call.caller)
    return 201 if is_new else 200, kept


@_instance.add(
    "DELETE /workflows/{wrapper}/charts/{name}", answers={204: None}, refusals=[NotFound, Conflict, Unavailable]
)
async def delete_chart(call: Call, wrapper: str, name: str) -> tuple[int, None]:
    """Remove a runtime Chart. Its live runs keep their own text."""
    await _publisher(call).delete_chart(f"{wrapper}/{name}", caller=call.caller)
    return 204, None


@_instance.add(
    "POST /workflows/{wrapper}/charts/{name}/runs",
    band=Band.START,
    query=[LABEL],
    body=dict[str, Json],
    headers=[IDEMPOTENCY_KEY, DISPATCHED_BY],
    answers={201: StartedRun, 200: StartedRun},
    refusals=[NotFound, Conflict, TooMany, Unavailable],
)
async def start_chart_run(call: Call, wrapper: str, name: str) -> tuple[int, StartedRun]:
    """Start a run of a named Chart. The body is the wrapper's input, without the Chart."""
    return await start_run(call, f"{wrapper}/{name}")


def _workflow(call: Call, name: str) -> Workflow:
    workflow = call.orchestrator.catalog.to_start(name)
    if workflow is None:
        raise call.orchestrator.no_such_workflow(name, call.grant.known)
    return workflow


def _named(call: Call, name: str) -> Named | None:
    return call.context.publisher.named_chart(name) if call.context.publisher else None


def _publisher(call: Call) -> Publisher:
    if call.context.publisher is None:
        raise Conflict("an embedded Orchestrator keeps no Charts. Put the Chart in the run's input.")
    return call.context.publisher


routes = [*_open, *_instance]
