"""`jr2 down`."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated

import trio
from cyclopts import Parameter

from jr2_trio.assembly.instance import find_instance
from jr2_trio.assembly.loading import read_config
from jr2_trio.client import open_client
from jr2_trio.cluster.converge.dialogue import Dialogue
from jr2_trio.cluster.converge.down import take_down
from jr2_trio.cluster.deployed import PATIENCE, open_deployed
from jr2_trio.cluster.kube.api import open_context
from jr2_trio.handles import Jr2
from jr2_trio.wire.errors import Jr2Error

from .terminal import say
from .wording import short_id

_NAMED_RUNS = 10


async def down(
    *,
    all: bool = False,
    yes: Annotated[bool, Parameter(alias="-y")] = False,
    context: str | None = None,
    namespace: Annotated[str | None, Parameter(alias="-n")] = None,
) -> None:
    """Remove the Instance from the cluster: its namespace, with its runs and Workspaces, and its unused images.

    Parameters
    ----------
    all
        Also remove the operator, its resource definitions and the PriorityClasses. This is refused while another
        Instance uses them.
    yes
        Do not ask first.
    context
        The kube context; by default, the current one.
    namespace
        The namespace; by default, the Instance's name.
    """
    name = read_config(find_instance()).name
    namespace, confirm = namespace or name, Dialogue(say, yes).confirm
    count_runs = partial(_survey_runs, namespace, context)
    async with open_context(context) as kube:
        await take_down(kube, name, namespace, everything=all, count_runs=count_runs, confirm=confirm, say=say)
    say("removed")


async def _survey_runs(namespace: str, context: str | None) -> int | None:
    """Warns of work that is only here, and gives the number of live runs."""
    live = None
    with suppress(Jr2Error), trio.move_on_after(PATIENCE):
        async with open_deployed(namespace, context) as found, open_client(found.url, found.token) as client:
            jr2 = Jr2(client, may_return=False)
            live = len(await jr2.runs())
            if warning := unpushed_warning([run.run_id for run in await jr2.runs(status=None) if run.unpublished]):
                say(warning)
    return live


def unpushed_warning(run_ids: Sequence[str]) -> str | None:
    if not run_ids:
        return None
    named = ", ".join(short_id(run_id) for run_id in run_ids[:_NAMED_RUNS])
    more = f" and {len(run_ids) - _NAMED_RUNS} more" if len(run_ids) > _NAMED_RUNS else ""
    return (
        f"warning: work that was never pushed will be deleted, in these runs: {named}{more}. "
        "`jr2 export RUN FOLDER` keeps one's work, and `jr2 backup` keeps all."
    )
