"""When a Sandbox has a pod: from when work needs one, until it has been idle for a while.

- A Sandbox is marked `resting` only after a whole checkpoint, with nothing done in it since. So nothing that only
  reads need ever wake it, and it can be deleted as it is.
- Work wakes it, and waits for its pod with no deadline while there is no room. The same wait carries work over an
  eviction.
- A Lease that lapses makes the operator stop the pod. Only the sweep here deletes a Sandbox that no run holds, so an
  Orchestrator that is away loses none.
- A run that stops and leaves its Sandbox behind, as on an error, takes no more checkpoints. So that Sandbox cannot be
  marked `resting`, and when it would have been, its Lease is given up.
"""

import logging
import math
import random
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NoReturn
from weakref import WeakValueDictionary

import trio

from jr2_harness.protocol.backoff import pauses
from jr2_trio.authoring.durations import seconds
from jr2_trio.cluster import names
from jr2_trio.cluster.backend import record, verdicts
from jr2_trio.cluster.backend.watch import SandboxWatch, patiently
from jr2_trio.cluster.errors import ApiError, ClusterError
from jr2_trio.cluster.kube.api import Kube
from jr2_trio.cluster.kube.kinds import SANDBOX, Object
from jr2_trio.cluster.kube.views import stamp, this_second
from jr2_trio.cluster.resources import Phase, SandboxResource
from jr2_trio.sandbox.port import SandboxError, SandboxGone

log = logging.getLogger("jr2.cluster")

CLONE_BUDGET = 25 * 60
"""Longer than a clone may take, so that git's own error is the one that is seen."""
_LEASE_SECONDS = 5 * 60
_LOOK_EVERY = 1.0
_BETWEEN_STATES = 2.0
"""A Sandbox that goes from one Turn or Effect to the next keeps its pod, even while others wait for room."""
_LONGEST_PAUSE = 5 * 60


@dataclass(slots=True, weakref_slot=True)
class _Use:
    callers: int = 0
    worked_at: float = field(default_factory=trio.current_time)
    changing: trio.Lock = field(default_factory=trio.Lock)
    """Held while the Sandbox is being marked as resting."""


class Lifetimes:
    def __init__(self, kube: Kube, namespace: str, watch: SandboxWatch) -> None:
        self._kube = kube
        self._namespace = namespace
        self._watch = watch
        self._uses: WeakValueDictionary[str, _Use] = WeakValueDictionary()
        self._leases = Counter[str]()
        self._left_behind: dict[str, _Use] = {}

    @asynccontextmanager
    async def used(self, name: str, *, works: bool) -> AsyncIterator[None]:
        """It does not begin to rest inside this block. Only a caller that `works` makes it less idle."""
        use = self._uses.setdefault(name, _Use())
        use.callers += 1
        try:
            async with use.changing:
                pass
            yield
        finally:
            use.callers -= 1
            if works:
                use.worked_at = trio.current_time()

    async def wait_started(self, name: str, budget: float) -> SandboxResource:
        """Wake it if need be. Each pod has `budget` seconds from when it has a node. Raises `SandboxError`."""
        pod, began = None, math.inf
        while True:
            sandbox = verdicts.alive(name, await self._watch.latest(name))
            status = sandbox.status
            if sandbox.spec.resting or (status.phase is Phase.RESTING and not _is_leased(sandbox)):
                await self._change(name, record.waking())
                continue
            if status.has_started:
                return sandbox
            verdicts.check_admitted(status)
            if failure := verdicts.start_failure(status):
                raise SandboxError(f"the Sandbox {name} cannot start: {failure}")
            if not status.condition("Scheduled").holds:
                pod, began = None, math.inf
            elif status.pod_uid != pod:
                pod, began = status.pod_uid, trio.current_time()
            if status.condition("Ready").reason in ("RepoMissing", "RepoPending"):
                budget = max(budget, CLONE_BUDGET)
            with trio.move_on_at(began + budget) as waiting:
                await self._watch.wait_changed(sandbox)
            if waiting.cancelled_caught:
                raise SandboxError(
                    f"the Sandbox {name} is not ready after {budget:g} s: {verdicts.holdup(status)}. "
                    "If its images are slow to pull, raise Cluster(start_timeout=)."
                )

    def would_rest(self, name: str, idle_seconds: float) -> bool:
        sandbox = self._watch.known(name)
        if sandbox is None or sandbox.spec.rest_after is None:
            return False
        is_wanted = idle_seconds >= _BETWEEN_STATES and any(verdicts.wait_of(each.status) for each in self._watch.all())
        return is_wanted or idle_seconds >= seconds(sandbox.spec.rest_after)

    async def hold_lease(self, name: str, may_rest: Callable[[float], Awaitable[bool]]) -> NoReturn:
        """`may_rest` is given how long it has been idle, and takes the checkpoint."""
        self._leases[name] += 1
        use = self._uses.setdefault(name, _Use())
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._renew, name, name="renew the Lease")
                await self._rest_when_idle(name, may_rest)
        finally:
            self._leases -= Counter([name])
            self._left_behind[name], use.worked_at = use, trio.current_time()
        raise AssertionError("a Lease is held until it is cancelled")

    async def _renew(self, name: str) -> None:
        while True:
            pause = 5.0  # until the Sandbox exists, or the renewal succeeds
            if sandbox := self._watch.known(name):
                with suppress(ClusterError):
                    annotations = record.renewal() | {names.UNLEASED: None}
                    await self._kube.patch(SANDBOX, self._namespace, name, {"metadata": {"annotations": annotations}})
                    pause = _LEASE_SECONDS
                pause = min(pause, seconds(sandbox.spec.idle_timeout or "1d") / 3)
            await trio.sleep(pause * random.uniform(0.8, 1.2))

    async def _rest_when_idle(self, name: str, may_rest: Callable[[float], Awaitable[bool]]) -> None:
        use, retries = self._uses.setdefault(name, _Use()), pauses(_LOOK_EVERY, _LONGEST_PAUSE)
        while True:
            await trio.sleep(_LOOK_EVERY)
            sandbox, worked_at = self._watch.known(name), use.worked_at
            idle = trio.current_time() - worked_at
            if sandbox is not None and sandbox.spec.resting:
                await self._watch.wait_changed(sandbox)
            elif use.callers or not _is_unattended(sandbox) or not self.would_rest(name, idle):
                retries = pauses(_LOOK_EVERY, _LONGEST_PAUSE)
            else:
                with suppress(SandboxError, ClusterError):
                    if await may_rest(idle):
                        await self._mark_resting(name, use, worked_at)
                        continue
                await trio.sleep(next(retries))

    async def _mark_resting(self, name: str, use: _Use, worked_at: float) -> None:
        """Unless it has been used since `worked_at`. The version guards against a visit that has just begun."""
        async with use.changing:
            sandbox = self._watch.known(name)
            if sandbox and _is_unattended(sandbox) and not use.callers and use.worked_at == worked_at:
                version = {"resourceVersion": sandbox.metadata.resource_version}
                changes = {"metadata": version, "spec": {"resting": True}}
                try:
                    self._expect(await self._kube.patch(SANDBOX, self._namespace, name, changes))
                except ClusterError:  # It may have been written all the same, and callers must know.
                    await self._change(name, record.waking())

    async def give_up_idle_leases(self, is_busy: Callable[[SandboxResource], Awaitable[bool]]) -> NoReturn:
        """Those of the Sandboxes that runs have left behind, whose pods would keep their room for a whole term."""
        while True:
            await trio.sleep(_LOOK_EVERY)
            if not self._left_behind:
                continue
            unheld = {each.metadata.name for each in self._watch.all()} - set(self._leases)
            self._left_behind = {name: use for name, use in self._left_behind.items() if name in unheld}
            for name, use in list(self._left_behind.items()):
                if (sandbox := self._watch.known(name)) is None or not self._is_needless(sandbox, use):
                    continue
                if not (sandbox.status.has_started and await is_busy(sandbox)):
                    await self._give_up(sandbox, use)

    def _is_needless(self, sandbox: SandboxResource, use: _Use) -> bool:
        about = sandbox.metadata
        if sandbox.status.phase not in (Phase.PENDING, Phase.READY) or names.GIVEN_UP in about.annotations:
            return False
        is_wanted = about.name in self._leases or use.callers or _is_visited(sandbox)
        return not is_wanted and self.would_rest(about.name, trio.current_time() - use.worked_at)

    async def _give_up(self, sandbox: SandboxResource, use: _Use) -> None:
        """Unless it has just been used. The version guards against a renewal or a visit that has just begun."""
        about = sandbox.metadata
        changes = {"metadata": {"resourceVersion": about.resource_version, "annotations": {names.GIVEN_UP: "true"}}}
        if self._is_needless(sandbox, use):
            with suppress(ClusterError):
                await self._kube.patch(SANDBOX, self._namespace, about.name, changes)

    async def _change(self, name: str, changes: Object) -> None:
        try:
            self._expect(await patiently(lambda: self._kube.patch(SANDBOX, self._namespace, name, changes)))
        except ApiError as error:
            if error.status == 404:
                raise SandboxGone(f"the Sandbox {name} was deleted") from None
            raise SandboxError(str(error)) from None

    def _expect(self, written: Object) -> None:
        self._watch.expect(SandboxResource.model_validate(written))

    async def spare(self, name: str) -> None:
        await self._change(name, {"metadata": {"annotations": {names.SPARED: "true"}}})

    async def sweep(self, keep_for: float) -> None:
        """Delete the Sandboxes that no run has held for that many seconds, but for those that are spared."""
        for sandbox in self._watch.all():
            about = sandbox.metadata
            if about.name in self._leases or record.SPEC not in about.annotations or names.SPARED in about.annotations:
                continue
            if (since := about.moment(names.UNLEASED)) is None:
                annotations = {names.UNLEASED: stamp(this_second())}
                await self._kube.patch(SANDBOX, self._namespace, about.name, {"metadata": {"annotations": annotations}})
            elif _age(since) > keep_for:
                log.info("deleting the Sandbox %s, which no run holds any more", about.name)
                await self._kube.delete(SANDBOX, self._namespace, about.name, resourceVersion=about.resource_version)


def _is_unattended(sandbox: SandboxResource | None) -> bool:
    """Whether it is Ready with its Worktrees made, and `jr2 ssh` is not in it."""
    if (
        sandbox is None
        or sandbox.status.phase is not Phase.READY
        or record.ATTACHED not in sandbox.metadata.annotations
    ):
        return False
    return not _is_visited(sandbox)


def _is_visited(sandbox: SandboxResource) -> bool:
    visited = sandbox.metadata.moment(names.VISITED)
    return visited is not None and _age(visited) <= record.VISIT_SECONDS


def _is_leased(sandbox: SandboxResource) -> bool:
    """Whether its Lease has at least half its term to run."""
    if names.GIVEN_UP in sandbox.metadata.annotations:
        return False
    renewed = sandbox.metadata.moment(names.KEEPALIVE)
    return renewed is not None and _age(renewed) < max(seconds(sandbox.spec.idle_timeout or "1d") / 2, 2)


def _age(moment: datetime) -> float:
    return (datetime.now(UTC) - moment).total_seconds()
