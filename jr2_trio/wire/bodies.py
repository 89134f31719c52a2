"""Reading JSON that somebody else wrote."""

import codecs
import math
import re
from collections.abc import Iterable, Sequence
from itertools import accumulate, islice
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from jr2_harness.protocol.validation import explain as explain

from . import limits
from .base import Json
from .errors import BadRequest

Model = TypeVar("Model", bound=BaseModel)

_MOST_FIELDS = 50
_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # +1 and -1, as signed bytes
_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'[]{}"')


class InvalidFields(ValueError):
    """Data does not fit its schema. `fields` has each problem with the path to its field, for a form to show there."""

    def __init__(self, message: str, problems: Iterable[tuple[Sequence[str | int], str]] = ()) -> None:
        super().__init__(message)
        self.fields = [
            {"path": [part if isinstance(part, int) else part[:200] for part in path], "problem": problem[:1000]}
            for path, problem in islice(problems, _MOST_FIELDS)
        ]


def misfit_refusal(what: str, error: ValueError) -> BadRequest:
    return BadRequest(f"{what}: {error}", **({"fields": error.fields} if isinstance(error, InvalidFields) else {}))


def read_object(text: bytes, what: str) -> dict[str, Json]:
    """The JSON object in `text`, or a BadRequest that says what is wrong with `what`, and where."""
    if is_deeper(text, limits.JSON_DEPTH):
        raise BadRequest(f"{what} is nested deeper than the limit of {limits.JSON_DEPTH} levels")
    try:
        value = from_json(text.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False, cache_strings=False)
    except ValueError as error:
        raise BadRequest(f"{what} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise BadRequest(f'{what} must be a JSON object, such as {{"name": "value"}}')
    level: list[Json] = [value]
    while level:
        inside = [item for each in level for item in (each.values() if isinstance(each, dict) else each)]
        if any(isinstance(item, float) and math.isinf(item) for item in inside):
            raise BadRequest(f"{what} holds a number that is too large")
        level = [item for item in inside if isinstance(item, dict | list)]
    return value


def is_deeper(text: bytes, levels: int) -> bool:
    """Whether JSON text nests deeper than this. It runs at each step, so it reads the text and builds no values."""
    if len(text) <= levels:
        return False
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = text.translate(_AS_STEPS, _NOT_STRUCTURE).replace(b'""', b"")  # Most strings hold no bracket.
    outside_strings = b"".join(marks.split(b'"')[::2])
    if len(outside_strings) <= levels:
        return False
    return max(accumulate(memoryview(outside_strings).cast("b"), initial=0)) > levels


def read_model(model: type[Model], fields: object, what: str) -> Model:
    """The fields as a `model`, or a BadRequest that names each one that does not fit."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise BadRequest(f"{what} is not valid: {explain(error)}") from None


def read_key(key: str | None) -> str | None:
    """An idempotency key, if it is one that a header can carry unchanged."""
    if key is not None and not re.fullmatch(f"[!-~]{{1,{limits.KEY_LENGTH}}}", key):
        raise BadRequest(f"an idempotency key is 1 to {limits.KEY_LENGTH} ASCII characters, with no spaces")
    return key
