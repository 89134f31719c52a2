"""Putting new code into a running Orchestrator.

All that can fail (writing, importing, checking) is done before `current` moves on disk, and then Workflows,
Charts and Config change in one assignment. So a refused publish changes nothing, and no request sees a mixture.
Runs keep the chart objects that they started with; a publish never touches them.
"""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import trio

from jr2_trio.assembly.library import Assembly, Library, kit_version
from jr2_trio.assembly.named_charts import ChartFolder, Named
from jr2_trio.assembly.staging import stage
from jr2_trio.assembly.tree import FileTree
from jr2_trio.authoring.config import Config
from jr2_trio.charts.text import chart_hash
from jr2_trio.charts.wrapper import CHART_NAME, CHART_NAME_RULE, Wrapper, lend_named_charts
from jr2_trio.runtime.lifetime import open_runtime
from jr2_trio.runtime.orchestrator import Orchestrator
from jr2_trio.runtime.workflows import Workflow
from jr2_trio.sandbox.checks import bound_repos
from jr2_trio.store.database import STORE_FILE
from jr2_trio.triggers.notices import send_notices
from jr2_trio.triggers.schedules import run_schedules
from jr2_trio.wire.assembly import (
    AssemblyView,
    CurrentAssembly,
    HeldAssembly,
    Published,
    PublishedCharts,
    UnrunnableChart,
)
from jr2_trio.wire.callers import INSTANCE, SERVE, Identity
from jr2_trio.wire.errors import BadRequest, Conflict, DriftError, Jr2Error, LoadError, NotFound, StoreError
from jr2_trio.wire.workflows import ChartKept

from .chart_workflows import named_workflow, refuse_unrunnable, workflow_for
from .past_machines import keep_past_machines

if TYPE_CHECKING:
    from jr2_trio.sandbox.port import Sandboxes

log = logging.getLogger("jr2.assembly")

_COLLECT_SECONDS = 3600


@dataclass(frozen=True, slots=True)
class _Serving:
    assembly: Assembly
    named: list[Named]
    workflows: Mapping[str, Workflow]


class Publisher:
    """The Catalog of an Orchestrator that takes Assemblies. Get one from `open_published`."""

    _orchestrator: Orchestrator

    def __init__(self, state: Path) -> None:
        self._library = Library(state)
        self._kept = ChartFolder(state)
        self._serving: _Serving | None = None
        self._held: dict[tuple[str, str], Workflow | str] = {}
        """By Assembly and name: the Workflow, or why it cannot be had."""
        self._changing = trio.Lock()
        self._is_publishing = False
        self._no_config = Config(name="unpublished", retention="36500d")
        self._is_new_at_boot = False
        self._published = trio.Event()

    @property
    def assembly(self) -> Assembly | None:
        return self._serving.assembly if self._serving else None

    @property
    def named(self) -> list[Named]:
        return self._serving.named if self._serving else []

    # The Catalog

    def config(self) -> Config:
        return self.assembly.checked.config if self.assembly else self._no_config

    def current(self) -> Mapping[str, Workflow] | None:
        return self._serving.workflows if self._serving else None

    def to_start(self, name: str) -> Workflow | None:
        workflow = (self.current() or {}).get(name)
        if workflow is None and (named := self.named_chart(name)):
            refuse_unrunnable(named)
        return workflow

    def held(self, assembly: str | None, name: str) -> Workflow:
        if assembly is None:
            raise DriftError("it was started by a program that embeds jr2, so no Assembly has its code")
        if (assembly, name) not in self._held:
            wrapper = name.partition("/")[0]  # a run of a named Chart has the text in its snapshot
            try:
                chart = self._library.chart(assembly, wrapper)
            except DriftError as error:
                self._held[assembly, name] = str(error)
            else:
                lend_named_charts(wrapper, chart, self._text_of)
                self._held[assembly, name] = workflow_for(name, chart, assembly)
        if isinstance(found := self._held[assembly, name], str):
            raise DriftError(found)
        return found

    # Publishing

    @contextmanager
    def one_publish(self) -> Iterator[None]:
        """Held from before an upload is read, so that a second one is turned away at once."""
        if self._is_publishing:
            raise Conflict("another publish is under way. Ask again when it has ended.")
        self._is_publishing = True
        try:
            yield
        finally:
            self._is_publishing = False

    def is_current(self, hash: str) -> bool:
        return self.assembly is not None and self.assembly.record.hash == hash

    async def publish(self, tree: FileTree, *, caller: Identity = SERVE) -> Published:
        """Raises `LoadError` or `StoreError`, and then the current Assembly stays current."""
        async with self._changing:
            if self.is_current(tree.hash):
                return await self.outcome(unchanged=True)
            try:
                assembly = await self._library.load(tree, self._kept.names())
            except LoadError:
                await self._collect()
                raise
            named = await trio.to_thread.run_sync(self._kept.review, assembly.checked)
            with trio.CancelScope(shield=True):  # the caller may hang up; disk and memory must still agree
                # First, so that no code is ever served without its entry.
                await self._orchestrator.record(caller, "publish", assembly=assembly.record.hash)
                await self._library.make_current(assembly)
                self._held = {key: found for key, found in self._held.items() if not isinstance(found, str)}
                self._serve(assembly, named)
                self._published.set()
                await self._orchestrator.follow_publish()
                collected = await self._collect()
            return await self.outcome(collected=collected)

    async def outcome(self, *, collected: list[str] | None = None, unchanged: bool | None = None) -> Published:
        view = await self.view()
        assert view.current is not None
        stuck = [UnrunnableChart(name=each.name, reason=each.unrunnable) for each in self.named if each.unrunnable]
        return Published(
            **dict(view.current),
            held=view.held,
            collected=collected or [],
            unchanged=unchanged,
            charts=PublishedCharts(unrunnable=stuck) if stuck else None,
        )

    async def view(self) -> AssemblyView:
        holders, current = await self._holders(), None
        hashes = sorted(holders)
        if self.assembly is not None:
            hash, workflows = self.assembly.record.hash, self.assembly.record.workflows
            current = CurrentAssembly(hash=hash, kit_version=self.assembly.record.kit_version, workflows=workflows)
            hashes = [hash, *(other for other in hashes if other != hash)]
        held = [
            HeldAssembly(hash=hash, kit_version=self._library.kit_version_of(hash), runs=holders.get(hash, []))
            for hash in hashes
        ]
        return AssemblyView(kit_version=kit_version(), current=current, held=held)

    def _serve(self, assembly: Assembly, named: list[Named]) -> None:
        hash, charts = assembly.record.hash, assembly.checked.charts
        workflows = {name: self.held(hash, name) for name in charts}
        workflows |= {each.name: named_workflow(workflows[each.wrapper], each) for each in named if not each.unrunnable}
        self._serving = _Serving(assembly, named, workflows)

    async def _holders(self) -> dict[str, list[str]]:
        """A run that ended `error` or `drifted` holds its Assembly too, so that it can be resumed."""
        found = {
            hash: [run for run, status in runs.items() if status in ("active", "error", "drifted")]
            for hash, runs in (await self._orchestrator.assembly_holders()).items()
        }
        return {hash: runs for hash, runs in found.items() if runs}

    async def _collect(self) -> list[str]:
        try:
            held = {*await self._holders(), *([self.assembly.record.hash] if self.assembly else [])}
            await keep_past_machines(self._orchestrator, held)
        except StoreError as error:
            log.warning("no Assembly was collected, since %s", error)
            return []
        self._held = {key: found for key, found in self._held.items() if key[0] in held}
        return await self._library.collect(held)

    # Named Charts

    def named_chart(self, name: str) -> Named | None:
        """A file wins over a runtime Chart of the same name."""
        return next((each for each in self.named if each.name == name), None)

    async def put_chart(
        self, workflow: str, short_name: str, text: Any, *, caller: Identity = INSTANCE
    ) -> tuple[bool, ChartKept]:
        """Returns whether the name is new."""
        if not CHART_NAME.fullmatch(short_name):
            raise BadRequest(f"{CHART_NAME_RULE}.")
        name = f"{workflow}/{short_name}"
        async with self._changing:
            charts = self.assembly.checked.charts if self.assembly else {}
            if workflow not in charts:
                raise NotFound(f"there is no Workflow {workflow!r:.200}. There are: {', '.join(charts) or 'none'}.")
            wrapper = Wrapper.of(charts[workflow])
            if wrapper is None:
                raise Conflict(f"{workflow} has no OpenBody, so it runs no Chart.")
            if not wrapper.fields:
                raise Conflict(f"the input of {workflow} takes no Chart. Give it a field of type ChartText.")
            before = self.named_chart(name)
            if before is not None and before.origin == "file":
                raise Conflict(f"{name} is a file of the Instance. Edit and publish it, or use another name.")
            await trio.to_thread.run_sync(wrapper.admit, text)
            await self._orchestrator.record(caller, "put-chart", name, hash=chart_hash(text))
            await self._keep(name, Named(name, "runtime", text))
        return before is None, ChartKept(name=name, origin="runtime", hash=chart_hash(text))

    async def delete_chart(self, name: str, *, caller: Identity = INSTANCE) -> None:
        async with self._changing:
            origins = [each.origin for each in self.named if each.name == name]
            if not origins:
                raise NotFound(f"there is no Chart {name!r:.200}.")
            if "runtime" not in origins:
                raise Conflict(f"{name} is a file of the Instance. Delete the file, and publish.")
            await self._orchestrator.record(caller, "delete-chart", name)
            await self._keep(name, None)

    async def _keep(self, name: str, chart: Named | None) -> None:
        assert self.assembly is not None
        others = [each for each in self.named if (each.name, each.origin) != (name, "runtime")]
        with trio.CancelScope(shield=True):
            try:
                if chart is None:
                    await trio.to_thread.run_sync(self._kept.remove, name)
                else:
                    await trio.to_thread.run_sync(self._kept.write, name, chart.text)
            except OSError as error:
                raise StoreError(f"the Chart cannot be saved: {error}") from None
            self._serve(self.assembly, others if chart is None else [*others, chart])

    def _text_of(self, name: str) -> Any:
        named = self.named_chart(name)
        return None if named is None or named.unrunnable else named.text

    # Its life

    async def _boot(self, instance: Path | None) -> None:
        assembly: Assembly | None = None
        if instance is not None:
            assembly = await self._library.load(stage(instance), kept=None)
            self._is_new_at_boot = assembly.record.hash != self._library.current_hash()
            await self._library.make_current(assembly)
        else:
            try:
                assembly = await self._library.load_current()
            except (LoadError, StoreError) as error:
                log.error("the current Assembly does not load, so no run is restored until a publish: %s", error)
                self._no_config = self._no_config.model_copy(update={"open_routes": False})  # it may have closed them
        if assembly is not None:
            self._serve(assembly, self._kept.review(assembly.checked))

    async def _record_boot(self) -> None:
        if self._is_new_at_boot and self.assembly is not None:
            try:
                await self._orchestrator.record(SERVE, "publish", assembly=self.assembly.record.hash)
            except StoreError as error:
                log.warning("this Assembly's publish is not in the audit, since %s", error)

    async def _collect_forever(self) -> NoReturn:
        await self._orchestrator.wait_restored()  # it reads a row of every run, which the first requests would wait for
        while True:
            async with self._changing:
                await self._collect()
            await trio.sleep(_COLLECT_SECONDS)

    async def _bind_repos_forever(self) -> NoReturn:
        """Apart from the publish itself, since a Repo that cannot be reached must not hold that up."""
        while True:
            self._published = published = trio.Event()
            try:
                if self.assembly is not None:
                    await self._orchestrator.sandboxes.bind_repos(bound_repos(self.assembly.checked.charts))
            except Jr2Error as error:
                log.warning("the Workflows' Repos were not bound: %s", error)
            await published.wait()


@asynccontextmanager
async def open_published(
    state: Path,
    open_sandboxes: Callable[[Callable[[], Config]], AbstractAsyncContextManager[Sandboxes]],
    *,
    instance: Path | None = None,
) -> AsyncIterator[tuple[Orchestrator, Publisher]]:
    """An Orchestrator that serves `instance`, or else the Assembly that was last published to it, if any.

    `open_sandboxes` gets the way to the current Config. An `instance` that is refused raises `LoadError`.
    """
    publisher = Publisher(state)

    @asynccontextmanager
    async def boot() -> AsyncIterator[Sandboxes]:
        # The runtime opens this once the store is locked, so no other process is writing Assemblies.
        await publisher._boot(instance)
        async with open_sandboxes(publisher.config) as sandboxes:
            yield sandboxes

    raised: Exception | None = None
    with closing(publisher._library):
        async with (
            open_runtime(
                state / STORE_FILE, publisher, boot, state=state, triggers=[run_schedules, send_notices]
            ) as orchestrator,
            trio.open_nursery() as nursery,
        ):
            publisher._orchestrator = orchestrator
            await publisher._record_boot()
            nursery.start_soon(publisher._collect_forever, name="jr2 assemblies")
            nursery.start_soon(publisher._bind_repos_forever, name="jr2 repos")
            try:
                yield orchestrator, publisher
            except Exception as error:  # raised again outside, so that it comes out as itself and not in a group
                raised = error
            nursery.cancel_scope.cancel()
    if raised is not None:
        raise raised
