"""What `jr2 up` tells the Orchestrator about the pods that it may ask for.

It is read from the API server at each use, so a change needs no restart and takes no time to arrive.
"""

from pydantic import BaseModel, ConfigDict

from jr2_trio.authoring.config import Config
from jr2_trio.authoring.durations import seconds
from jr2_trio.cluster import names
from jr2_trio.cluster.kube.kinds import CONFIG_MAP, Object

_KEY = "blueprint.json"

Origins = dict[str, tuple[str, ...]]


class Blueprint(BaseModel):
    model_config = ConfigDict(frozen=True)

    config: Config
    """As it was evaluated on the user's machine, whose environment the Orchestrator's pod lacks."""
    held: tuple[str, ...]
    """The Custodians' Secrets that exist."""
    effectors: dict[str, Origins]
    """The Secrets of Sandboxes' Effectors that exist, and where each lets requests go."""
    pushes: tuple[str, ...]
    """The Secrets with push credentials that exist."""
    workspaces: bool
    instance_harness: bool
    instance_effector: bool

    def config_map(self) -> Object:
        return CONFIG_MAP.new(names.BLUEPRINT, data={_KEY: self.model_dump_json(exclude_defaults=True)})

    @classmethod
    def of(cls, config_map: Object) -> "Blueprint":
        return cls.model_validate_json(config_map["data"][_KEY])


def portable(config: Config) -> Config:
    """The parts that pods are made from, with the providers as this environment has them."""
    sandbox = {name: seconds(getattr(config.sandbox, name)) for name in ("idle_timeout", "rest_after", "keep_for")}
    sandbox_fields = config.sandbox.model_dump(
        include={"node_selector", "tolerations", "runtime_class", "enforce_egress"}
    )
    cluster = {"start_timeout": seconds(config.cluster.start_timeout)}
    return Config.model_validate(
        {
            **{name: getattr(config, name) for name in ("name", "git", "secrets", "egress", "env")},
            "providers": list(config.all_providers().values()),
            "sandbox": sandbox | sandbox_fields,
            "cluster": cluster | config.cluster.model_dump(include={"priority_classes", "storage_class"}),
        }
    )


def priority_class(config: Config, group: str) -> str:
    substitutes = {str(key): name for key, name in config.cluster.priority_classes.items()}
    return substitutes.get(group, names.PRIORITY[group])
