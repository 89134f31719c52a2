"""The structure of a Machine, from which it can be drawn."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from .base import Json, Maybe, Wire


class CommandDoc(Wire):
    """A `Command`. An argument that comes from input reads `<name>`."""

    kind: Literal["command"] = "command"
    argv: list[str]
    timeout_ms: int
    slot: Maybe[str] = None
    secrets: Maybe[list[str]] = None
    pin: Maybe[Literal[True]] = None


class HttpDoc(Wire):
    """An `Http` call."""

    kind: Literal["http"] = "http"
    method: str
    target: str
    secrets: list[str]
    timeout_ms: int
    idempotent: bool
    file: Maybe[Literal[True]] = None


class PushDoc(Wire):
    """A `Push`."""

    kind: Literal["push"] = "push"
    sign: bool
    squash: bool
    force: bool
    pin: bool
    timeout_ms: int
    slot: Maybe[str] = None


class DispatchDoc(Wire):
    """A `Dispatch`."""

    kind: Literal["dispatch"] = "dispatch"
    workflow: str
    wait: bool
    target: Maybe[str] = None
    timeout_ms: int


class FunctionDoc(Wire):
    """An `@effect`."""

    kind: Literal["function"] = "function"
    timeout_ms: Maybe[int] = None
    idempotent: bool
    secrets: Maybe[list[str]] = None


EffectDoc: TypeAlias = Annotated[
    CommandDoc | HttpDoc | PushDoc | DispatchDoc | FunctionDoc, Field(discriminator="kind")
]


class InvokeDoc(Wire):
    """Something that a state runs. `fail` marks a state that raises a Failure."""

    id: str
    src: str
    effect: Maybe[EffectDoc] = None
    fail: Maybe[Literal[True]] = None


class ChildMachineDoc(Wire):
    """A child Machine. `src` equals a live RunChild's; `machine` is absent when it is its own ancestor."""

    src: str
    label: str
    via: Literal["invoke", "spawn"]
    machine: Maybe["MachineBodyDoc"] = None
    recursive: Maybe[Literal[True]] = None


class MachineStateDoc(Wire):
    """One state. `key` is what appears in a run's `value`; `states` nests in document order."""

    id: str
    key: str
    type: Literal["atomic", "compound", "parallel", "final", "history"]
    initial: Maybe[str] = None
    invoke: list[InvokeDoc]
    tags: list[str]
    description: Maybe[str] = None
    states: list["MachineStateDoc"]
    children: list[ChildMachineDoc]
    opaque_actions: Maybe[bool] = None


class MachineTransitionDoc(Wire):
    """One transition, by state ids. `event` is empty for an eventless one."""

    source: str
    targets: list[str]
    event: str
    label: str
    guard: Maybe[str] = None
    description: Maybe[str] = None
    kind: Literal["event", "always", "after", "done", "error"]


class MachineEventDoc(Wire):
    """An event of a Machine's vocabulary, with the JSON Schema of its payload."""

    name: str
    description: Maybe[str] = None
    audience: Maybe[Literal["agent", "external", "any"]] = None
    input: Json


class MachineSeat(Wire):
    """The events that one party may send from one state."""

    state: str
    party: Literal["agent", "gate"]
    agent: Maybe[str] = None
    names: list[str]


class MachineBodyDoc(Wire):
    """One Machine's structure. A nested Machine's events and seats are in its own."""

    id: str
    root: MachineStateDoc
    transitions: list[MachineTransitionDoc]
    events: list[MachineEventDoc]
    seats: list[MachineSeat]
    warnings: list[str]


class ChartNotDrawn(Wire):
    """A Chart that a run binds and that could not be drawn."""

    path: str
    src: str
    reason: str


class MachineDoc(MachineBodyDoc):
    """The structure of a Workflow's Machine."""

    workflow: str
    opaque_states: Maybe[list[str]] = None
    charts_not_drawn: Maybe[list[ChartNotDrawn]] = None
