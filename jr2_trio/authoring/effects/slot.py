"""What the kinds of Effect slot share: timeouts, `arg`, binding Open parts, and reading outcomes."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, get_args

from pydantic import JsonValue, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from jr2_trio.authoring.durations import Duration, seconds
from jr2_trio.authoring.origins import refusal
from jr2_trio.authoring.slots import EffectSlot, OkT, OutcomeT
from jr2_trio.outcomes import Outcome
from jr2_trio.wire.bodies import explain
from jr2_trio.wire.errors import LoadError


@dataclass(frozen=True, slots=True)
class Arg:
    """Text that comes from a field of the invoke's input."""

    name: str

    def __str__(self) -> str:
        return f"<{self.name}>"


def arg(name: str) -> Arg:
    """Exactly one argument, taken from the field `name` of the invoke's input. No shell ever reads it."""
    if not isinstance(name, str) or not name:
        raise refusal(f"arg() takes the name of a field of the input; got {name!r}.")
    return Arg(name)


def input_fields(value: object) -> dict[str, Any]:
    """An invoke's input as a JSON object; no input is an empty one."""
    fields = {} if value is None else to_jsonable_python(value)
    if not isinstance(fields, dict):
        raise ValueError(f"the input must be a model or a dict, not {type(value).__name__}")
    return fields


def resolved(part: str | Arg, fields: Mapping[str, Any]) -> str:
    if isinstance(part, str):
        return part
    value = fields.get(part.name)
    if not isinstance(value, str):
        found = "there is none" if value is None else f"it is {type(value).__name__}"
        raise ValueError(f"the input needs a text field {part.name!r}, but {found}. Give it with input=")
    if "\0" in value:
        raise ValueError(f"the input's {part.name!r} holds a NUL character, which no argument or path can")
    return value


def schema_of_args(parts: Iterable[str | Arg]) -> dict[str, Any] | None:
    names = list(dict.fromkeys(part.name for part in parts if isinstance(part, Arg)))
    if not names:
        return None
    return {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": names}


def fitted(adapter: TypeAdapter[Any] | None, value: object) -> object:
    """An invoke's input as the slot's `input` type. Another model that has the same fields will do."""
    try:
        return value if adapter is None else adapter.validate_python(value, from_attributes=True)
    except ValidationError as error:
        raise ValueError(f"the input does not fit: {explain(error)}") from None


def outcome_classes(union: object) -> dict[str, type[Outcome]]:
    """The members of a union of outcomes, by their tag."""
    return {member.model_fields["outcome"].default: member for member in get_args(union)}


class Effect(EffectSlot[OkT, OutcomeT]):
    """An Effect slot that checks its own options, when it is made and again when a part is bound."""

    outcomes: ClassVar[Mapping[str, type[Outcome]]]
    parts: ClassVar[tuple[str, ...]] = ()
    """What `customize` may set."""
    description: str | None = None
    parameter: str | None = None
    """The name under which a Chart gives an input that is not an object."""

    def input_schema(self) -> dict[str, Any] | None:
        """The JSON Schema of the invoke's input, if it declares one."""
        return None

    def check(self) -> None:
        """Raise a `LoadError` unless the options make sense together."""

    def bind(self, part: str, value: Any) -> None:
        setattr(self, part, self.duration(value) if part == "timeout" else value)

    def bound(self, parts: dict[str, Any]) -> Self:
        if unknown := [part for part in parts if part not in self.parts]:
            raise self.refusal(f"it has no part {unknown[0]!r}. Its parts are: {', '.join(self.parts)}.")
        rebound = copy.copy(self)
        for part, value in parts.items():
            rebound.bind(part, value)
        rebound.check()
        return rebound

    def decode_outcome(self, saved: JsonValue) -> OutcomeT:
        tag = saved.get("outcome") if isinstance(saved, dict) else None
        if not isinstance(tag, str) or tag not in self.outcomes:
            raise ValueError(f"{self.name} has no outcome {tag!r}. Its outcomes are: {', '.join(self.outcomes)}")
        outcome: Any = self.outcomes[tag].model_validate(saved)
        return outcome  # type: ignore[no-any-return]

    def ok_value(self, outcome: OutcomeT) -> OkT:
        return outcome  # type: ignore[return-value]

    def refusal(self, problem: str) -> LoadError:
        return refusal(f"{self.name}: {problem}")

    def duration(self, timeout: Duration) -> float:
        try:
            value = seconds(timeout)
        except ValueError as error:
            raise self.refusal(f"timeout: {error}") from None
        if value == 0:
            raise self.refusal("the timeout must be more than 0.")
        return value
