"""The Sandbox port: all that the Orchestrator asks of a back end, local or cluster.

Every method is safe to repeat, since each is called again after a restart. A Sandbox's life is `place`,
`provision`, `attach`, work through its programs, then `delete`. One whose Lease nobody holds is reaped in
time.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NoReturn, Protocol

from pydantic import BaseModel, ConfigDict

from jr2_harness.protocol.contents import Contents, LargeFile
from jr2_trio.wire.errors import Jr2Error

if TYPE_CHECKING:
    from pathlib import Path

    import httpx

    from jr2_harness.protocol.worktrees import CaptureVerb, WorkOrder
    from jr2_harness.serving.calling import ProgramClient
    from jr2_trio.wire.repos import FetchAnswer, Repos


class SandboxError(Jr2Error):
    """A Sandbox or one of its programs cannot be made ready, and trying again would not help."""


class SandboxGone(SandboxError):
    """The Sandbox was deleted or lost."""


class NotRunning(SandboxError):
    """The program is not running, and the caller asked that it not be started."""


class _Saved(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Binding(_Saved):
    """One Repo Slot, resolved. `url` is the user's own spelling; `key` names the cache."""

    slot: str
    url: str
    identity: str
    key: str
    ref: str | None = None
    per_run: bool = False
    submodules: bool = True
    lfs: bool = True


class Size(_Saved):
    memory: int
    """Bytes."""
    cpu: float
    disk: int = 20 << 30
    """Bytes, of the Worktrees, the home folder and `/tmp` together."""
    processes: int = 4096
    """Threads count."""


class SandboxSpec(_Saved):
    """One Sandbox. It holds names and never a secret's value."""

    name: str
    run_id: str
    workflow: str
    path: tuple[str, ...] = ()
    """The Workspace's actor ids below the run's root."""
    route: tuple[str, ...] = ()
    """The ids of the Machines from the root down to the wrapper: the same for every run of the Workflow."""
    repos: tuple[Binding, ...]
    branch: str
    forked_branch: str | None = None
    """In a fork, the branch that `branch` stands in for. Worktrees are named after it, so that their paths stay."""
    bases: dict[str, str] = {}
    """By slot, the commit to cut the branch from, whatever the Repo has now."""
    review_sha: str | None = None
    work_group: int | None = None
    size: Size
    image: str | None = None
    user_image: str | None = None
    user_size: Size | None = None
    effector_image: str | None = None
    secrets: tuple[str, ...] = ()
    """The held secrets that the wrapper lists."""
    egress: tuple[str, ...] | None = None
    """The list by which the wrapper narrows the Config's."""
    effector: bool = False
    """Whether any Effect of the body runs in the Sandbox's Effector."""
    effector_secrets: tuple[str, ...] = ()
    """The secrets that the body's Effects name."""
    pushes: tuple[str, ...] = ()
    """The Repo Slots that the body pushes."""
    programs: tuple[str, ...] = ()
    """The commands of the programs that the body's Agents are."""


class Attached(_Saved):
    """Where a Sandbox's Worktrees are, by slot, as its programs see them."""

    repos: dict[str, str]
    review: dict[str, str] = {}
    bases: dict[str, str] = {}
    """The commit that each branch was cut from. A slot whose Repo was empty has none."""
    contents: dict[str, Contents] = {}
    """For each slot that has submodules or uses Git LFS."""


@dataclass(frozen=True, slots=True)
class Wait:
    """Why a Sandbox has no room yet."""

    on: Literal["node", "quota"]
    message: str


OnWait = Callable[[Wait | None], Awaitable[None]]
"""Told when a wait begins or its reason changes, and told None when it ends."""


Sink = Callable[[bytes], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class Loss:
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Exit:
    """How a program last ended by itself. The reason `OOMKilled` means that it passed its memory limit."""

    reason: str
    code: int


REPLACED = Exit("Replaced", 0)
"""The program did not end by itself: its pod was evicted or stopped, and another has taken over its files."""


@dataclass(frozen=True, slots=True)
class SandboxInfo:
    name: str
    run_id: str
    workflow: str
    path: tuple[str, ...]
    phase: str
    """Locally `placing`, `provisioning`, `working`, `idle` or `kept`; in a cluster, the resource's phase."""
    created: float
    branch: str = ""


@dataclass(frozen=True)
class Connection:
    """The way to one program.

    `client` has the address and, for a Harness, the bearer. `key` is an Effector's signing key.
    A program that dies is started again.
    """

    client: ProgramClient
    key: str = ""
    would_rest: Callable[[float], bool] | None = None
    """Whether the Sandbox, had it been idle for that many seconds, would now rest. None if resting frees nothing."""

    @cached_property
    def http(self) -> httpx.AsyncClient:
        """The same way, with no timeout, and a connection of its own for each request."""
        from jr2_harness.serving.client import httpx_for

        return httpx_for(self.client)


class Sandboxes(Protocol):
    async def place(self, spec: SandboxSpec, on_wait: OnWait) -> None:
        """Record the Sandbox, and return once it has room. There is no deadline."""

    async def provision(self, name: str) -> None:
        """Return once the Sandbox is ready, with each Repo just fetched. Raises `SandboxError`."""

    async def attach(self, spec: SandboxSpec) -> Attached:
        """Make the clones and Worktrees. Raises `SandboxError`."""

    async def hold_lease(self, name: str, checkpoint: Callable[[], Awaitable[bool]]) -> NoReturn:
        """Keep the Sandbox from being reaped, until cancelled. It may be called before `place`.

        A back end that cannot read a Sandbox at rest first calls `checkpoint`, which says whether it got the work.
        """

    async def wait_lost(self, name: str, on_wait: OnWait) -> Loss:
        """Return once the Sandbox is gone. `on_wait` hears of an idle Sandbox that waits for room to wake."""

    async def spare(self, name: str) -> None:
        """It has the only copy of some work, so from now on only `delete` removes it. Raises `SandboxError`."""

    async def delete(self, name: str) -> None:
        """End its processes and remove its files. A name that is unknown is no error."""

    def open_harness(self, name: str | None, *, start: bool = True) -> AbstractAsyncContextManager[Connection]:
        """A Sandbox's Harness, or for None the Instance's, once it answers. Raises `SandboxError`.

        Stay inside the block for as long as the remote work lasts: a Sandbox that nobody has open is idle,
        and its processes then end. To stop work, pass `start=False`, and take `NotRunning` or
        `SandboxGone` to mean that there is none.
        """

    def open_effector(self, name: str | None, *, start: bool = True) -> AbstractAsyncContextManager[Connection]:
        """As `open_harness`, for the Effector."""

    async def harness_exit(self, name: str | None) -> Exit | None:
        """How that Harness last died, if it has."""

    async def attachment(self, name: str) -> tuple[SandboxSpec, Attached] | None:
        """None if the Sandbox is gone, or has no Worktrees yet."""

    async def capture(
        self, name: str, verb: CaptureVerb, order: WorkOrder, ids: bytes, write: Sink, *, wake: bool = True
    ) -> None:
        """Run `jr2_harness.scripts.capture` in the Sandbox, and pass on its output. Raises `SandboxError`.

        The verb `restore` runs the script of that name instead, which may write to the Worktrees.
        One that came to rest after a checkpoint may raise `NotRunning`, since its files cannot have changed.
        Without `wake`, so may any that would have to be waited for.
        """

    def lacks_key(self, variable: str) -> bool:
        """Whether it is known that a Custodian would have no value for this model key."""

    def cache_of(self, key: str) -> Path | None:
        """A Repo's cache, if this process can read it."""

    async def ask_fetch(self, name: str, identity: str, file: LargeFile | None = None) -> FetchAnswer:
        """Fetch one of this Sandbox's Repos into its cache, with its submodules or an LFS file. Raises `NotFound`."""

    async def bind_repos(self, bound: Sequence[Binding]) -> None:
        """Say which Repos the current Workflows name. Called at boot and at each publish; never raises."""

    async def repos(self) -> Repos: ...

    async def list(self) -> Sequence[SandboxInfo]: ...
