"""`jr2 draw`."""

import os
from contextlib import closing
from pathlib import Path
from typing import Literal

from jr2_trio.analysis.diagram.figure import Picture
from jr2_trio.analysis.diagram.mermaid import to_mermaid
from jr2_trio.analysis.diagram.process import draw_svg
from jr2_trio.analysis.doc import machine_doc
from jr2_trio.assembly.loading import load_workflow, workflow_files
from jr2_trio.assembly.package import Package
from jr2_trio.client import segment
from jr2_trio.wire.docs import MachineDoc
from jr2_trio.wire.errors import NotFound

from .environment import enclosing_instance
from .target import ANYWHERE, Target, full_run_id, open_target
from .terminal import show


async def draw(
    workflow: str,
    /,
    *,
    run: str | None = None,
    format: Literal["svg", "mermaid"] = "svg",
    target: Target = ANYWHERE,
) -> None:
    """Draw a Workflow's Machine, on stdout.

    In an Instance's folder it draws the code that is there, and needs no Orchestrator. It asks one for a run, for
    a named Chart, or when a flag or JR2_URL names one.

    Parameters
    ----------
    workflow
        The Workflow's name.
    run
        Draw the Machine that this run has, and mark the states that it is in.
    format
        The SVG holds its own styles, for light and dark.
    """
    asks = run is not None or "/" in workflow or target != ANYWHERE or os.environ.get("JR2_URL")
    root = None if asks else enclosing_instance()
    picture = _from_files(root, workflow) if root else await _from_orchestrator(target, workflow, run)
    show(to_mermaid(picture.figure()) if format == "mermaid" else await draw_svg(picture))


def _from_files(root: Path, workflow: str) -> Picture:
    files = workflow_files(root)
    if workflow not in files:
        raise NotFound(f"there is no Workflow {workflow!r:.200}. There are: {', '.join(files) or 'none'}.")
    with closing(Package(root, "draw")) as package:
        return Picture(doc=machine_doc(workflow, load_workflow(package, files[workflow])))


async def _from_orchestrator(target: Target, workflow: str, run: str | None) -> Picture:
    path = f"/workflows/{segment(workflow)}"
    async with open_target(target) as client:
        if run is None:
            return Picture(doc=await client.read(MachineDoc, f"{path}/machine"))
        status = await client.status(await full_run_id(client, run))
        return Picture(doc=await client.read(MachineDoc, f"{path}/runs/{status.run_id}/machine"), run=status.observed())
