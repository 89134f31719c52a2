"""The programs of one Sandbox, or the Instance's own: started on demand, and ended when idle.

A supervisor is in use while any caller is inside `used`. Its programs start and stop under one lock. A program is
stopped for idleness or for new settings only if it says that it has no work, since work that an earlier
Orchestrator began may have no caller yet.
"""

import contextlib
import hmac
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import trio

from jr2_trio.authoring.config import Config
from jr2_trio.authoring.durations import seconds
from jr2_trio.sandbox.port import SandboxError, SandboxGone, Wait
from jr2_trio.wire.errors import LoadError

from .folders import Folder
from .programs import KilledAtStart, Launch, Program
from .seats import Seats
from .shortages import Shortages

Service = Literal["harness", "effector"]
_SERVED_BY = {"harness": ("harness", "custodian"), "effector": ("effector",)}
_SOCKETS = {
    "harness": "run/harness.sock",
    "custodian": "run/control.sock",
    "effector": "effector/effector.sock",
}
_BETWEEN_STATES = 1.0
"""A Sandbox that goes from one Turn or Effect to the next keeps its seat, even while others wait."""
_HEALTH_LIMIT = 10
_RESTARTS = 3


def programs_of(folder: Folder) -> dict[str, Program]:
    return {name: Program(folder / f"programs/{name}", folder / socket) for name, socket in _SOCKETS.items()}


@dataclass(frozen=True, slots=True)
class SupervisorContext:
    """What every supervisor of one Orchestrator shares."""

    config: Callable[[], Config]
    signing_key: bytes
    nursery: trio.Nursery
    seats: Seats
    shortages: Shortages


class Supervisor:
    """`name` is None for the Instance's programs, which take no seat. `rank` is its place in any line."""

    def __init__(
        self,
        context: SupervisorContext,
        name: str | None,
        folder: Folder,
        launches: Callable[[Service], Awaitable[Mapping[str, Launch]]],
        rank: float = 0,
    ) -> None:
        self._context = context
        self._name = name
        self._folder = folder
        self._launches = launches
        self._rank = rank
        self.programs = programs_of(folder)
        self.changed = trio.Event()
        """Set, and replaced, when it starts or stops waiting, and when it is closed."""
        self._lock = trio.Lock()
        self._users = 0
        self._started: set[Service] = set()
        """Those whose last start was seen through."""
        self._idle = trio.CancelScope()
        self.closed = False
        self.shortage: Wait | None = None
        """What the machine lacks to start its programs."""

    def adopt(self) -> None:
        """Take over what an earlier Orchestrator left running."""
        if sum(program.hold() for program in self.programs.values()):
            if self._name is not None:
                self._context.seats.keep(self._name)
            self._rest_later()

    @contextlib.asynccontextmanager
    async def used(
        self, on_wait: Callable[[], Awaitable[None]] | None = None, *, seated: bool = True
    ) -> AsyncIterator[None]:
        self._idle.cancel()
        self._users += 1
        try:
            async with self._lock:
                pass  # Programs that are being stopped are stopped first.
            if seated and self._name is not None and not self.closed:
                await self._wait_seat(self._name, on_wait)
            self._check_open()
            yield
        finally:
            self._users -= 1
            if not self._users and not self.closed:
                if self.shortage is not None:
                    await self.note_shortage(None)
                if self._name is not None and self._context.seats.is_waiting(self._name):
                    self._context.seats.leave(self._name)
                    self._announce()
                self._rest_later()

    async def _wait_seat(self, name: str, on_wait: Callable[[], Awaitable[None]] | None) -> None:
        if not self._context.seats.ask(name, self._rank):
            self._announce()
            if on_wait is not None:
                await on_wait()
            await self._context.seats.wait_called(name)
            self._announce()

    async def note_shortage(self, wait: Wait | None) -> None:
        self.shortage = wait
        self._announce()

    def is_running(self, service: Service) -> bool:
        return all(self.programs[name].is_running() for name in _SERVED_BY[service])

    async def start(self, service: Service) -> None:
        """Return once the service answers. It has the current settings, unless it is busy under older."""
        async with self._lock:
            self._check_open()
            if self._users > 1 and service in self._started and self.is_running(service):
                return
            self._started.discard(service)
            try:
                launches = await self._launches(service)
                stamps = {name: self._stamp(launch) for name, launch in launches.items()}
                await self._stop_outdated(service, stamps)
                for _ in range(_RESTARTS):
                    with contextlib.suppress(KilledAtStart):
                        await self._start_missing(launches, stamps)
                        break
                else:
                    await self._start_missing(launches, stamps)
                self._started.add(service)
            except (LoadError, OSError, SandboxError) as error:
                self._check_open()
                raise SandboxError(str(error)) from None

    async def _start_missing(self, launches: Mapping[str, Launch], stamps: Mapping[str, str]) -> None:
        orphan_seconds = seconds(self._context.config().sandbox.idle_timeout)
        for name, launch in launches.items():
            self._check_open()
            if not self.programs[name].hold():
                await self.programs[name].start(launch, stamps[name], orphan_seconds)
        for name in launches:
            await self.programs[name].wait_listening()

    async def _stop_outdated(self, service: Service, stamps: Mapping[str, str]) -> None:
        running = [name for name in stamps if self.programs[name].is_running()]
        outdated = [name for name in running if self.programs[name].started_with() != stamps[name]]
        if outdated and self._users == 1 and not await self._is_busy(service):
            for name in outdated:
                await self.programs[name].stop()

    def _stamp(self, launch: Launch) -> str:
        text = repr((launch, launch.stdin)).encode(errors="surrogateescape")
        return hmac.new(self._context.signing_key, text, "sha256").hexdigest()

    async def close(self) -> None:
        """End the programs for good, and free the seat."""
        self.closed = True
        self._idle.cancel()
        self._announce()
        async with self._lock:
            await self._stop()

    async def let_go(self) -> None:
        """At shutdown: programs that have work go on alone, and the rest end."""
        try:
            for service, names in () if self._context.shortages.has_moved() else _SERVED_BY.items():
                if not await self._is_busy(service):
                    for name in names:
                        await self.programs[name].stop()
        except OSError:
            pass  # They end by themselves, as orphans.
        finally:
            for program in self.programs.values():
                program.let_go()

    def would_rest(self, idle_seconds: float) -> bool:
        is_wanted = idle_seconds >= _BETWEEN_STATES and self._context.seats.in_demand
        return is_wanted or idle_seconds >= seconds(self._context.config().sandbox.rest_after)

    def _rest_later(self) -> None:
        self._idle = trio.CancelScope()
        self._context.nursery.start_soon(self._rest, self._idle, name=f"idle {self._name or 'instance'}")

    async def _rest(self, scope: trio.CancelScope) -> None:
        settings = self._context.config().sandbox
        rest_after = seconds(settings.rest_after)
        with scope:
            with trio.move_on_after(rest_after):
                await trio.sleep(_BETWEEN_STATES)
                if self._name is None:
                    await trio.sleep_forever()
                await self._context.seats.wait_demand()
            await self._context.shortages.outwait(self._stop_when_idle)

    async def _stop_when_idle(self) -> None:
        settings = self._context.config().sandbox
        with trio.move_on_after(seconds(settings.idle_timeout)):
            while await self._is_busy("harness") or await self._is_busy("effector"):  # noqa: ASYNC110
                await trio.sleep(min(seconds(settings.rest_after), 5))
        async with self._lock:
            with trio.CancelScope(shield=True):
                await self._stop()

    async def _stop(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                for program in self.programs.values():
                    nursery.start_soon(program.stop)
        except* OSError as group:
            raise group.exceptions[0] from None
        if self._name is not None:
            self._context.seats.leave(self._name)

    async def _is_busy(self, service: str) -> bool:
        if not self.programs[service].is_running():
            return False
        import httpx

        from jr2_harness.serving.client import NEVER_SENT, client_for

        try:
            async with client_for(self.programs[service].address, timeout=_HEALTH_LIMIT) as client:
                return bool((await client.get("/healthz")).json().get("busy", True))
        except NEVER_SENT:
            return False
        except (httpx.TransportError, ValueError):
            return True

    def _check_open(self) -> None:
        if self.closed or (self._name is not None and not self._folder.exists()):
            raise SandboxGone(f"the Sandbox {self._name} was deleted")

    def _announce(self) -> None:
        self.changed.set()
        self.changed = trio.Event()
