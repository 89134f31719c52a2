"""`jr2 runs`."""

from jr2_trio.handles import Jr2
from jr2_trio.wire.labels import label_pairs
from jr2_trio.wire.runs import RunStatus, Status

from .filters import Labels, Limit, OnlyJson, labels_of, moment_of
from .target import ANYWHERE, Target, open_target
from .terminal import listing, one_line, say, table
from .wording import place_of, short_id

_ENDED_SHOWN = 100


async def runs(
    *,
    all: bool = False,
    status: Status | None = None,
    workflow: str | None = None,
    label: Labels = None,
    caller: str | None = None,
    in_state: str | None = None,
    since: str | None = None,
    limit: Limit = None,
    json: OnlyJson = False,
    target: Target = ANYWHERE,
) -> None:
    """List runs, newest first.

    Parameters
    ----------
    all
        List ended runs too.
    status
        Only runs with this status.
    workflow
        Only runs of this Workflow.
    label
        Only runs with this label, as KEY=VALUE, ended ones too. It may be repeated.
    caller
        Only runs that this Caller started, such as ci or jwt/1234.
    in_state
        Only runs with a Machine in this state, such as review.
    since
        Only runs started since then: a duration such as 2h, or a date or time such as 2030-01-31.
    limit
        At most this many. By default, every live run, or 100 when ended ones are listed.
    """
    wanted = status or (None if all or label else "active")
    most = limit or (None if wanted == "active" else _ENDED_SHOWN)
    labels, start = labels_of(label), moment_of(since)
    async with open_target(target) as client:
        jr2 = Jr2(client, may_return=False)
        found = await jr2.runs(
            workflow=workflow,
            status=wanted,
            labels=labels,
            caller=caller,
            state=in_state,
            since=start,
            limit=most and most + 1,
        )
    listed = found[:most]
    if listed:
        words = table([("RUN", "WORKFLOW", "STATUS", "STARTED", "BY", "STATE", "LABELS"), *map(_row, listed)])
    elif workflow or labels or caller or in_state or since:
        words = "No runs match." + (" --all lists ended ones too." if wanted == "active" else "")
    else:
        words = "No live runs; --all lists ended ones too." if wanted == "active" else "No runs."
    listing(listed, words, json=json)
    if len(found) > len(listed):
        say(f"These are the newest {most}; raise --limit to see more.")


def _row(run: RunStatus) -> tuple[str, ...]:
    started = f"{run.started_at.astimezone():%Y-%m-%d %H:%M:%S}"
    by = (run.started_by.shown or run.started_by.id) if run.started_by else "-"
    labels = one_line(" ".join(label_pairs(run.labels or {})), 60)
    return (
        short_id(run.run_id),
        run.workflow,
        run.status,
        started,
        one_line(by, 40),
        one_line(place_of(run), 60),
        labels,
    )
