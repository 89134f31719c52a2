"""What can be known of a Workflow's Workspaces without running it."""

from collections.abc import Iterable, Iterator, Mapping

from jr2_harness.protocol.egress import overlaps
from jr2_trio.analysis.effect_secrets import effects_of
from jr2_trio.authoring.config import Config
from jr2_trio.authoring.slots import EffectSlot
from jr2_trio.authoring.wrappers.workspace_options import WorkspaceOptions
from jr2_trio.statechart.chart import Chart, InvokeKind
from jr2_trio.wire.errors import LoadError

from .port import Binding
from .pushing import push_refusals
from .specs import binding, size_refusal, wrappers


def workspace_refusals(charts: Mapping[str, Chart], config: Config) -> list[str]:
    """A line for each Size that is too small, and each secret or host that a Workspace cannot have."""
    return [
        f"{options.inner.id}: {problem} ({options.origin})"
        for options in wrappers(charts.values())
        for problem in problems_of(options, config)
    ]


def workspace_warnings(charts: Mapping[str, Chart], config: Config) -> list[str]:
    """A line for each secret that has hosts, but that no Workspace holds and no Effect names."""
    used = {name for options in wrappers(charts.values()) for name in options.secrets}
    used |= {name for effect in effects_of(charts.values()) for name in effect.needs.secrets}
    return [
        f'No Workspace holds the secret {entry.name}. Add workspace(secrets=["{entry.name}"]), '
        "or take it out of the Config."
        for entry in config.secrets
        if entry.hosts and entry.name not in used
    ]


def missing_workspace_warnings(chart: Chart) -> Iterator[str]:
    """A line for each Turn and Effect of a Workflow that needs a Workspace, and is inside none."""
    if isinstance(getattr(chart.source, "wrapper", None), WorkspaceOptions):
        return
    for invoke in chart.invokes():
        if invoke.machine is not None:
            yield from missing_workspace_warnings(invoke.machine)
        elif invoke.kind is InvokeKind.TURN and invoke.slot.workspace != "none":
            yield (
                f"The Agent {invoke.slot.name} needs a Workspace, so this Turn would end its run in error. "
                f'Wrap the Machine in workspace(...), or give the Agent workspace="none". ({invoke.origin})'
            )
        elif isinstance(invoke.slot, EffectSlot) and invoke.slot.needs.workspace:
            yield (
                f"The {type(invoke.slot).__name__} {invoke.slot.name} needs a Workspace, so it would end its run in "
                f"error. Wrap the Machine in workspace(...). ({invoke.origin})"
            )


def problems_of(options: WorkspaceOptions, config: Config) -> Iterator[str]:
    if problem := size_refusal(options, config):
        yield problem
    yield from push_refusals(options, {slot: repo.url for slot, repo in options.bound_repos().items()}, config)
    for entry in options.egress or ():
        if not any(overlaps(entry.lower(), listed) for listed in config.egress):
            yield f'workspace(egress=) only narrows the Config\'s list. Add "{entry}" to Config(egress=[...]) too.'
    if options.secrets:
        from .custody import held_secrets  # It is slow to import, and most Workspaces hold nothing.

        try:
            held_secrets(config, options.secrets)
        except LoadError as error:
            yield from error.problems


def bound_repos(charts: Mapping[str, Chart] | Iterable[Chart]) -> list[Binding]:
    """The Repos that are the same for every run, each under its first spelling."""
    found: dict[str, Binding] = {}
    for options in wrappers(charts.values() if isinstance(charts, Mapping) else charts):
        for slot, repo in options.bound_repos().items():
            bound = binding(slot, repo)
            found.setdefault(bound.key, bound)
    return list(found.values())
