"""Finding a deployed Instance from outside the cluster."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

import trio

from jr2_trio.cluster import names
from jr2_trio.cluster.errors import ClusterUnreachable, NotDeployed, OrchestratorAway
from jr2_trio.cluster.images.map import read_image_map
from jr2_trio.cluster.kube.api import Kube, open_context
from jr2_trio.cluster.kube.channels import open_port_forward
from jr2_trio.cluster.kube.kinds import DEPLOYMENT, POD, SECRET, Object
from jr2_trio.cluster.kube.secrets import secret_values
from jr2_trio.cluster.kube.views import Pod

PATIENCE = 10
"""Seconds for the API server to answer. Reading the kubeconfig is not counted, since that may ask for a log-in."""


@dataclass(frozen=True, slots=True)
class Deployed:
    context: str
    namespace: str
    url: str
    """A loopback address that leads to the Orchestrator."""
    token: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class DeployedVersions:
    context: str
    orchestrator_label: str | None
    operator: str | None
    images: dict[str, str]


@asynccontextmanager
async def open_deployed(namespace: str, context: str | None = None) -> AsyncIterator[Deployed]:
    async with open_context(context) as kube:
        with within_patience():
            secret = await instance_secret(kube, namespace)
            await orchestrator_pod(kube, namespace)
        async with open_orchestrator_url(kube, namespace) as url:
            yield Deployed(kube.access.context, namespace, url, secret["JR2_INSTANCE_TOKEN"].decode())


async def deployed_versions(namespace: str, context: str | None = None) -> DeployedVersions:
    async with open_context(context) as kube:
        with within_patience():
            await instance_secret(kube, namespace)
            orchestrator = await kube.get(DEPLOYMENT, namespace, names.ORCHESTRATOR)
            operator = await kube.get(DEPLOYMENT, names.SYSTEM_NAMESPACE, names.OPERATOR)
            images = await read_image_map(kube, namespace)
    return DeployedVersions(
        kube.access.context,
        version_of(orchestrator),
        version_of(operator),
        images.by_role() if images else {},
    )


@asynccontextmanager
async def open_orchestrator_url(kube: Kube, namespace: str) -> AsyncIterator[str]:
    async with open_port_forward(
        kube, namespace, lambda: orchestrator_pod(kube, namespace), names.ORCHESTRATOR_PORT
    ) as port:
        yield f"http://127.0.0.1:{port}"


async def instance_secret(kube: Kube, namespace: str) -> dict[str, bytes]:
    secret = await kube.get(SECRET, namespace, names.INSTANCE_SECRET)
    if secret is None:
        raise NotDeployed(
            f'not deployed here: context "{kube.access.context}" has no Instance in namespace "{namespace}". '
            "Deploy it with `jr2 up`, or serve it on this machine with `jr2 serve`."
        )
    return secret_values(secret)


async def pods_of(kube: Kube, namespace: str, workload: str) -> list[Pod]:
    """Those that have not ended."""
    listed = await kube.items(POD, namespace, labelSelector=f"{names.APP_LABEL}={workload}")
    return [pod for pod in map(Pod.model_validate, listed) if not pod.ended]


def version_of(deployment: Object | None) -> str | None:
    return deployment["metadata"].get("labels", {}).get(names.VERSION_LABEL) if deployment else None


@contextmanager
def within_patience() -> Iterator[None]:
    with trio.move_on_after(PATIENCE):
        yield
        return
    raise ClusterUnreachable(f"cannot reach the cluster: it gave no answer in {PATIENCE} s.")


async def orchestrator_pod(kube: Kube, namespace: str) -> str:
    for pod in await pods_of(kube, namespace, names.ORCHESTRATOR):
        if pod.ready:
            return pod.metadata.name
    raise OrchestratorAway(
        f'cannot reach the Orchestrator: no pod of it is ready in namespace "{namespace}". '
        "It may be restarting, so try again. If that lasts, `jr2 up` shows why."
    )
