"""The compiled chart: what Python Machines and JSON Charts both become.

A chart is built once, sealed by `Chart(...)`, and then shared by every run of it. All user code in it has one
of a few uniform signatures, so the step needs to know nothing about how the chart was written. Every value
that crosses into or out of user code for storage is JSON.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal, Protocol

from pydantic import JsonValue

Guard = Callable[[Any, Any], object]
"""`(context, payload)`; the payload is whatever set the transition off, or None."""
Action = Callable[[Any, Any], object]
Audience = Literal["agent", "external", "any"]

ANY_EVENT = "*"
AGENT_FAULT = "agent.fault"
WORKSPACE_LOST = "workspace.lost"


@dataclass(frozen=True, slots=True)
class EventSender:
    """The party that sent an event: an Agent by its slot, or a Gate by its invoke id."""

    party: Literal["agent", "gate"]
    id: str
    caller: str | None = None
    """Who answered the Gate, such as `token/ana`. None for an Agent, and for what a Gate's `look` found."""
    groups: tuple[str, ...] = ()
    """That Caller's groups."""


@dataclass(frozen=True, slots=True)
class GatePolicy:
    """Who may answer a Gate, and whether people are told that it is open."""

    by: tuple[str, ...] = ()
    not_starter: bool = False
    quiet: bool = False

    @property
    def is_narrow(self) -> bool:
        return bool(self.by or self.not_starter)

    @property
    def who(self) -> str:
        """In words. The Instance token is never refused."""
        named = " or ".join(self.by) or "any Caller with the scope"
        return f"{named}{', but never the starter of the run' * self.not_starter}, and from the Instance token"


@dataclass(frozen=True, slots=True)
class EventType:
    """One entry of a Machine's vocabulary."""

    name: str
    description: str | None
    audience: Audience | None
    schema: Callable[[], dict[str, Any]]
    parse: Callable[[Mapping[str, Any], EventSender | None], object]
    """JSON payload to what guards and actions receive. Raises `ValueError` with a message for the sender."""
    source: object = None
    """The class or definition that it was compiled from."""
    briefing: str | None = None
    """What an Agent is told on the Turns that allow this pick."""


class ContextCodec(Protocol):
    """How a Machine's context goes to JSON text and back. Each method raises if the value does not fit."""

    def create(self, input: JsonValue) -> Any: ...
    def load(self, text: bytes) -> Any: ...
    def dump(self, context: Any) -> bytes: ...


class NodeKind(StrEnum):
    ATOMIC = "atomic"
    COMPOUND = "compound"
    PARALLEL = "parallel"
    FINAL = "final"
    HISTORY = "history"


class RouteKind(StrEnum):
    """What sets a transition off."""

    EVENT = "event"
    ALWAYS = "always"
    AFTER = "after"
    DONE = "done"  # a child state reached a final state
    OK = "ok"  # an invocation succeeded
    OUTCOME = "outcome"  # an invocation gave any outcome
    FAILURE = "failure"  # an invocation raised a Failure
    ERROR = "error"  # an invocation raised a Failure or hit a defect


@dataclass(eq=False, slots=True)
class Transition:
    source: Node
    route: RouteKind
    event: str = ""
    """The event name, for `Route.EVENT`."""
    targets: tuple[Node, ...] = ()
    guard: Guard | None = None
    guard_name: str | None = None
    actions: tuple[Action, ...] = ()
    reenter: bool | None = None
    """None when the author left it unset, which acts as False."""
    description: str | None = None
    origin: str = ""
    """Where the author wrote it, as `file:line`."""


@dataclass(eq=False, slots=True)
class Delay:
    """A timer that is armed while its state is active."""

    key: str
    """Stable within its state, so that a saved timer finds its transitions."""
    seconds: float | Callable[[Any], float]
    transitions: tuple[Transition, ...] = ()


class InvokeKind(StrEnum):
    GATE = "gate"
    TURN = "turn"
    EFFECT = "effect"
    SERVICE = "service"  # jr2's own idempotent work, such as a Workspace's Lease
    MACHINE = "machine"
    FAIL = "fail"


class Binder(Protocol):
    """Supplies the chart of a child Machine that is only known at run time."""

    def bind(self, input: JsonValue) -> tuple[str, JsonValue]:
        """The text to save and the child's input. Raises `EndMachine` to give an output with no child."""

    def chart(self, text: str) -> Chart:
        """The chart of a saved text. Raises `ValueError` if it is no longer admitted."""


@dataclass(eq=False, slots=True)
class Invoke:
    """Something that a state runs; or, in `Chart.spawns`, something that a Machine may spawn.

    `input` gives, by kind: GATE `{gate?, meta?, accepts?}`; TURN `{prompt, cwd?, continue?, model?,
    thinkingLevel?}`; FAIL `{reason, detail?}`; otherwise the slot's or the child's own input.
    """

    state: Node
    id: str
    src: str
    kind: InvokeKind
    slot: Any = None
    """The Agent, Effect, Machine or Open body, as the author gave it."""
    input: Callable[[Any, Any], JsonValue] = lambda context, payload: None
    machine: Chart | None = None
    binder: Binder | None = None
    accepts: tuple[str, ...] | None = None
    """A Gate's `accepts`, when the author gave a constant."""
    computes_accepts: bool = False
    policy: GatePolicy = field(default_factory=GatePolicy)
    decode: Callable[[Any], object] = lambda result: result
    """A JSON outcome or output to what the routes receive."""
    succeeded: Callable[[Any], bool] = lambda result: True
    """Whether a decoded result takes `Route.OK`."""
    on_done: tuple[Transition, ...] = ()
    on_error: tuple[Transition, ...] = ()
    looks_for: Invoke | None = None
    """The Gate whose Look this is. It has no routes: `decode` gives an event's name and payload, or None."""
    origin: str = ""


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """A state. `order`, `keys` and `id` are set when its chart is sealed."""

    key: str
    kind: NodeKind
    parent: Node | None = None
    children: list[Node] = field(default_factory=list)
    initial: Node | None = None
    deep: bool = False
    default: tuple[Node, ...] = ()
    """Where a history state goes when it remembers nothing."""
    entry: tuple[Action, ...] = ()
    exit: tuple[Action, ...] = ()
    on: dict[str, tuple[Transition, ...]] = field(default_factory=dict)
    always: tuple[Transition, ...] = ()
    on_done: tuple[Transition, ...] = ()
    delays: tuple[Delay, ...] = ()
    invokes: tuple[Invoke, ...] = ()
    output: Callable[[Any], JsonValue] | None = None
    description: str | None = None
    tags: tuple[str, ...] = ()
    was: tuple[str, ...] = ()
    origin: str = ""

    order: int = 0
    """The position in document order."""
    end: int = 0
    """One past the `order` of the last descendant."""
    keys: str = ""
    """The dotted keys below the root: `checks.lint`. Empty for the root."""
    id: str = ""

    def __repr__(self) -> str:
        return f"<state {self.id}>"

    def within(self, other: Node) -> bool:
        """Whether this state is a proper descendant of `other`."""
        return other.order < self.order < other.end

    def lineage(self) -> Iterator[Node]:
        """This state, then its ancestors, nearest first."""
        node: Node | None = self
        while node is not None:
            yield node
            node = node.parent

    def can_be_active_with(self, other: Node) -> bool:
        common = next(state for state in self.lineage() if state is other or other.within(state))
        return common is self or common is other or common.kind is NodeKind.PARALLEL

    def regions(self) -> list[Node]:
        """The children that can be active."""
        return [child for child in self.children if child.kind is not NodeKind.HISTORY]

    def transitions(self) -> Iterator[Transition]:
        for writing in self.on.values():
            yield from writing
        yield from self.always
        yield from self.on_done
        for delay in self.delays:
            yield from delay.transitions
        for invoke in self.invokes:
            yield from invoke.on_done
            yield from invoke.on_error


@dataclass(frozen=True, slots=True)
class Rule:
    """A slot may start only after a Gate has delivered an event. Both go by name, so `customize` keeps it."""

    slot: str
    event: str
    origin: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"{self.slot} starts only after a Gate delivers {self.event}"

    def covers(self, invoke: Invoke) -> bool:
        return invoke.kind is not InvokeKind.SERVICE and getattr(invoke.slot, "name", None) == self.slot

    def is_tool_of(self, invoke: Invoke) -> bool:
        return invoke.kind is InvokeKind.TURN and any(tool.name == self.slot for tool in invoke.slot.tools)


@dataclass(frozen=True, slots=True)
class Spent:
    """What a Machine with ceilings has used so far."""

    turns: int = 0
    microsteps: int = 0


class EndMachine(Exception):
    """Raised from a chart's own code to end its Machine at once, with this output and no exit actions."""

    def __init__(self, output: JsonValue) -> None:
        self.output = output


@dataclass(eq=False, repr=False)
class Chart:
    id: str
    root: Node
    context: ContextCodec
    events: Mapping[str, EventType] = field(default_factory=dict)
    foreign_event: Callable[[str, Mapping[str, Any]], object] = lambda name, data: data
    """What a wildcard route receives for an event outside the vocabulary."""
    spawns: tuple[Invoke, ...] = ()
    version: int = 1
    migrations: Mapping[int, Callable[[dict[str, Any]], object]] = field(default_factory=dict)
    ceilings: Callable[[Spent, int], None] | None = None
    """Called with the spend and the number of direct children as they grow. Raises `EndMachine`."""
    source: Any = None
    """The Machine or Chart text that it was compiled from."""
    rules: tuple[Rule, ...] = ()

    nodes: list[Node] = field(init=False)
    by_keys: dict[str, Node] = field(init=False)
    cache: dict[object, Any] = field(init=False, default_factory=dict)
    """What has been derived from the structure, kept so that it is derived once."""

    def __post_init__(self) -> None:
        self.nodes = []
        pending = [self.root]
        while pending:
            node = pending.pop()
            node.order = len(self.nodes)
            if node.parent is not None:
                node.keys = f"{node.parent.keys}.{node.key}" if node.parent.keys else node.key
            node.id = f"{self.id}.{node.keys}" if node.keys else self.id
            self.nodes.append(node)
            pending.extend(reversed(node.children))
        for node in reversed(self.nodes):
            node.end = node.children[-1].end if node.children else node.order + 1
        self.by_keys = {node.keys: node for node in self.nodes}

    def __repr__(self) -> str:
        return f"<chart {self.id}>"

    def invokes(self) -> Iterator[Invoke]:
        """Everything that this Machine's states run, then everything that it may spawn."""
        for node in self.nodes:
            yield from node.invokes
        yield from self.spawns

    @cached_property
    def is_ruled(self) -> bool:
        """Whether a rule holds here or anywhere below."""
        return any(chart.rules for chart in self.family())

    def family(self) -> list[Chart]:
        """This chart and those of all the Machines below it, each once."""
        found = [self]
        for chart in found:
            for invoke in chart.invokes():
                if invoke.machine is not None and invoke.machine not in found:
                    found.append(invoke.machine)
        return found
