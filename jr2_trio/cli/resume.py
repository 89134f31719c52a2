"""`jr2 resume`."""

from .target import ANYWHERE, Target, full_run_id, open_target
from .terminal import result, say
from .wording import short_id


async def resume(run: str, /, *, upgrade: bool = False, dry_run: bool = False, target: Target = ANYWHERE) -> None:
    """Continue a stopped run, or move one to the current code.

    A run that ended `error` or `drifted` goes on from its last saved step, and no Effect is repeated. The
    report goes to stdout as JSON.

    Parameters
    ----------
    run
        The run's id, or at least its first 4 characters.
    upgrade
        Go on under the current Assembly, with its renames and migrations, instead of the run's own.
    dry_run
        Report what would happen, and change nothing.
    """
    async with open_target(target) as client:
        report = await client.resume(await full_run_id(client, run), upgrade=upgrade, dry_run=dry_run)
    result(report)
    for change in report.changes:
        say(change)
    verb = "would be" if dry_run else "is"
    say(f"run {short_id(report.run_id)} was {report.was} and {verb} {report.status}")
