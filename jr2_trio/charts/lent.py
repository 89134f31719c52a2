"""What a Chart may name: an Open body's lent slots, with the input that each takes, and what is built in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jr2_trio.authoring.effects.slot import Effect
from jr2_trio.authoring.wrappers.open_body import OpenBody
from jr2_trio.statechart.chart import InvokeKind

SENT_BY = "jr2.sentBy"
FAILURE = "jr2.failure"
BUILT_IN_ACTIONS = ("set", "append", "increment", "clear")
ACCESS = ("none", "read", "write")


@dataclass(frozen=True, slots=True)
class Inputs:
    """The keys of an invoke's input. Those in `text` take a string or a reference."""

    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    text: frozenset[str] = field(default_factory=frozenset)
    sole: str | None = None
    """The key whose value is the whole input, for a function whose parameter is not an object."""

    def __str__(self) -> str:
        return "{" + ", ".join([*self.required, *(f"{key}?" for key in self.optional)]) + "}"


@dataclass(frozen=True, slots=True)
class Lent:
    kind: InvokeKind
    inputs: Inputs | None
    """None if the input is not checked."""
    part: Any = None
    description: str | None = None

    @property
    def summary(self) -> str:
        what = "Agent" if self.kind is InvokeKind.TURN else self.kind.value.title()
        input = "" if self.inputs is None else f", input {self.inputs}"
        return f"{what}{input}. {self.description or ''}".strip()


TURN_INPUTS = Inputs(("prompt",), ("cwd", "continue", "model", "thinkingLevel"), frozenset({"prompt", "cwd"}))
_GATE = Lent(InvokeKind.GATE, Inputs((), ("gate", "meta")), None, "Waits for an event from outside.")
_FAIL = Lent(InvokeKind.FAIL, Inputs(("reason",), ("detail",), frozenset({"reason"})), None, "Gives up.")


def lent_slots(body: OpenBody) -> dict[str, Lent]:
    """Everything that `src` may be, but for the Chart's own Agents."""
    slots = {name: Lent(InvokeKind.TURN, TURN_INPUTS, agent, agent.description) for name, agent in body.agents.items()}
    for name, effect in body.effects.items():
        slots[name] = Lent(InvokeKind.EFFECT, _effect_inputs(effect), effect, effect.description)
    slots |= {name: Lent(InvokeKind.MACHINE, None, machine) for name, machine in body.machines.items()}
    return slots | ({"gate": _GATE} if body.gate else {}) | ({"fail": _FAIL} if body.fail else {})


def allowed_access(body: OpenBody) -> tuple[str, ...]:
    return ACCESS[: ACCESS.index(body.workspace) + 1]


def _effect_inputs(effect: Effect[Any, Any]) -> Inputs:
    schema = effect.input_schema()
    if schema is None:
        return Inputs()
    if "properties" not in schema and (key := effect.parameter):
        return Inputs((key,), (), _text_keys({key: schema}), sole=key)
    properties, required = schema.get("properties", {}), schema.get("required", ())
    return Inputs(tuple(required), tuple(key for key in properties if key not in required), _text_keys(properties))


def _text_keys(properties: Mapping[str, Any]) -> frozenset[str]:
    return frozenset(key for key, schema in properties.items() if schema.get("type") == "string")
