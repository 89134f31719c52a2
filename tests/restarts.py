"""An embedded Orchestrator that is cut off with no grace, as a kill would."""

from contextlib import asynccontextmanager

import trio

from jr2_trio import open_orchestrator


@asynccontextmanager
async def until_killed(machines, folder, **options):
    """Leaving the block is the kill. Opening it again on the same folder is the restart."""
    named = {machine.id: machine for machine in (machines if isinstance(machines, list) else [machines])}
    with trio.CancelScope() as life:
        async with open_orchestrator(named, store=folder / "runs.db", **options) as jr2:
            yield jr2
            life.cancel()
