"""The life of a `jr2 serve` process: boot, serve, and drain on a signal."""

import gc
import os
import signal
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from pathlib import Path

import trio

from jr2_trio.authoring.config import Config
from jr2_trio.publishing.publisher import Publisher, open_published
from jr2_trio.runtime.orchestrator import Orchestrator
from jr2_trio.sandbox.port import Sandboxes
from jr2_trio.sandbox.tokens import sandbox_of
from jr2_trio.server.calls import ServerContext
from jr2_trio.server.capacity import allow_open_files
from jr2_trio.server.connections import serve
from jr2_trio.server.keys import checked_token, minted, signing_key
from jr2_trio.server.listening import url_of
from jr2_trio.server.local_back_end import LocalBackEnd
from jr2_trio.server.table import SERVED
from jr2_trio.server.tokens import Tokens
from jr2_trio.wire.errors import Jr2Error

from .address import Address, record_address
from .reload import publish_changes
from .terminal import say


class Service:
    """`root` is the Instance's folder. In a pod there is none, and the Sandboxes are the cluster's."""

    def __init__(self, listener: socket.socket, root: Path | None, state: Path, *, isolation: bool) -> None:
        self._listener = listener
        self._url = url_of(listener)
        self._root = root
        self._state = state
        self._isolation = isolation
        self._local: LocalBackEnd | None = None
        self._is_serving = False
        self._asked_to_stop, self._drained = trio.Event(), trio.Event()

    async def run(self, *, reload: bool) -> None:
        tokens = self._tokens()
        allow_open_files()
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async with trio.open_nursery() as process:
                process.start_soon(self._obey, signals, process.cancel_scope)
                # The server outlasts the runtime, so that a request during the drain is told to ask again.
                async with trio.open_nursery() as http:
                    await self._host(tokens, http, reload=reload)
                    self._drained.set()
                process.cancel_scope.cancel()

    async def _host(self, tokens: Tokens, http: trio.Nursery, *, reload: bool) -> None:
        # What a boot makes is there to stay, so the collector is kept from walking it, both now and later.
        gc.disable()
        runtime = open_published(self._state, self._open_sandboxes, instance=self._root)
        async with runtime as (orchestrator, publisher), trio.open_nursery() as serving:
            if self._local is not None:
                self._local.attach(orchestrator)
            context = ServerContext(orchestrator, tokens, publisher, os.environ.get("JR2_IMAGE_HASH"))
            await http.start(partial(serve, context, SERVED, self._listener, until=self._drained.wait))
            serving.start_soon(self._end_boot, orchestrator)
            if reload and self._root:
                serving.start_soon(publish_changes, self._root, publisher)
            address = Address(self._url, tokens.instance or "", str(self._state))
            self._announce(orchestrator, publisher)
            self._is_serving = True
            with record_address(self._root, address) if self._root else nullcontext():
                await self._asked_to_stop.wait()
            serving.cancel_scope.cancel()
            orchestrator.close_feeds()

    async def _end_boot(self, orchestrator: Orchestrator) -> None:
        if not orchestrator.is_restored:
            await orchestrator.wait_restored()
            say(f"Every run is restored: {orchestrator.census().live.total()} live")
        gc.freeze()
        gc.enable()

    async def _obey(self, signals: AsyncIterator[int], process: trio.CancelScope) -> None:
        await anext(signals)
        if self._is_serving:
            say("stopping: runs are being parked. Ctrl-C again stops at once.")
            self._asked_to_stop.set()
            await anext(signals)
            # An @effect may shield its clean-up for as long as it likes, and a kill loses nothing.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            say("stopping now. If an @effect's clean-up holds that up, Ctrl-C again kills the process.")
        process.cancel()

    def _open_sandboxes(self, config: Callable[[], Config]) -> AbstractAsyncContextManager[Sandboxes]:
        if self._root is None:
            from jr2_trio.cluster.backend.sandboxes import open_cluster_backend

            return open_cluster_backend()
        self._local = LocalBackEnd(self._state, config, instance=self._root, isolation=self._isolation)
        return self._local.open()

    def _tokens(self) -> Tokens:
        instance = self._token("JR2_INSTANCE_TOKEN", "instance-token")
        publish = self._token("JR2_PUBLISH_TOKEN", "publish-token")
        if instance == publish:
            raise Jr2Error("JR2_INSTANCE_TOKEN and JR2_PUBLISH_TOKEN must differ: only the second may publish")
        if self._root is None:
            from jr2_trio.cluster.backend import sandboxes

            key = sandboxes.signing_key()
        else:
            key = signing_key(self._state)
        return Tokens(instance, publish, partial(sandbox_of, key))

    def _token(self, variable: str, file: str) -> str:
        given = os.environ.get(variable)
        return checked_token(given, variable) if given else minted(self._state / file)

    def _announce(self, orchestrator: Orchestrator, publisher: Publisher) -> None:
        if assembly := publisher.assembly:
            for warning in assembly.checked.warnings:
                say(f"warning: {warning}")
            workflows = ", ".join(orchestrator.workflows) or "none yet; add a file to workflows/"
            say(f"Assembly {assembly.record.hash}. Workflows: {workflows}")
        else:
            say("no Assembly yet; `jr2 up` publishes one")
        restored = orchestrator.restored
        counts = {
            "restored": restored.live,
            "queued": orchestrator.census().queued.total(),
            "drifted": len(restored.drifted),
            "not running": len(restored.stalled),
        }
        if any(counts.values()):
            say("Runs: " + ", ".join(f"{count} {what}" for what, count in counts.items() if count))
        if not orchestrator.is_restored:
            say("More runs are parked. Each is restored when it is asked for, or else in the next moments.")
        say(f"serving on {self._url}")
