"""The Sandbox port on this machine.

A Sandbox is a folder with a record, and has processes only while it works. Its Lease is held in memory, since
only one Orchestrator uses a state folder; the record notes since when nobody has held it.
"""

from __future__ import annotations

import contextlib
import logging
import os
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TypeVar, TypeVarTuple

import trio

from jr2_harness.protocol.contents import LargeFile
from jr2_trio.authoring.durations import seconds
from jr2_trio.sandbox import git_cache, tokens
from jr2_trio.sandbox.attaching import wanted_again
from jr2_trio.sandbox.port import (
    Attached,
    Binding,
    Connection,
    Exit,
    Loss,
    NotRunning,
    OnWait,
    SandboxError,
    SandboxGone,
    SandboxInfo,
    SandboxSpec,
    Sink,
    Wait,
)
from jr2_trio.wire.errors import NotFound
from jr2_trio.wire.repos import FetchAnswer, Repos

from . import bubblewrap, upkeep
from .folders import Folder, SandboxRecord, all_records, folder_of, remove_tree
from .repos import RepoCaches
from .supervisor import Service, Supervisor, SupervisorContext

if TYPE_CHECKING:
    from jr2_harness.protocol.worktrees import CaptureVerb, WorkOrder

    from .launches import Launcher
    from .programs import Launch
    from .view import View

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
_logger = logging.getLogger("jr2.sandbox")
_LOOK_EVERY = 2.0
"""How often to look for Sandboxes that were deleted from outside."""
_RESTORE_GRACE = 60.0
"""Time for restored runs to take their Leases again."""
_SWEEP_EVERY = 600.0


class LocalSandboxes:
    def __init__(
        self,
        context: SupervisorContext,
        state: Path,
        instance: Path,
        agent_socket: Path,
        isolation: bool,
        on_first_use: Callable[[], Awaitable[None]] | None,
    ) -> None:
        self._context = context
        self._state = state
        self._instance = instance
        self._agent_socket = agent_socket
        self._isolation = isolation
        self._on_first_use = on_first_use
        self._caches = RepoCaches(state, instance, context.config, context.nursery)
        self._launcher: Launcher | None = None
        self._supervisors: dict[str | None, Supervisor] = {}
        self._leases: Counter[str] = Counter()
        self._released: set[str] = set()
        self._inherited: set[str] = set()
        """Sandboxes of an earlier process whose runs may not have been restored yet."""
        self._outwait = context.shortages.outwait
        self._records_lock = trio.StrictFIFOLock()
        self._watching = False

    async def adopt(self) -> None:
        """Take over what an earlier Orchestrator left."""
        self._context.shortages.has_moved()  # From here on, it knows where the folder was.
        if (self._state / "instance").exists():
            self._supervisor(None).adopt()
        self._inherited = {path.name for path in self._state.glob("sandboxes/*")}
        if self._inherited:
            for name in await trio.to_thread.run_sync(upkeep.working_names, self._state):
                self._supervisor(name).adopt()
            self._watch()

    async def let_go(self) -> None:
        async with trio.open_nursery() as nursery:
            for supervisor in self._supervisors.values():
                nursery.start_soon(supervisor.let_go)

    async def place(self, spec: SandboxSpec, on_wait: OnWait) -> None:
        if self._isolation:
            bubblewrap.program()
        await self._outwait(partial(self._place, spec, on_wait), on_wait)

    async def _place(self, spec: SandboxSpec, on_wait: OnWait) -> None:
        folder = self._folder(spec.name)
        # The lock is first come, first served, which keeps the line in order of arrival.
        async with self._records_lock:
            if not folder.exists():
                record = SandboxRecord(spec=spec, isolated=self._isolation, created=time.time())
                await _on_disk(folder.create, record)
            supervisor = self._supervisor(spec.name)
        self._watch()
        async with supervisor.used(lambda: on_wait(self._wait())):
            await self._update(spec.name, placed=True)

    async def provision(self, name: str) -> None:
        await self._outwait(partial(self._provision, name))

    async def _provision(self, name: str) -> None:
        async with self._supervisor(name).used():
            await self._caches.wait_fresh(self._record(name).spec)

    async def attach(self, spec: SandboxSpec) -> Attached:
        return await self._outwait(partial(self._attach, spec))

    async def _attach(self, spec: SandboxSpec) -> Attached:
        from . import one_shots

        async with self._supervisor(spec.name).used():
            attached = await one_shots.attach(self._view(spec.name), spec, self._caches.fetch_contents)
            await self._update(spec.name, attached=attached)
            return attached

    async def hold_lease(self, name: str, checkpoint: Callable[[], Awaitable[bool]]) -> NoReturn:
        self._leases[name] += 1
        self._inherited.discard(name)
        try:
            await self._outwait(partial(self._note_lease, name))
            while True:
                await trio.sleep_forever()
        finally:
            self._leases[name] -= 1
            if not self._leases[name]:
                del self._leases[name]
                self._released.add(name)

    async def wait_lost(self, name: str, on_wait: OnWait) -> Loss:
        with contextlib.suppress(SandboxGone):
            supervisor = await self._wait_supervisor(name)
            while not supervisor.closed:
                changed = supervisor.changed
                await on_wait(self._wait() if self._context.seats.is_waiting(name) else supervisor.shortage)
                await changed.wait()
        return Loss("Deleted", f"the Sandbox {name} was deleted")

    async def spare(self, name: str) -> None:
        await self._outwait(partial(self._update, name, spared=True))

    async def delete(self, name: str) -> None:
        await self._outwait(partial(self._delete, name))

    async def _delete(self, name: str) -> None:
        folder = self._folder(name)
        supervisor = self._supervisors.setdefault(name, self._new_supervisor(name, 0))
        await supervisor.close()
        async with self._records_lock:
            rubbish = await _on_disk(folder.discard)
            self._supervisors.pop(name, None)
        await _on_disk(remove_tree, rubbish)

    def open_harness(
        self, name: str | None, *, start: bool = True
    ) -> contextlib.AbstractAsyncContextManager[Connection]:
        return self._open(name, "harness", start)

    def open_effector(
        self, name: str | None, *, start: bool = True
    ) -> contextlib.AbstractAsyncContextManager[Connection]:
        return self._open(name, "effector", start)

    @contextlib.asynccontextmanager
    async def _open(self, name: str | None, service: Service, start: bool) -> AsyncIterator[Connection]:
        from jr2_harness.serving.calling import ProgramClient

        supervisor, key = await self._wait_supervisor(name), self._context.signing_key
        program = supervisor.programs[service]
        if service == "harness" and self._on_first_use is not None:
            await self._on_first_use()

        async def restart_if_dead() -> None:
            if start and not supervisor.is_running(service):
                await supervisor.start(service)
            elif not start and not program.is_running():
                raise NotRunning(f"the {service.title()} of {name or 'the Instance'} is not running")

        outwait = partial(self._outwait, on_wait=supervisor.note_shortage)
        async with contextlib.AsyncExitStack() as stack:
            await outwait(lambda: stack.enter_async_context(supervisor.used(seated=start)))
            await outwait(partial(supervisor.start, service) if start else restart_if_dead)
            bearer = tokens.harness_bearer(key, name) if service == "harness" else None
            client = ProgramClient(program.address, token=bearer, prepare=partial(outwait, restart_if_dead))
            signs_with = tokens.effector_key(key, name) if service == "effector" else ""
            with contextlib.closing(client):
                yield Connection(client, signs_with, None if name is None else supervisor.would_rest)

    async def harness_exit(self, name: str | None) -> Exit | None:
        supervisor = self._supervisors.get(name)
        return supervisor.programs["harness"].last_exit() if supervisor else None

    async def attachment(self, name: str) -> tuple[SandboxSpec, Attached] | None:
        record = await self._outwait(partial(_on_disk, self._folder(name).read))
        return (record.spec, record.attached) if record and record.attached else None

    async def capture(
        self, name: str, verb: CaptureVerb, order: WorkOrder, ids: bytes, write: Sink, *, wake: bool = True
    ) -> None:
        from . import one_shots

        try:
            await one_shots.capture(self._view(name), verb, order, ids, write)
        except (SandboxError, OSError) as error:
            if await self.attachment(name) is None:
                raise SandboxGone(f"the Sandbox {name} was deleted") from None
            raise SandboxError(str(error)) from None

    def lacks_key(self, variable: str) -> bool:
        return not os.environ.get(variable, "").strip()

    def cache_of(self, key: str) -> Path | None:
        return cache if git_cache.is_present(cache := self._state / "repos" / key) else None

    async def ask_fetch(self, name: str, identity: str, file: LargeFile | None = None) -> FetchAnswer:
        record = self._found(name)
        for binding in record.spec.repos:
            if binding.identity == identity:
                return await self._caches.ask(binding, wanted_again(binding, record.attached, file))
        raise NotFound(f"the Sandbox {name} does not mount the Repo {identity!r:.200}")

    async def bind_repos(self, bound: Sequence[Binding]) -> None:
        self._context.seats.call_next()  # A publish may have raised the limit.
        await self._caches.bind(bound)

    async def repos(self) -> Repos:
        return Repos(data_plane=True, repos=self._caches.statuses())

    async def list(self) -> Sequence[SandboxInfo]:
        return await trio.to_thread.run_sync(upkeep.listing, self._state)

    def _wait(self) -> Wait:
        limit = self._context.seats.limit()
        return Wait("quota", f"this machine works in {limit} Sandboxes at once; Sandbox(working=) sets that")

    def _folder(self, name: str | None) -> Folder:
        return Folder(self._state / "instance") if name is None else folder_of(self._state, name)

    def _record(self, name: str) -> SandboxRecord:
        if (record := self._folder(name).read()) is None:
            raise SandboxGone(f"the Sandbox {name} was deleted")
        return record

    def _found(self, name: str) -> SandboxRecord:
        try:
            return self._record(name)
        except SandboxError:
            raise NotFound(f"there is no Sandbox {name!r:.100}") from None

    async def _update(self, name: str, **changes: object) -> None:
        async with self._records_lock:
            await _on_disk(self._folder(name).write, self._record(name).model_copy(update=changes))

    def _supervisor(self, name: str | None) -> Supervisor:
        if name not in self._supervisors:
            self._supervisors[name] = self._new_supervisor(name, 0 if name is None else self._record(name).created)
        return self._supervisors[name]

    async def _wait_supervisor(self, name: str | None) -> Supervisor:
        async def find() -> Supervisor:
            return self._supervisor(name)

        return self._supervisors.get(name) or await self._outwait(find)

    def _new_supervisor(self, name: str | None, rank: float) -> Supervisor:
        return Supervisor(self._context, name, self._folder(name), partial(self._launches, name), rank)

    def _view(self, name: str | None) -> View:
        from .view import View

        record = None if name is None else self._record(name)
        if record is not None and self._isolation and not record.isolated:
            raise SandboxError(
                f"the Sandbox {name} was made with --no-isolation, and works only under it. Pass that again, "
                "or cancel the run."
            )
        return View(self._state, self._instance, self._context.config(), self._folder(name), record)

    async def _launches(self, name: str | None, service: Service) -> dict[str, Launch]:
        from .launches import Launcher

        self._launcher = self._launcher or Launcher(self._context.signing_key, self._agent_socket)
        return await trio.to_thread.run_sync(self._launcher.launches, self._view(name), service)

    def _watch(self) -> None:
        if not self._watching:
            self._watching = True
            self._context.nursery.start_soon(self._look_after, name="sandbox upkeep")

    async def _look_after(self) -> None:
        """Notice deletions and reap, for as long as there is any Sandbox."""
        restored_at = trio.current_time() + _RESTORE_GRACE
        sweep_at = min(restored_at, trio.current_time() + self._keep_for())
        while self._supervisors.keys() - {None} or self._has_folders():
            await trio.sleep(_LOOK_EVERY)
            try:
                if self._context.shortages.has_moved():
                    await self._outwait(trio.lowlevel.checkpoint)
                await self._close_deleted()
                while self._released:
                    await self._note_lease(self._released.pop())
                if trio.current_time() >= restored_at:
                    self._inherited.clear()
                if trio.current_time() >= sweep_at:
                    sweep_at = trio.current_time() + min(_SWEEP_EVERY, self._keep_for())
                    await self._sweep()
            except (SandboxError, OSError, RuntimeError) as error:
                _logger.warning("Sandboxes were not swept: %s", error)
        self._watching = False

    def _has_folders(self) -> bool:
        try:
            return any(self._state.glob("sandboxes/*"))
        except OSError:
            return True

    async def _close_deleted(self) -> None:
        supervisors = {name: supervisor for name, supervisor in self._supervisors.items() if name is not None}
        for name in await _on_disk(upkeep.missing, self._state, supervisors):
            if self._supervisors.get(name) is supervisors[name] and not self._context.shortages.has_moved():
                await self.delete(name)

    async def _note_lease(self, name: str) -> None:
        """Make the record say whether anybody holds the Sandbox."""
        with contextlib.suppress(SandboxGone):
            leased = name in self._leases
            if leased != (self._record(name).unleased_since is None):
                await self._update(name, unleased_since=None if leased else time.time())

    async def _sweep(self) -> None:
        await _on_disk(upkeep.remove_rubbish, self._state)
        for _, record in await _on_disk(all_records, self._state):
            if not self._is_spoken_for(record.spec.name):
                await self._note_lease(record.spec.name)
        for folder in await _on_disk(upkeep.expired, self._state, self._keep_for()):
            if not self._is_spoken_for(name := folder.path.name):
                _logger.info("deleting the Sandbox %s, which no run holds any more", name)
                await self.delete(name)

    def _is_spoken_for(self, name: str) -> bool:
        return name in self._leases or name in self._inherited

    def _keep_for(self) -> float:
        return seconds(self._context.config().sandbox.keep_for)


async def _on_disk(work: Callable[[*Ts], T], *arguments: *Ts) -> T:
    try:
        return await trio.to_thread.run_sync(work, *arguments)
    except OSError as error:
        raise SandboxError(f"cannot write the Sandbox's folder: {error}") from None
