"""`jr2 chart`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from jr2_trio.assembly.instance import find_instance
from jr2_trio.assembly.loading import load_workflow, workflow_files
from jr2_trio.assembly.package import Package
from jr2_trio.charts.text import chart_hash
from jr2_trio.charts.wrapper import Wrapper, read_chart
from jr2_trio.client import segment
from jr2_trio.wire.errors import Jr2Error

from .environment import read_bytes
from .target import ANYWHERE, Target, open_target
from .terminal import UsageError, result, say

ChartFile = Annotated[Path, Parameter(allow_leading_hyphen=True)]

app = App(name="chart", help="Check, keep and remove Charts.")


@app.command
def check(wrapper: str, file: ChartFile, /) -> None:
    """Say whether a Workflow of this Instance admits a Chart. It needs no Orchestrator.

    The Chart's hash goes to stdout as JSON. A refused Chart exits 1, with one line for each fault.

    Parameters
    ----------
    wrapper
        The Workflow whose Open body would run the Chart.
    file
        The Chart, as JSON; - reads standard input.
    """
    root = find_instance()
    files = workflow_files(root)
    if wrapper not in files:
        raise Jr2Error(f"there is no Workflow {wrapper!r}. There are: {', '.join(files) or 'none'}")
    with closing(Package(root, "check")) as package:
        found = Wrapper.of(load_workflow(package, files[wrapper]))
        if found is None:
            raise Jr2Error(f"{wrapper} has no OpenBody, so it runs no Chart")
        text = read_chart(_read(file))
        found.admit(text)
    result({"hash": chart_hash(text)})
    say(f"{wrapper} admits {file}")


@app.command
async def put(name: str, file: ChartFile, /, *, target: Target = ANYWHERE) -> None:
    """Keep a Chart in the Orchestrator, as a Workflow that `jr2 run` can start.

    Live runs of the Chart that it replaces keep their own text.

    Parameters
    ----------
    name
        WRAPPER/NAME: the Workflow whose Open body runs the Chart, and a name for it.
    file
        The Chart, as JSON; - reads standard input.
    """
    path, source = _path(name), _read(file)
    async with open_target(target) as client:
        result(await client.request("PUT", path, content=source, headers={"content-type": "application/json"}))
    say(f"kept {name}; start it with `jr2 run {name}`")


@app.command
async def rm(name: str, /, *, target: Target = ANYWHERE) -> None:
    """Remove a Chart that `jr2 chart put` kept. Its live runs go on.

    Parameters
    ----------
    name
        WRAPPER/NAME.
    """
    path = _path(name)
    async with open_target(target) as client:
        await client.request("DELETE", path)
    say(f"removed {name}")


def _path(name: str) -> str:
    wrapper, _, chart = name.partition("/")
    if not wrapper or not chart:
        raise UsageError(f"name the Chart as WRAPPER/NAME, such as on-call/alarm; got {name!r}")
    return f"/workflows/{segment(wrapper)}/charts/{segment(chart)}"


def _read(file: Path) -> bytes:
    return sys.stdin.buffer.read() if file == Path("-") else read_bytes(file)
