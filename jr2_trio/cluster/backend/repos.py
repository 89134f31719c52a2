"""The Instance's Repo resources. The Orchestrator names each one's Secret, and never reads it."""

from collections.abc import Sequence

from jr2_trio.authoring.config import Config
from jr2_trio.authoring.repo_urls import scheme_of
from jr2_trio.cluster import names
from jr2_trio.cluster.kube.api import Kube
from jr2_trio.cluster.kube.kinds import REPO, Object
from jr2_trio.cluster.kube.views import stamp, this_second
from jr2_trio.cluster.resources import Repo
from jr2_trio.sandbox.port import Binding
from jr2_trio.wire.repos import RepoNodeState, RepoStatus


def unreachable_repo(binding: Binding) -> str | None:
    if scheme_of(binding.url) != "file":
        return None
    return (
        f"Repo Slot {binding.slot}: {binding.url} is a path on one machine, which a cluster cannot reach. "
        "Give the repository's https or ssh url."
    )


async def bind(kube: Kube, namespace: str, bound: Sequence[Binding], config: Config) -> None:
    """Make these the bound Repos, and no others."""
    for binding in bound:
        body = _resource(binding, config)
        body["metadata"]["labels"] = {names.BOUND_LABEL: "true"}
        await kube.apply(REPO, namespace, body, manager=names.ORCHESTRATOR)
    keys = {binding.key for binding in bound}
    for item in await kube.items(REPO, namespace, labelSelector=names.BOUND_LABEL):
        if (key := item["metadata"]["name"]) not in keys:
            await kube.patch(REPO, namespace, key, {"metadata": {"labels": {names.BOUND_LABEL: None}}})


async def note_attach(kube: Kube, namespace: str, binding: Binding, config: Config) -> None:
    """Create the Repo if need be, and mark it as used just now."""
    body = _resource(binding, config)
    repo = Repo.model_validate(await kube.ensure(REPO, namespace, body))
    changes: Object = {"metadata": {"annotations": {names.LAST_ATTACHED: stamp(this_second())}}}
    if not repo.bound:
        changes["spec"] = {"secretRef": body["spec"]["secretRef"]}
    await kube.patch(REPO, namespace, binding.key, changes)


async def statuses(kube: Kube, namespace: str) -> list[RepoStatus]:
    return [
        RepoStatus(
            key=repo.metadata.name,
            url=repo.spec.url,
            identity=repo.metadata.annotations.get(names.IDENTITY),
            bound=repo.bound,
            last_attached=repo.metadata.moment(names.LAST_ATTACHED),
            nodes=[RepoNodeState.model_validate(cache.wire()) for cache in repo.status.nodes],
        )
        for repo in map(Repo.model_validate, await kube.items(REPO, namespace))
    ]


def _resource(binding: Binding, config: Config) -> Object:
    entry = config.git.credential_for(binding.identity)
    return REPO.new(
        binding.key,
        metadata={"annotations": {names.IDENTITY: binding.identity}},
        spec={"url": binding.url, "secretRef": {"name": names.git_secret(entry.match if entry else None)}},
    )
