"""The server. A handler is cancelled when its client goes; work that must go on needs another task."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn
from urllib.parse import parse_qsl

import h11
import trio

from .addresses import Address, open_listener
from .connection import BROKEN, WIRE_HEADER, WIRE_VERSION, H11Connection, response_head
from .routes import Answer, ErrorReply, ProgramReply, ProgramRequest, ProgramRoutes

log = logging.getLogger("jr2.serving")

Exchange = Callable[[H11Connection, h11.Request], Awaitable[None]]
"""Reads the rest of one request and answers it. It may raise an `ErrorReply` if it has sent nothing yet."""

_IDLE_LIMIT = 120


async def serve(
    address: Address, routes: ProgramRoutes, *, task_status: trio.TaskStatus[Address] = trio.TASK_STATUS_IGNORED
) -> NoReturn:
    """Serve until cancelled. `nursery.start` returns the address, with its real port."""
    await serve_exchanges(address, partial(dispatch, routes), task_status=task_status)


async def serve_exchanges(
    address: Address, exchange: Exchange, *, task_status: trio.TaskStatus[Address] = trio.TASK_STATUS_IGNORED
) -> NoReturn:
    async with open_listener(address) as (listener, bound):
        task_status.started(bound)
        await trio.serve_listeners(partial(converse, exchange), [listener])


async def converse(exchange: Exchange, stream: trio.abc.Stream) -> None:
    """Answer the requests of one connection. Nothing that happens on it reaches any other."""
    connection = H11Connection(stream, serving=True)
    with suppress(*BROKEN):
        while await _answer_next(connection, exchange) and connection.reuse():
            pass
        await connection.linger()


async def _answer_next(connection: H11Connection, exchange: Exchange) -> bool:
    head = None
    try:
        with trio.move_on_after(_IDLE_LIMIT):
            head = await connection.receive()
        if not isinstance(head, h11.Request):
            return False
        await exchange(connection, head)
        return True
    except ErrorReply as error:
        refusal = error
    except h11.RemoteProtocolError as error:
        refusal = ErrorReply(error.error_status_hint, "this is not a well-formed HTTP/1.1 request")
    except (trio.BrokenResourceError, trio.ClosedResourceError):
        return False
    except Exception:
        log.exception("a handler failed")
        refusal = ErrorReply(500, "internal error; see the program's log")
    if connection.http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
        bare = isinstance(head, h11.Request) and head.method == b"HEAD"
        await _refuse(connection, refusal, with_body=not bare)
    return False


async def _refuse(connection: H11Connection, refusal: ErrorReply, *, with_body: bool) -> None:
    answer = refusal.as_reply()
    headers = {**answer.headers, "content-length": str(len(answer.body)), "connection": "close"}
    # The status line is all that many clients show of a proxy's refusal, so it has the message too.
    reason = "".join(letter if " " <= letter <= "~" else "?" for letter in str(refusal)[:300])
    head = response_head(answer.status, [*headers.items(), (WIRE_HEADER, WIRE_VERSION)], reason)
    await connection.send(head, h11.Data(answer.body if with_body else b""), h11.EndOfMessage())


def request_of(head: h11.Request) -> ProgramRequest:
    target = head.target.decode("ascii")
    headers = {name.decode("ascii"): value.decode("latin-1") for name, value in head.headers}
    return ProgramRequest(head.method.decode("ascii"), target, headers, dict(parse_qsl(target.partition("?")[2])))


async def dispatch(routes: ProgramRoutes, connection: H11Connection, head: h11.Request) -> None:
    """The `Exchange` that answers from a route table."""
    request = request_of(head)
    route = routes.admit(request)
    if (version := request.headers.get(WIRE_HEADER, WIRE_VERSION)) != WIRE_VERSION:
        raise ErrorReply(426, f"this program speaks jr2's inner wire {WIRE_VERSION}, not {version}")
    request.body = await read_body(connection, request, route.max_body)

    async def handle() -> None:
        await _send(connection, await route.handler(request))

    await connection.while_peer_stays(handle)


async def read_body(connection: H11Connection, request: ProgramRequest, limit: int) -> bytes:
    body = bytearray()
    size = int(request.headers.get("content-length", 0))
    while size <= limit and (chunk := await connection.receive_chunk()):
        body += chunk
        size = max(size, len(body))
    if size > limit:
        raise ErrorReply(413, f"the body is over {limit} bytes")
    return bytes(body)


async def _send(connection: H11Connection, answer: Answer) -> None:
    headers = [*answer.headers.items(), (WIRE_HEADER, WIRE_VERSION)]
    if isinstance(answer, ProgramReply):
        head = response_head(answer.status, [*headers, ("content-length", str(len(answer.body)))])
        await connection.send(head, h11.Data(answer.body), h11.EndOfMessage())
    else:
        await connection.send(response_head(answer.status, headers))
        await answer.write(lambda chunk: connection.send(h11.Data(chunk)))
        await connection.send(h11.EndOfMessage())
