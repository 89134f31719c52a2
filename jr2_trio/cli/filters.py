"""The flags by which several verbs choose runs, and list them."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from cyclopts import Parameter, validators

from jr2_trio.authoring.durations import seconds
from jr2_trio.wire.errors import BadRequest, Jr2Error
from jr2_trio.wire.labels import read_labels

from .terminal import UsageError

Limit = Annotated[int | None, Parameter(validator=validators.Number(gte=1))]
Labels = Annotated[list[str] | None, Parameter(json_list=False)]
OnlyJson = Annotated[bool, Parameter(help="Print only JSON, on a terminal too.")]


def labels_of(given: Labels) -> dict[str, str]:
    try:
        return read_labels(given or ())
    except BadRequest as error:
        raise UsageError(f"{error}. Write --label KEY=VALUE") from None


def moment_of(text: str | None, flag: str = "--since") -> datetime | None:
    """A duration means that long ago. A time with no zone is local."""
    if text is None:
        return None
    try:
        if text[-1:].isalpha() and not text.endswith("Z"):
            return datetime.now(UTC) - timedelta(seconds=seconds(text))
        return datetime.fromisoformat(text).astimezone(UTC)
    except (Jr2Error, ValueError, OverflowError):
        raise UsageError(
            f"{flag} takes a duration such as 2h or 7d, or a time such as 2030-01-31T09:00; not {text!r}"
        ) from None
