"""`jr2 runs`."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from cyclopts import Parameter, validators

from jr2_trio.authoring.durations import seconds
from jr2_trio.handles import Jr2
from jr2_trio.wire.errors import Jr2Error
from jr2_trio.wire.runs import RunStatus, Status

from .target import ANYWHERE, Target, open_target
from .terminal import UsageError, one_line, result, say, table
from .wording import place_of, short_id

_ENDED_SHOWN = 100


async def runs(
    *,
    all: bool = False,
    status: Status | None = None,
    workflow: str | None = None,
    since: str | None = None,
    limit: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    target: Target = ANYWHERE,
) -> None:
    """List runs, newest first: as JSON on stdout, and as a table on stderr.

    Parameters
    ----------
    all
        List ended runs too.
    status
        Only runs with this status.
    workflow
        Only runs of this Workflow.
    since
        Only runs started since then: a duration such as 2h, or a date or time such as 2030-01-31.
    limit
        At most this many. By default, every live run, or 100 when ended ones are listed.
    """
    wanted = status or (None if all else "active")
    most = limit or (None if wanted == "active" else _ENDED_SHOWN)
    start = None if since is None else _moment(since)
    async with open_target(target) as client:
        jr2 = Jr2(client, may_return=False)
        found = await jr2.runs(workflow=workflow, status=wanted, since=start, limit=most and most + 1)
    listed = found[:most]
    result(listed)
    if listed:
        say(table([("RUN", "WORKFLOW", "STATUS", "STARTED", "STATE"), *map(_row, listed)]))
    elif workflow or since:
        say("No runs match." + (" --all lists ended ones too." if wanted == "active" else ""))
    else:
        say("No live runs; --all lists ended ones too." if wanted == "active" else "No runs.")
    if len(found) > len(listed):
        say(f"These are the newest {most}; raise --limit to see more.")


def _row(run: RunStatus) -> tuple[str, ...]:
    started = f"{run.started_at.astimezone():%Y-%m-%d %H:%M:%S}"
    return short_id(run.run_id), run.workflow, run.status, started, one_line(place_of(run), 60)


def _moment(text: str) -> datetime:
    """A time with no zone is local."""
    try:
        if text[-1:].isalpha() and not text.endswith("Z"):
            return datetime.now(UTC) - timedelta(seconds=seconds(text))
        return datetime.fromisoformat(text).astimezone(UTC)
    except (Jr2Error, ValueError, OverflowError):
        raise UsageError(
            f"--since takes a duration such as 2h or 7d, or a time such as 2030-01-31T09:00; not {text!r}"
        ) from None
