"""`jr2 fork`."""

import shlex
import sys
import uuid
from collections.abc import Iterator
from typing import Annotated

from cyclopts import Parameter

from jr2_trio.wire.bodies import read_key, read_model
from jr2_trio.wire.errors import Jr2Error, NoAnswer
from jr2_trio.wire.forks import Fork, ForkReport

from .payloads import read_input
from .target import ANYWHERE, Target, flags_of, full_run_id, open_target
from .terminal import one_line, result, say, table
from .wording import short_id
from .work import Step


async def fork(
    run: str,
    /,
    *,
    at: Step = None,
    note: Annotated[str | None, Parameter(name="--say", allow_leading_hyphen=True)] = None,
    model: str | None = None,
    agent: str | None = None,
    fields: Annotated[str | None, Parameter(name="--set")] = None,
    machine: str | None = None,
    upgrade: bool = False,
    retell: bool = False,
    same_branch: bool = False,
    yes: Annotated[bool, Parameter(alias="-y")] = False,
    dry_run: bool = False,
    key: str | None = None,
    target: Target = ANYWHERE,
) -> None:
    """Start a new run from a checkpoint of another, with that moment's files and conversations.

    The original is left as it is. If it ran Effects after that point, they are listed first, and you are asked. The
    report goes to stdout as JSON.

    Parameters
    ----------
    run
        The run's id, or at least its first 4 characters.
    at
        A step that `jr2 history` marks as a checkpoint. By default, the last that can be forked.
    note
        A note for the Agent, which it gets with its next prompt.
    model
        The model that its Agents use from here on, as `<provider>/<id>`.
    agent
        The one Agent that `--say` and `--model` are for.
    fields
        Fields of the context to change: a JSON object, `@FILE` to read one, or `@-` for stdin.
    machine
        The path of the Machine whose context `--set` changes. By default, the outermost that is no wrapper.
    upgrade
        Go on under the current Assembly, with its renames and migrations, instead of the run's own.
    retell
        Let an Agent's program, which cannot rewind, start a new session from a written account of the old.
    same_branch
        Keep the original's branch, as for a pull request that is open. The original must not be active.
    yes
        Do not ask about Effects that may run again.
    dry_run
        Report what would happen, and change nothing.
    key
        An idempotency key. A repeat with the same key gives the same fork.
    """
    asked = {"at": at, "say": note, "model": model, "agent": agent, "machine": machine, "upgrade": upgrade}
    asked |= {"retell": retell, "same_branch": same_branch}
    order = read_model(Fork, {**asked, "context": read_input(fields, flag="--set")}, "the command line")
    key = read_key(key) or str(uuid.uuid4())
    async with open_target(target) as client:
        run_id = await full_run_id(client, run)
        report = await client.fork(run_id, order.model_copy(update={"dry_run": True}), key=None)
        for line in _warnings(report):
            say(line)
        if not dry_run:
            if report.effects and not yes:
                _ask()
            # The step is named, so that what is made is what was shown, even if the original has gone on.
            seen = {"at": report.forked_from.step, "acknowledge": [each.slot for each in report.effects]}
            try:
                report = await client.fork(run_id, order.model_copy(update=seen), key=key)
            except NoAnswer as error:
                same = f"--at {seen['at']} --key {shlex.quote(key)}"
                raise Jr2Error(f"{error}. The fork may have been made; it is safe to repeat with {same}") from None
    result(report)
    source = f"run {short_id(run_id)} at step {report.forked_from.step}"
    if report.run_id is None:
        say(f"{source} can be forked")
        return
    branches = f", on {one_line(', '.join(report.branches), 400)}" if report.branches else ""
    say(f"forked {source} as run {short_id(report.run_id)}{branches}{'; it is queued' if report.queued else ''}")
    say(f"  {shlex.join(['jr2', 'logs', short_id(report.run_id), '--follow', *flags_of(target)])}")


def _warnings(report: ForkReport) -> Iterator[str]:
    yield from (one_line(change, 400) for change in report.changes)
    for slot in report.unknown:
        yield f"{one_line(slot)} was in flight, so the fork takes its outcome to be unknown"
    if report.effects:
        yield f"After step {report.forked_from.step} the run began these Effects, which the fork may run again:"
        rows = [
            (
                each.slot,
                each.kind,
                str(each.times),
                f"{each.last_at.astimezone():%Y-%m-%d %H:%M:%S}",
                each.outcome or "-",
            )
            for each in report.effects
        ]
        yield table([("EFFECT", "KIND", "TIMES", "LAST", "OUTCOME"), *rows])


def _ask() -> None:
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise Jr2Error("nothing was done. To fork it anyway, add --yes")
    print("Fork it? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Jr2Error("nothing was done")
