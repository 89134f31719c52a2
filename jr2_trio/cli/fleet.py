"""Verbs over many runs: `jr2 gates`, `jr2 usage` and `jr2 cancel`."""

import sys
from collections.abc import Sequence
from typing import Annotated, get_args

from cyclopts import Parameter

from jr2_trio.handles import Jr2
from jr2_trio.wire.errors import Jr2Error
from jr2_trio.wire.fleet import UsageKey, UsageTotal
from jr2_trio.wire.runs import OpenGate

from .filters import Labels, OnlyJson, labels_of, moment_of
from .target import ANYWHERE, Target, flags_of, full_run_id, open_target
from .terminal import UsageError, listing, result, say, table
from .wording import gate_lines, short_id, unpublished_lines

_IDS_SHOWN = 10
_IDS_PER_REQUEST = 10_000  # which fit in one body


async def gates(
    *, all: bool = False, workflow: str | None = None, json: OnlyJson = False, target: Target = ANYWHERE
) -> None:
    """List the Gates that wait for you, oldest run first, with the lines that answer them.

    Parameters
    ----------
    all
        List quiet Gates too, and those that take answers only from others.
    workflow
        Only those of this Workflow.
    """
    async with open_target(target) as client:
        found = await Jr2(client, may_return=False).gates(workflow=workflow, attention=not all)
    lines = []
    for gate in found:
        lines += [_heading(gate), *(f"  {line}" for line in gate_lines(gate.run_id, gate, flags_of(target)))]
    none = "No Gate is open." if all else "No Gate waits for you; --all lists those that wait for others."
    listing(found, "\n".join(lines) or none, json=json)


def _heading(gate: OpenGate) -> str:
    starter = f", started by {gate.started_by}" if gate.started_by else ""
    since = f", since {gate.opened_at.astimezone():%Y-%m-%d %H:%M}" if gate.opened_at else ""
    return f"{short_id(gate.run_id)} {gate.workflow}{starter}{since}"


async def usage(
    *,
    by: str = "workflow",
    since: str | None = None,
    until: str | None = None,
    workflow: str | None = None,
    json: OnlyJson = False,
    target: Target = ANYWHERE,
) -> None:
    """Add up what model requests have used, in swept runs too.

    Parameters
    ----------
    by
        Any of workflow, model, caller and day, joined by commas. The caller started the run; days are in UTC.
    since
        Only requests since then: a duration such as 7d, or a date or time such as 2030-01-31.
    until
        Only requests before then.
    workflow
        Only those of this Workflow.
    """
    known: dict[str, UsageKey] = {key: key for key in get_args(UsageKey)}
    if not set(asked := [key.strip() for key in by.split(",")]) <= known.keys():
        raise UsageError(f"--by takes any of {', '.join(known)}, joined by commas; not {by!r}")
    keys, start, end = [known[key] for key in asked], moment_of(since), moment_of(until, "--until")
    async with open_target(target) as client:
        totals = await Jr2(client, may_return=False).usage(by=keys, since=start, until=end, workflow=workflow)
    heading = [*map(str.upper, keys), "RUNS", "REQUESTS", "IN", "OUT", "CACHE READ", "CACHE WRITE", "COST"]
    words = table([heading, *(_row(total, keys) for total in totals)]) if totals else "No model requests."
    listing(totals, words, json=json)


def _row(total: UsageTotal, keys: Sequence[UsageKey]) -> list[str]:
    counts = (total.runs, total.requests, total.input, total.output, total.cache_read, total.cache_write)
    cost = f"${total.cost:.4f}" + (f" and {total.unpriced:,} of unknown cost" if total.unpriced else "")
    return [*(getattr(total, key) or "-" for key in keys), *(f"{count:,}" for count in counts), cost]


async def cancel(
    *runs: str,
    workflow: str | None = None,
    label: Labels = None,
    caller: str | None = None,
    in_state: str | None = None,
    since: str | None = None,
    all: bool = False,
    keep: bool = False,
    dry_run: bool = False,
    yes: Annotated[bool, Parameter(alias="-y")] = False,
    target: Target = ANYWHERE,
) -> None:
    """Cancel the active runs that match. Unless they are named, it counts them and asks first.

    A run that starts while it asks is left alone. The ids go to stdout as JSON.

    Parameters
    ----------
    runs
        Only these runs: ids, or at least their first 4 characters.
    workflow
        Only runs of this Workflow.
    label
        Only runs with this label, as KEY=VALUE. It may be repeated.
    caller
        Only runs that this Caller started.
    in_state
        Only runs with a Machine in this state.
    since
        Only runs started since then: a duration such as 2h, or a date or time such as 2030-01-31.
    all
        Every active run.
    keep
        Keep their Workspaces for a while.
    dry_run
        Only list them.
    yes
        Do not ask.
    """
    labels, start = labels_of(label), moment_of(since)
    if not (runs or workflow or labels or caller or in_state or start or all):
        raise UsageError("say which runs: by id, by a filter such as --workflow or --label, or with --all")
    async with open_target(target) as client:
        jr2 = Jr2(client, may_return=False)
        named = [await full_run_id(client, run) for run in runs] or None

        async def matching(ids: list[str] | None, *, dry_run: bool) -> list[str]:
            return await jr2.cancel_runs(
                workflow=workflow,
                labels=labels,
                caller=caller,
                state=in_state,
                since=start,
                run_ids=ids,
                all=all,
                keep=keep,
                dry_run=dry_run,
            )

        ids = await matching(named, dry_run=True)
        if ids and not dry_run:
            if not (named or yes):
                _confirm(ids)
            size = _IDS_PER_REQUEST
            ids = [id for at in range(0, len(ids), size) for id in await matching(ids[at : at + size], dry_run=False)]
        result(ids)
        say(f"{'would cancel' if dry_run else 'cancelled'} {_counted(ids)}" if ids else "No active run matches.")
        for run_id in () if dry_run else ids[:_IDS_SHOWN]:
            for line in unpublished_lines(run_id, (await client.status(run_id)).unpublished or (), flags_of(target)):
                say(line)


def _counted(ids: Sequence[str]) -> str:
    shown = ", ".join(map(short_id, ids[:_IDS_SHOWN])) + (", ..." if ids[_IDS_SHOWN:] else "")
    return f"{len(ids):,} run{'s' * (len(ids) != 1)} ({shown})"


def _confirm(ids: Sequence[str]) -> None:
    if not sys.stdin.isatty():
        raise Jr2Error(f"this would cancel {_counted(ids)}, and there is no terminal to ask on. Add --yes")
    print(f"Cancel {_counted(ids)}? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Jr2Error("nothing was cancelled")
