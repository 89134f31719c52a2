"""The Orchestrator's one watch, on its Sandboxes.

A wait first judges what is known now, so it misses no event. Only the API server's own answer says that a Sandbox is
gone; while that server is away, everything waits.
"""

import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from jr2_harness.protocol.backoff import pauses
from jr2_trio.cluster.errors import ApiError, ClusterUnreachable
from jr2_trio.cluster.kube.api import Kube
from jr2_trio.cluster.kube.kinds import SANDBOX
from jr2_trio.cluster.kube.mirror import Mirror
from jr2_trio.cluster.resources import SandboxResource

log = logging.getLogger("jr2.cluster")

T = TypeVar("T")

_PASSING = (401, 408, 409, 429)
_POLL = 0.5
"""For a Sandbox that the watch has not shown yet."""


async def patiently(request: Callable[[], Awaitable[T]]) -> T:
    """Repeat a request for as long as the API server is away or overloaded."""
    waits = pauses(0.25, 10)
    while True:
        try:
            return await request()
        except (ApiError, ClusterUnreachable) as error:
            if isinstance(error, ApiError) and error.status < 500 and error.status not in _PASSING:
                raise
            log.warning("trying again: %s", error)
        await trio.sleep(next(waits))


class SandboxWatch:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self._kube = kube
        self._namespace = namespace
        self._mirror = Mirror(kube, SANDBOX, SandboxResource, self._on_change, namespace=namespace)
        self._changed: dict[str, trio.Event] = {}
        self._expected: dict[str, tuple[str, int]] = {}
        self.run = self._mirror.run

    def expect(self, sandbox: SandboxResource) -> None:
        """This one now has the name and this spec, though the watch may still show an earlier state."""
        self._expected[sandbox.metadata.name] = sandbox.metadata.uid, sandbox.metadata.generation

    def forget(self, name: str) -> None:
        self._expected.pop(name, None)

    def known(self, name: str) -> SandboxResource | None:
        sandbox = self._mirror.items.get((self._namespace, name))
        if sandbox is None or name not in self._expected:
            return sandbox
        uid, generation = self._expected[name]
        return sandbox if sandbox.metadata.uid == uid and sandbox.metadata.generation >= generation else None

    def all(self) -> list[SandboxResource]:
        return list(self._mirror.items.values())

    async def latest(self, name: str) -> SandboxResource | None:
        """None if it is gone."""
        if sandbox := self.known(name):
            return sandbox
        found = await patiently(lambda: self._kube.get(SANDBOX, self._namespace, name))
        return SandboxResource.model_validate(found) if found else None

    async def wait_changed(self, seen: SandboxResource) -> None:
        """Return once `seen` may be out of date."""
        name = seen.metadata.name
        known = self.known(name)
        if known is not seen:
            await trio.sleep(0 if known else _POLL)
        else:
            await self._changed.setdefault(name, trio.Event()).wait()

    def _on_change(self, before: SandboxResource | None, after: SandboxResource | None) -> None:
        sandbox = after or before
        if sandbox and sandbox.metadata.name in self._changed:
            self._changed.pop(sandbox.metadata.name).set()
