"""One long-lived program of a local Sandbox, as the Orchestrator sees it through its keeper."""

import contextlib
import errno
import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import trio

from jr2_trio.sandbox.port import Exit, SandboxError

_KEEPER = Path(__file__).with_name("keeper.py")
_START_LIMIT = 120
_STOP_LIMIT = 30
_POLL = 0.02
_LONGEST_LOG = 10 << 20


@dataclass(frozen=True, slots=True)
class Launch:
    """All that a program is started with. Secrets go in `stdin`, so that they are on no disk."""

    argv: Sequence[str]
    env: Mapping[str, str]
    files: Mapping[Path, str]
    stdin: str = field(default="", repr=False)
    cwd: Path = Path("/")


class KilledAtStart(SandboxError):
    """A signal ended the program before it answered, so another start may succeed."""


class Program:
    """`stem` is where its keeper's files are, less their suffix; `socket` is where it listens."""

    def __init__(self, stem: Path, socket: Path) -> None:
        self.stem = stem
        self.address = f"unix:{socket}"
        self.log = stem.with_suffix(".log")
        self._leash: int | None = None

    def is_running(self) -> bool:
        try:
            with open(self.stem.with_suffix(".lock")) as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def hold(self) -> bool:
        """Take the leash, so that the program is no orphan. False if it is not running."""
        self.let_go()
        try:
            self._leash = os.open(self.stem.with_suffix(".leash"), os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno not in (errno.ENXIO, errno.ENOENT, errno.ENOTDIR):
                raise
        return self._leash is not None

    def let_go(self) -> None:
        if self._leash is not None:
            os.close(self._leash)
            self._leash = None

    def started_with(self) -> str | None:
        """The stamp that `start` was given."""
        with contextlib.suppress(OSError):
            return self.stem.with_suffix(".stamp").read_text()
        return None

    def last_exit(self) -> Exit | None:
        return self._exit(".exit") or self._exit(".earlier-exit")

    def _exit(self, suffix: str) -> Exit | None:
        try:
            code = int(self.stem.with_suffix(suffix).read_text())
        except (OSError, ValueError):
            return None
        # A signal is a negative code from the program itself, and 128 more than its number from bubblewrap.
        code = 128 - code if code < 0 else code
        names = {128 + each.value: each.name for each in signal.Signals}
        return Exit(names.get(code, "Error" if code else "Completed"), code)

    async def start(self, launch: Launch, stamp: str, orphan_seconds: float) -> None:
        self._prepare(launch, stamp)
        argv = [sys.executable, "-I", "-S", str(_KEEPER), str(self.stem), str(orphan_seconds), *launch.argv]
        log = os.open(self.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            # Cut short, it could leave a program that nobody holds.
            with trio.move_on_after(_START_LIMIT, shield=True):
                await trio.run_process(
                    argv,
                    env=dict(launch.env),
                    cwd=launch.cwd,
                    stdin=launch.stdin.encode(),
                    stdout=log,
                    stderr=subprocess.STDOUT,
                    check=False,
                    start_new_session=True,
                )
        finally:
            os.close(log)
        self.hold()

    async def wait_listening(self) -> None:
        from jr2_harness.serving import connect

        with trio.move_on_after(_START_LIMIT):
            while self.is_running():
                with contextlib.suppress(OSError):
                    return await (await connect(self.address)).aclose()
                await trio.sleep(_POLL)
        hung = self.is_running()
        await self.stop()
        ended = self._exit(".exit")
        failure = KilledAtStart if not hung and (ended is None or ended.code > 128) else SandboxError
        outcome = f"did not answer within {_START_LIMIT} s" if hung else "ended as it started"
        raise failure(f"the {self.stem.name.title()} {outcome}: {self._last_words()} (see {self.log})")

    async def stop(self) -> None:
        if self.hold() and self._leash is not None:
            with contextlib.suppress(OSError):
                os.write(self._leash, b"x")
        try:
            with trio.move_on_after(_STOP_LIMIT):
                while self.is_running():  # noqa: ASYNC110 - a lock's release cannot be awaited
                    await trio.sleep(_POLL)
        finally:
            self.let_go()

    def _prepare(self, launch: Launch, stamp: str) -> None:
        self.let_go()
        for file, text in {**launch.files, self.stem.with_suffix(".stamp"): stamp}.items():
            # A program can write some of these folders, so a link that is there is replaced, never followed.
            file.unlink(missing_ok=True)
            with open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w", encoding="utf-8") as new:
                new.write(text)
        with contextlib.suppress(FileNotFoundError):
            self.stem.with_suffix(".exit").rename(self.stem.with_suffix(".earlier-exit"))
        with contextlib.suppress(FileExistsError):
            os.mkfifo(self.stem.with_suffix(".leash"), 0o600)
        if self.log.exists() and self.log.stat().st_size > _LONGEST_LOG:
            self.log.rename(self.stem.with_suffix(".old-log"))

    def _last_words(self) -> str:
        with contextlib.suppress(OSError):
            return " | ".join(self.log.read_bytes()[-2000:].decode(errors="replace").splitlines()[-3:])
        return "it has no log"
