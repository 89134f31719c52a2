"""Defaults and limits for every Sandbox."""

from collections.abc import Mapping, Sequence

from pydantic import JsonValue, PositiveInt, field_validator

from jr2_trio.authoring.sizes import stated_size

from .section import FileName, Period, Section


class Sandbox(Section):
    resources: Mapping[str, Mapping[str, str | int | float]] | None = None
    """The Size of a Workspace that states none, such as `{"limits": {"memory": "4Gi", "cpu": 2}}`."""
    idle_timeout: Period = "30m"
    """How long a Sandbox's pod or local programs outlive their Orchestrator. Its files stay."""

    working: PositiveInt = 20
    """How many local Sandboxes may have processes at once. The rest wait, in order."""
    rest_after: Period = "60s"
    """How long a Sandbox keeps its pod or processes with no Turn or Effect in it."""
    keep_for: Period = "7d"
    """How long a Sandbox keeps its files once no live run holds it. One whose last checkpoint failed stays."""
    read_only: Sequence[FileName] = ()
    """More folders of the host that a local Sandbox may read, such as a toolchain under home."""

    node_selector: Mapping[str, str] = {}
    tolerations: Sequence[Mapping[str, JsonValue]] = ()
    runtime_class: str | None = None
    """The RuntimeClass of Sandbox pods, such as one for Kata Containers."""
    enforce_egress: bool = True
    """False runs Sandbox pods with no egress fence, so that an Agent which ignores its proxy can reach any host."""

    @field_validator("resources", mode="before")
    @classmethod
    def _is_a_size(cls, resources: object) -> object:
        stated_size(resources)
        return resources
