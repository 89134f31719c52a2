"""`jr2 resume`."""

import shlex

from .target import ANYWHERE, Target, flags_of, full_run_id, open_target
from .terminal import UsageError, result, say
from .wording import short_id


async def resume(
    run: str | None = None,
    /,
    *,
    all: bool = False,
    upgrade: bool = False,
    dry_run: bool = False,
    target: Target = ANYWHERE,
) -> None:
    """Continue a stopped run, or move one to the current code.

    A run that ended `error` or `drifted` goes on from its last saved step, and no Effect is repeated. The runs of
    a restored backup are held until they are resumed, and may repeat what was done after the backup. The report
    goes to stdout as JSON.

    Parameters
    ----------
    run
        The run's id, or at least its first 4 characters.
    all
        Let go all that a restored backup holds: its runs, schedules, notices and clean-up.
    upgrade
        Go on under the current Assembly, with its renames and migrations, instead of the run's own.
    dry_run
        Report what would happen, and change nothing.
    """
    if all == (run is not None) or (all and upgrade):
        raise UsageError("name one run, or give --all to let go of a restored backup. --upgrade is for one run")
    if run is None:
        await _resume_all(target, dry_run=dry_run)
        return
    async with open_target(target) as client:
        report = await client.resume(await full_run_id(client, run), upgrade=upgrade, dry_run=dry_run)
    result(report)
    for change in report.changes:
        say(change)
    verb = "would be" if dry_run else "is"
    say(f"run {short_id(report.run_id)} was {'held' if report.was_held else report.was} and {verb} {report.status}")
    if report.lost_workspace:
        _suggest_fork(report.run_id, target, is_held=dry_run)


async def _resume_all(target: Target, *, dry_run: bool) -> None:
    async with open_target(target) as client:
        report = await client.resume_all(dry_run=dry_run)
    result(report)
    if report.was_held:
        runs = f"{len(report.run_ids):,} held {'run' if len(report.run_ids) == 1 else 'runs'}"
        say(f"{runs}, the schedules, the notices and clean-up {'would go' if dry_run else 'go'} on")
    else:
        say("nothing is held. A run that ended `error` or `drifted` is resumed by its id")
    for run_id in report.lost or ():
        _suggest_fork(run_id, target, is_held=dry_run)


def _suggest_fork(run_id: str, target: Target, *, is_held: bool) -> None:
    fork = shlex.join(["jr2", "fork", short_id(run_id), *flags_of(target)])
    how = "resume or cancel it, and then" if is_held else "use"
    say(f"run {short_id(run_id)} has lost its Workspace. To go on from its last checkpoint, {how}: {fork}")
