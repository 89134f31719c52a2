"""The local Sandboxes of one Orchestrator, and the Unix socket on which their Custodians reach it."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from jr2_trio.sandbox.local import open_local_sandboxes
from jr2_trio.sandbox.tokens import sandbox_of

from .keys import signing_key
from .listening import listen_unix
from .tokens import Tokens

if TYPE_CHECKING:
    from jr2_trio.authoring.config import Config
    from jr2_trio.runtime.orchestrator import Orchestrator
    from jr2_trio.sandbox.port import Sandboxes


class LocalBackEnd:
    """Give `open` to `open_runtime`, which calls it once the store is locked; then `attach` the Orchestrator.

    The socket is served from the first Turn on, so a program that runs no Agent never imports the server.
    """

    def __init__(
        self, state: Path, config: Callable[[], Config], *, instance: Path | None = None, isolation: bool = True
    ) -> None:
        self._state = state.resolve()
        self._socket = self._state / "agents.sock"
        self._config = config
        self._instance = instance
        self._isolation = isolation
        self._attached, self._wanted, self._serving = trio.Event(), trio.Event(), trio.Event()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Sandboxes]:
        self._key = signing_key(self._state)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._serve_agents, name="jr2 Agent routes")
            async with open_local_sandboxes(
                self._state,
                self._config,
                self._key,
                agent_socket=self._socket,
                instance=self._instance,
                isolation=self._isolation,
                on_first_use=self._wait_serving,
            ) as sandboxes:
                yield sandboxes
            nursery.cancel_scope.cancel()

    def attach(self, orchestrator: Orchestrator) -> None:
        self._orchestrator = orchestrator
        self._attached.set()

    async def _wait_serving(self) -> None:
        self._wanted.set()
        await self._serving.wait()

    async def _serve_agents(self) -> None:
        await self._wanted.wait()
        await self._attached.wait()
        # In a thread, since this takes a third of a second and other runs must not wait for it.
        await trio.to_thread.run_sync(import_module, f"{__package__}.connections")
        from .agent_band import routes
        from .calls import ServerContext
        from .connections import serve

        with listen_unix(self._socket) as listener:
            self._serving.set()
            await serve(
                ServerContext(self._orchestrator, Tokens(sandbox_of=partial(sandbox_of, self._key))), routes, listener
            )
