"""What a Harness is told at its start."""

from pathlib import Path

from pydantic import BaseModel, Field

from jr2_harness.providers.catalog import ModelProvider, standard_providers


class Settings(BaseModel):
    listen: str
    """An address, as `serving` reads it."""
    token_sha256: str
    """The hash of the bearer that every route needs."""
    custodian: str
    """The address of the Custodian's control path."""
    state_dir: Path
    """Where conversations are kept. Code that an Agent runs must not see it."""
    providers: dict[str, ModelProvider] = Field(default_factory=standard_providers)
    menu_only: bool = False
    """True for the Instance Harness, which refuses Agents with Working tools."""
    cwd: str = "/work"
    cpus: float | None = None
    memory_bytes: int | None = None
