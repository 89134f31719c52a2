"""What every section of a Config shares: it is frozen, and a mistake in it points at the user's line."""

import re
from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, PlainValidator, ValidationError
from pydantic_core import ErrorDetails

from jr2_trio.authoring.durations import Duration, seconds
from jr2_trio.authoring.origins import caller, refusal
from jr2_trio.wire.errors import LoadError


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    def __init__(self, /, *unnamed: object, **fields: Any) -> None:
        kind = type(self)
        if unnamed:
            raise refusal(f"{kind.__name__} takes keywords only, such as {next(iter(kind.model_fields))}=.")
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise LoadError(*(f"{_problem(kind, each)} ({caller()})" for each in error.errors())) from None


def _problem(kind: type[Section], error: ErrorDetails) -> str:
    where = ".".join(map(str, (kind.__name__, *error["loc"])))
    if error["type"] != "extra_forbidden":
        return f"{where}: {error['msg'].removeprefix('Value error, ').rstrip('.')}."
    if near := get_close_matches(str(error["loc"][-1]), kind.model_fields, n=1):
        return f"{where}: there is no such setting. Did you mean {near[0]}?"
    return f"{where}: there is no such setting. {kind.__name__} takes {', '.join(kind.model_fields)}."


def _variable(name: str) -> str:
    # Capitals only, and the text is not repeated: what fails here is most often a pasted token.
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError(
            'give the name of an environment variable, in capitals, such as "GITHUB_TOKEN". Its value goes in .env'
        )
    return name


def _duration(value: Duration) -> Duration:
    if seconds(value) == 0:
        raise ValueError("give a duration above zero")
    return value


def _file(value: object) -> str:
    if not isinstance(value, str | Path) or not str(value) or "\n" in str(value):
        raise ValueError("give the path of a file, not its content")
    return str(value)


Variable = Annotated[str, AfterValidator(_variable)]
"""The name of an environment variable."""
Period = Annotated[Duration, PlainValidator(_duration)]
"""A duration above zero, as written; read it with `seconds`."""
FileName = Annotated[str | Path, PlainValidator(_file)]
"""Absolute, under `~`, or relative to the Instance; read it with `located`."""


def located(file: str | Path, instance: Path) -> Path:
    return instance / Path(file).expanduser()


def refuse_repeats(what: str, names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{what} {repeated[0]} is listed twice; keep one")
