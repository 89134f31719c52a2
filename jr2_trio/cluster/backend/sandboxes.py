"""The Sandbox port, over Sandbox resources."""

import logging
import math
import os
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NoReturn

import httpx
import trio

from jr2_harness.protocol.backoff import pauses
from jr2_harness.protocol.contents import ContentsAsk, LargeFile, Wanted
from jr2_harness.protocol.pod import RUNTIME
from jr2_harness.protocol.worktrees import CaptureVerb, WorkOrder
from jr2_harness.serving.calling import ProgramClient
from jr2_harness.serving.client import error_of, httpx_for
from jr2_trio.authoring.durations import seconds
from jr2_trio.cluster import names
from jr2_trio.cluster.backend import record, repos, verdicts
from jr2_trio.cluster.backend.composing import Composition
from jr2_trio.cluster.backend.lifetime import CLONE_BUDGET, Lifetimes
from jr2_trio.cluster.backend.watch import SandboxWatch, patiently
from jr2_trio.cluster.blueprint import Blueprint
from jr2_trio.cluster.errors import ApiError, ClusterError
from jr2_trio.cluster.images.map import ImageMap
from jr2_trio.cluster.kube.access import own_namespace, pod_access
from jr2_trio.cluster.kube.api import Kube, open_kube
from jr2_trio.cluster.kube.kinds import CONFIG_MAP, SANDBOX, SECRET, Object
from jr2_trio.cluster.kube.secrets import secret
from jr2_trio.cluster.kube.views import stamp
from jr2_trio.cluster.programs import PROXY
from jr2_trio.cluster.resources import Phase, SandboxResource
from jr2_trio.sandbox import attaching, tokens
from jr2_trio.sandbox.freshness import fetch_again
from jr2_trio.sandbox.port import (
    REPLACED,
    Attached,
    Binding,
    Connection,
    Exit,
    Loss,
    NotRunning,
    OnWait,
    SandboxError,
    Sandboxes,
    SandboxInfo,
    SandboxSpec,
    Sink,
    Wait,
)
from jr2_trio.wire.errors import LoadError, NotFound, Unavailable
from jr2_trio.wire.repos import FetchAnswer, Repos, Stale

log = logging.getLogger("jr2.cluster")

_ANSWER_BUDGET = 10 * 60
"""Longer than the kubelet's longest pause before it restarts a container, and than a volume takes to change nodes."""
_ATTACH_RETRY_BUDGET = 90
_CAPTURE_BUDGET = 5 * 60
_FETCH_BUDGET, _OPEN_ASKS = 75, 16
_QUOTA_PAUSE = 5
_SWEEP_EVERY = 600


class ClusterSandboxes:
    def __init__(self, kube: Kube, namespace: str, signing_key: bytes, nursery: trio.Nursery) -> None:
        self._kube = kube
        self._namespace = namespace
        self._key = signing_key
        self._nursery = nursery
        self._watch = SandboxWatch(kube, namespace)
        self._lifetimes = Lifetimes(kube, namespace, self._watch)
        self._binding = trio.CancelScope()
        self._asks = Counter[str]()
        self._wanted = Counter[tuple[str, str, Wanted]]()
        nursery.start_soon(self._watch.run, name="watch Sandboxes")
        nursery.start_soon(self._sweep, name="sweep Sandboxes")
        nursery.start_soon(self._lifetimes.give_up_idle_leases, self._has_work, name="give up idle Leases")

    async def place(self, spec: SandboxSpec, on_wait: OnWait) -> None:
        while True:
            try:
                await patiently(lambda: self._write(spec))
                break
            except (ClusterError, LoadError) as error:
                if not (isinstance(error, ApiError) and error.is_over_quota):
                    raise SandboxError(str(error)) from None
                await on_wait(Wait("quota", error.reason))
            await trio.sleep(_QUOTA_PAUSE)
        while not (sandbox := await self._alive(spec.name)).status.condition("Scheduled").holds:
            verdicts.check_admitted(sandbox.status)
            if wait := verdicts.wait_of(sandbox.status):
                await on_wait(wait)
            await self._watch.wait_changed(sandbox)

    async def _write(self, spec: SandboxSpec) -> None:
        """The Secret comes last, with the Sandbox as its owner, so that a crash cannot leave it behind."""
        kube, namespace = self._kube, self._namespace
        blueprint, images = await self._blueprint(), ImageMap.of(await self._config_map(names.IMAGE_MAP))
        composition = Composition(spec, blueprint, images)
        found = await kube.get(SANDBOX, namespace, spec.name)
        if found is None:
            # The name is new each time, since the Secret of an earlier Sandbox of this name may linger.
            settings = f"{spec.name}-{secrets.token_hex(4)}"
            metadata, body = record.metadata_of(spec, settings), composition.resource_spec(settings)
            for binding in spec.repos:
                await repos.note_attach(kube, namespace, binding, blueprint.config)
            found = await kube.ensure(SANDBOX, namespace, SANDBOX.new(spec.name, metadata=metadata, spec=body))
        sandbox = SandboxResource.model_validate(found)
        self._watch.expect(sandbox)
        owned = {"ownerReferences": sandbox.as_owner(SANDBOX)}
        values = composition.settings(namespace, self._key)
        try:
            await kube.create(SECRET, namespace, secret(sandbox.metadata.annotations[record.SETTINGS], values, owned))
        except ApiError as error:
            if not error.already_exists:
                raise

    async def provision(self, name: str) -> None:
        sandbox = await self._lifetimes.wait_started(name, await self._start_timeout())

        async def fetch(key: str) -> str | None:
            answer = await self._ask_cache(await self._find(name), key, ())
            return answer.stale if isinstance(answer, Stale) else None

        if sandbox.status.condition("ReposFresh").status == "False":  # It is set once, and says not which Repo failed.
            spec = record.spec_of(sandbox)
            for binding in spec.repos:
                await fetch_again(spec, binding, partial(fetch, binding.key))

    async def attach(self, spec: SandboxSpec) -> Attached:
        async def run(verb: str, request: object) -> bytes:
            for pause in pauses(0.25, 5, patience=_ATTACH_RETRY_BUDGET):
                try:
                    return await self._ask_worktrees(spec.name, verb, request)
                except httpx.TransportError as error:
                    cause = error
                await trio.sleep(pause)
            raise SandboxError(f"cannot attach: the Harness does not answer: {cause}")

        async def fetch(binding: Binding, wanted: Wanted) -> None:
            await self._ask_cache(await self._find(spec.name), binding.key, [wanted])

        upload_pack = [f"{RUNTIME}/bin/jr2-upload-pack"]
        attached = await attaching.attach(spec, run, fetch, upload_pack=upload_pack, custodian=PROXY)
        await patiently(lambda: self._annotate(spec.name, record.ATTACHED, attached.model_dump_json()))
        return attached

    async def attachment(self, name: str) -> tuple[SandboxSpec, Attached] | None:
        sandbox = await self._watch.latest(name)
        if sandbox is not None and record.attached_of(sandbox) is None:  # The watch may be behind the attach.
            found = await patiently(lambda: self._kube.get(SANDBOX, self._namespace, name))
            sandbox = SandboxResource.model_validate(found) if found else None
        if sandbox is None or verdicts.loss_of(sandbox) or (attached := record.attached_of(sandbox)) is None:
            return None
        return record.spec_of(sandbox), attached

    async def capture(
        self, name: str, verb: CaptureVerb, order: WorkOrder, ids: bytes, write: Sink, *, wake: bool = True
    ) -> None:
        content, is_begun = attaching.capture_input(order, ids), False
        for pause in pauses(0.25, 5, patience=_CAPTURE_BUDGET):
            try:
                async with (
                    self._open("Harness", name, works=verb == "restore", waits=wake) as harness,
                    harness.http.stream(
                        "POST", f"/worktrees/{verb}", content=content, timeout=_CAPTURE_BUDGET
                    ) as answer,
                ):
                    is_begun = True
                    if not answer.is_success:
                        await answer.aread()
                        raise SandboxError(f"the {verb} failed: {error_of(answer)}")
                    assert isinstance(answer.stream, httpx.AsyncByteStream)
                    async for piece in answer.stream:
                        await write(piece)
                    return
            except httpx.TransportError as error:
                cause = error
            if is_begun or verb == "restore":
                break
            await trio.sleep(pause)
        raise SandboxError(f"the Harness of {name} did not finish the {verb}: {cause}")

    def lacks_key(self, variable: str) -> bool:
        """The keys are mounted only in the Custodians."""
        return False

    def cache_of(self, key: str) -> Path | None:
        """The caches are on the nodes."""
        return None

    async def _ask_worktrees(self, name: str, verb: str, request: object) -> bytes:
        async with self.open_harness(name) as harness:
            answer = await harness.http.post(f"/worktrees/{verb}", json=request, timeout=CLONE_BUDGET)
        if not answer.is_success:
            raise SandboxError(f"the {verb} failed: {error_of(answer)}")
        return answer.content

    async def hold_lease(self, name: str, checkpoint: Callable[[], Awaitable[bool]]) -> NoReturn:
        async def may_rest(idle: float) -> bool:
            """Work that an earlier Orchestrator began may have no caller yet, but an outcome may also never be read."""
            sandbox = await self._alive(name)
            if idle < seconds(sandbox.spec.idle_timeout or "1d") and await self._has_work(sandbox):
                return False
            return await checkpoint()

        await self._lifetimes.hold_lease(name, may_rest)

    async def _has_work(self, sandbox: SandboxResource) -> bool:
        for program in ("Harness", "Effector") if record.spec_of(sandbox).effector else ("Harness",):
            if await _is_busy(httpx_for(self._client(program, sandbox.metadata.name))):
                return True
        return False

    async def _sweep(self) -> None:
        while True:
            await trio.sleep(_SWEEP_EVERY)
            try:
                await self._lifetimes.sweep(seconds((await self._blueprint()).config.sandbox.keep_for))
            except (ClusterError, SandboxError) as error:
                log.warning("Sandboxes were not swept: %s", error)

    async def wait_lost(self, name: str, on_wait: OnWait) -> Loss:
        while not (loss := verdicts.loss_of(sandbox := await self._watch.latest(name))):
            assert sandbox is not None
            await on_wait(verdicts.wait_of(sandbox.status))
            await self._watch.wait_changed(sandbox)
        return loss

    async def spare(self, name: str) -> None:
        await self._lifetimes.spare(name)

    async def delete(self, name: str) -> None:
        await patiently(lambda: self._kube.delete(SANDBOX, self._namespace, name))
        self._watch.forget(name)

    def open_harness(self, name: str | None, *, start: bool = True) -> AbstractAsyncContextManager[Connection]:
        return self._open_own("Harness", start) if name is None else self._open("Harness", name, works=start)

    def open_effector(self, name: str | None, *, start: bool = True) -> AbstractAsyncContextManager[Connection]:
        return self._open_own("Effector", start) if name is None else self._open("Effector", name, works=start)

    @asynccontextmanager
    async def _open_own(self, program: str, start: bool) -> AsyncIterator[Connection]:
        """The Instance's programs are always running, so there is nothing to start: only to wait for."""
        probe, waits = httpx_for(self._client(program, None)), pauses(0.1, 2, patience=_ANSWER_BUDGET)
        while not await _answers(probe):
            blueprint = await self._blueprint()
            if not (blueprint.instance_harness if program == "Harness" else blueprint.instance_effector):
                problem = f"the Instance has no {program}, since no current Workflow needs one"
                raise SandboxError(problem) if start else NotRunning(problem)
            if (pause := next(waits, None)) is None:
                raise SandboxError(f"the Instance's {program} has not answered for {_ANSWER_BUDGET} s")
            await trio.sleep(pause)
        with closing(self._client(program, None)) as client:
            yield Connection(client, key="" if program == "Harness" else tokens.effector_key(self._key, None))

    @asynccontextmanager
    async def _open(self, program: str, name: str, *, works: bool, waits: bool = True) -> AsyncIterator[Connection]:
        """Only a caller that `works` wakes a Sandbox that rests. Without `waits`, its pod must be there already."""
        probe = httpx_for(self._client(program, name))
        reached: str | None

        async def reach() -> str | None:
            """Gives the uid of the pod that answered."""
            sandbox = await self._alive(name)
            if program == "Effector" and not record.spec_of(sandbox).effector:
                problem = f"{name} has no Effector, since its Workflow needed none"
                raise SandboxError(problem) if works else NotRunning(problem)
            pod, retries = None, pauses()
            while True:
                if (sandbox.spec.resting and not works) or not (waits or sandbox.status.has_started):
                    raise NotRunning(f"the Sandbox {name} has no pod")
                if sandbox.spec.resting or not sandbox.status.has_started:
                    sandbox = await self._lifetimes.wait_started(name, max(await self._start_timeout(), _ANSWER_BUDGET))
                if await _answers(probe):
                    return sandbox.status.pod_uid
                if sandbox.status.pod_uid != pod:
                    pod, retries = sandbox.status.pod_uid, pauses(0.1, 2, patience=_ANSWER_BUDGET)
                if (pause := next(retries, None)) is None:
                    raise SandboxError(f"the {program} of {name} has not answered for {_ANSWER_BUDGET} s")
                await trio.sleep(pause)
                sandbox = await self._alive(name)

        async def follow_pod() -> None:
            """A request waits here while the pod is replaced. One that is ending is read for as long as it answers."""
            nonlocal reached
            status = (await self._alive(name)).status
            if status.phase is Phase.READY and status.pod_uid == reached:
                return
            if status.pod_uid not in (None, reached) or not await _answers(probe):
                reached = await reach()

        async with self._lifetimes.used(name, works=works):
            reached = await reach()
            key = "" if program == "Harness" else tokens.effector_key(self._key, name)
            with closing(self._client(program, name, follow_pod)) as client:
                yield Connection(client, key, partial(self._lifetimes.would_rest, name))

    def _client(
        self, program: str, name: str | None, prepare: Callable[[], Awaitable[None]] | None = None
    ) -> ProgramClient:
        if program == "Harness":
            address = f"http://{name or names.INSTANCE_HARNESS}.{self._namespace}.svc:{names.HARNESS_PORT}"
            return ProgramClient(address, token=tokens.harness_bearer(self._key, name), prepare=prepare)
        address = f"http://{name or names.INSTANCE_EFFECTOR}.{self._namespace}.svc:{names.EFFECTOR_PORT}"
        return ProgramClient(address, prepare=prepare)

    async def _start_timeout(self) -> float:
        return seconds((await self._blueprint()).config.cluster.start_timeout)

    async def harness_exit(self, name: str | None) -> Exit | None:
        sandbox = await self._watch.latest(name) if name else None
        last = sandbox.status.harness.last_terminated if sandbox and sandbox.status.harness else None
        if last is not None:
            return Exit(last.reason, last.exit_code)
        return REPLACED if sandbox and sandbox.spec.storage else None

    async def ask_fetch(self, name: str, identity: str, file: LargeFile | None = None) -> FetchAnswer:
        sandbox = await self._find(name)
        binding = next((repo for repo in record.spec_of(sandbox).repos if repo.identity == identity), None)
        if binding is None:
            raise NotFound(f"the Sandbox {name} does not mount the Repo {identity}")
        wanted = attaching.wanted_again(binding, record.attached_of(sandbox), file)
        return await self._ask_cache(sandbox, binding.key, wanted)

    async def _ask_cache(self, sandbox: SandboxResource, key: str, wanted: Sequence[Wanted]) -> FetchAnswer:
        name = sandbox.metadata.name
        if self._asks[name] >= _OPEN_ASKS:
            return verdicts.stale(sandbox.status, key, f"{_OPEN_ASKS} fetches are already waiting")
        asked = datetime.fromtimestamp(math.ceil(datetime.now(UTC).timestamp()), UTC)
        self._asks[name] += 1
        self._wanted.update((name, key, each) for each in wanted)
        try:
            with trio.move_on_after(_FETCH_BUDGET):
                if wanted:
                    await self._say_wanted(name, key)
                await patiently(lambda: self._annotate(name, names.ASKED + key, stamp(asked)))
                while not (answer := verdicts.fetch_answer((sandbox := await self._find(name)).status, key, asked)):
                    await self._watch.wait_changed(sandbox)
                return answer
        finally:
            self._asks -= Counter([name])
            self._wanted -= Counter((name, key, each) for each in wanted)
        return verdicts.stale(sandbox.status, key, f"the node's cache did not answer within {_FETCH_BUDGET} s")

    async def _say_wanted(self, name: str, key: str) -> None:
        """All that the Sandbox's open asks want, since each write replaces the last."""
        fence = [entry.match for entry in (await self._blueprint()).config.git.credentials]

        async def write() -> None:
            ask = ContentsAsk(fence=fence, wanted=[each[2] for each in self._wanted if each[:2] == (name, key)])
            await self._annotate(name, names.ASKED_FOR + key, ask.model_dump_json(exclude_defaults=True))

        await patiently(write)

    async def bind_repos(self, bound: Sequence[Binding]) -> None:
        async def bind(scope: trio.CancelScope) -> None:
            with scope:
                try:
                    config = (await self._blueprint()).config
                    await patiently(lambda: repos.bind(self._kube, self._namespace, bound, config))
                except (ClusterError, SandboxError) as error:
                    log.warning("the bound Repos were not recorded: %s", error)

        self._binding.cancel()
        self._binding = trio.CancelScope()
        self._nursery.start_soon(bind, self._binding, name="bind Repos")

    async def repos(self) -> Repos:
        try:
            blueprint = Blueprint.of(await self._kube.call("GET", CONFIG_MAP.path(self._namespace, names.BLUEPRINT)))
            return Repos(data_plane=blueprint.workspaces, repos=await repos.statuses(self._kube, self._namespace))
        except ClusterError as error:
            raise Unavailable(str(error)) from None

    async def list(self) -> Sequence[SandboxInfo]:
        found = await patiently(lambda: self._kube.items(SANDBOX, self._namespace))
        return [record.info_of(SandboxResource.model_validate(each)) for each in found]

    async def _alive(self, name: str) -> SandboxResource:
        return verdicts.alive(name, await self._watch.latest(name))

    async def _find(self, name: str) -> SandboxResource:
        sandbox = await self._watch.latest(name)
        if sandbox is None or verdicts.loss_of(sandbox):
            raise NotFound(f"there is no Sandbox {name}")
        return sandbox

    async def _annotate(self, name: str, key: str, value: str) -> None:
        """One that is gone is left so: whoever watches it will find that out."""
        try:
            await self._kube.patch(SANDBOX, self._namespace, name, {"metadata": {"annotations": {key: value}}})
        except ApiError as error:
            if error.status != 404:
                raise

    async def _blueprint(self) -> Blueprint:
        return Blueprint.of(await self._config_map(names.BLUEPRINT))

    async def _config_map(self, name: str) -> Object:
        found = await patiently(lambda: self._kube.get(CONFIG_MAP, self._namespace, name))
        if found is None:
            raise SandboxError(f"the ConfigMap {name} is gone. `jr2 up` writes it again.")
        return found


async def _answers(http: httpx.AsyncClient) -> bool:
    try:
        await http.get("/healthz", timeout=httpx.Timeout(30, connect=2))
    except httpx.TransportError:
        return False
    return True


async def _is_busy(http: httpx.AsyncClient) -> bool:
    try:
        return bool((await http.get("/healthz", timeout=10)).json().get("busy", True))
    except (httpx.TransportError, ValueError):
        return True


def signing_key() -> bytes:
    """The Instance's, which `jr2 up` minted."""
    return os.environ["JR2_SIGNING_KEY"].encode()


@asynccontextmanager
async def open_cluster_backend() -> AsyncIterator[Sandboxes]:
    """The back end of the pod that this process runs in."""
    async with open_kube(pod_access()) as kube, trio.open_nursery() as nursery:
        yield ClusterSandboxes(kube, own_namespace(), signing_key(), nursery)
        nursery.cancel_scope.cancel()
