"""Where one Submission's commands and file tools run."""

import math
import os
import secrets
import shutil
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL
from typing import Protocol, TypeVar

import trio
from pydantic import BaseModel, ValidationError

from jr2_harness.custodian.refusals import RefusedHosts, refusal_note
from jr2_harness.processes.confine import open_confined
from jr2_harness.processes.size_guard import SizeGuard
from jr2_harness.protocol.attachments import Media
from jr2_harness.protocol.confinement import Access, Confinement
from jr2_harness.protocol.turns import JsonObject, StreamKind

from .capture import OutputCapture
from .tool import Output, clipped
from .worker import Worker, WorkerLost

COMMAND_TIMEOUT = 120
LONGEST_TIMEOUT = 3600
_FILE_TOOL_TIMEOUT = 60
_COPY_TIMEOUT = 600
_LARGEST_ANSWER = 8 * 2**20
_AT_A_TIMEOUT = (
    "Give a longer timeout if it needs one. Run a server in the background, as in "
    "`server > $TMPDIR/server.log 2>&1 & echo $!`, and stop it later with kill."
)


class ToolReply(BaseModel):
    """What a tool of the worker answers."""

    text: str = ""
    error: bool = False
    image: Media | None = None

    def output(self) -> Output:
        return Output(self.text, self.error, (self.image,) if self.image else ())


AnyReply = TypeVar("AnyReply", bound=ToolReply)


class ShellListener(Protocol):
    """Who is told what a Shell does, besides the model."""

    def streamed(self, kind: StreamKind, text: str) -> None: ...
    def refused(self, host: str) -> None: ...
    def noted(self, text: str) -> None: ...


@dataclass(frozen=True, slots=True)
class Premises:
    """What the Shells of one Harness share. No Agent can reach `overlays`, where readers' changes are kept."""

    confinement: Confinement
    memory: SizeGuard
    refused: RefusedHosts
    overlays: Path


class Shell:
    """What a command leaves in the background runs on in `nursery`, and so until the Submission ends.

    An Agent with `read` access works on a view of the Worktrees that takes its writes and shows them to nobody
    else: an overlay at the same path where the kernel gives one, and otherwise a copy.
    """

    def __init__(
        self, premises: Premises, access: Access, cwd: str, witness: ShellListener, nursery: trio.Nursery
    ) -> None:
        self.confinement = premises.confinement
        self.access = access
        self.cwd = cwd
        self.own_cwd = cwd
        """Where its tools run: `cwd`, or that folder in a reader's copy."""
        self.unfinished = ""
        """What the last command had printed, if it was cancelled."""
        self._premises = premises
        self._witness = witness
        self._nursery = nursery
        self._tmp = self.confinement.environment(access).get("TMPDIR", "/tmp")
        name = f"reader-{secrets.token_hex(4)}"
        self._overlay, self._copy = premises.overlays / name, os.path.join(self._tmp, name)
        self._worker = Worker(self.confinement, access, nursery, str(self._overlay) if access == "read" else None)
        self._told_until = time.time()

    async def open(self) -> None:
        if self.access == "read":
            self._nursery.start_soon(self._drop_view_at_the_end)
            await self._make_view()

    async def refresh(self) -> None:
        """Let a reader see what other work has done to the Worktrees. Its own changes and processes go."""
        if self.access == "read":
            await self._drop_view()
            await self._make_view()

    async def run(self, command: str, timeout: float | None = None) -> Output:  # noqa: ASYNC109
        seconds = min(timeout or COMMAND_TIMEOUT, LONGEST_TIMEOUT)
        request: JsonObject = {"tool": "bash", "cwd": self.own_cwd, "arguments": {"command": command}}
        capture = OutputCapture(self._tmp, lambda text: self._witness.streamed("output", text))
        started, ending = time.time(), f"[Killed at its timeout of {seconds:g} s. {_AT_A_TIMEOUT}]"
        try:
            with trio.move_on_after(seconds) as limit:
                code = await self._worker.call(request, capture.add)
                limit.deadline = math.inf
                await self._premises.memory.check_disk()
                ending = self._ending(code, started)
        except WorkerLost as loss:
            ending = self._loss(loss, started)
        except trio.Cancelled:
            self.unfinished = capture.text()
            raise
        finally:
            capture.close()
        notes = [note for note in (self._refusals(), ending) if note]
        text = "\n".join([capture.text().rstrip(), *notes]).lstrip("\n") if notes else capture.text()
        return Output(text, error=bool(ending))

    async def ask(
        self,
        tool: str,
        arguments: JsonObject,
        reply: type[AnyReply],
        *,
        seconds: float = _FILE_TOOL_TIMEOUT,
        cwd: str | None = None,
    ) -> AnyReply:
        """Run one of the worker's own tools. What goes wrong is a reply too."""
        request: JsonObject = {"tool": tool, "cwd": cwd or self.own_cwd, "arguments": arguments}
        printed, started = bytearray(), time.time()

        def keep(data: bytes) -> None:
            if len(printed) < _LARGEST_ANSWER:
                printed.extend(data)

        try:
            with trio.move_on_after(seconds):
                code = await self._worker.call(request, keep, whole=tool in ("write", "edit"))
                with suppress(ValidationError):
                    return reply.model_validate_json(printed)
                words = clipped(printed.decode(errors="replace"), 2000)
                return reply(text=f"{words}\n{self._ending(code, started)}".strip(), error=True)
        except WorkerLost as loss:
            return reply(text=self._loss(loss, started), error=True)
        return reply(text=f"Stopped after {seconds:g} s. Narrow the pattern or the path.", error=True)

    def _ending(self, code: int, started: float) -> str:
        if kill := self._premises.memory.kill_since(started):
            kill.told = True
            return f"[{kill}]"
        return f"[Killed by signal {-code}.]" if code < 0 else f"[Exit code {code}.]" if code else ""

    def _loss(self, loss: WorkerLost, started: float) -> str:
        if self._premises.memory.kill_since(started):
            return self._ending(-signal.SIGKILL, started)
        why = str(loss).strip() or "jr2's worker was killed"
        return f"[{why}. Every process that you had started is stopped. The next call starts afresh.]"

    def _refusals(self) -> str:
        hosts, self._told_until = self._premises.refused.since(self._told_until), time.time()
        for host in hosts:
            self._witness.refused(host)
        return refusal_note(hosts) if hosts else ""

    # A reader's view

    async def _make_view(self) -> None:
        work = self.confinement.work
        for part in ("upper", "work"):
            (self._overlay / part).mkdir(parents=True)
        arguments: JsonObject = {"work": work, "device": os.stat(work).st_dev, "cwd": self.cwd, "copy": self._copy}
        made = await self.ask("private_copy", arguments, ToolReply, seconds=_COPY_TIMEOUT, cwd=work)
        self.own_cwd = self.cwd if made.error else made.text
        if made.error:
            self._witness.noted(f"The Worktree could not be copied, so commands cannot write in it: {made.text}")
            await self._remove_copy()

    async def _drop_view_at_the_end(self) -> None:
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await self._drop_view()

    async def _drop_view(self) -> None:
        await self._worker.stop()
        await trio.to_thread.run_sync(remove_overlays, self._overlay)
        await self._remove_copy()

    async def _remove_copy(self) -> None:
        if await trio.Path(self._copy).exists():  # any Agent can change it, so the Harness does not walk it
            argv = ["sh", "-c", 'chmod -R u+rwX "$0"; rm -rf "$0"', self._copy]
            with suppress(OSError), trio.move_on_after(_COPY_TIMEOUT):
                async with open_confined(self.confinement, argv, access="read", stdout=DEVNULL) as process:
                    await process.wait()


def remove_overlays(folder: Path) -> None:
    """The kernel, and a reader too, leave folders there that nobody may enter."""
    with suppress(OSError, RecursionError):
        for parent, names, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in names):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
        shutil.rmtree(folder)
