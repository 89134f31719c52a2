"""One process of a program, with the conversation's session open in it."""

import hashlib
import os
import secrets
import shutil
import subprocess
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio
from pydantic import Field, JsonValue

from jr2_harness.harness.asking import Failed
from jr2_harness.harness.conversation import ProgramSession
from jr2_harness.harness.seat import AgentSeat
from jr2_harness.harness.tools.shell import remove_overlays
from jr2_harness.processes.confine import open_confined
from jr2_harness.protocol.agent_programs import install_advice, title_of
from jr2_harness.protocol.attachments import Media
from jr2_harness.protocol.turns import AgentProgram, JsonObject

from .connection import AcpConnection, AcpModel, ProtocolBreach, RpcRefusal, media_block
from .setups import Hookup, ProgramSetup

_ACP_VERSION = 1
_CANCEL_LIMIT = 5
_EXIT_LIMIT = 2
_LAST_WORDS = 600


class _Capabilities(AcpModel):
    load_session: bool | None = None
    prompt_capabilities: JsonObject | None = None
    mcp_capabilities: JsonObject | None = None
    session_capabilities: JsonObject | None = None

    def has(self, name: str) -> bool:
        return (self.session_capabilities or {}).get(name) is not None


class _Initialized(AcpModel):
    protocol_version: int
    agent_capabilities: _Capabilities = Field(default_factory=_Capabilities)


class _NewSession(AcpModel):
    session_id: str = Field(min_length=1, max_length=1000)


class _Stopped(AcpModel):
    stop_reason: str


def state_folder(seat: AgentSeat) -> Path:
    """Where the program keeps its history. It lies among the hidden folders, so no other Agent can read it."""
    folder = (
        seat.around.settings.state_dir / "programs" / hashlib.sha256(seat.conversation.iid.encode()).hexdigest()[:16]
    )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


class AcpSession:
    """`on_stop` is called when a prompt ends, however it ends."""

    def __init__(
        self,
        seat: AgentSeat,
        program: AgentProgram,
        hookup: Hookup,
        setup: ProgramSetup,
        *,
        on_update: Callable[[JsonObject], None],
        on_stop: Callable[[], None],
    ) -> None:
        self.is_new = False
        """It has none of the conversation's history."""
        self.has_instructions = False
        self.failure: Failed | None = None
        """Set if the last prompt ended in an error."""
        self._seat, self._program, self._hookup, self._setup = seat, program, hookup, setup
        self._on_update, self._on_stop = on_update, on_stop
        self._id = ""
        self._stderr = bytearray()
        self._stopped = trio.Event()
        self._stopped.set()
        self._closing = False
        self._life = trio.CancelScope(shield=True)

    @property
    def heard_at(self) -> float:
        return self._connection.heard_at

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """When the block ends, even by a cancellation, the program is given a moment to save its history. Then it
        is killed, with all that it started.
        """
        async with trio.open_nursery() as nursery:
            await nursery.start(self._hold)
            try:
                yield
            finally:
                self._closing = True
                with trio.CancelScope(shield=True):
                    await self._wind_down()
                self._life.cancel()

    async def begin(self) -> None:
        try:
            await self._begin()
        except (RpcRefusal, ProtocolBreach) as error:
            raise self.failed(str(error)) from None

    def prompt(self, text: str, attachments: Sequence[Media]) -> None:
        for media in attachments:
            if not (self._can.prompt_capabilities or {}).get("embeddedContext" if media.is_pdf else "image"):
                raise self.failed(f"takes no {media.media_type} in a prompt")
        self.failure, self._stopped = None, trio.Event()
        # Programs take a leading slash for one of their own commands.
        text = f"Your task:\n{text}" if text.lstrip().startswith("/") else text
        self._tasks.start_soon(self._prompt, [_text(text), *map(media_block, attachments)])

    def keep(self) -> None:
        """Make it the session that is resumed. Until it has taken in a prompt, it is not worth that."""
        if (kept := ProgramSession(kind=self._program.kind, id=self._id)) != self._seat.conversation.session:
            self._seat.conversation.append(kept)

    def note_at_work(self) -> None:
        """What it has logged so far did not stop it, and would bury the cause of a later failure."""
        self._stderr.clear()

    async def cancel(self) -> bool:
        """End the prompt, if one is running. False if the program will not."""
        with trio.move_on_after(_CANCEL_LIMIT):
            if not self._stopped.is_set():
                await self._connection.notify("session/cancel", {"sessionId": self._id})
            await self._stopped.wait()
        return self._stopped.is_set()

    def failed(self, what: str) -> Failed:
        words = " ".join(self._stderr.decode(errors="replace").split())
        message = f"{title_of(self._program)} {what.rstrip('.')}." + (f" Its last words: {words}" if words else "")
        return Failed("program_failed", message.replace(self._hookup.token, "[token]"))

    async def _begin(self) -> None:
        seat, ask = self._seat, self._connection.request
        client: JsonObject = {"_meta": {"terminal_output": True}}  # so that a command's output is sent as it comes
        hello = await ask("initialize", {"protocolVersion": _ACP_VERSION, "clientCapabilities": client}, _Initialized)
        if hello.protocol_version != _ACP_VERSION:
            raise ProtocolBreach(f"speaks version {hello.protocol_version} of ACP, and jr2 speaks {_ACP_VERSION}")
        can = self._can = hello.agent_capabilities
        params, earlier = self._session_params(can), seat.conversation.session
        if earlier and earlier.kind == self._program.kind and (can.has("resume") or can.load_session):
            try:
                method = "session/resume" if can.has("resume") else "session/load"
                await ask(method, params | {"sessionId": earlier.id}, AcpModel)
            except RpcRefusal as refusal:
                seat.report.noted(self.failed(f"{refusal}. It is told the conversation so far instead").fault.message)
            else:
                self._id = earlier.id
        if not self._id:
            self._id, self.is_new = (await ask("session/new", params, _NewSession)).session_id, True
        if can.has("title"):  # or else it pays the model to think of one
            with suppress(RpcRefusal):
                await ask("session/set_title", {"sessionId": self._id, "title": seat.definition.name}, AcpModel)

    def _session_params(self, can: _Capabilities) -> JsonObject:
        over_http = bool((can.mcp_capabilities or {}).get("http"))
        servers = [] if self._setup.has_servers else self._hookup.acp_servers(over_http=over_http)
        cwd = self._setup.cwd or self._seat.cwd
        params: JsonObject = {"cwd": cwd, "mcpServers": servers, "_meta": self._setup.session_meta}
        if can.has("systemPrompt"):
            params["systemPrompt"] = {"mode": "append", "content": [_text(self._seat.system_prompt())]}
            self.has_instructions = True
        return params

    async def _prompt(self, blocks: list[JsonValue]) -> None:
        try:
            await self._connection.request("session/prompt", {"sessionId": self._id, "prompt": blocks}, _Stopped)
        except (RpcRefusal, ProtocolBreach) as error:
            self.failure = self.failed(str(error))
        self._stopped.set()
        self._on_stop()

    # The process

    async def _hold(self, *, task_status: trio.TaskStatus[None]) -> None:
        seat, state, started = self._seat, self._hookup.state, time.time()
        assert seat.shell is not None, "refused at admission"
        confinement, access, env = seat.shell.confinement, seat.shell.access, dict(self._setup.env)
        try:
            self._write_files()
            if access == "read":  # its shell reads start-up files from home, which no other Agent may write
                env["HOME"] = str(state)
            with self._life:
                async with (
                    _overlay_for(seat) as overlay,
                    open_confined(
                        confinement.model_copy(update={"writable": (str(state),)}),
                        self._argv(confinement.environment(access) | env),
                        access=access,
                        cwd=seat.cwd,
                        env=env,
                        stdin=subprocess.PIPE,
                        stderr=subprocess.PIPE,
                        overlay=overlay,
                    ) as self._process,
                    trio.open_nursery() as self._tasks,
                ):
                    assert self._process.stdin is not None
                    self._connection = AcpConnection(self._process.stdin, self._on_update)
                    task_status.started()
                    what = await self._wait_ended()
                    self._tasks.cancel_scope.cancel()
        except OSError as error:
            raise self.failed(f"could not be started in {seat.cwd}: {error}") from None
        finally:
            self._stopped.set()
        if not self._closing:
            if kill := seat.around.memory.kill_since(started):
                raise Failed("program_failed", f"{kill.reason}: {title_of(self._program)} was killed; {kill.advice}.")
            raise self.failed(what)

    def _argv(self, env: dict[str, str]) -> list[str]:
        command, *arguments = self._program.command
        if installed := self._seat.around.settings.installed.get(command):
            return [*installed, *arguments]
        if "/" not in command and shutil.which(command, path=env.get("PATH")) is None:
            raise self.failed(f"is not installed. {install_advice(self._program)}")
        return [command, *arguments]

    def _write_files(self) -> None:
        for name, text in self._setup.files.items():
            # The program can write this folder, so a link that is there is replaced, never followed.
            (file := self._hookup.state / name).unlink(missing_ok=True)
            with open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w", encoding="utf-8") as new:
                new.write(text)

    async def _wait_ended(self) -> str:
        """Returns what happened, once the program can be talked to no more."""
        process, what = self._process, "closed its output"

        async def keep_last_words() -> None:
            assert process.stderr is not None
            async for data in process.stderr:
                self._stderr += data
                del self._stderr[:-_LAST_WORDS]

        async def limit_wait_after_exit() -> None:
            await process.wait()
            reading.cancel_scope.relative_deadline = _EXIT_LIMIT  # a child may hold its output open

        assert process.stdout is not None
        self._tasks.start_soon(keep_last_words)
        async with trio.open_nursery() as reading:
            reading.start_soon(limit_wait_after_exit)
            try:
                await self._connection.listen(process.stdout)
            except ProtocolBreach as breach:
                what = str(breach)
                reading.cancel_scope.cancel()
            else:
                reading.cancel_scope.relative_deadline = _EXIT_LIMIT
        if (code := process.returncode) is not None and what == "closed its output":
            await trio.sleep(0.1)  # for the end of its last words
            return f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"
        return what

    async def _wind_down(self) -> None:
        if await self.cancel() and self._id and self._process.stdin is not None:
            with trio.move_on_after(_EXIT_LIMIT):
                await self._process.stdin.aclose()
                await self._process.wait()


@asynccontextmanager
async def _overlay_for(seat: AgentSeat) -> AsyncIterator[str | None]:
    """Where a reader's changes go. Two mounts cannot share one, so it is not the Shell's."""
    if seat.definition.workspace != "read":
        yield None
        return
    folder = seat.around.overlays / f"program-{secrets.token_hex(4)}"
    for part in ("upper", "work"):
        (folder / part).mkdir(parents=True)
    try:
        yield str(folder)
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(remove_overlays, folder)


def _text(text: str) -> JsonValue:
    return {"type": "text", "text": text}
