"""The Assemblies that an Orchestrator holds."""

from .base import Wire


class CurrentAssembly(Wire):
    """The Assembly under which new runs start."""

    hash: str
    kit_version: str
    workflows: list[str]


class HeldAssembly(Wire):
    """An Assembly that is loaded, with the live runs that hold it."""

    hash: str
    kit_version: str
    runs: list[str]


class AssemblyView(Wire):
    """The current Assembly, and each one that is held."""

    kit_version: str
    current: CurrentAssembly | None
    held: list[HeldAssembly]
