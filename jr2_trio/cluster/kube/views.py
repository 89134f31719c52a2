"""Typed views of the built-in objects: only the fields that jr2 reads."""

from datetime import UTC, datetime

from pydantic import AwareDatetime, BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

from jr2_trio.cluster.kube.kinds import Kind, Object

_INSTANT = TypeAdapter(AwareDatetime)


class ObjectView(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, frozen=True)

    def wire(self) -> Object:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


def stamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def this_second() -> datetime:
    """Now, rounded down, as Kubernetes keeps its times."""
    return datetime.now(UTC).replace(microsecond=0)


class Owner(ObjectView):
    uid: str


class Metadata(ObjectView):
    name: str
    namespace: str = ""
    uid: str
    resource_version: str
    generation: int = 0
    creation_timestamp: datetime
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()

    def moment(self, annotation: str) -> datetime | None:
        """An annotation as a time. One that does not parse counts as absent."""
        try:
            return _INSTANT.validate_python(self.annotations.get(annotation))
        except ValidationError:
            return None


class Resource(ObjectView):
    metadata: Metadata

    def owned_by(self, owner: "Resource") -> bool:
        return Owner(uid=owner.metadata.uid) in self.metadata.owner_references

    def as_owner(self, kind: Kind) -> list[Object]:
        """The `ownerReferences` of an object that must not outlive this one."""
        name, uid = self.metadata.name, self.metadata.uid
        return [{"apiVersion": kind.api_version, "kind": kind.name, "name": name, "uid": uid}]


class Condition(ObjectView):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None

    @property
    def holds(self) -> bool:
        return self.status == "True"


class Conditions(ObjectView):
    conditions: tuple[Condition, ...] = ()

    def condition(self, type: str) -> Condition:
        """Unknown if there is none."""
        found = (condition for condition in self.conditions if condition.type == type)
        return next(found, Condition(type=type, status="Unknown"))


class ContainerExit(ObjectView):
    reason: str = ""
    exit_code: int
    message: str = ""


class ContainerWait(ObjectView):
    reason: str = ""
    message: str = ""


class ContainerState(ObjectView):
    waiting: ContainerWait | None = None
    terminated: ContainerExit | None = None


class ContainerStatus(ObjectView):
    name: str
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()

    @property
    def last_exit(self) -> ContainerExit | None:
        return self.state.terminated or self.last_state.terminated


class PodStatus(Conditions):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()

    @property
    def containers(self) -> tuple[ContainerStatus, ...]:
        return self.init_container_statuses + self.container_statuses


class Container(ObjectView):
    name: str
    image: str


class Volume(ObjectView):
    name: str


class PodSpec(ObjectView):
    node_name: str | None = None
    init_containers: tuple[Container, ...] = ()
    containers: tuple[Container, ...] = ()
    volumes: tuple[Volume, ...] = ()


class ClaimStatus(ObjectView):
    phase: str = "Pending"


class VolumeClaim(Resource):
    status: ClaimStatus = ClaimStatus()


class Pod(Resource):
    spec: PodSpec
    status: PodStatus = PodStatus()

    @property
    def ready(self) -> bool:
        return self.status.condition("Ready").holds and self.metadata.deletion_timestamp is None

    @property
    def ended(self) -> bool:
        return self.status.phase in ("Failed", "Succeeded")

    def mounts(self, volume: str) -> bool:
        return Volume(name=volume) in self.spec.volumes

    @property
    def images(self) -> set[str]:
        return {container.image for container in self.spec.init_containers + self.spec.containers}
