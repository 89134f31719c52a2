"""An Orchestrator inside the user's own Trio program."""

from __future__ import annotations

import logging
import os
import re
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import trio

from jr2_trio.assembly.check import check_workflows
from jr2_trio.authoring.config import Config
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.authoring.machines.machine import Machine
from jr2_trio.authoring.slots import EffectSlot
from jr2_trio.handles import Jr2, Run
from jr2_trio.publishing.chart_workflows import workflow_for
from jr2_trio.runtime.clock import VIRTUAL_CLOCK, WALL_CLOCK, Clock
from jr2_trio.runtime.lifetime import open_runtime
from jr2_trio.runtime.workflows import FixedCatalog
from jr2_trio.server.keys import checked_token
from jr2_trio.server.listening import listen_tcp, url_of
from jr2_trio.server.local_back_end import LocalBackEnd
from jr2_trio.server.tokens import Tokens
from jr2_trio.statechart.chart import Chart
from jr2_trio.triggers.notices import send_notices
from jr2_trio.triggers.schedules import run_schedules
from jr2_trio.wire.errors import Jr2Error, LoadError
from jr2_trio.wire.runs import RunStatus

if TYPE_CHECKING:
    from jr2_trio.runtime.host import Probe
    from jr2_trio.runtime.orchestrator import Orchestrator

log = logging.getLogger("jr2.load")

Workflows = Mapping[str, Machine[Any, Any, Any]]
StandIns = Mapping[EffectSlot[Any, Any], Callable[..., Any]]


class _EmbeddedRun(Run):
    def __init__(self, orchestrator: Orchestrator, run_id: str) -> None:
        super().__init__(orchestrator, run_id, may_return=False)
        self._orchestrator = orchestrator

    async def wait(self) -> RunStatus:
        # Without a feed, no status is built for the steps on the way.
        return await self._orchestrator.wait_ended(self.id)


class Embedded(Jr2):
    """An Orchestrator in this process."""

    def __init__(self, orchestrator: Orchestrator) -> None:
        super().__init__(orchestrator, may_return=False)
        self._orchestrator = orchestrator
        self._closed = trio.Event()

    def run(self, run_id: str) -> Run:
        return _EmbeddedRun(self._orchestrator, run_id)

    async def serve(
        self,
        *,
        token: str,
        host: str = "127.0.0.1",
        port: int = 4000,
        task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED,
    ) -> None:
        """Serve the HTTP API, with `token` as the Instance token, until cancelled or until jr2 closes.

        `await nursery.start(...)` returns the URL, which says what port 0 became.
        """
        from jr2_trio.server.calls import ServerContext
        from jr2_trio.server.connections import serve
        from jr2_trio.server.table import SERVED

        context = ServerContext(self._orchestrator, Tokens(instance=checked_token(token, "token")))
        with listen_tcp(host, port) as listener:
            task_status.started(url_of(listener))
            await serve(context, SERVED, listener, until=self._closed.wait)


def open_orchestrator(
    workflows: Workflows,
    *,
    store: str | os.PathLike[str],
    deps: Sequence[object] = (),
    effects: StandIns | None = None,
    config: Config | None = None,
    on_drift: Literal["raise", "hold"] = "raise",
    isolation: bool = True,
) -> AbstractAsyncContextManager[Embedded]:
    """Run these Machines, by Workflow name, on the SQLite file `store`, and restore the runs that it holds.

    A name has lower-case letters, digits and `-`. The Machines get the load checks of `jr2 check`. One Orchestrator at
    a time may hold a store, and its Sandboxes are in `<store>.state/`. No `.env` is read for `config`.

    `deps` are what `current_effect().dep` finds by class. `effects` swaps Effects for functions, in tests. If stored
    runs no longer fit their Machines, opening lists them in an error and writes nothing; with `on_drift="hold"` it
    marks them `drifted`. Without `isolation`, Workspaces run unconfined, as this user.

    Leaving the block parks the runs and cancels none. Running `@effect`s get 20 seconds to finish. Cancelling the block
    from outside skips that wait, and an Effect that was cut off is treated as after a crash. An exception from your
    block comes out as itself, not in a group.
    """
    return open_embedded(
        workflows, store=store, deps=deps, effects=effects, config=config, on_drift=on_drift, isolation=isolation
    )


@asynccontextmanager
async def open_embedded(
    workflows: Workflows,
    *,
    store: str | os.PathLike[str],
    deps: Sequence[object] = (),
    effects: StandIns | None = None,
    config: Config | None = None,
    on_drift: Literal["raise", "hold"] = "raise",
    isolation: bool = True,
    wall_clock: Callable[[], float] | None = None,
    probe: Probe | None = None,
) -> AsyncIterator[Embedded]:
    """`open_orchestrator`, with the hooks that jr2's own test tools need."""
    if not trio.lowlevel.in_trio_task():
        raise Jr2Error(
            "open_orchestrator needs Trio, and this program runs another event loop. Start the Orchestrator with "
            "`jr2 serve`, and reach it with connect(url, token), which works under asyncio too."
        )
    if on_drift not in ("raise", "hold"):
        raise LoadError(f'on_drift is "raise" or "hold"; got {on_drift!r}.')
    if os.fspath(store) in ("", ":memory:"):
        raise LoadError("store is the path of a file. In a test, use one under pytest's tmp_path.")
    settings = config or Config(name="embedded")
    charts = _compiled(workflows)
    for warning in check_workflows(charts, settings):
        log.warning("%s", warning)
    if not isolation:
        log.warning("isolation is off: Agents and their commands can read and change all that this user can.")
    catalog = FixedCatalog({name: workflow_for(name, chart) for name, chart in charts.items()}, lambda: settings)
    state = Path(f"{os.fspath(store)}.state")
    back_end = LocalBackEnd(state, catalog.config, isolation=isolation)
    swaps = _swaps(effects or {})
    async with open_runtime(
        store,
        catalog,
        back_end.open,
        state=state,
        triggers=[run_schedules, send_notices],
        deps=deps,
        swaps=swaps,
        on_drift=on_drift,
        clock=_clock(wall_clock),
        probe=probe,
    ) as orchestrator:
        back_end.attach(orchestrator)
        embedded = Embedded(orchestrator)
        try:
            yield embedded
        finally:
            embedded._closed.set()


def _clock(wall: Callable[[], float] | None) -> Clock:
    """A user's test gives its virtual clock to Trio and not to jr2, so this is where that is noticed."""
    testing = sys.modules.get("trio.testing")  # importing it would import pytest
    is_virtual = testing is not None and isinstance(trio.lowlevel.current_clock(), testing.MockClock)
    if wall is not None:
        return Clock(wall, is_virtual)
    return VIRTUAL_CLOCK if is_virtual else WALL_CLOCK


def _compiled(workflows: Workflows) -> dict[str, Chart]:
    if not isinstance(workflows, Mapping):
        raise LoadError('give the Workflows by name, as in open_orchestrator({"approval": machine}, store=...).')
    for name, machine in workflows.items():
        if not isinstance(name, str) or not re.fullmatch(r"[a-z0-9][a-z0-9-]*", name):
            raise LoadError(f"{name!r} cannot name a Workflow. Use lower-case letters, digits and -.")
        if not isinstance(machine, Machine):
            raise LoadError(f"the Workflow {name} must be a Machine; got {machine!r}.")
    return {name: compiled(machine) for name, machine in workflows.items()}


def _swaps(effects: StandIns) -> dict[str, Callable[..., Any]]:
    for slot, stand_in in effects.items():
        if not isinstance(slot, EffectSlot) or not callable(stand_in):
            raise LoadError(f"effects maps an Effect to a function, as in {{charge: fake}}; got the key {slot!r}.")
    return {slot.name: stand_in for slot, stand_in in effects.items()}
