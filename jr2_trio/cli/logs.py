"""`jr2 logs`."""

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from .conversation import show_conversation
from .progress import ProgressPrinter
from .target import ANYWHERE, Target, flags_of, full_run_id, open_target
from .terminal import result


async def logs(
    run: str,
    /,
    *,
    follow: Annotated[bool, Parameter(alias="-f")] = False,
    conversation: bool = False,
    json: bool = False,
    target: Target = ANYWHERE,
) -> None:
    """Show what a run is doing, or what its Agents said.

    What the run has done goes to stderr, and its status to stdout as a line of JSON.

    Parameters
    ----------
    run
        The run's id, or at least its first 4 characters. A Workspace's name shows that one's log.
    follow
        Keep showing until the run ends, with a line of JSON for each status.
    conversation
        Print on stdout what the run's Agents were told, said and did.
    json
        With --conversation, print each entry as a line of JSON.
    """
    if run.startswith("ws-"):
        from .workspaces import Where, print_log

        await print_log(run, follow=follow, where=Where(context=target.context, namespace=target.namespace))
        return
    async with open_target(target) as client:
        run_id = await full_run_id(client, run)
        if conversation:
            await show_conversation(client, run_id, follow=follow, json=json)
            return
        progress = ProgressPrinter(client, run_id, flags_of(target))
        if follow:
            await progress.follow(on_status=partial(result, compact=True))
        else:
            result(await progress.tell_so_far(), compact=True)
