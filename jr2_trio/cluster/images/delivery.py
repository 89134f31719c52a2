"""Which platforms to build for, and how an image gets to the nodes."""

import re
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from jr2_trio.cluster.errors import ClusterError
from jr2_trio.cluster.images.builder import Builder, find_builder, run_tool
from jr2_trio.cluster.images.recipes import Recipe

PLATFORMS = ("linux/amd64", "linux/arm64")
USUAL_PLATFORM: Final = "linux/amd64"
"""What to build for when there is no cluster to ask."""

_REGISTRY = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*(:[0-9]+)?(/[a-z0-9][a-z0-9._-]*)*")


def choose_platforms(found: Collection[str], say: Callable[[str], None]) -> list[str]:
    """Those of the nodes' platforms that jr2 builds for."""
    if others := sorted(set(found) - set(PLATFORMS)):
        say(f"warning: jr2 builds no images for {', '.join(others)}; its pods cannot run on those nodes")
    if chosen := [platform for platform in PLATFORMS if platform in found]:
        return chosen
    raise ClusterError(
        f"No usable node is {' or '.join(PLATFORMS)}; one that is cordoned or tainted does not count. "
        "If such nodes will join, set Cluster(platforms=[...])."
    )


def kind_cluster(context: str) -> str | None:
    """The name of the kind cluster behind a kube context, if it is one."""
    return context.removeprefix("kind-") if context.startswith("kind-") else None


@dataclass(slots=True)
class ImageDelivery:
    registry: str | None
    kind: str | None
    platforms: Sequence[str]
    say: Callable[[str], None]
    force: bool = False
    build_only: bool = False
    _builder: Builder | None = None

    def __post_init__(self) -> None:
        if self.registry is not None and not _REGISTRY.fullmatch(self.registry):
            # It is not repeated, since what is wrong with it may be a password.
            raise ClusterError(
                "Give the registry as a host and a lower-case path, such as ghcr.io/acme, "
                "with no scheme, login or final slash."
            )

    def ref(self, recipe: Recipe) -> str:
        return recipe.ref(self.registry, self.platforms)

    async def deliver(self, recipe: Recipe) -> str:
        """Build the image unless this machine has it, and send it to the nodes. Returns its USER."""
        self.require_a_way()
        builder, ref = await self._ready_builder(), self.ref(recipe)
        if self.force or await builder.user(ref) is None:
            self.say(f"building {ref} with {builder.tool}")
            await builder.build(recipe, ref, self.platforms[0])
        if not self.build_only:
            await self._send(builder, recipe, ref)
        return await builder.user(ref) or ""

    async def _send(self, builder: Builder, recipe: Recipe, ref: str) -> None:
        if self.registry:
            self.say(f"pushing {ref}")
            await builder.push(recipe, ref, self.platforms)
        else:
            self.say(f"loading {ref} into kind")
            with tempfile.TemporaryDirectory(prefix="jr2-image-") as scratch:
                archive = Path(scratch, "image.tar")
                await builder.save(ref, archive)
                await run_tool("kind", "load", "image-archive", archive, "--name", str(self.kind))

    def require_a_way(self) -> None:
        if self.registry or self.build_only:
            return
        if self.kind is None:
            cause = "This is not a kind cluster, so its nodes must pull images from a registry"
        elif len(self.platforms) > 1:
            cause = f"Only a registry can hold one image for both {' and '.join(self.platforms)}"
        else:
            return
        raise ClusterError(f'{cause}. In jr2_config.py, set cluster=Cluster(registry="host/path").')

    async def _ready_builder(self) -> Builder:
        if self._builder is None:
            self._builder = await find_builder()
            await self._builder.require_platforms(self.platforms)
        return self._builder
