"""Workflows that run Charts: their doors, and how they and their runs are listed and drawn."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

from jr2_trio.analysis.doc import machine_doc
from jr2_trio.assembly.dispatches import without_fields
from jr2_trio.assembly.named_charts import Named
from jr2_trio.charts.binding import binder_of
from jr2_trio.charts.door import ChartRefusal
from jr2_trio.charts.wrapper import Wrapper, own_bodies
from jr2_trio.runtime.workflows import Workflow, workflow_of
from jr2_trio.statechart.chart import Chart
from jr2_trio.statechart.signals import Path
from jr2_trio.wire.docs import ChartNotDrawn, MachineDoc
from jr2_trio.wire.errors import BadRequest, Conflict
from jr2_trio.wire.workflows import ChartIdentity, NamedChart, WorkflowListing, WorkflowView, WrapperListing


def workflow_for(name: str, chart: Chart, assembly: str | None = None) -> Workflow:
    """A Workflow whose door also checks any Chart in the input, so that a refused one starts no run."""
    plain, wrapper = workflow_of(name, chart, assembly), Wrapper.of(chart)
    if wrapper is None:
        return plain

    def door(input: Mapping[str, Any], instance_id: str) -> Mapping[str, Any]:
        parsed = plain.door(input, instance_id)
        wrapper.admit_input(parsed)
        return parsed

    return replace(plain, door=door)


def named_workflow(wrapping: Workflow, named: Named) -> Workflow:
    """The wrapper, with this Chart in each field of its input that takes one."""
    plain, wrapper = workflow_of(named.name, wrapping.chart, wrapping.assembly), Wrapper.of(wrapping.chart)
    assert wrapper is not None

    def door(input: Mapping[str, Any], instance_id: str) -> Mapping[str, Any]:
        if given := [field for field in wrapper.fields if field in input]:
            raise BadRequest(f"{named.name} brings its own Chart. Leave out {given[0]}, or start {wrapping.name}.")
        return plain.door({**input, **dict.fromkeys(wrapper.fields, named.text)}, instance_id)

    return replace(plain, door=door, input_schema=lambda: without_fields(plain.input_schema() or {}, wrapper.fields))


def refuse_unrunnable(named: Named) -> NoReturn:
    chart = _identity(named).model_dump(mode="json")
    raise Conflict(f"{named.name} cannot run now: {named.unrunnable}", unrunnable=named.unrunnable, chart=chart)


def listings(workflows: Mapping[str, Workflow], named: Sequence[Named]) -> list[WorkflowListing]:
    found: dict[str, WorkflowListing] = {}
    for each in named:
        found.setdefault(each.name, WorkflowListing(name=each.name, origin=each.origin, unrunnable=each.unrunnable))
    for name in workflows.keys() - found.keys():
        listing = None
        if wrapper := Wrapper.of(workflows[name].chart):
            charts = [
                NamedChart(name=each.name.partition("/")[2], origin=each.origin, unrunnable=each.unrunnable)
                for each in sorted(named, key=lambda each: each.name)
                if each.wrapper == name
            ]
            listing = WrapperListing(body=wrapper.bodies[0].name, one_shot=bool(wrapper.fields), charts=charts)
        found[name] = WorkflowListing(name=name, origin="machine", wrapper=listing)
    return [found[name] for name in sorted(found)]


def workflow_view(workflow: Workflow, named: Named | None) -> WorkflowView:
    wrapper = Wrapper.of(workflow.chart)
    return WorkflowView(
        name=workflow.name,
        machine_id=workflow.chart.id,
        input=workflow.input_schema(),
        open_bodies=[body.doc() for body in wrapper.bodies] if wrapper else None,
        chart=_identity(named) if named else None,
    )


def _identity(named: Named) -> ChartIdentity:
    return ChartIdentity(origin=named.origin, hash=named.hash)


def named_doc(workflow: Workflow, named: Named) -> MachineDoc:
    """The wrapper's Machine, with the Chart drawn in at each Open body that admits it."""
    bound: dict[Path, Chart] = {}
    for path, invoke in own_bodies(workflow.chart):
        with suppress(ChartRefusal):
            bound[path] = binder_of(invoke).admit(named.text)
    return machine_doc(workflow.name, workflow.chart, bound)


def bound_doc(name: str, root: Chart, places: Mapping[Path, Mapping[str, Any]]) -> MachineDoc:
    """A run's Machine, with the Charts drawn in that the saved places of its Machines bind."""
    charts: dict[Path, Chart] = {(): root}
    not_drawn = []
    for path in sorted(filter(None, places), key=len):
        parent, src, text = charts.get(path[:-1]), places[path]["by"][1], places[path].get("binding")
        invoke = next((each for each in parent.invokes() if each.src == src), None) if parent else None
        try:
            if invoke is None or invoke.machine is None:
                raise ValueError("the Workflow no longer has this slot")
            charts[path] = invoke.binder.chart(text) if invoke.binder and text else invoke.machine
        except ValueError as error:
            not_drawn += [ChartNotDrawn(path="/".join(path), src=src, reason=str(error))] if text else []
    bound = {path: chart for path, chart in charts.items() if path and "binding" in places[path]}
    return machine_doc(name, root, bound, not_drawn)
