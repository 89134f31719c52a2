"""The Assemblies that an Orchestrator holds."""

from .base import Maybe, Wire

KIT_VERSION_HEADER = "jr2-kit-version"
HASH_HEADER = "jr2-assembly-hash"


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


class UnrunnableChart(Wire):
    """A runtime Chart that is kept, but that the current Assembly does not admit."""

    name: str
    reason: str


class PublishedCharts(Wire):
    """What a publish means for the runtime Charts."""

    unrunnable: list[UnrunnableChart]


class Published(Wire):
    """The answer to a publish. `collected` lists the Assemblies that nothing held any more."""

    hash: str
    kit_version: str
    workflows: list[str]
    held: list[HeldAssembly]
    collected: list[str]
    unchanged: Maybe[bool] = None
    charts: Maybe[PublishedCharts] = None
