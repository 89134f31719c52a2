"""What the client makes of a server that is absent, is something else, or drops the connection."""

from contextlib import asynccontextmanager

import pytest
import trio

from jr2_trio import NoAnswer, RequestError, Unavailable, connect


@asynccontextmanager
async def answering(answer):
    """A client of a server that sends these bytes to every request, and then hangs up."""

    async def handle(stream):
        await stream.receive_some()
        await stream.send_all(answer)

    async with trio.open_nursery() as nursery:
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await nursery.start(trio.serve_listeners, handle, listeners)
        async with connect(f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}", "a-token") as jr2:
            yield jr2
        nursery.cancel_scope.cancel()


async def test_nothing_listening_is_unavailable_and_no_proxy_is_asked(monkeypatch):
    with trio.socket.socket() as unheard, trio.socket.socket() as proxy:
        for each in (unheard, proxy):
            await each.bind(("127.0.0.1", 0))
        proxy.listen()
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.delenv("NO_PROXY", raising=False)
        monkeypatch.delenv("no_proxy", raising=False)
        async with connect(f"http://127.0.0.1:{unheard.getsockname()[1]}", "a-token") as jr2:
            with pytest.raises(Unavailable, match=r"cannot reach an Orchestrator at .*refused"):
                await jr2.runs()


@pytest.mark.parametrize("answer", [b"", b"HTTP/1.1 502 Bad Gateway\r\n\r\n<html>"])
async def test_a_lost_answer_is_told_apart_from_a_request_that_was_never_sent(answer):
    async with answering(answer) as jr2:
        with pytest.raises(NoAnswer):
            await jr2.run("a-run").status()


@pytest.mark.parametrize(
    "answer",
    [b"200 OK\r\n\r\n<html>", b"404 Not Found\r\n\r\n<html>", b"302 Found\r\nlocation: /\r\n\r\n", b"200 OK\r\n\r\n7"],
)
async def test_another_kind_of_server_is_said_to_be_one(answer):
    async with answering(b"HTTP/1.1 " + answer) as jr2:
        for call in (jr2.runs, jr2.run("a-run").status, jr2.run("a-run").wait):
            with pytest.raises(RequestError, match="does not seem to be a jr2 Orchestrator"):
                await call()
