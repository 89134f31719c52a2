"""A local Sandbox on disk: its folder, and the record that says that it exists.

sandboxes/<name>/sandbox.json   the record; a folder without one is rubbish, and is swept
    work/ home/ tmp/            what an Agent can write. The host never looks inside, but to delete
    run/                        the Harness's settings, socket and conversations, and the control socket
    proxy/ effector/            the Custodian's egress socket and the trust bundle; the Effector's own
    programs/                   each program's lock, leash and log. No program sees it
"""

import contextlib
import os
import re
import secrets
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from jr2_harness.protocol.disk import replace_file, sync
from jr2_trio.sandbox.port import Attached, SandboxError, SandboxSpec

_NAME = re.compile(r"[a-z0-9][a-z0-9-]*")
_RUBBISH = ".deleted-"
_PARTS = ("work", "home", "tmp", "run", "proxy", "effector", "programs")


class SandboxRecord(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    version: Literal[1] = 1
    spec: SandboxSpec
    isolated: bool
    created: float
    placed: bool = False
    attached: Attached | None = None
    unleased_since: float | None = None
    """When it was first seen that no live run holds it."""
    spared: bool = False
    """It has work that no checkpoint holds, so it never expires."""


@dataclass(frozen=True, slots=True)
class Folder:
    path: Path

    def __truediv__(self, part: str) -> Path:
        return self.path / part

    def exists(self) -> bool:
        return (self / "sandbox.json").exists()

    def read(self) -> SandboxRecord | None:
        try:
            return SandboxRecord.model_validate_json((self / "sandbox.json").read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValidationError:
            raise SandboxError(
                f"{self / 'sandbox.json'} is damaged, or is from a newer jr2. "
                f"Save what you need from {self / 'work'}, then run `jr2 rm {self.path.name}`."
            ) from None

    def make(self) -> None:
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        for part in _PARTS:
            (self / part).mkdir(exist_ok=True)

    def create(self, record: SandboxRecord) -> None:
        remove_tree(self.discard())  # A folder with no record is what a crash or a stray `rm` left.
        self.make()
        self.write(record)
        sync(self.path.parent)

    def write(self, record: SandboxRecord) -> None:
        replace_file(self / "sandbox.json", record.model_dump_json())

    def discard(self) -> Path:
        """Free the name at once. Returns what to remove; if a crash comes first, the next sweep does."""
        rubbish = self.path.with_name(_RUBBISH + secrets.token_hex(8))
        with contextlib.suppress(FileNotFoundError):
            self.path.rename(rubbish)
        return rubbish


def folder_of(state: Path, name: str) -> Folder:
    if not _NAME.fullmatch(name):
        raise SandboxError(f"{name!r} is not the name of a Sandbox.")
    return Folder(state / "sandboxes" / name)


def all_folders(state: Path) -> list[Folder]:
    return [Folder(path) for path in sorted(state.glob("sandboxes/*")) if _NAME.fullmatch(path.name)]


def all_records(state: Path) -> list[tuple[Folder, SandboxRecord]]:
    """Oldest first, leaving out any that cannot be read."""
    found = []
    for folder in all_folders(state):
        with contextlib.suppress(SandboxError):
            if record := folder.read():
                found.append((folder, record))
    return sorted(found, key=lambda pair: pair[1].created)


def rubbish(state: Path) -> list[Path]:
    return list(state.glob(f"sandboxes/{_RUBBISH}*"))


def remove_tree(tree: Path) -> None:
    """Remove what an Agent left, following no link: read-only folders too, and any depth of them."""
    with contextlib.suppress(RecursionError):
        shutil.rmtree(tree, ignore_errors=True)
    # What is left is flattened: each folder is opened up, and its own folders are moved to the top.
    pending = [tree]
    while pending:
        folder = pending.pop()
        with contextlib.suppress(OSError):
            for entry in list(os.scandir(folder)):
                if stat.S_ISDIR(entry.stat(follow_symlinks=False).st_mode):
                    os.chmod(entry.path, 0o700)
                    pending.append(Path(entry.path).rename(tree / secrets.token_hex(8)))
                else:
                    os.unlink(entry.path)
            folder.rmdir()
    with contextlib.suppress(OSError):
        tree.rmdir()
