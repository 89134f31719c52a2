"""What a Harness is told at its start. The file holds the control secret, so an Agent must not see it."""

from pathlib import Path

from pydantic import BaseModel, Field

from .confinement import Confinement, SizeLimits
from .models import ModelProvider, standard_providers


class Settings(BaseModel):
    listen: str
    """An address, as `serving` reads it."""
    token_sha256: str
    """The hex digest of the bearer that every route needs."""
    custodian: str
    """The address of the Custodian's control listener."""
    control_secret: str = Field(repr=False)
    proxy: str | None = None
    """The address of the Custodian's egress listener. The Harness points the Agent's proxy variables at it.
    """
    host_ports: tuple[str, ...] = ()
    """Each `host:port` of the machine's loopback that `egress` admits, where the Sandbox has a loopback of its own."""
    state_dir: Path
    """Where conversations are kept."""
    providers: dict[str, ModelProvider] = Field(default_factory=standard_providers)
    confinement: Confinement | None = None
    """None for the Instance Harness, which runs nothing for an Agent."""
    installed: dict[str, tuple[str, ...]] = {}
    """How to start each Agent's program that is not on `PATH`, by its command."""
    memory: SizeLimits | None = None
    cpus: float | None = None
    memory_bytes: int | None = None
    """With `cpus`, the Size that the Briefing states."""
