"""One end of an HTTP/1.1 connection: h11 on a Trio stream."""

from collections.abc import Awaitable, Callable, Iterable

import h11
import trio

WIRE_HEADER = "jr2-wire"
WIRE_VERSION = "1"
"""Raised when a change to any inner wire would be misread by a program of the release before."""

Headers = list[tuple[bytes, bytes]]

BROKEN = (h11.ProtocolError, trio.BrokenResourceError, trio.ClosedResourceError)
"""What an `H11Connection` raises when the far end goes, or does not speak HTTP."""

_READ_SIZE = 65536


class H11Connection:
    def __init__(self, stream: trio.abc.Stream, *, serving: bool) -> None:
        self.stream = stream
        self.http = h11.Connection(h11.SERVER if serving else h11.CLIENT)
        self._unsent: list[bytes] = []

    def put(self, *events: h11.Event) -> None:
        """They go out with the next `send`."""
        self._unsent += [self.http.send(event) or b"" for event in events]

    async def send(self, *events: h11.Event) -> None:
        self.put(*events)
        data, self._unsent = b"".join(self._unsent), []
        if data:
            await self.stream.send_all(data)

    async def receive(self) -> h11.Event:
        while not isinstance(event := self.http.next_event(), h11.Event):
            if self.http.they_are_waiting_for_100_continue:
                await self.send(h11.InformationalResponse(status_code=100, headers=[]))
            self.http.receive_data(bytes(await self.stream.receive_some(_READ_SIZE)))
        return event

    async def receive_response(self) -> h11.Response:
        while not isinstance(event := await self.receive(), h11.Response):
            if not isinstance(event, h11.InformationalResponse):
                raise trio.BrokenResourceError("the connection closed before an answer came")
        return event

    async def receive_chunk(self) -> bytes:
        """The next part of the body, or nothing at its end."""
        event = await self.receive()
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    def chunk_at_hand(self) -> bytes | None:
        """As `receive_chunk`, or None if that would have to read."""
        if not isinstance(event := self.http.next_event(), h11.Event):
            return None
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    async def while_peer_stays(self, work: Callable[[], Awaitable[None]]) -> None:
        """Do `work`, and cancel it if the far end hangs up. Its request must have been read to the end."""

        async def watch() -> None:
            try:
                data = await self.stream.receive_some(_READ_SIZE)
            except BROKEN:
                data = b""
            self.http.receive_data(bytes(data))
            if not data:
                nursery.cancel_scope.cancel()

        failure: Exception | None = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch)
            try:
                await work()
            except Exception as error:
                failure = error  # raised outside the nursery, so that callers need not unwrap a group
            nursery.cancel_scope.cancel()
        if failure is not None:
            raise failure

    def reuse(self) -> bool:
        """Get ready for the next request, if both ends finished the last one and neither asked to close."""
        if self.http.our_state is not h11.DONE or self.http.their_state is not h11.DONE:
            return False
        self.http.start_next_cycle()
        return True

    def is_quiet(self) -> bool:
        """Whether the far end has neither sent anything unasked nor hung up."""
        return not (self.http.trailing_data[0] or self._socket.is_readable())

    def close(self) -> None:
        self._socket.close()

    @property
    def _socket(self) -> trio.socket.SocketType:
        stream = self.stream.transport_stream if isinstance(self.stream, trio.SSLStream) else self.stream
        assert isinstance(stream, trio.SocketStream)
        return stream.socket

    async def linger(self) -> None:
        """Discard what is still being sent: closing on unread data resets the connection, and loses the
        answer.
        """
        if self.http.their_state in (h11.SEND_BODY, h11.ERROR):
            with trio.move_on_after(2):
                while await self.stream.receive_some(_READ_SIZE):
                    pass


def response_head(status: int, headers: Iterable[tuple[str, str]], reason: str = "") -> h11.Response:
    return h11.Response(status_code=status, headers=list(headers), reason=reason)
