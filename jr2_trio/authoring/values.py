"""Users' values to JSON and back."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json

from jr2_trio.statechart.macrostep import PastLimit
from jr2_trio.wire import limits
from jr2_trio.wire.bodies import InvalidFields, explain, is_deeper

M = TypeVar("M", bound=BaseModel)


def as_json(value: object) -> Any:
    """Raises `ValueError` for a value that has no JSON form, or too large a one."""
    if value is None or type(value) is bool or (type(value) is int and value.bit_length() <= 64):
        return value
    text = to_json(value, round_trip=True)
    if len(text) > limits.VALUE_BYTES:
        raise PastLimit(
            f"the value is {len(text)} bytes, past the limit of {limits.VALUE_BYTES}. "
            "Keep large data elsewhere, and pass a reference to it"
        )
    check_depth(text, "the value")
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        raise ValueError("it holds inf or nan, so it has no JSON form") from None


def check_depth(text: bytes, what: str) -> None:
    """Refuse JSON that could be saved, but not read back from inside the record that holds it."""
    if is_deeper(text, limits.VALUE_DEPTH):
        raise PastLimit(f"{what} is nested deeper than the limit of {limits.VALUE_DEPTH} levels. Keep it as text")


def parsed(model: type[M], data: object) -> M:
    """JSON data as a model. Raises `ValueError`, naming each field that does not fit."""
    try:
        parsed: M = model.__pydantic_validator__.validate_json(to_json(data), by_alias=True, by_name=True)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)
        raise InvalidFields(explain(error), ((each["loc"], each["msg"]) for each in problems)) from None
    return parsed
