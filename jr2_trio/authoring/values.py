"""Users' values to JSON and back."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json

from jr2_trio.statechart.macrostep import PastLimit
from jr2_trio.wire import limits
from jr2_trio.wire.bodies import explain

M = TypeVar("M", bound=BaseModel)


def as_json(value: object) -> Any:
    """Raises `ValueError` for a value that has no JSON form, or too large a one."""
    text = to_json(value, round_trip=True)
    if len(text) > limits.VALUE_BYTES:
        raise PastLimit(
            f"the value is {len(text)} bytes, past the limit of {limits.VALUE_BYTES}. "
            "Keep large data elsewhere, and pass a reference to it"
        )
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        raise ValueError("it holds inf or nan, or nests too deeply, so it has no JSON form") from None


def parsed(model: type[M], data: object) -> M:
    """JSON data as a model. Raises `ValueError`, naming each field that does not fit."""
    try:
        parsed: M = model.__pydantic_validator__.validate_json(to_json(data), by_alias=True, by_name=True)
    except ValidationError as error:
        raise ValueError(explain(error)) from None
    return parsed
