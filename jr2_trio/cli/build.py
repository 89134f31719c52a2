"""`jr2 build`."""

import os
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from jr2_trio.assembly.instance import find_instance
from jr2_trio.cluster.converge.fitness import refuse_reserved
from jr2_trio.cluster.converge.imaging import prepare_images
from jr2_trio.cluster.converge.needs import Needs
from jr2_trio.cluster.converge.rendering import committable, render
from jr2_trio.cluster.images.delivery import USUAL_PLATFORM, ImageDelivery
from jr2_trio.wire.errors import LoadError

from .check import check_instance
from .terminal import UsageError, result, say


async def build(
    *,
    out: Path,
    no_push: bool = False,
    force: bool = False,
    namespace: Annotated[str | None, Parameter(alias="-n")] = None,
) -> None:
    """Build and push the Instance's images, and write its manifests. It needs no cluster and applies nothing.

    The files have your own manifests/ too, but no Secret, so they can be committed. Their names and the images go
    to stdout as JSON.

    Parameters
    ----------
    out
        The folder for operator.yaml and instance.yaml.
    no_push
        Leave the images on this machine.
    force
        Build each image even if this machine has it.
    namespace
        The namespace to write into the manifests; by default, the Instance's name.
    """
    root = find_instance()
    if Path(os.path.realpath(out)).is_relative_to(os.path.realpath(root / "manifests")):  # noqa: ASYNC240
        raise UsageError(
            "--out: manifests/ is for your own objects, and `jr2 up` applies them all. Name another folder"
        )
    checked = check_instance(root)
    needs, cluster = Needs(root, checked.config, checked.charts), checked.config.cluster
    needs.refuse_what_cannot_run()
    refuse_reserved(namespace := namespace or checked.config.name)
    manifests = committable(root, namespace, say)
    if cluster.registry is None and not no_push:
        raise LoadError('There is nowhere to push to. Set cluster=Cluster(registry="host/path"), or pass --no-push.')
    platforms = sorted(set(cluster.platforms)) or [USUAL_PLATFORM]
    delivery = ImageDelivery(cluster.registry, None, platforms, say, force=force, build_only=no_push)
    images = await prepare_images(needs, delivery, None)
    files = render(needs, namespace, images, manifests, out)
    result({"manifests": files, "images": images.by_role()})
