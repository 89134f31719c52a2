"""`GET /healthz`, which every listener answers."""

import h11

from jr2_harness.serving import ErrorReply
from jr2_harness.serving.connection import H11Connection, response_head


def is_health_check(head: h11.Request) -> bool:
    return (head.method, head.target) == (b"GET", b"/healthz")


async def answer_health(connection: H11Connection, head: h11.Request) -> None:
    if not is_health_check(head):
        raise ErrorReply(404, "no such route")
    await connection.receive_chunk()
    body = b'{"ok":true}'
    headers = [("content-type", "application/json"), ("content-length", str(len(body)))]
    await connection.send(response_head(200, headers), h11.Data(body), h11.EndOfMessage())
