"""A Python Machine's context: a pydantic model that must come back from JSON exactly as it went in."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from datetime import datetime
from typing import Any, get_args

from pydantic import BaseModel, JsonValue, Secret, SecretBytes, SecretStr, ValidationError
from pydantic_core import PydanticSerializationError

from jr2_trio.authoring.values import as_json, check_depth, parsed
from jr2_trio.wire.bodies import explain

INSTANCE_ID = "instanceId"
"""The key that the host adds to a run's input. A model gets it by declaring `instance_id`."""


class NoContext:
    def __init__(self, input: type[BaseModel] | None) -> None:
        self._input = input

    def create(self, input: JsonValue) -> None:
        read_input(self._input, input)

    def load(self, text: bytes) -> None:
        return None

    def dump(self, context: None) -> bytes:
        return b"null"


class ModelContext:
    def __init__(
        self, model: type[BaseModel], input: type[BaseModel] | None, init: Callable[[Any], object] | None
    ) -> None:
        self._model, self._input, self._init = model, input, init
        self._validate = model.__pydantic_validator__.validate_json
        self._serialise = model.__pydantic_serializer__.to_json
        self._holds_times = _has_datetime(model.__pydantic_core_schema__)

    def create(self, input: JsonValue) -> BaseModel:
        given = read_input(self._input, input)
        if self._init is not None:
            context = self._init(given)
            if not isinstance(context, self._model):
                raise TypeError(f"init must return a {self._model.__name__}; it returned {type(context).__name__}.")
            return context
        if isinstance(given, BaseModel):
            given = as_json({**_instance_id(input), **given.__dict__})
        if not isinstance(given, dict | None):
            raise TypeError(f"a Machine's input must be an object; got {type(given).__name__}.")
        try:
            return parsed(self._model, fields_for(self._model, given or {}))
        except ValueError as error:
            raise ValueError(
                f"the input does not fill {self._model.__name__} ({error}). Give those fields defaults, or use init=."
            ) from None

    def load(self, text: bytes) -> BaseModel:
        try:
            context: BaseModel = self._validate(text, by_alias=False, by_name=True)
        except ValidationError as error:
            raise ValueError(f"{self._model.__name__} cannot be read back from JSON: {explain(error)}") from None
        return context

    def dump(self, context: BaseModel) -> bytes:
        try:
            text = self._serialise(context, by_alias=False, round_trip=True, warnings=False)
        except PydanticSerializationError:
            raise ValueError(f"context.{self._unwritable(context)} has no JSON form.") from None
        check_depth(text, "the context")
        back = self.load(text)
        if back.__dict__ != context.__dict__ or type(context) is not self._model:
            raise ValueError(
                f"{_difference(context, back, 'context')} would not come back the same from JSON. "
                "Give it a value of exactly the type that its field declares."
            )
        if self._holds_times and (lost := {*_zoned(context, "context")} - {*_zoned(back, "context")}):
            raise ValueError(
                f"{min(lost)} would come back from JSON with a fixed offset in place of its time zone. "
                "Keep it as value.astimezone(UTC), with the zone in a ZoneInfo field of its own."
            )
        return text

    def _unwritable(self, context: BaseModel) -> str:
        for name in self._model.model_fields:
            try:
                self._serialise(context, include={name}, warnings=False)
            except PydanticSerializationError:
                return name
        return "*"


def fields_for(model: type[BaseModel], data: dict[str, Any]) -> dict[str, Any]:
    """The part of `data` that the model has fields for."""
    data = {**data, **_instance_id(data)}
    if model.model_config.get("extra") == "allow":
        return data
    names = {*model.model_fields, *(field.alias for field in model.model_fields.values())}
    return {name: value for name, value in data.items() if name in names}


def _instance_id(input: JsonValue) -> dict[str, JsonValue]:
    return {"instance_id": input[INSTANCE_ID]} if isinstance(input, dict) and INSTANCE_ID in input else {}


def read_input(model: type[BaseModel] | None, input: JsonValue) -> Any:
    if model is None:
        return input
    if isinstance(input, dict) and INSTANCE_ID in input:
        own = {name: value for name, value in input.items() if name != INSTANCE_ID}
        input = own | fields_for(model, _instance_id(input))
    try:
        return parsed(model, {} if input is None else input)
    except ValueError as error:
        raise ValueError(f"the input is not a {model.__name__}: {error}") from None


def _difference(ours: Any, theirs: Any, at: str) -> str:
    pairs: list[tuple[object, Any, Any]] = []
    if type(ours) is type(theirs):
        if isinstance(ours, BaseModel):
            ours, theirs = ours.__dict__, theirs.__dict__
        if isinstance(ours, dict):
            pairs = [(key, value, theirs.get(key)) for key, value in ours.items()]
        elif isinstance(ours, list | tuple):
            pairs = list(zip(range(len(ours)), ours, theirs, strict=False))
    return next((_difference(a, b, f"{at}.{key}") for key, a, b in pairs if a != b), at)


def _has_datetime(schema: object) -> bool:
    if isinstance(schema, dict):
        return schema.get("type") == "datetime" or any(map(_has_datetime, schema.values()))
    return isinstance(schema, list | tuple) and any(map(_has_datetime, schema))


def _zoned(value: object, at: str) -> Iterator[str]:
    """Where there are times in a zone whose offset changes. Each equals its copy with a fixed offset."""
    if isinstance(value, datetime):
        if value.tzinfo is not None and value.tzinfo.utcoffset(None) is None:
            yield at
    elif isinstance(value, BaseModel):
        yield from _zoned(value.__dict__, at)
    elif is_dataclass(value):
        yield from _zoned({field.name: getattr(value, field.name) for field in fields(value)}, at)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _zoned(key, at)
            yield from _zoned(item, f"{at}.{key}")
    elif isinstance(value, list | tuple | set | frozenset | deque):
        for index, item in enumerate(value):
            yield from _zoned(item, f"{at}.{index}" if isinstance(value, Sequence) else at)


def unsaveable_fields(model: type[BaseModel], seen: frozenset[type] = frozenset()) -> Iterator[str]:
    """A sentence for each field, at any depth, that saving would drop or expose."""
    for name in model.__private_attributes__:
        yield f"{model.__name__}.{name} is private, so it would not be saved. Make it an ordinary field."
    for name, field in model.model_fields.items():
        if field.exclude:
            yield f"{model.__name__}.{name} is excluded, so it would not be saved. Remove exclude=."
        for part in _classes(field.annotation):
            if issubclass(part, SecretStr | SecretBytes | Secret):
                yield f"{model.__name__}.{name} is a secret, and context is saved. Give it to an Effect."
            elif issubclass(part, BaseModel) and part not in seen and part is not model:
                yield from unsaveable_fields(part, seen | {model})


def _classes(annotation: object) -> Iterator[type]:
    for candidate in (annotation, getattr(annotation, "__origin__", None)):
        if isinstance(candidate, type):
            yield candidate
    for argument in get_args(annotation):
        yield from _classes(argument)
