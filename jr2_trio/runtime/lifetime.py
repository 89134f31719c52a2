"""Opening an Orchestrator, and closing it so that every run is parked and nothing in hand is lost."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal

import trio

from jr2_trio.sandbox.port import Sandboxes
from jr2_trio.store.database import open_store

from .checkpoints import Checkpoints
from .clock import WALL_CLOCK, Clock
from .host import Probe
from .orchestrator import Orchestrator
from .watchdog import watching_the_loop
from .workflows import Catalog


@asynccontextmanager
async def open_runtime(
    store: str | os.PathLike[str],
    catalog: Catalog,
    open_sandboxes: Callable[[], AbstractAsyncContextManager[Sandboxes]],
    *,
    state: Path,
    triggers: Sequence[Callable[..., Awaitable[object]]] = (),
    deps: Sequence[object] = (),
    swaps: Mapping[str, Callable[..., Any]] | None = None,
    on_drift: Literal["raise", "hold"] = "hold",
    clock: Clock = WALL_CLOCK,
    probe: Probe | None = None,
) -> AsyncIterator[Orchestrator]:
    """Lock the store, then open the Sandboxes, then restore. Leaving drains; cancelling from outside does not.

    The git objects of checkpoints go in the folder `state`.
    Each of `triggers` is then started with the Orchestrator, as by `Nursery.start`, and cancelled after the drain.
    An exception from the block comes out as itself, not in a group.
    """
    raised: Exception | None = None
    with (
        open_store(Path(store), inline=clock.is_virtual) as opened,
        nullcontext() if clock.is_virtual else watching_the_loop(),
    ):
        async with open_sandboxes() as sandboxes, trio.open_nursery() as writing:
            writing.start_soon(opened.keep_writing, name="jr2 store")
            async with trio.open_nursery() as nursery:
                work = Checkpoints(sandboxes, state)
                orchestrator = Orchestrator(opened, catalog, sandboxes, work, nursery, clock, deps, swaps or {}, probe)
                try:
                    try:
                        await orchestrator.open(raise_on_drift=on_drift == "raise")
                        for trigger in triggers:
                            await nursery.start(trigger, orchestrator)
                        yield orchestrator
                    except Exception as error:
                        raised = error
                    await orchestrator.drain()
                finally:
                    orchestrator.close()
                nursery.cancel_scope.cancel()
            writing.cancel_scope.cancel()
    if raised is not None:
        raise raised
