"""The Workflows that a run can start."""

from typing import Literal, TypeAlias

from .base import Json, Maybe, Wire

ChartOrigin: TypeAlias = Literal["file", "runtime"]


class NamedChart(Wire):
    """One of a wrapper's named Charts. `unrunnable` says why it cannot run now."""

    name: str
    origin: ChartOrigin
    unrunnable: Maybe[str] = None


class WrapperListing(Wire):
    """A Chart wrapper's Open body, whether its input takes a Chart, and its named Charts."""

    body: str
    one_shot: bool
    charts: list[NamedChart]


class WorkflowListing(Wire):
    """A Workflow, and where it came from."""

    name: str
    origin: Literal["machine", "file", "runtime"]
    wrapper: Maybe[WrapperListing] = None
    unrunnable: Maybe[str] = None


class ChartIdentity(Wire):
    """Which Chart a name stands for. There is no hash if its file cannot be read."""

    origin: ChartOrigin
    hash: Maybe[str] = None


class WorkflowView(Wire):
    """A Workflow and the JSON Schema of its input; null if it takes any object."""

    name: str
    machine_id: str
    input: Json
    open_bodies: Maybe[list[dict[str, Json]]] = None
    chart: Maybe[ChartIdentity] = None


class ChartKept(Wire):
    """A runtime Chart that was admitted. `name` is its Workflow's name."""

    name: str
    origin: ChartOrigin
    hash: str
