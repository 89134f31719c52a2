"""`jr2 kit`."""

import tempfile
from pathlib import Path
from typing import Literal

from cyclopts import App

from jr2_trio.cluster.images.delivery import USUAL_PLATFORM, ImageDelivery
from jr2_trio.cluster.images.recipes import kit_recipe

from .terminal import result, say

app = App(name="kit", help="Build the Kit image for others to use.")


@app.command
async def push(
    registry: str,
    /,
    *,
    platform: list[Literal["linux/amd64", "linux/arm64"]] | None = None,
    base_image: str | None = None,
) -> None:
    """Build the Kit image from this jr2, and push it. It needs no Instance and no cluster.

    Its ref goes to stdout as JSON. An Instance that names it in Cluster(kit_image=) builds no Kit image.

    Parameters
    ----------
    registry
        Where to push, such as ghcr.io/acme.
    platform
        What to build for; give it twice for both. By default, linux/amd64.
    base_image
        What to build on. By default, Python's own slim image.
    """
    delivery = ImageDelivery(registry, None, sorted(set(platform or [USUAL_PLATFORM])), say)
    with tempfile.TemporaryDirectory(prefix="jr2-build-") as scratch:
        recipe = kit_recipe(Path(scratch), base_image)
        await delivery.deliver(recipe)
    result({"image": delivery.ref(recipe)})
