"""Passing one request upstream and its answer back, as both stream."""

import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

import h11
import trio

from jr2_harness.serving import ErrorReply
from jr2_harness.serving.connection import BROKEN, H11Connection, Headers

from .key_filter import KeyFilter, LineTooLong, SecretMask

_HOP_BY_HOP = frozenset(b"connection keep-alive proxy-connection proxy-authorization te trailer upgrade expect".split())
_IDLE_LIMIT = 3600
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_LARGEST_PIECE = 256 * 1024
_PLAIN = (b"", b"identity")
_ARCHIVES = frozenset(b"application/" + kind for kind in b"gzip x-gzip x-tar x-gtar x-tgz octet-stream".split())


def end_to_end(message: h11.Request | h11.Response, *, without: Collection[str] = ()) -> Headers:
    """The headers that are for the far end. The framing ones stay, for h11 frames the body by them."""
    dropped = _HOP_BY_HOP | {name.encode() for name in without}
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        dropped |= {b"content-length"}  # with both, two servers could disagree on where a request ends
    return [(name, value) for name, value in message.headers if name not in dropped]


async def relay(
    near: H11Connection,
    far: H11Connection,
    request: h11.Request,
    *,
    hide: Mapping[str, str] | None = None,
    serves_files: bool = False,
) -> None:
    """Send `request` and the body that `near` is sending, and pass the answer back.

    Servers quote a key that they refuse, even in a stream that began well. Others echo a request. So the
    secrets in `hide`, by name, are cut from every answer. If the server `serves_files`, they are masked in place in
    an answer that is neither an error nor a stream of events.
    """
    await _send_request(near, far, request)
    if near.http.their_state is h11.SEND_BODY:
        await _pass_answer(near, far, hide or {}, serves_files)
    else:
        await near.while_peer_stays(lambda: _pass_answer(near, far, hide or {}, serves_files))


async def _send_request(near: H11Connection, far: H11Connection, request: h11.Request) -> None:
    far.put(request)
    while True:
        while chunk := near.chunk_at_hand():
            far.put(h11.Data(chunk))
        if chunk is not None:
            far.put(h11.EndOfMessage())
        try:
            await far.send()
        except trio.BrokenResourceError:
            return  # a server may refuse before it has read the body, and its answer is still worth reading
        if chunk is not None:
            return
        if not (chunk := await near.receive_chunk()):
            with suppress(trio.BrokenResourceError):
                await far.send(h11.EndOfMessage())
            return
        far.put(h11.Data(chunk))


async def _pass_answer(near: H11Connection, far: H11Connection, hide: Mapping[str, str], serves_files: bool) -> None:
    try:
        with trio.fail_after(_IDLE_LIMIT):
            answer = await far.receive_response()
    except (trio.TooSlowError, *BROKEN):
        raise ErrorReply(502, "jr2: the server closed the connection without an answer") from None
    if hide:
        await _pass_filtered(near, far, answer, hide, serves_files)
        return
    near.put(h11.Response(status_code=answer.status_code, headers=end_to_end(answer), reason=answer.reason))
    # If the body breaks off, so does ours: the connection closes with the message unfinished.
    with suppress(trio.TooSlowError, *BROKEN):
        while chunk := await _next_chunk(near, far):
            near.put(h11.Data(chunk))
        near.put(h11.EndOfMessage())
    await near.send()


async def _pass_filtered(
    near: H11Connection, far: H11Connection, answer: h11.Response, keys: Mapping[str, str], serves_files: bool
) -> None:
    may_be_file = serves_files and answer.status_code < 400 and _media_type(answer) != b"text/event-stream"
    encoding = b",".join(value.lower() for name, value in answer.headers if name == b"content-encoding")
    keeps_bytes = may_be_file and (encoding in _PLAIN or _is_stored_compressed(answer))
    if not keeps_bytes and encoding not in (*_PLAIN, b"gzip", b"deflate"):
        raise ErrorReply(502, "jr2: the server compressed its answer in a way that was not asked for")
    unzip = None if keeps_bytes or encoding in _PLAIN else _Unzip()
    in_head = KeyFilter(keys, strict=serves_files or answer.status_code >= 300)
    in_body = SecretMask(keys) if may_be_file else in_head
    framing = () if keeps_bytes else ("content-length", "transfer-encoding", "content-encoding")
    headers = [(name, in_head.whole(value)) for name, value in end_to_end(answer, without=framing)]
    near.put(h11.Response(status_code=answer.status_code, headers=headers, reason=in_head.whole(answer.reason)))
    # A line that broke off may end in half of the key, so it is not passed on.
    with suppress(trio.TooSlowError, zlib.error, LineTooLong, *BROKEN):
        while chunk := await _next_chunk(near, far):
            for piece in unzip.pieces(chunk) if unzip else (chunk,):
                if safe := in_body.feed(piece):
                    near.put(h11.Data(safe))
                if unzip:  # one chunk may unzip to any size
                    await near.send()
        last = [h11.Data(safe)] if (safe := in_body.close()) else []
        near.put(*last, h11.EndOfMessage())
    await near.send()


def _is_stored_compressed(answer: h11.Response) -> bool:
    """Some servers give a `.tar.gz` a Content-Encoding, and a client checks the hash of its bytes as they came."""
    return answer.status_code == 206 or _media_type(answer) in _ARCHIVES


def _media_type(answer: h11.Response) -> bytes:
    return dict(answer.headers).get(b"content-type", b"").partition(b";")[0].strip().lower()


class _Unzip:
    """In pieces of a bounded size, and through every member of a gzip stream."""

    def __init__(self) -> None:
        self._member = zlib.decompressobj(_GZIP_OR_ZLIB)

    def pieces(self, chunk: bytes) -> Iterator[bytes]:
        while True:
            if self._member.eof and chunk:
                self._member = zlib.decompressobj(_GZIP_OR_ZLIB)
            yield (piece := self._member.decompress(chunk, _LARGEST_PIECE))
            chunk = self._member.unused_data if self._member.eof else self._member.unconsumed_tail
            if not chunk and (self._member.eof or len(piece) < _LARGEST_PIECE):
                return


async def _next_chunk(near: H11Connection, far: H11Connection) -> bytes:
    """What came together goes on together, and nothing is held back while more is waited for."""
    if (chunk := far.chunk_at_hand()) is not None:
        return chunk
    await near.send()
    with trio.fail_after(_IDLE_LIMIT):
        return await far.receive_chunk()
