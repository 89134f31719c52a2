"""Removing the images and Repos that nothing uses any more.

An image is kept if any Instance on the cluster names it. If those names cannot all be read, nothing is removed.
"""

import json
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime

from jr2_trio.cluster import names
from jr2_trio.cluster.deployed import within_patience
from jr2_trio.cluster.errors import ClusterError
from jr2_trio.cluster.images.builder import TOOLS, Builder, find_builder, run_tool
from jr2_trio.cluster.images.delivery import kind_cluster
from jr2_trio.cluster.images.map import ImageMap
from jr2_trio.cluster.images.recipes import BUILT_REF
from jr2_trio.cluster.kube.api import Kube, open_context
from jr2_trio.cluster.kube.kinds import CONFIG_MAP, NAMESPACE, POD, REPO, SANDBOX, Object
from jr2_trio.cluster.kube.views import Pod
from jr2_trio.cluster.resources import Repo, SandboxResource

Say = Callable[[str], None]


@dataclass(frozen=True, slots=True)
class NodeImage:
    id: str
    tags: list[str]
    size: int


async def collect_garbage(context: str | None, *, repo_ttl: float, dry_run: bool, say: Say) -> bool:
    """The cluster's half of `jr2 gc`. `repo_ttl` is in seconds. Returns whether all went well."""
    async with open_context(context) as kube:
        with within_patience():
            await kube.call("GET", "/version")
        await _sweep_repos(kube, repo_ttl, dry_run, say)
        return await sweep_images(kube, say, dry_run=dry_run)


async def sweep_images(kube: Kube, say: Say, *, dry_run: bool = False, kept_on_nodes: Collection[str] = ()) -> bool:
    """Returns False, after a warning, if the sweep could not be finished."""
    if not any(map(shutil.which, TOOLS)):  # Then this machine has built nothing.
        return True
    try:
        roots = await _roots(kube)
        builder = await find_builder()
        sizes = await _sweep_host(builder, roots, dry_run, say)
        if kind := kind_cluster(kube.access.context):
            for node in (await run_tool("kind", "get", "nodes", "--name", kind)).split():
                sizes += await _sweep_node(builder, node, roots | set(kept_on_nodes), dry_run, say)
    except ClusterError as error:
        say(f"warning: unused images were not all removed: {error}")
        return False
    if sizes:
        verb = "would remove" if dry_run else "removed"
        say(f"{verb} {len(sizes)} unused image(s), up to {sum(sizes) / 1e6:,.0f} MB")
    return True


async def _roots(kube: Kube) -> set[str]:
    roots: set[str] = set()
    instances = await kube.items(NAMESPACE, labelSelector=names.INSTANCE_LABEL)
    for namespace in {names.SYSTEM_NAMESPACE, *(each["metadata"]["name"] for each in instances)}:
        if found := await kube.get(CONFIG_MAP, namespace, names.IMAGE_MAP):
            roots.update(ImageMap.of(found).by_role().values())
        for sandbox in await kube.items(SANDBOX, namespace):  # One that waits for quota has no pod yet.
            roots |= SandboxResource.model_validate(sandbox).spec.images
        for pod in await kube.items(POD, namespace):
            roots |= Pod.model_validate(pod).images
    return set(map(_plain, roots))


def _plain(ref: str) -> str:
    return ref.removeprefix("docker.io/").removeprefix("library/")


async def _sweep_host(builder: Builder, roots: set[str], dry_run: bool, say: Say) -> list[int]:
    unused = {ref: size for ref, size in (await builder.built_images()).items() if _plain(ref) not in roots}
    for ref in unused:
        say(f"unused: {ref}")
        if not dry_run:
            await builder.remove(ref)
    return list(unused.values())


def unused_on_node(listing: Object, roots: Collection[str]) -> list[NodeImage]:
    """From `crictl images`. Removal is by id, which takes every tag, so each tag must be ours and unused."""
    images = (NodeImage(each["id"], each["repoTags"] or [], int(each["size"])) for each in listing["images"])
    return [
        image
        for image in images
        if image.tags and all(BUILT_REF.fullmatch(tag) and _plain(tag) not in roots for tag in image.tags)
    ]


async def _sweep_node(builder: Builder, node: str, roots: set[str], dry_run: bool, say: Say) -> list[int]:
    crictl = ("docker" if builder.tool == "docker" else "podman", "exec", node, "crictl")

    async def unused() -> list[NodeImage]:
        return unused_on_node(json.loads(await run_tool(*crictl, "images", "--output", "json")), roots)

    images = await unused()
    for image in images:
        say(f"unused on {node}: {', '.join(image.tags)}")
    if images and not dry_run:
        await run_tool(*crictl, "rmi", *(image.id for image in images))
        if left := [image.tags[0] for image in await unused() if image in images]:
            raise ClusterError(f"{node} still holds {', '.join(left)}.")
    return [image.size for image in images]


async def _sweep_repos(kube: Kube, ttl: float, dry_run: bool, say: Say) -> None:
    mounted = {
        (sandbox.metadata.namespace, mount.key)
        for sandbox in map(SandboxResource.model_validate, await kube.items(SANDBOX))
        for mount in sandbox.spec.repos
    }
    for repo in map(Repo.model_validate, await kube.items(REPO)):
        about = repo.metadata
        idle = datetime.now(UTC) - (about.moment(names.LAST_ATTACHED) or about.creation_timestamp)
        if not repo.bound and (about.namespace, about.name) not in mounted and idle.total_seconds() > ttl:
            say(f"unused Repo in {about.namespace}: {repo.spec.url}")
            if not dry_run:
                await kube.delete(REPO, about.namespace, about.name, resourceVersion=about.resource_version)
