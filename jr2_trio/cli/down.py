"""`jr2 down`."""

from typing import Annotated

from cyclopts import Parameter

from jr2_trio.assembly.instance import find_instance
from jr2_trio.assembly.loading import read_config
from jr2_trio.cluster.converge.dialogue import Dialogue
from jr2_trio.cluster.converge.down import take_down
from jr2_trio.cluster.kube.api import open_context

from .terminal import say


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
    async with open_context(context) as kube:
        await take_down(kube, name, namespace or name, everything=all, confirm=Dialogue(say, yes).confirm, say=say)
    say("removed")
