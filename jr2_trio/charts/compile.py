"""From an admitted Chart to the chart that the step runs."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import JsonValue, ValidationError
from pydantic_core import to_json

from jr2_trio.authoring.agents import Agent
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.authoring.wrappers.open_body import Ceilings, LentFunction, OpenBody
from jr2_trio.outcomes import ChartDone
from jr2_trio.statechart.chart import (
    Action,
    Chart,
    Delay,
    Guard,
    Invoke,
    InvokeKind,
    Node,
    NodeKind,
    RouteKind,
    Spent,
    Transition,
)
from jr2_trio.statechart.scope import reading
from jr2_trio.statechart.signals import Failure
from jr2_trio.wire.bodies import explain

from .data import Data, DataCodec, Resolver, apply, checked_output, refuse
from .lent import FAILURE, SENT_BY, Lent
from .meter import charge_guard, charge_microstep, charge_template, hit_ceiling
from .outline import Edge, InvokeOutline, Outline, StateOutline, Text
from .payloads import ChartEvent, event_type
from .text import Where, compact, dotted


def compile_chart(outline: Outline, body: OpenBody) -> Chart:
    return _Compiler(outline, body).chart()


class _Compiler:
    def __init__(self, outline: Outline, body: OpenBody) -> None:
        self._outline = outline
        self._body = body
        self._nodes: dict[StateOutline, Node] = {}
        self._agents = {name: _agent(name, text) for name, text in outline.text.get("agents", {}).items()}

    def chart(self) -> Chart:
        outline, text = self._outline, self._outline.text
        root = self._node(outline.root, None)
        invokes = {call: self._invoke(call) for call in outline.calls}
        for edge in outline.edges:
            self._connect(edge, invokes)
        root.delays = (_wall_clock(root, self._body.ceilings.wall_clock),)
        return Chart(
            id=text.get("id", "chart"),
            root=root,
            context=DataCodec(to_json(text.get("context", {}))),
            events={name: event_type(name, event) for name, event in text.get("events", {}).items()},
            foreign_event=lambda name, data: ChartEvent({**data, "type": name}),
            ceilings=_enforcer(self._body.ceilings),
            source=compact(text),
            rules=self._body.rules,
        )

    def _node(self, state: StateOutline, parent: Node | None) -> Node:
        text = state.text
        node = self._nodes[state] = Node(
            key=state.key or text.get("id", "chart"),
            kind=state.kind,
            parent=parent,
            deep=text.get("history") == "deep",
            entry=self._actions(state.where, text, "entry"),
            exit=self._actions(state.where, text, "exit"),
            description=text.get("description"),
            tags=tuple(text.get("tags", ())),
            origin=dotted(state.where),
        )
        node.children = [self._node(child, node) for child in state.children.values()]
        if state.kind is NodeKind.COMPOUND:
            node.initial = self._nodes[state.children[text["initial"]]]
        if "output" in text or parent is None:
            node.output = _output(text.get("output"), dotted((*state.where, "output")))
        return node

    def _connect(self, edge: Edge, invokes: Mapping[InvokeOutline, Invoke]) -> None:
        node, guard, origin = self._nodes[edge.state], edge.text.get("guard"), dotted(edge.where)
        transition = Transition(
            source=node,
            route=edge.route,
            event=edge.key if edge.route is RouteKind.EVENT else "",
            targets=tuple(self._nodes[target] for target in self._outline.targets(edge)),
            guard=None if guard is None else _metered(self._guard(guard, f"{origin}.guard"), guard),
            guard_name=None if guard is None else _guard_name(guard),
            actions=self._actions(edge.where, edge.text, "actions"),
            reenter=edge.text.get("reenter", False),
            description=edge.text.get("description"),
            origin=origin,
        )
        if edge.call is not None and edge.route is RouteKind.OUTCOME:
            invokes[edge.call].on_done += (transition,)
        elif edge.call is not None:
            invokes[edge.call].on_error += (transition,)
        elif edge.route is RouteKind.EVENT:
            node.on[edge.key] = (*node.on.get(edge.key, ()), transition)
        elif edge.route is RouteKind.ALWAYS:
            node.always += (transition,)
        else:
            if not node.delays or node.delays[-1].key != edge.key:
                seconds = self._body.delays[edge.key] if edge.key in self._body.delays else int(edge.key) / 1000
                node.delays += (Delay(edge.key, seconds),)
            node.delays[-1].transitions += (transition,)

    def _invoke(self, call: InvokeOutline) -> Invoke:
        lent, src, node = call.lent, call.text["src"], self._nodes[call.state]
        assert lent is not None
        invoke = Invoke(
            state=node,
            id=call.id,
            src=src,
            kind=lent.kind,
            slot=self._agents.get(src, lent.part),
            input=_input(lent, call.text.get("input", {}), dotted((*call.where, "input"))),
            machine=compiled(lent.part) if lent.kind is InvokeKind.MACHINE else None,
            decode=lambda output: ChartEvent({"output": output}),
            origin=dotted(call.where),
        )
        node.invokes += (invoke,)
        return invoke

    def _guard(self, text: Any, origin: str) -> Guard:
        written: Any = {"type": text} if isinstance(text, str) else text
        match written:
            case {"type": name, "params": {"id": id}} if name == SENT_BY:
                return lambda data, event: getattr(event, "sender", None) is None or event.sender.id == id
            case {"type": name} if name == FAILURE:
                return lambda data, event: isinstance(event, Failure)
            case {"type": name} as call:
                return _lent_call(self._body.guards[name], call.get("params", {}), origin)
            case {"not": operand}:
                inner = self._guard(operand, origin)
                return lambda data, event: not inner(data, event)
            case combination:
                [(operator, operands)] = combination.items()
                guards = [self._guard(operand, origin) for operand in operands]
                combine = all if operator == "and" else any
                return lambda data, event: combine(guard(data, event) for guard in guards)

    def _actions(self, where: Where, holder: Text, key: str) -> tuple[Action, ...]:
        return tuple(self._action(text, dotted((*where, key, n))) for n, text in enumerate(holder.get(key, ())))

    def _action(self, text: Text, origin: str) -> Action:
        lent = self._body.actions.get(text["type"])
        if lent is None:
            return lambda data, event: apply(text, data, event, origin)
        call = _lent_call(lent, text.get("params", {}), origin)

        def act(data: Data, event: object) -> None:
            call(data, event)
            if lent.wants_context:
                data.measure()

        return act


def _agent(name: str, text: Text) -> Agent:
    return Agent(
        name,
        model=text["model"],
        instructions=text["instructions"],
        description=text.get("description"),
        workspace=text.get("workspace", "write"),
        thinking_level=text.get("thinkingLevel", "off"),
    )


def _metered(guard: Guard, text: Any) -> Guard:
    operands = _operands(text)

    def metered(data: Data, event: object) -> object:
        charge_guard(operands)
        return guard(data, event)

    return metered


def _operands(text: Any) -> int:
    if isinstance(text, str) or "type" in text:
        return 1
    [(operator, operands)] = text.items()
    return 1 + sum(map(_operands, [operands] if operator == "not" else operands))


def _guard_name(text: Any) -> str:
    if isinstance(text, str) or "type" in text:
        return text if isinstance(text, str) else str(text["type"])
    [(operator, operands)] = text.items()
    return f"{operator}({', '.join(map(_guard_name, [operands] if operator == 'not' else operands))})"


def _lent_call(lent: LentFunction, params: Text, origin: str) -> Callable[[Data, object], object]:
    written = to_json(params)

    def call(data: Data, event: object) -> object:
        charge_template(written)
        try:
            checked = lent.params.model_validate_json(to_json(Resolver(data, event, origin).value(params)))
        except ValidationError as error:
            refuse(f"(run time): {origin}: the params do not fit {lent.function.__name__}: {explain(error)}")
        arguments = {str(lent.params.model_fields[field].alias): value for field, value in checked}
        return lent.function(**arguments, **({"context": data.context} if lent.wants_context else {}))

    return call


def _input(lent: Lent, template: Any, origin: str) -> Callable[[Data, object], JsonValue]:
    written = to_json(template)

    def give(data: Data, event: object) -> JsonValue:
        charge_template(written)
        resolver = Resolver(data, None, origin)
        if lent.kind is InvokeKind.TURN:
            return {key: True if key == "continue" else resolver.text(value) for key, value in template.items()}
        input: Any = resolver.value(template)
        if lent.kind is InvokeKind.EFFECT:
            sole = lent.inputs and lent.inputs.sole
            input = lent.part.encode_input(input[sole] if sole else input or None)
        elif lent.kind is InvokeKind.GATE:
            if not isinstance(input.get("meta", {}), dict):
                raise TypeError("a Gate's meta must be an object.")
            if "gate" in input:  # so that a Chart cannot take the id of one of its wrapper's Gates
                input["gate"] = ".".join((*reading("gate").path, input["gate"]))
        return input  # type: ignore[no-any-return]

    return give


def _output(template: Any, origin: str) -> Callable[[Data], JsonValue]:
    def give(data: Data) -> JsonValue:
        return {**ChartDone().wire(), "output": checked_output(Resolver(data, None, origin).value(template))}

    return give


def _wall_clock(root: Node, seconds: float) -> Delay:
    # A guard, so that it ends the Chart before the step counts a transition against another ceiling.
    def expire(data: Data, event: object) -> None:
        hit_ceiling("wallClock", f"it was still running after {seconds:g} s")

    transition = Transition(root, RouteKind.AFTER, guard=expire, guard_name="wallClock", origin="(chart)")
    return Delay("wallClock", seconds, (transition,))


def _enforcer(ceilings: Ceilings) -> Callable[[Spent, int], None]:
    def enforce(spent: Spent, children: int) -> None:
        if spent.turns > ceilings.turns:
            hit_ceiling("turns", f"it would have started more than {ceilings.turns} Turns")
        if spent.microsteps > ceilings.transitions + 1:  # entering the initial state is a microstep too
            hit_ceiling("transitions", f"it would have taken more than {ceilings.transitions} transitions")
        if children > ceilings.fan_out:
            hit_ceiling("fanOut", f"it would have run {children} things at once; the most is {ceilings.fan_out}")
        charge_microstep()

    return enforce
