"""The Sandbox and Repo resources. Their definitions are derived from these models."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from jr2_trio.cluster import names
from jr2_trio.cluster.kube.kinds import Object
from jr2_trio.cluster.kube.views import Conditions, ContainerExit, ObjectView, Resource

Duration = Annotated[str, Field(pattern=r"^[0-9]{1,9}(\.[0-9]+)?(ms|s|m|h|d)$")]


class Phase(StrEnum):
    PENDING = "Pending"
    READY = "Ready"
    RESTING = "Resting"
    LOST = "Lost"
    TERMINATING = "Terminating"


class NameRef(ObjectView):
    name: str


class MountedRepo(ObjectView):
    key: Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", max_length=49)]
    url: str


class Storage(ObjectView):
    size: Annotated[str, Field(pattern=r"^[1-9][0-9]*([KMGT]i)?$")]
    class_name: str | None = None


class Fence(ObjectView):
    image: str
    """It has sh and nft."""


class SandboxResourceSpec(ObjectView):
    # The container `harness`.
    image: Annotated[str, Field(min_length=1)]
    command: tuple[str, ...] | None = None
    args: tuple[str, ...] | None = None
    env: tuple[Object, ...] = ()
    env_from: tuple[Object, ...] = ()
    volume_mounts: tuple[Object, ...] = ()
    resources: Object | None = None
    port: int = names.HARNESS_PORT
    security_context: Object | None = None
    readiness_probe: Object | None = None
    shm_size: str | None = None
    # The pod.
    sidecars: tuple[Object, ...] = ()
    init_containers: tuple[Object, ...] = ()
    volumes: tuple[Object, ...] = ()
    node_selector: Object | None = None
    tolerations: tuple[Object, ...] = ()
    priority_class_name: str | None = None
    fs_group: int | None = None
    pod_resources: Object | None = None
    runtime_class_name: str | None = None
    fence: Fence | None = None
    repos: tuple[MountedRepo, ...] = ()
    # Its life.
    storage: Storage | None = None
    """Its volume. Without one its files are in its pod, which is then never stopped or replaced."""
    resting: bool = False
    """It needs no pod, and its files are as its last checkpoint has them."""
    rest_after: Duration | None = None
    idle_timeout: Duration | None = None

    @property
    def images(self) -> set[str]:
        others = (str(each.get("image")) for each in (*self.init_containers, *self.sidecars))
        return {self.image, *others, *([self.fence.image] if self.fence else [])}


class ProgramStatus(ObjectView):
    restart_count: int = 0
    last_terminated: ContainerExit | None = None


class Waiting(ObjectView):
    container: str
    reason: str
    message: str = ""


class RepoFreshness(ObjectView):
    key: str
    asked: datetime
    fetched: datetime | None = None
    attempted: datetime | None = None
    error: str | None = None
    """Only from an attempt at or after `asked`."""


class SandboxStatus(Conditions):
    phase: Phase = Phase.PENDING
    endpoint: str | None = None
    pod_ref: NameRef | None = None
    service_ref: NameRef | None = None
    pod_uid: Annotated[str | None, Field(alias="podUID")] = None
    volume_uid: Annotated[str | None, Field(alias="volumeUID")] = None
    node: str | None = None
    """That of its last pod."""
    harness: ProgramStatus | None = None
    effector: ProgramStatus | None = None
    waiting: tuple[Waiting, ...] = ()
    repos: tuple[RepoFreshness, ...] = ()

    @property
    def has_started(self) -> bool:
        """Whether it has a pod that has been Ready. One of its containers may be restarting."""
        return self.phase is not Phase.LOST and self.condition("Started").holds


class SandboxResource(Resource):
    spec: SandboxResourceSpec
    status: SandboxStatus = SandboxStatus()


class RepoSpec(ObjectView):
    url: Annotated[str, Field(min_length=1)]
    secret_ref: NameRef | None = None
    refresh_interval: Duration = "5m"


class NodeCache(ObjectView):
    node: str
    present: bool = False
    synced: bool = False
    attempted: Literal["Probe", "Clone", "Fetch"] | None = None
    last_attempt: datetime | None = None
    last_fetched: datetime | None = None
    last_error: str | None = None
    observed_generation: int = 0


# Keyed by node, so that each agent's server-side apply touches only its own entry.
_BY_NODE: dict[str, JsonValue] = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["node"]}


class RepoReports(Conditions):
    nodes: Annotated[tuple[NodeCache, ...], Field(json_schema_extra=_BY_NODE)] = ()

    def on(self, node: str | None) -> NodeCache | None:
        return next((cache for cache in self.nodes if cache.node == node), None)


class Repo(Resource):
    spec: RepoSpec
    status: RepoReports = RepoReports()

    @property
    def bound(self) -> bool:
        return self.metadata.labels.get(names.BOUND_LABEL) == "true"
