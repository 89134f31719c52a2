"""Following a run on stderr: each change of state, what it does, and how to answer each Gate that opens."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import trio

from jr2_trio.client import Client
from jr2_trio.handles import Frames
from jr2_trio.wire.errors import Unavailable
from jr2_trio.wire.frames import Frame
from jr2_trio.wire.runs import GateView, RunStatus

from .terminal import say
from .wording import activity_of, ending_of, gate_lines, place_of, usage_of


class Progress:
    def __init__(self, client: Client, run_id: str, flags: Sequence[str]) -> None:
        self._client = client
        self._run_id = run_id
        self._flags = flags
        self._place = ""
        self._told: list[GateView] = []

    def tell(self, frame: Frame) -> RunStatus | None:
        """Say what a frame adds. Returns the status that it holds, if any."""
        if frame.event != "status":
            if line := activity_of(frame):
                say(line)
            return None
        run = RunStatus.model_validate(frame.data)
        if (place := place_of(run)) != self._place:
            self._place = place
            say(f"state {place}")
        return run

    def tell_ending(self, run: RunStatus) -> None:
        if run.usage and run.usage.requests:
            say(usage_of(run.usage))
        for line in ending_of(run, self._flags):
            say(line)

    async def tell_gates(self) -> None:
        gates = (await self._client.status(self._run_id)).gates
        for gate in gates:
            if gate not in self._told:
                say("\n".join(gate_lines(self._run_id, gate, self._flags)))
        self._told = gates

    async def follow(
        self, *, after: int | None, on_status: Callable[[RunStatus], None] = lambda run: None
    ) -> RunStatus:
        """Tell of the run until it ends, across restarts of its Orchestrator, and return its last status."""
        send, receive = trio.open_memory_channel[Frame](1000)
        last = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._read_feed, after, send)
            moved = False
            async for frame in receive:
                if run := self.tell(frame):
                    on_status(last := run)
                    moved = run.status == "active"
                # Gates cost a request, so they are looked for only once the feed has caught up.
                if moved and not receive.statistics().current_buffer_used:
                    moved = False
                    with suppress(Unavailable):
                        await self.tell_gates()
        if last is None or last.status == "active":
            raise Unavailable(
                f"run {self._run_id} is saved but is not running; the Orchestrator's log says why"
            )
        self.tell_ending(last)
        return last

    async def _read_feed(self, after: int | None, send: trio.MemorySendChannel[Frame]) -> None:
        frames = Frames(self._client, self._run_id, after, may_return=True)
        frames.on_away = lambda error: say(
            "The Orchestrator went away. The run is saved; waiting for its return."
        )
        async with send, frames:
            async for frame in frames:
                await send.send(frame)
