"""The Machines of ended runs whose code has been collected, kept so that each run is still drawn with its own."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from jr2_trio.analysis.doc import machine_doc
from jr2_trio.records import RunRow
from jr2_trio.runtime.orchestrator import Orchestrator
from jr2_trio.statechart.signals import Path
from jr2_trio.wire.docs import ChartNotDrawn, MachineDoc
from jr2_trio.wire.errors import Conflict, Jr2Error

from .chart_workflows import bound_doc

_MARK = "machine"


async def keep_past_machines(orchestrator: Orchestrator, held: Collection[str]) -> None:
    """Call this before the Assemblies that are not `held` go. It also drops the Machines that no run has any more."""
    needed = {f"{assembly}/{name}": (assembly, name) for assembly, name in await orchestrator.code_of_runs()}
    kept = await orchestrator.marks(_MARK)
    for key in kept.keys() - needed.keys():
        await orchestrator.set_mark(_MARK, key, None)
    for key, (assembly, name) in needed.items():
        doc = None
        if assembly not in held and key not in kept:
            with suppress(Jr2Error):  # it went earlier, or no longer imports
                doc = machine_doc(name, orchestrator.catalog.held(assembly, name).chart)
        if doc is not None:
            await orchestrator.set_mark(_MARK, key, doc.model_dump(mode="json"))


async def past_machine(orchestrator: Orchestrator, row: RunRow, places: Mapping[Path, Mapping[str, Any]]) -> MachineDoc:
    """For a run whose code cannot be had. The current code stands in, and draws its Charts, only if it is alike."""
    name, kept = row.workflow, await orchestrator.mark(_MARK, f"{row.assembly}/{row.workflow}")
    doc = None if kept is None else MachineDoc.model_validate(kept)
    current = orchestrator.workflows.get(name.partition("/")[0])
    if current and current.code.fingerprint == row.fingerprint and doc in (None, machine_doc(name, current.chart)):
        return bound_doc(name, current.chart, places)
    if doc is None:
        raise Conflict(f"the Machine that run {row.id} had is not kept, so it cannot be drawn.")
    not_drawn = [
        ChartNotDrawn(path="/".join(path), src=place["by"][1], reason="the code that ran it is no longer kept")
        for path, place in places.items()
        if "binding" in place
    ]
    return doc.model_copy(update={"charts_not_drawn": not_drawn or None})
