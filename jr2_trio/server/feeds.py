"""A feed of Frames, as Server-Sent Events."""

from collections.abc import Awaitable, Callable

import trio
from pydantic_core import to_json

from jr2_trio.wire import limits
from jr2_trio.wire.frames import Frame

from .responses import StreamedResponse

_RETRY = b"retry: 2000\n"
_PING = b":\n\n"
_WRITE_BYTES = 64 * limits.KIB


class Feed(StreamedResponse):
    """An answer that lasts until its channel ends. `view` gives the frame to show for each one, if any."""

    def __init__(
        self,
        frames: trio.MemoryReceiveChannel[Frame],
        view: Callable[[Frame], Frame | None] = lambda frame: frame,
    ) -> None:
        self.headers = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}
        self._frames = frames
        self._view = view

    async def pour(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        next_ping = trio.current_time() + limits.FEED_PING_SECONDS
        while True:
            text = _PING
            with trio.move_on_at(next_ping) as quiet:
                try:
                    text = self._with_waiting(await self._frames.receive())
                except trio.EndOfChannel:
                    return
            if quiet.cancelled_caught:
                next_ping = trio.current_time() + limits.FEED_PING_SECONDS
            await write(text)

    def _with_waiting(self, first: Frame) -> bytes:
        """This frame and those that wait behind it, so that a burst costs few writes."""
        text = bytearray(self._encode(first))
        while len(text) < _WRITE_BYTES:
            try:
                text += self._encode(self._frames.receive_nowait())
            except (trio.WouldBlock, trio.EndOfChannel):
                break
        return bytes(text)

    def _encode(self, frame: Frame) -> bytes:
        shown = self._view(frame)
        if shown is None:
            return b""
        retry = _RETRY if shown.event == "runs" else b""
        number = b"" if shown.id is None else b"id: %d\n" % shown.id
        return b"event: %s\ndata: %s\n%s%s\n" % (shown.event.encode(), to_json(shown.data), number, retry)
