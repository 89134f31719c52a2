"""Following a run on stderr: each change of state, what it does, and how to answer each Gate that opens."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import trio

from jr2_trio.client import Client
from jr2_trio.handles import Frames
from jr2_trio.wire.errors import Unavailable
from jr2_trio.wire.frames import Frame
from jr2_trio.wire.runs import GateView, RunStatus

from .streams import StreamPrinter
from .terminal import say
from .wording import activity_of, ending_of, gate_lines, place_of, refused_lines, usage_of

_READ_AHEAD = 1000
_POLL_SECONDS = 1


class ProgressPrinter:
    """`flags` are added to each command that it suggests."""

    def __init__(self, client: Client, run_id: str, flags: Sequence[str]) -> None:
        self._client = client
        self._run_id = run_id
        self._flags = flags
        self._place = ""
        self._told: list[GateView] = []
        self._refused: list[str] | None = None
        self._streams = StreamPrinter()

    async def tell_so_far(self) -> RunStatus:
        """Tell what the run has done, and return its present status."""
        async with Frames(self._client, self._run_id, 0, may_return=False) as frames:
            async for frame in frames:
                if run := self._tell(frame):
                    break
        assert run is not None  # A feed's saved frames are followed by a status.
        if run.status == "active":
            await self._tell_gates()
        else:
            self._tell_ending(run)
        return run

    async def follow(self, on_status: Callable[[RunStatus], None] = lambda run: None) -> RunStatus:
        """Tell of the run until it ends, across restarts of its Orchestrator, and return its last status."""
        send, receive = trio.open_memory_channel[Frame](_READ_AHEAD)
        last = None
        moved = False
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._read_feed, send)
            async for frame in receive:
                if run := self._tell(frame):
                    on_status(last := run)
                    moved = run.status == "active"
                # Gates cost a request, so they are looked for only once the feed has caught up.
                if moved and not receive.statistics().current_buffer_used:
                    moved = False
                    with suppress(Unavailable):
                        await self._tell_gates()
        if last is None or last.status == "active":
            raise Unavailable(f"run {self._run_id} is saved, but {(last and last.reason) or 'it is not running'}")
        self._tell_ending(last)
        return last

    async def poll(self) -> RunStatus:
        """As `follow`, for a Caller who may not read the run's feed, and so sees only its states."""
        while True:
            with suppress(Unavailable):
                run = await self._client.status(self._run_id)
                self._tell(Frame("status", run.model_dump(mode="json")))
                if run.status != "active":
                    self._say(f"ended {run.status}")
                    return run
            await trio.sleep(_POLL_SECONDS)

    async def _read_feed(self, send: trio.MemorySendChannel[Frame]) -> None:
        frames = Frames(self._client, self._run_id, 0, may_return=True)
        frames.on_away = lambda: self._say(
            f"The Orchestrator went away. The run is saved; waiting for {self._client.url}"
        )
        async with send, frames:
            async for frame in frames:
                await send.send(frame)

    def _tell(self, frame: Frame) -> RunStatus | None:
        """Say what a frame adds. Returns the status that it holds, if any."""
        if frame.event == "stream":
            self._streams.show(frame.data)
            return None
        if frame.event != "status":
            if line := activity_of(frame):
                self._say(line)
            return None
        run = RunStatus.model_validate(frame.data)
        if (place := place_of(run)) != self._place:
            self._place = place
            self._say(f"state {place}")
        if run.refused_hosts != self._refused:
            self._refused = run.refused_hosts
            self._say("\n".join(refused_lines(run)))
        return run

    def _say(self, text: str) -> None:
        self._streams.finish_line()
        say(text)

    def _tell_ending(self, run: RunStatus) -> None:
        if run.usage and run.usage.requests:
            self._say(usage_of(run.usage))
        for line in ending_of(run, self._flags):
            self._say(line)

    async def _tell_gates(self) -> None:
        gates = (await self._client.status(self._run_id)).gates
        for gate in gates:
            if gate not in self._told:
                self._say("\n".join(gate_lines(self._run_id, gate, self._flags)))
        self._told = gates
