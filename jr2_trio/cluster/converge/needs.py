"""What an Instance needs of a cluster. It is read off its Machines, never declared."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from jr2_trio.analysis.effect_secrets import EffectorNeeds, effects_of, instance_effector_needs, sandbox_effector_needs
from jr2_trio.authoring.agents import Agent
from jr2_trio.authoring.config import Config, GitCredential
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.authoring.wrappers.open_body import OpenBody
from jr2_trio.authoring.wrappers.workspace_options import WorkspaceOptions
from jr2_trio.cluster import names
from jr2_trio.cluster.backend.repos import unreachable_repo
from jr2_trio.cluster.blueprint import Blueprint, Origins, portable
from jr2_trio.cluster.images.map import DEFAULT_IMAGE, folder_name
from jr2_trio.sandbox.checks import bound_repos
from jr2_trio.sandbox.port import Binding
from jr2_trio.sandbox.specs import binding, wrappers
from jr2_trio.statechart.chart import Chart
from jr2_trio.wire.errors import LoadError


@dataclass(frozen=True)
class Needs:
    root: Path
    config: Config
    charts: Mapping[str, Chart]

    @cached_property
    def workspaces(self) -> list[WorkspaceOptions]:
        return wrappers(self.charts.values())

    @cached_property
    def bound_repos(self) -> list[Binding]:
        return bound_repos(self.charts)

    @cached_property
    def instance_effector(self) -> EffectorNeeds:
        return instance_effector_needs(self.charts.values())

    @cached_property
    def instance_harness(self) -> bool:
        """Whether some Turn could run outside a Sandbox."""
        return any(
            slot.workspace == "none" if isinstance(slot, Agent) else bool(slot.models)
            for slot in _model_slots(self.charts.values())
        )

    @cached_property
    def models(self) -> list[str]:
        """Those that the code names. A Turn may choose another as it runs."""
        slots = _model_slots(self.charts.values())
        return sorted({str(m) for slot in slots for m in slot.models})

    @cached_property
    def held(self) -> dict[str, tuple[str, ...]]:
        """Each set of secrets that some Custodian holds, by the name of its Secret."""
        sets = [(), *(tuple(options.secrets) for options in self.workspaces)]
        return {names.held_secret(held): held for held in sets}

    @cached_property
    def sandbox_effectors(self) -> list[EffectorNeeds]:
        return [need for options in self.workspaces if (need := sandbox_effector_needs(compiled(options.inner)))]

    @cached_property
    def push_entries(self) -> list[tuple[GitCredential, Binding | None]]:
        """The entries that a push could use, each with a bound Repo that it must work for, if there is one."""
        git = self.config.git
        entries: list[tuple[GitCredential, Binding | None]] = []
        for options in filter(_pushes, self.workspaces):
            bound = [binding(slot, repo) for slot, repo in options.bound_repos().items()]
            entries += [(entry, repo) for repo in bound if (entry := git.credential_for(repo.identity))]
            if isinstance(options.repos, Mapping) and len(bound) < len(options.repos):
                entries += [(entry, None) for entry in git.credentials if entry.push_token or entry.push_ssh_key]
        return entries

    def image_folders(self) -> dict[str, Path]:
        """The build contexts, by their keys in the image map."""
        folders: dict[str, Path] = {}
        default = self.root / "images" / DEFAULT_IMAGE
        if default.is_dir() and any(options.image is None for options in self.workspaces):
            folders[DEFAULT_IMAGE] = default.resolve()
        for options in self.workspaces:
            for image in filter(None, (options.image, options.user_image, options.effector_image)):
                if name := folder_name(image):
                    folder = (self.root / image.removeprefix("file:")).resolve()
                    if name == DEFAULT_IMAGE and folder != default.resolve():
                        raise LoadError(f"Only images/default may have that name; rename {folder}.")
                    if folders.setdefault(name, folder) != folder:
                        raise LoadError(f"The image folders {folders[name]} and {folder} share a name; rename one.")
        return folders

    def refuse_what_cannot_run(self) -> None:
        problems = [*filter(None, map(unreachable_repo, self.bound_repos))]
        problems += [
            f"The model {model} names no provider. There are: {', '.join(self.config.all_providers())}."
            for model in self.models
            if model.partition("/")[0] not in self.config.all_providers()
        ]
        if problems:
            raise LoadError(*problems)

    def blueprint(self) -> Blueprint:
        effectors: dict[str, Origins] = {}
        for need in self.sandbox_effectors:
            origins = effectors.setdefault(names.effect_secret(need.secrets), {})
            for origin, secrets in need.origins.items():
                origins[origin] = tuple(sorted({*origins.get(origin, ()), *secrets}))
        return Blueprint(
            config=portable(self.config),
            held=tuple(sorted(self.held)),
            effectors=effectors,
            pushes=tuple(sorted({names.push_secret(entry.match) for entry, _ in self.push_entries})),
            workspaces=bool(self.workspaces),
            instance_harness=self.instance_harness,
            instance_effector=bool(self.instance_effector),
        )


def _pushes(options: WorkspaceOptions) -> bool:
    return any(slot.needs.pushes for slot in effects_of([compiled(options.inner)]))


def _model_slots(charts: Iterable[Chart]) -> Iterator[Agent | OpenBody]:
    for slot in (invoke.slot for root in charts for chart in root.family() for invoke in chart.invokes()):
        if isinstance(slot, Agent | OpenBody):
            yield slot
