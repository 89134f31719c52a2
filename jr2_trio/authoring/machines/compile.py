"""From a Machine as written to the chart that runs, refusing what the step could not run soundly."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

from pydantic import BaseModel, JsonValue

from jr2_trio.authoring.attachments import for_a_model, is_prompt, parts_of
from jr2_trio.authoring.durations import seconds
from jr2_trio.authoring.values import as_json, parsed
from jr2_trio.statechart.chart import (
    ANY_EVENT,
    Chart,
    Delay,
    EventType,
    Invoke,
    InvokeKind,
    Node,
    NodeKind,
    RouteKind,
    Transition,
)
from jr2_trio.wire.errors import LoadError

from .arguments import event_class
from .context import ModelContext, NoContext, fields_for
from .drafts import PAYLOADS, InvokeDraft, RouteDraft, StateDraft
from .events import Event, FromEvent, event_type, foreign_event
from .look import Looking
from .machine import Machine
from .states import State

_ARGUMENT_TYPES: Mapping[str, tuple[type, str]] = {
    "gate": (str, "a Gate's id must be text"),
    "meta": (dict, "a Gate's meta must be a dict or a model"),
    "prompt": (str, "a prompt must be text, an Attachment or a list of those"),
    "cwd": (str, "cwd must be text"),
    "model": (str, "a model must be text"),
    "thinkingLevel": (str, "a thinking level must be text"),
}


def compiled(machine: Machine[Any, Any, Any]) -> Chart:
    """The Machine's chart. The first call freezes it and its children. Raises `LoadError`."""
    if not isinstance(machine, Machine):
        raise LoadError(f"expected a Machine, as `machine = Machine(...)` makes; got {machine!r}.")
    if machine._chart is None:
        chart = machine._chart = _Compiler(machine).chart()  # set first, since a Machine may run itself
        try:
            for invoke in chart.invokes():
                if isinstance(invoke.slot, Machine):
                    invoke.machine = compiled(invoke.slot)
        except LoadError:
            machine._chart = None
            raise
        for state in machine._draft.walk():
            state.frozen = True
    return machine._chart


class _Compiler:
    def __init__(self, machine: Machine[Any, Any, Any]) -> None:
        self.machine = machine
        self.nodes: dict[StateDraft, Node] = {}
        self.events: dict[str, EventType] = {}
        self.problems: list[str] = []

    def refuse(self, problem: str, origin: str) -> None:
        self.problems.append(f"{self.machine.id}: {problem} ({origin})")

    def chart(self) -> Chart:
        machine = self.machine
        context = (
            ModelContext(machine.context_model, machine.input_model, machine._init)
            if machine.context_model
            else NoContext(machine.input_model)
        )
        root = self.node(machine._draft, None)
        chart = Chart(machine.id, root, context, self.events, foreign_event, source=machine)
        chart.version, chart.migrations = machine.version, machine._migrations
        chart.rules = machine._rules
        chart.cache[State] = self.nodes
        for draft, node in self.nodes.items():
            self.connect(draft, node)
        chart.spawns = tuple(self.invoke(root, draft, draft.src) for draft in machine._spawns)
        self.check_invokes(chart)
        if self.problems:
            raise LoadError(*self.problems)
        return chart

    def node(self, draft: StateDraft, parent: Node | None) -> Node:
        node = self.nodes[draft] = Node(draft.key, draft.kind, parent, deep=draft.deep, origin=draft.origin)
        node.description, node.tags, node.was = draft.description, draft.tags, draft.was
        node.entry, node.exit = tuple(map(_on_context, draft.entry)), tuple(map(_on_context, draft.exit))
        node.children = [self.node(child, node) for child in draft.children.values()]
        regions = node.regions()
        if not regions and (draft.children or draft.kind is NodeKind.PARALLEL):
            self.refuse(f'"{draft.key}" needs at least one child state. Add one with state().', draft.origin)
        elif regions and draft.kind is NodeKind.ATOMIC:
            node.kind = NodeKind.COMPOUND
            chosen = (self.nodes[child] for child in draft.children.values() if child.initial)
            node.initial = next(chosen, regions[0])
        node.output = self.output(draft)
        return node

    def output(self, draft: StateDraft) -> Callable[[Any], JsonValue] | None:
        model, output = self.machine.output_model, draft.output
        if output is not None and draft.parent is not self.machine._draft:
            self.refuse(f'"{draft.key}" is not at the top level, so nothing reads its output.', draft.origin)
        if output is None:
            return _output_from_context(model) if model is not None and draft.parent is None else None

        def give(context: Any) -> JsonValue:
            value: JsonValue = as_json(output(context) if callable(output) else output)
            return value if model is None else _checked_output(model, value)

        return give

    def connect(self, draft: StateDraft, node: Node) -> None:
        node.default = self.targets(draft.default, draft.origin)
        if draft.initial and node.kind is NodeKind.HISTORY and not draft.default:
            self.refuse(f'"{node.key}" is initial, so at first it has nowhere to go. Give it default=.', draft.origin)
        for target in node.default:
            if node.parent is None or not target.within(node.parent) or target.kind is NodeKind.HISTORY:
                self.refuse(f'the default of "{node.key}" must be a state inside its parent.', draft.origin)
        delays: dict[object, Delay] = {}
        for route in draft.routes:
            transition = self.transition(node, route)
            if route.route is RouteKind.EVENT:
                transition.event = self.learn(route.event, route.origin)
                node.on[transition.event] = (*node.on.get(transition.event, ()), transition)
            elif route.route is RouteKind.AFTER:
                delay = delays.setdefault(route.delay, Delay(str(len(delays)), _delay(route.delay)))
                delay.transitions += (transition,)
            elif route.route is RouteKind.ALWAYS:
                node.always += (transition,)
            else:
                node.on_done += (transition,)
                if not node.children or node.parent is None:
                    self.refuse(f'on_done can never fire on "{node.key}". Use an Invocation\'s on_ok.', route.origin)
        node.delays = tuple(delays.values())
        gates = [invoke for invoke in draft.invokes if invoke.kind is InvokeKind.GATE]
        for invoke in draft.invokes:
            id = invoke.id or invoke.src
            if invoke in gates and invoke.id is None:
                id = (node.keys or "gate") + (f".{gates.index(invoke)}" if len(gates) > 1 else "")
            node.invokes += (self.invoke(node, invoke, id),)
        for transition in node.transitions():
            if transition.targets == (node,) and transition.reenter is None and (node.invokes or node.delays):
                self.refuse(
                    f'"{node.key}" targets itself, which restarts nothing that it runs and none of its '
                    "timers. Say reenter=True to restart them, or reenter=False to keep them.",
                    transition.origin,
                )

    def learn(self, event: type[Event], origin: str) -> str:
        name = event.__event_name__
        if name != ANY_EVENT:
            known = self.events.get(name) or self.events.setdefault(name, event_type(event))
            if known.source is not event:
                self.refuse(f'two event classes are named "{name}". Rename one, or give it name=.', origin)
        return name

    def targets(self, drafts: Sequence[StateDraft], origin: str) -> tuple[Node, ...]:
        for draft in drafts:
            if draft not in self.nodes:
                self.refuse(f'"{draft.key}" is a state of another Machine. Run that one with invoke().', origin)
        targets = tuple(self.nodes[draft] for draft in drafts if draft in self.nodes)
        for one, other in combinations(targets, 2):
            if not one.can_be_active_with(other):
                self.refuse(f'"{one.key}" and "{other.key}" cannot both be active. Target one of them.', origin)
        return targets

    def transition(self, source: Node, route: RouteDraft, value: Callable[[Any], object] | None = None) -> Transition:
        def adapt(function: Callable[..., object]) -> Callable[[Any, Any], object]:
            if route.route not in PAYLOADS:
                return _on_context(function)
            return function if value is None else _on_value(function, value)

        return Transition(
            source,
            route.route,
            targets=self.targets(route.targets, route.origin),
            guard=route.when and adapt(route.when),
            guard_name=route.when and getattr(route.when, "__name__", "guard").replace("<lambda>", "guard"),
            actions=tuple(map(adapt, route.actions)),
            reenter=route.reenter,
            description=route.description,
            origin=route.origin,
        )

    def invoke(self, state: Node, draft: InvokeDraft, id: str) -> Invoke:
        slot = draft.slot and self.machine._replaced.get(draft.src, draft.slot)
        policy = self.machine._policies.get(draft, draft.policy)
        invoke = Invoke(state, id, draft.src, draft.kind, slot, policy=policy, origin=draft.origin)
        if draft.looks_every is not None:
            invoke.slot = looking = Looking(slot, draft.looks_every)
            invoke.input, invoke.decode = _input(draft.input, looking.encode_input), looking.found
            invoke.looks_for = state.invokes[-1]
            return invoke
        has_outcomes = hasattr(slot, "decode_outcome")
        if draft.kind in (InvokeKind.GATE, InvokeKind.TURN, InvokeKind.FAIL):
            invoke.input = self.arguments(invoke, draft)
        else:
            invoke.input = _input(draft.input, slot.encode_input if has_outcomes else as_json)
        if has_outcomes:
            invoke.decode, invoke.succeeded = slot.decode_outcome, lambda outcome: outcome.ok
        elif isinstance(slot, Machine) and (model := slot.output_model) is not None:
            invoke.decode = lambda output: parsed(model, output)
        for route in draft.routes:
            value = slot.ok_value if has_outcomes and route.route is RouteKind.OK else None
            if route.route in (RouteKind.OK, RouteKind.OUTCOME):
                invoke.on_done += (self.transition(state, route, value),)
            else:
                invoke.on_error += (self.transition(state, route),)
        return invoke

    def arguments(self, invoke: Invoke, draft: InvokeDraft) -> Callable[[Any, Any], JsonValue]:
        arguments = draft.arguments
        invoke.computes_accepts = callable(arguments.get("accepts"))
        if "accepts" in arguments and not invoke.computes_accepts:
            invoke.accepts = tuple(event_class(event, "accepts").__event_name__ for event in arguments["accepts"])

        def give(context: Any, payload: object) -> JsonValue:
            values = {name: value(context) if callable(value) else value for name, value in arguments.items()}
            if "accepts" in values:
                values["accepts"] = self.handled(values["accepts"])
            given: dict[str, JsonValue] = as_json({name: v for name, v in values.items() if v is not None})
            if not isinstance(prompt := given.get("prompt"), str) and is_prompt(prompt):
                given["prompt"], media = for_a_model(parts_of(prompt))
                given["attachments"] = [each.model_dump() for each in media]
            for name in values.keys() & _ARGUMENT_TYPES.keys():
                expected, rule = _ARGUMENT_TYPES[name]
                if (name in given or name == "prompt") and not isinstance(given.get(name), expected):
                    raise TypeError(f"{rule}; got {type(values[name]).__name__}.")
            return given

        return give if arguments else lambda context, payload: None

    def handled(self, events: Iterable[type[Event]]) -> list[str]:
        names = [event.__event_name__ for event in events]
        if unknown := [name for name in names if name not in self.events]:
            raise LookupError(f"the Gate accepts {', '.join(unknown)}, which no state handles.")
        return names

    def check_invokes(self, chart: Chart) -> None:
        slots: dict[str, object] = {}
        children: dict[str, list[Invoke]] = {}
        for draft, node in self.nodes.items():
            for written, invoke in zip(draft.invokes, node.invokes, strict=True):
                if invoke.accepts is not None:
                    self.check_accepts(node, written)
                if written.slot is not None and slots.setdefault(invoke.src, written.slot) is not written.slot:
                    self.refuse(f'two different slots are named "{invoke.src}". Rename one.', invoke.origin)
                if invoke.kind is InvokeKind.MACHINE:
                    namesakes = children.setdefault(invoke.id, [])
                    if any(node.can_be_active_with(other.state) for other in namesakes):
                        self.refuse(f'two children named "{invoke.id}" can run at once. Give one id=.', invoke.origin)
                    namesakes.append(invoke)

    def check_accepts(self, node: Node, gate: InvokeDraft) -> None:
        has_wildcard = any(ANY_EVENT in state.on for state in self.nodes.values())
        for event in gate.arguments["accepts"]:
            if event.__event_name__ not in self.events and not has_wildcard:
                self.refuse(f'the Gate of "{node.key}" accepts {event.__name__}, which no state handles.', gate.origin)
            self.learn(event, gate.origin)


def _on_context(function: Callable[[Any], object]) -> Callable[[Any, Any], object]:
    return lambda context, payload: function(context)


def _on_value(function: Callable[[Any, Any], object], value: Callable[[Any], object]) -> Callable[[Any, Any], object]:
    return lambda context, outcome: function(context, value(outcome))


def _delay(delay: float | Callable[[Any], Any]) -> float | Callable[[Any], float]:
    return (lambda context: seconds(delay(context))) if callable(delay) else delay


def _input(input: Any, encode: Callable[[object], JsonValue]) -> Callable[[Any, Any], JsonValue]:
    if isinstance(input, FromEvent):
        return lambda context, payload: encode(input(context, payload))
    if callable(input):
        return lambda context, payload: encode(input(context))
    return lambda context, payload: encode(input)


def _checked_output(model: type[BaseModel], value: JsonValue) -> JsonValue:
    try:
        checked: JsonValue = as_json(parsed(model, value))
    except ValueError as error:
        raise ValueError(f"the output is not a {model.__name__}: {error}") from None
    return checked


def _output_from_context(model: type[BaseModel]) -> Callable[[Any], JsonValue]:
    return lambda context: _checked_output(model, fields_for(model, as_json(context) or {}))
