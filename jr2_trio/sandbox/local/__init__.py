"""The local back end: each Sandbox is a folder, with processes under bubblewrap while it works."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import trio

from jr2_trio.authoring.config import Config
from jr2_trio.sandbox.port import Sandboxes

from .sandboxes import LocalSandboxes
from .seats import Seats
from .shortages import Shortages
from .supervisor import SupervisorContext

_LETTING_GO = 10


@contextlib.asynccontextmanager
async def open_local_sandboxes(
    state: Path,
    config: Callable[[], Config],
    signing_key: bytes,
    *,
    agent_socket: Path,
    instance: Path | None = None,
    isolation: bool = True,
    on_first_use: Callable[[], Awaitable[None]] | None = None,
) -> AsyncIterator[Sandboxes]:
    """Nothing is written, started or polled until a Sandbox or one of the Instance's programs is needed.

    The Orchestrator serves its Agent routes on `agent_socket`; `on_first_use` is awaited whenever a Harness
    is opened, so it may start serving only then. The Config's files are relative to `instance`, by default
    the working directory. On leaving, programs that have work go on alone, and the rest end.
    """
    state, instance, agent_socket = (path.resolve() for path in (state, instance or Path(), agent_socket))
    shortages = Shortages(state)
    try:
        async with trio.open_nursery() as nursery:
            seats = Seats(lambda: config().sandbox.working)
            context = SupervisorContext(config, signing_key, nursery, seats, shortages)
            sandboxes = LocalSandboxes(context, state, instance, agent_socket, isolation, on_first_use)
            try:
                await sandboxes.adopt()
                yield sandboxes
            finally:
                nursery.cancel_scope.cancel()
                with trio.move_on_after(_LETTING_GO, shield=True):
                    await sandboxes.let_go()
    except BaseExceptionGroup as group:
        # The caller's own exception comes back as it was raised.
        if len(group.exceptions) > 1:
            raise
        error = group.exceptions[0]
        raise error from error.__cause__
    finally:
        shortages.close()
