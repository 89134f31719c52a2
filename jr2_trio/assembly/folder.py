"""The Assemblies on disk.

    assemblies/<hash>/        the tree
    assemblies/<hash>.json    its record
    assemblies/current        one line: the hash under which new runs start

Each is on disk before the next is written, and they are deleted in the opposite order. So whenever the
process dies, a record means a whole tree, and `current` names a record. All methods block on the disk.
"""

import logging
import re
import shutil
import uuid
from collections.abc import Collection
from pathlib import Path

from pydantic import ValidationError

from jr2_harness.protocol.disk import SCRATCH, replace_file, sync
from jr2_trio.wire.assembly import CurrentAssembly
from jr2_trio.wire.base import Instant
from jr2_trio.wire.errors import StoreError

from .instance import STATE_MARKER
from .tree import FileTree

HASH = re.compile(r"[0-9a-f]{12}")

log = logging.getLogger("jr2")


class AssemblyRecord(CurrentAssembly):
    published_at: Instant


class AssemblyFolder:
    def __init__(self, state: Path) -> None:
        self._marker = state.absolute() / STATE_MARKER
        self._root = self._marker.parent

    def tree(self, hash: str) -> Path:
        return self._root / hash

    def current(self) -> str | None:
        try:
            hash = (self._root / "current").read_text("ascii", errors="replace").strip()
        except FileNotFoundError:
            return None
        return hash if HASH.fullmatch(hash) else None

    def record(self, hash: str) -> AssemblyRecord | None:
        """None if the Assembly is not here. Raises `StoreError` if it may be, but cannot be read."""
        path = self._root / f"{hash}.json"
        try:
            record = AssemblyRecord.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, ValidationError) as error:
            why = error.strerror if isinstance(error, OSError) else "it is not a record"
            raise StoreError(f"{path} cannot be read: {why}. Publish that Assembly again.") from None
        return record if self.tree(hash).is_dir() else None

    def add_tree(self, tree: FileTree) -> Path:
        """Put the tree in its place. It counts for nothing until `make_current` gives it a record."""
        self._root.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._root.mkdir(exist_ok=True)
        self._marker.touch()
        sync(self._root.parent)
        place = self.tree(tree.hash)
        if not place.is_dir():
            scratch = self._root / f"{SCRATCH}{uuid.uuid4().hex}"
            tree.write(scratch)
            scratch.rename(place)
            sync(self._root)
        return place

    def make_current(self, record: AssemblyRecord) -> None:
        replace_file(self._root / f"{record.hash}.json", record.model_dump_json())
        replace_file(self._root / "current", f"{record.hash}\n")

    def collect(self, held: Collection[str]) -> list[str]:
        """Delete the Assemblies that are neither current nor `held`, and what a dead publish left behind."""
        keep = {*held, self.current()}
        hashes = {path.stem for path in self._root.glob("*") if HASH.fullmatch(path.stem)}
        collected = [hash for hash in sorted(hashes) if hash not in keep and self._retire(hash)]
        for scratch in self._root.glob(f"{SCRATCH}*"):
            try:
                shutil.rmtree(scratch) if scratch.is_dir() else scratch.unlink()
            except OSError as error:
                log.warning("cannot delete %s: %s", scratch, error.strerror)
        return collected

    def _retire(self, hash: str) -> bool:
        """Whether a published Assembly went. The rename means that no half-deleted tree bears a hash."""
        record = self._root / f"{hash}.json"
        try:
            was_published = record.exists()
            record.unlink(missing_ok=True)
            sync(self._root)
            if self.tree(hash).exists():
                self.tree(hash).rename(self._root / f"{SCRATCH}{uuid.uuid4().hex}")
        except OSError as error:
            log.warning("cannot delete Assembly %s: %s", hash, error.strerror)
            return False
        return was_published
