"""The git objects of a run's checkpoints: `<folder>/<run id>/<Repo key>/`, a bare repository with packs and no refs.

- No Agent can write here, so the host's git may run. Objects come in only through `index-pack`, which names each by
  its content. A pack is on disk before any record names its objects, and never changes.
- It has what the Repo lacks, and the old side of each change. That is enough for a diff, and not for a checkout.
"""

import shutil
import subprocess
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import trio

from jr2_harness.protocol.disk import SCRATCH, replace_file, sync
from jr2_harness.protocol.git_remote import plain_environment
from jr2_trio.sandbox.git_cache import CacheGitFailed
from jr2_trio.wire import limits

FOLDER = "checkpoints"
"""Its name in a state folder."""

_CONFIG = "[core]\nrepositoryFormatVersion = 1\nbare = true\nquotePath = false\n[extensions]\nobjectFormat = {}\n"
_EMPTY_TREES = {
    "sha1": "4b825dc642cb6eb9a060e54bf8d69288fbee4904",
    "sha256": "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321",
}


class StoreFull(Exception):
    """The run's objects would pass the limit."""


@dataclass(frozen=True, slots=True)
class ObjectStore:
    """One run's objects of one Repo. With `cache`, the Repo's own can be read too. Its plain methods block."""

    folder: Path
    format: str
    cache: Path | None = None
    others: tuple[Path, ...] = ()
    """More repositories whose objects can be read."""

    @property
    def empty_tree(self) -> str:
        return _EMPTY_TREES[self.format]

    def create(self) -> None:
        if not (self.folder / "HEAD").exists():
            self.folder.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
            for part in ("objects/pack", "refs"):
                (self.folder / part).mkdir(parents=True, exist_ok=True)
            replace_file(self.folder / "config", _CONFIG.format(self.format))
            replace_file(self.folder / "HEAD", "ref: refs/heads/unborn\n")
            sync(self.folder / "objects", *self.folder.parents[:3])

    def lacking(self, ids: Sequence[str]) -> list[str]:
        self.create()
        answers = self.git("cat-file", "--batch-check=%(objectname)", stdin=ids).decode().splitlines()
        return [answer.removesuffix(" missing") for answer in answers if answer.endswith(" missing")]

    @asynccontextmanager
    async def adding(self) -> AsyncIterator[Callable[[bytes], Awaitable[None]]]:
        """Gives a function that takes a pack piece by piece, or raises `StoreFull`. Leaving stores the pack."""
        room = limits.CHECKPOINT_BYTES - sum(pack.stat().st_size for pack in self.folder.parent.glob("*/*/*/pack-*"))
        with tempfile.TemporaryFile(dir=self.folder) as pack:

            async def write(piece: bytes) -> None:
                if pack.tell() + len(piece) > room:
                    raise StoreFull
                await trio.to_thread.run_sync(pack.write, piece)

            yield write
            await trio.to_thread.run_sync(self._index, pack)

    def _index(self, pack: IO[bytes]) -> None:
        pack.seek(0)
        with self.running("index-pack", "--stdin", stdin=pack) as output:
            output.read()
        sync(self.folder / "objects/pack")

    def git(self, *arguments: str, stdin: Iterable[str] = ()) -> bytes:
        with self.streaming(*arguments, stdin=stdin) as output:
            return output.read()

    @contextmanager
    def streaming(self, *arguments: str, stdin: Iterable[str] = ()) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as given:
            given.write("".join(f"{line}\n" for line in stdin).encode())
            given.seek(0)
            with self.running(*arguments, stdin=given) as output:
                yield output

    @contextmanager
    def running(self, *arguments: str, stdin: IO[bytes]) -> Iterator[IO[bytes]]:
        """git's output, which the caller reads to its end. Raises `CacheGitFailed`."""
        env = plain_environment() | {"GIT_DIR": str(self.folder), "GIT_LITERAL_PATHSPECS": "1"}
        if self.cache is not None:
            env["GIT_SHALLOW_FILE"] = str(self.cache / "shallow")
        if lenders := [str(each / "objects") for each in (self.cache, *self.others) if each]:
            quoted = (each.replace("\\", "\\\\").replace('"', '\\"') for each in lenders)
            env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = ":".join(f'"{each}"' for each in quoted)
        with tempfile.TemporaryFile() as errors:
            argv = ["git", *arguments]
            with subprocess.Popen(argv, cwd="/", env=env, stdin=stdin, stdout=subprocess.PIPE, stderr=errors) as git:
                assert git.stdout is not None
                yield git.stdout
            if git.returncode:
                errors.seek(0)
                raise CacheGitFailed(" ".join(errors.read(500).decode(errors="replace").split()))


def copy_objects(state: Path, target: Path) -> None:
    """Copy every run's objects to another state folder, while they are in use. Copy the store first."""
    unfinished = shutil.ignore_patterns("tmp_pack_*", "tmp_idx_*", "tmp_rev_*", f"{SCRATCH}*")
    for run in state.glob(f"{FOLDER}/*"):
        try:
            shutil.copytree(run, target / FOLDER / run.name, ignore=unfinished)
        except OSError:
            if run.exists():  # or it was swept meanwhile
                raise


def share_objects(store: ObjectStore, target: Path) -> None:
    """Give the store at `target` all that this one has. A pack never changes, so a hard link is a copy."""
    ObjectStore(target, store.format).create()
    for index in store.folder.glob("objects/pack/pack-*.idx"):
        for file in (index.with_suffix(".pack"), index):
            if not (shared := target / "objects/pack" / file.name).exists():
                try:
                    shared.hardlink_to(file)
                except OSError:  # Some file systems have no links.
                    shutil.copy(file, shared)
                    sync(shared)
    sync(target / "objects/pack")


def repo_keys(state: Path) -> set[str]:
    """The Repos that some run's checkpoints build on."""
    return {pack.parents[2].name for pack in state.glob(f"{FOLDER}/*/*/objects/pack/*.idx")}
