"""`jr2 up`."""

import os
from typing import Annotated

from cyclopts import Parameter, validators

from jr2_trio.assembly.instance import find_instance
from jr2_trio.assembly.staging import stage
from jr2_trio.cluster.converge.dialogue import Dialogue
from jr2_trio.cluster.converge.needs import Needs
from jr2_trio.cluster.converge.up import Up
from jr2_trio.cluster.kube.api import open_context

from .agents_md import refresh_agents_md
from .check import check_instance
from .publish import publish
from .target import ANYWHERE, Target
from .terminal import say


async def up(
    *,
    yes: Annotated[bool, Parameter(alias="-y")] = False,
    force: bool = False,
    skip_provider_preflight: bool = False,
    timeout: Annotated[float, Parameter(validator=validators.Number(gt=0))] = 300,  # noqa: ASYNC109
    target: Target = ANYWHERE,
) -> None:
    """Deploy the Instance to the current kube context, and publish its code.

    It checks the Instance, builds the images that the cluster lacks, applies what differs, waits for the pods,
    and publishes. It is safe to repeat. With --url it touches no cluster and only publishes, with the token in
    JR2_PUBLISH_TOKEN.

    Parameters
    ----------
    yes
        Ask nothing: take a new namespace, and generate an ssh key if one is needed.
    force
        Build and deliver every image again, and repeat the provider preflight.
    skip_provider_preflight
        Do not send each model a test request.
    timeout
        How many seconds each workload may take to become ready.
    """
    root = find_instance()
    refresh_agents_md(root)
    checked, tree = check_instance(root), stage(root)
    if url := target.url or os.environ.get("JR2_URL"):
        say(f"orchestrator: {url}")
        await publish(url, os.environ.get("JR2_PUBLISH_TOKEN"), tree)
        return

    namespace = target.namespace or checked.config.name
    async with open_context(target.context) as kube:
        say(f"context {kube.access.context}, namespace {namespace}")
        await Up(
            kube,
            Needs(root, checked.config, checked.charts),
            namespace,
            Dialogue(say, yes),
            lambda url, token: publish(url, token, tree),
            force=force,
            skip_preflight=skip_provider_preflight,
            timeout=timeout,
        ).run()
