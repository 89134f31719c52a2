"""The Assemblies of one Orchestrator: on disk, and imported for as long as something holds them.

Each is imported as a package of its own, so old and new versions of a module run side by side. One is kept while it is
current, or while an `active`, `error` or `drifted` run has it. An unloaded one is freed only if nothing else points at
it: code that registers itself with a library, as a logging handler does, stays for the life of the process.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import trio

from jr2_trio.statechart.chart import Chart
from jr2_trio.wire.errors import DriftError, LoadError, StoreError
from jr2_trio.wire.limits import IMPORT_SECONDS

from .check import Checked, check_package
from .folder import AssemblyFolder, AssemblyRecord
from .loading import load_workflow, workflow_files
from .package import MissingDependency, Package
from .tree import FileTree


@dataclass(frozen=True, slots=True)
class Assembly:
    """An Assembly that has been imported whole, and has passed the check."""

    record: AssemblyRecord
    checked: Checked


def kit_version() -> str:
    return metadata.version("jr2-trio")


class Library:
    """The caller runs one of the async methods at a time."""

    def __init__(self, state: Path) -> None:
        self._folder = AssemblyFolder(state)
        self._packages: dict[str, Package] = {}

    def current_hash(self) -> str | None:
        """None if there is none, or if that cannot be read."""
        try:
            return self._folder.current()
        except (OSError, ValueError, StoreError):
            return None

    async def load_current(self) -> Assembly | None:
        """The Assembly that was current when the last process ended. Raises `LoadError` or `StoreError`."""
        hash = self._folder.current()
        record = self._folder.record(hash) if hash else None
        return Assembly(record, await self._check(record.hash, kept=None)) if record else None

    async def load(self, tree: FileTree, kept: Collection[str] | None) -> Assembly:
        """Write, import and check the tree, which is not current yet. Raises `LoadError` or `StoreError`."""
        try:
            await trio.to_thread.run_sync(self._folder.add_tree, tree)
        except OSError as error:
            raise StoreError(f"the Assembly cannot be written: {error}") from None
        checked = await self._check(tree.hash, kept)
        workflows = sorted([*checked.charts, *checked.file_charts])
        record = AssemblyRecord(
            hash=tree.hash, kit_version=kit_version(), workflows=workflows, published_at=datetime.now(UTC)
        )
        return Assembly(record, checked)

    async def make_current(self, assembly: Assembly) -> None:
        try:
            await trio.to_thread.run_sync(self._folder.make_current, assembly.record)
        except OSError as error:
            raise StoreError(f"the Assembly cannot be made current: {error}") from None

    def chart(self, hash: str, workflow: str) -> Chart:
        """A Workflow as that Assembly has it.

        `DriftError` means that no retry will help. `StoreError` and `MissingDependency` mean that one may.
        """
        if hash not in self._packages and self._folder.record(hash) is None:
            raise DriftError(f"its Assembly {hash} is missing from the state folder")
        package = self._package(hash)
        try:
            file = workflow_files(package.root).get(workflow)
            if file is None:
                raise DriftError(f"its Assembly {hash} has no Workflow {workflow}")
            return load_workflow(package, file)
        except MissingDependency:
            raise
        except LoadError as error:
            raise DriftError(f"its Assembly {hash} no longer imports: {error}") from None

    def kit_version_of(self, hash: str) -> str:
        try:
            record = self._folder.record(hash)
        except StoreError:
            record = None
        return record.kit_version if record else "unknown"

    async def collect(self, held: Collection[str]) -> list[str]:
        """Unload and delete all but the current Assembly and those `held`. Returns the hashes that went."""
        for hash in self._packages.keys() - {*held, self._folder.current()}:
            self._packages.pop(hash).close()
        return await trio.to_thread.run_sync(self._folder.collect, held)

    def close(self) -> None:
        while self._packages:
            self._packages.popitem()[1].close()

    def _package(self, hash: str) -> Package:
        if hash not in self._packages:
            self._packages[hash] = Package(self._folder.tree(hash), hash)
        return self._packages[hash]

    async def _check(self, hash: str, kept: Collection[str] | None) -> Checked:
        # In a thread, since importing a large library takes seconds and live runs must not wait for it.
        with trio.move_on_after(IMPORT_SECONDS):
            return await trio.to_thread.run_sync(check_package, self._package(hash), kept, abandon_on_cancel=True)
        raise LoadError(f"the Instance was still importing after {IMPORT_SECONDS} s. Move slow work into an @effect.")
