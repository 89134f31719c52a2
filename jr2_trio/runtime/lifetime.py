"""Opening an Orchestrator, and closing it so that every run is parked and nothing in hand is lost."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import trio

from jr2_trio.actors.host import Services
from jr2_trio.store import reads
from jr2_trio.store.database import open_store

from .clock import Clock
from .home import Home, Probe
from .housekeeping import keep_house, sweep
from .orchestrator import Orchestrator
from .restoring import restore
from .run import Run
from .schedules import Scheduler
from .watchdog import watching_the_loop
from .workflows import Catalog

if TYPE_CHECKING:
    from jr2_trio.sandbox.port import Sandboxes

GRACE_SECONDS = 20
_DUTY_GRACE_SECONDS = 5


@asynccontextmanager
async def open_runtime(
    store: str | os.PathLike[str],
    catalog: Catalog,
    open_sandboxes: Callable[[], AbstractAsyncContextManager[Sandboxes]],
    *,
    deps: Sequence[object] = (),
    swaps: Mapping[str, Callable[..., Any]] | None = None,
    on_drift: Literal["raise", "hold"] = "hold",
    wall_clock: Callable[[], float] | None = None,
    probe: Probe | None = None,
) -> AsyncIterator[Orchestrator]:
    """Lock the store, then open the Sandboxes, then restore. Leaving drains; cancelling from outside does not.

    An exception from the block comes out as itself, not in a group.
    """
    clock = Clock(wall_clock)
    raised: Exception | None = None
    with (
        open_store(Path(store), inline=clock.is_virtual) as opened,
        nullcontext() if clock.is_virtual else watching_the_loop(),
    ):
        async with open_sandboxes() as sandboxes, trio.open_nursery() as writing:
            writing.start_soon(opened.writer.run, name="jr2 store")
            async with trio.open_nursery() as nursery:
                home = Home(opened, catalog, clock, nursery, probe)
                orchestrator = Orchestrator(home)
                home.services = Services(clock.now, catalog.config, sandboxes, orchestrator, deps, swaps or {})
                try:
                    unfinished, queued = await opened.read(reads.unfinished), await opened.read(reads.queued)
                    orchestrator.restored = restore(home, unfinished, raise_on_drift=on_drift == "raise")
                    stalled = [stored for stored in unfinished if stored.row.id in home.stalled]
                    home.queue.restore(stalled, queued)
                    del unfinished, stalled, queued
                    await _start_upkeep(orchestrator, nursery)
                    yield orchestrator
                except Exception as error:
                    raised = error
                except BaseException:
                    home.feeds.close()
                    raise
                finally:
                    home.stopping = True
                    home.queue.close()
                try:
                    await _drain(home)
                    await home.telemetry.flush()
                finally:
                    home.feeds.close()
                nursery.cancel_scope.cancel()
            writing.cancel_scope.cancel()
    if raised is not None:
        raise raised


async def _start_upkeep(orchestrator: Orchestrator, nursery: trio.Nursery) -> None:
    home = orchestrator.home

    def rearm() -> None:
        for run in home.runs.values():
            run.tasks.rearm()

    if home.clock.can_jump:
        nursery.start_soon(home.clock.watch, rearm, name="jr2 clock")
    if home.clock.is_virtual:  # a virtual clock would leap from one round to the next for ever
        await sweep(home)
    else:
        nursery.start_soon(keep_house, home, name="jr2 housekeeping")
    scheduler = Scheduler(orchestrator)
    await scheduler.restore()
    nursery.start_soon(scheduler.run, name="jr2 schedules")


async def _drain(home: Home) -> None:
    """Give the `@effect`s that are being called time to end, and save all that is in hand."""
    with trio.move_on_after(GRACE_SECONDS):
        await trio.lowlevel.checkpoint()  # a run that was hosted a moment ago has yet to look at its mail
        await _while(home, lambda run: run.tasks.is_calling)
    with trio.move_on_after(_DUTY_GRACE_SECONDS):  # the rest are done at the next start
        await _while(home, lambda run: bool(run.duties))


async def _while(home: Home, is_working: Callable[[Run], bool]) -> None:
    while home.store.writer.failure is None and (home.busy or any(map(is_working, home.runs.values()))):
        await home.wait_rested()
