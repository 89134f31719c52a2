"""`jr2 ls`, `ssh`, `rm` and `gc`, and a Workspace's log.

They work on the state folder or on the cluster's resources, so they need no running Orchestrator.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Protocol

from cyclopts import Group, Parameter

from jr2_trio.assembly.loading import read_config
from jr2_trio.authoring.config import Config
from jr2_trio.authoring.durations import seconds
from jr2_trio.sandbox.local.verbs import LocalWorkspaces
from jr2_trio.sandbox.port import SandboxInfo
from jr2_trio.wire.base import instant
from jr2_trio.wire.errors import Jr2Error, NotFound

from .address import live_address
from .environment import enclosing_instance
from .terminal import UsageError, result, say, show, table

_SHORTEST_PREFIX = 4
_UNITS = (("d", 86400), ("h", 3600), ("m", 60))


class Workspaces(Protocol):
    """What these verbs ask of a back end. Names are whole, and an unknown one is `NotFound`."""

    async def listing(self) -> Sequence[SandboxInfo]: ...
    async def remove(self, name: str) -> None: ...
    async def show_log(self, name: str, show: Callable[[str], None], *, follow: bool) -> None: ...
    async def shell(self, name: str, argv: Sequence[str]) -> int:
        """Run `argv`, or else a shell, on this process's streams. Returns its exit code."""

    async def collect_garbage(self, *, repo_ttl: float, dry_run: bool) -> bool:
        """Returns whether all went well. `repo_ttl` is in seconds."""


@Parameter(name="*", group=Group("Which Workspaces", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class Where:
    state: Path | None = None
    """The state folder, if it is not the Instance's .jr2."""
    context: str | None = None
    """The kube context that they run in."""
    namespace: Annotated[str | None, Parameter(alias="-n")] = None
    """Their namespace; by default, the Instance's name."""

    def workspaces(self) -> Workspaces:
        if (state := self.local_state()) is not None:
            return LocalWorkspaces(state, enclosing_instance() or Path.cwd(), _config, say)
        from jr2_trio.cluster.sandbox_verbs import ClusterWorkspaces  # Only a cluster needs its slow imports.

        return ClusterWorkspaces(cache(self.cluster_namespace), self.context, say)

    def local_state(self) -> Path | None:
        """The state folder; None if the cluster is meant."""
        if self.state is not None:
            if not self.state.is_dir():
                raise UsageError(f"--state: {self.state} is not a folder")
            return self.state.resolve()
        root = enclosing_instance()
        if self.context or self.namespace or root is None:
            return None
        if address := live_address(root):
            return Path(address.state).resolve()
        return (root / ".jr2").resolve() if (root / ".jr2").is_dir() else None

    def cluster_namespace(self) -> str:
        if self.namespace:
            return self.namespace
        if (root := enclosing_instance()) is None:
            raise Jr2Error(
                "there is no jr2_config.py here or above. Go to an Instance's folder, or give --state or --namespace"
            )
        return read_config(root).name


ANYWHERE = Where()


async def ls(*, json: bool = False, where: Where = ANYWHERE) -> None:
    """List Workspaces, oldest first.

    Parameters
    ----------
    json
        Print JSON in place of the table.
    """
    found = await where.workspaces().listing()
    if json:
        result([_as_json(info) for info in found])
    elif found:
        rows = [(i.name, i.run_id[:8], i.workflow, i.phase, _age(i.created), i.branch) for i in found]
        show(table([("WORKSPACE", "RUN", "WORKFLOW", "PHASE", "AGE", "BRANCH"), *rows]))
    else:
        say("no Workspaces")


async def ssh(
    workspace: str, /, *command: Annotated[str, Parameter(allow_leading_hyphen=True)], where: Where = ANYWHERE
) -> int:
    """Open a shell in a Workspace, or run a command there. The exit code is that of the shell or command.

    Parameters
    ----------
    workspace
        Its name, the start of its name, or the start of its run's id.
    command
        What to run, after `--`.
    """
    workspaces = where.workspaces()
    return await workspaces.shell(await _name_of(workspace, workspaces), command)


async def rm(workspace: str, /, *, where: Where = ANYWHERE) -> None:
    """Delete a Workspace, with whatever it has not pushed. A run that holds it is sent WorkspaceLost.

    Parameters
    ----------
    workspace
        Its whole name.
    """
    await where.workspaces().remove(workspace)
    say(f"deleted {workspace}")


async def gc(*, repo_ttl: str = "7d", dry_run: bool = False, where: Where = ANYWHERE) -> int:
    """Delete what nothing uses: Repo caches, Workspaces kept past their time, and in a cluster, images.

    Parameters
    ----------
    repo_ttl
        Keep the cache of a Repo that a run attached this recently.
    dry_run
        Only say what would be deleted.
    """
    try:
        ttl = seconds(repo_ttl)
    except ValueError as error:
        raise UsageError(f"--repo-ttl: {error}") from None
    return 0 if await where.workspaces().collect_garbage(repo_ttl=ttl, dry_run=dry_run) else 1


async def print_log(workspace: str, *, follow: bool, where: Where) -> None:
    """What a Workspace's programs have printed. With `follow`, until the Workspace is gone."""
    workspaces = where.workspaces()
    await workspaces.show_log(await _name_of(workspace, workspaces), show, follow=follow)


async def _name_of(given: str, workspaces: Workspaces) -> str:
    found = await workspaces.listing()
    if any(info.name == given for info in found):
        return given
    names = [info.name for info in found if info.name.startswith(given) or info.run_id.startswith(given)]
    if len(given) < _SHORTEST_PREFIX or not names:
        raise NotFound(f"there is no Workspace {given}; `jr2 ls` lists them")
    if len(names) > 1:
        raise Jr2Error("\n  ".join([f"{given} is ambiguous. Name one of:", *names]))
    return names[0]


def _config() -> Config:
    root = enclosing_instance()
    return read_config(root) if root else Config(name="embedded")


def _as_json(info: SandboxInfo) -> dict[str, object]:
    return {
        "name": info.name,
        "runId": info.run_id,
        "workflow": info.workflow,
        "path": info.path,
        "phase": info.phase,
        "branch": info.branch,
        "createdAt": instant(info.created),
    }


def _age(created: float) -> str:
    age = max(0, time.time() - created)
    return next((f"{age // size:.0f}{unit}" for unit, size in _UNITS if age >= 2 * size), f"{age:.0f}s")
