"""Requests about many runs at once: what they have spent, and cancelling them."""

from typing import Literal, TypeAlias

from pydantic import ConfigDict, StrictBool

from .base import Instant, Maybe, Wire
from .callers import CallerId
from .runs import Usage

UsageKey: TypeAlias = Literal["workflow", "model", "caller", "day"]


class UsageFilter(Wire):
    """Which model requests to count, and what to add them up by."""

    by: tuple[UsageKey, ...] = ("workflow",)
    since: Instant | None = None
    until: Instant | None = None
    workflow: str | None = None


class UsageTotal(Usage):
    """The usage of one group, and how many runs it came from. `caller` started them, and `day` is in UTC."""

    runs: int
    workflow: Maybe[str] = None
    model: Maybe[str] = None
    caller: Maybe[str] = None
    day: Maybe[str] = None


class CancelMany(Wire):
    """Cancels the active runs that match every filter. With no filter it needs `all`.

    To cancel no more than a `dryRun` found, send its `runIds` back.
    """

    model_config = ConfigDict(extra="forbid")

    workflow: str | None = None
    labels: dict[str, str] = {}  # noqa: RUF012
    caller: CallerId | None = None
    state: str | None = None
    since: Instant | None = None
    run_ids: list[str] | None = None
    all: StrictBool = False
    keep: StrictBool = False
    dry_run: StrictBool = False


class CancelledMany(Wire):
    """The runs that were cancelled, or would be if `dryRun`."""

    run_ids: list[str]
    dry_run: bool
