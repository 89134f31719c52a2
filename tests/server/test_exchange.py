"""Hypercorn as this server uses it, over real sockets, with routes of the tests' own."""

import contextlib
import math
import socket
import stat

import httpx
import pytest
import trio
import trio.testing

from jr2_trio.server.calls import ServerContext
from jr2_trio.server.connections import serve
from jr2_trio.server.listening import listen_tcp, listen_unix, url_of
from jr2_trio.server.routes import Band, Routes
from jr2_trio.server.tokens import Tokens
from jr2_trio.wire import limits
from jr2_trio.wire.errors import Jr2Error
from jr2_trio.wire.frames import Frame

TOKEN = {"authorization": "Bearer a-token"}


class Bench:
    """A server, and the ends of its handlers that a test holds."""

    def __init__(self, listener):
        self.listener = listener
        self.context = ServerContext(None, Tokens(instance="a-token"))
        self.stop, self.stopped, self.began, self.proceed, self.finished = (trio.Event() for _ in range(5))
        self.feeds = []
        self.routes = routes = Routes(Band.INSTANCE)

        @routes.add("POST /things/{name}", answers={}, limit=1000)
        async def echo(call, name):
            return {"name": name, **await call.json()}

        @routes.add("POST /things/{name}/events", answers={})
        async def slow(call, name):
            self.began.set()
            await self.proceed.wait()
            self.finished.set()
            return {}

        @routes.add("GET /feed", answers={})
        async def feed(call):
            send, receive = trio.open_memory_channel(math.inf)
            self.feeds.append(send)
            return await call.feed(receive)

        @routes.add("GET /defect", answers={})
        async def defect(call):
            raise KeyError("canary")

    async def serve(self, task_status):
        await serve(self.context, self.routes, self.listener, until=self.stop.wait, task_status=task_status)
        self.stopped.set()

    async def send_raw(self, request_line, *headers):
        stream = await trio.open_tcp_stream(*self.address)
        lines = [f"{request_line} HTTP/1.1", "host: localhost", "authorization: Bearer a-token", *headers, "", ""]
        await stream.send_all("\r\n".join(lines).encode())
        return stream


@pytest.fixture
async def bench(nursery):
    with listen_tcp("127.0.0.1", 0) as listener:
        bench = Bench(listener)
        bench.address = listener.getsockname()
        one = httpx.Limits(max_connections=1)
        async with httpx.AsyncClient(
            base_url=url_of(listener), headers=TOKEN, limits=one, timeout=None, trust_env=False, verify=False
        ) as bench.http:
            await nursery.start(bench.serve)
            yield bench


async def read_until(stream, text):
    seen = b""
    while text not in seen:
        more = await stream.receive_some()
        assert more, seen
        seen += more
    return seen


async def wait_until(condition):
    while not condition():  # noqa: ASYNC110
        await trio.sleep(0.01)


@pytest.mark.parametrize("size", [10, 3_000_000])
async def test_the_request_after_an_early_refusal_is_served_on_the_same_connection(bench, size):
    body = b"{}".ljust(size + 1000)
    answers = [
        await bench.http.post("/things/a", content=body, headers={"authorization": ""}),
        await bench.http.post("/things/a", content=body),
        await bench.http.post("/nowhere", content=body),
        await bench.http.post("/things/a", json={}),
    ]
    assert [answer.status_code for answer in answers] == [401, 413, 404, 200]
    assert len({answer.extensions["network_stream"] for answer in answers}) == 1


async def test_a_body_that_never_ends_is_refused_at_once_and_then_cut_off(bench, mock_clock):
    async with await bench.send_raw("POST /things/a", f"content-length: {2**40}") as stream:
        assert b" 413 " in await read_until(stream, b"1,000 bytes")
        with contextlib.suppress(trio.BrokenResourceError):
            while True:
                await stream.send_all(bytes(2**20))
                mock_clock.jump(1)
    bench.stop.set()
    await bench.stopped.wait()


async def test_a_body_that_stalls_is_refused(bench, mock_clock):
    mock_clock.autojump_threshold = 0.05
    async with await bench.send_raw("POST /things/a", "content-length: 2") as stream:
        assert b" 400 " in await read_until(stream, b"stalled")


async def test_an_idle_connection_is_closed_after_its_answer(bench, mock_clock):
    async with await bench.send_raw("POST /things/a") as stream:
        await read_until(stream, b'{"name":"a"}')
        mock_clock.autojump_threshold = 0.05
        assert await stream.receive_some() == b""


@pytest.mark.parametrize("request_line", [None, "POST /things/a", "POST /things/a/events"])
async def test_a_connection_that_its_client_has_ended_is_not_kept_until_it_is_idle(bench, request_line):
    stream = await bench.send_raw(request_line) if request_line else await trio.open_tcp_stream(*bench.address)
    async with stream:
        if request_line == "POST /things/a":
            await read_until(stream, b"}")
        await stream.send_eof()
        bench.proceed.set()
        with trio.fail_after(30):
            async for _ in stream:
                pass


async def test_a_handler_finishes_though_its_client_has_left(bench):
    async with await bench.send_raw("POST /things/a/events"):
        await bench.began.wait()
    await bench.http.post("/things/b")
    bench.proceed.set()
    await bench.finished.wait()


async def test_a_request_under_a_cancelled_server_is_cut_and_gets_no_500():
    with listen_tcp("127.0.0.1", 0) as listener:
        bench = Bench(listener)
        bench.address = listener.getsockname()
        async with trio.open_nursery() as serving:
            await serving.start(bench.serve)
            streams = [await bench.send_raw("POST /things/a/events") for _ in range(20)]
            await bench.began.wait()
            await trio.testing.wait_all_tasks_blocked()
            serving.cancel_scope.cancel()
        answers = []
        for stream in streams:
            async with stream:
                answers.append(await stream.receive_some())
    assert set(answers) == {b""}


async def test_an_encoded_slash_stays_in_its_name_and_is_decoded_once(bench):
    assert (await bench.http.post("/things/a%2Fevents")).json() == {"name": "a/events"}
    assert (await bench.http.post("/things/100%2525")).json() == {"name": "100%25"}
    assert not bench.began.is_set()


async def test_a_feed_is_pinged_and_outlasts_quarts_response_timeout(bench, mock_clock):
    async with await bench.send_raw("GET /feed") as stream:
        await read_until(stream, b"text/event-stream")
        began = trio.current_time()
        mock_clock.autojump_threshold = 0.02
        while trio.current_time() - began < 90:
            await read_until(stream, b":\n\n")
        bench.feeds[0].send_nowait(Frame("emit", {"text": "a\nb"}, id=7))
        await read_until(stream, b'event: emit\ndata: {"text":"a\\nb"}\nid: 7\n\n')


async def test_a_feed_is_let_go_when_its_reader_leaves(bench):
    async with await bench.send_raw("GET /feed") as stream:
        await read_until(stream, b"text/event-stream")
    await wait_until(lambda: bench.feeds[0].statistics().open_receive_channels == 0)


async def test_a_feed_that_is_ended_before_shutdown_arrives_whole(bench):
    async with bench.http.stream("GET", "/feed") as answer:
        bench.feeds[0].send_nowait(Frame("gone", {}))
        bench.feeds[0].close()
        bench.stop.set()
        assert await answer.aread() == b"event: gone\ndata: {}\n\n"
    await bench.stopped.wait()


async def test_frames_that_the_socket_takes_only_in_part_arrive_whole_and_in_order(bench):
    texts = [letter * 8_000_000 for letter in "abc"]
    async with bench.http.stream("GET", "/feed") as answer:
        for text in texts:
            bench.feeds[0].send_nowait(Frame("emit", text))
        bench.feeds[0].close()
        is_whole = await answer.aread() == "".join(f'event: emit\ndata: "{text}"\n\n' for text in texts).encode()
    assert is_whole


async def stall_a_reader(bench):
    stream = await bench.send_raw("GET /feed")
    await read_until(stream, b"text/event-stream")
    for _ in range(40):
        bench.feeds[0].send_nowait(Frame("emit", "x" * 2**20))
    assert (await bench.http.post("/things/a")).status_code == 200
    return stream


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="needs Linux")
async def test_a_reader_that_stopped_reading_slows_nobody_and_is_dropped(bench):
    option = (socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT)
    assert bench.listener.getsockopt(*option) == limits.STALLED_READER_SECONDS * 1000
    bench.listener.setsockopt(*option, 300)
    async with await stall_a_reader(bench):
        await wait_until(lambda: bench.feeds[0].statistics().open_receive_channels == 0)


async def test_a_reader_that_stopped_reading_does_not_block_shutdown(bench):
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        bench.listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 0)
    async with await stall_a_reader(bench):
        bench.stop.set()
        await bench.stopped.wait()


async def test_a_defect_is_logged_and_its_text_is_kept_from_the_caller(bench, caplog):
    answer = await bench.http.get("/defect")
    assert answer.status_code == 500
    assert "canary" not in answer.json()["error"]
    assert "canary" in caplog.text


async def test_a_websocket_or_a_strange_target_is_refused_and_logs_nothing(bench, caplog):
    upgrade = (
        "connection: upgrade",
        "upgrade: websocket",
        "sec-websocket-version: 13",
        "sec-websocket-key: a2V5",
    )
    for line, headers in (("GET /feed", upgrade), ("OPTIONS *", ()), ("GET http://[/a", ()), ("GET //", ())):
        async with await bench.send_raw(line, *headers) as stream:
            assert (await read_until(stream, b"\r\n")).startswith(b"HTTP/1.1 4"), line
    assert not caplog.text


async def test_a_connection_that_stays_idle_is_closed_and_one_with_a_request_is_not(mock_clock, bench):
    async with await bench.send_raw("POST /things/a/events") as busy, await bench.send_raw("POST /things/a") as idle:
        await bench.began.wait()
        await read_until(idle, b'{"name":"a"}')
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(100)
        assert await idle.receive_some() == b""
        bench.proceed.set()
        assert (await read_until(busy, b"\r\n")).startswith(b"HTTP/1.1 200")


async def test_a_request_that_breaks_hypercorns_parser_ends_only_its_own_connection(bench):
    upgrade = ("connection: upgrade", "upgrade: h2c", "http2-settings: A")
    async with await bench.send_raw("GET /feed", *upgrade) as stream:
        async for _ in stream:
            pass
    assert (await bench.http.post("/things/a")).status_code == 200


async def test_a_unix_socket_is_private_fits_a_long_path_and_is_removed(tmp_path, nursery):
    path = tmp_path / ("long" * 40) / "agents.sock"
    with listen_unix(path) as listener:
        bench = Bench(listener)
        await nursery.start(bench.serve)
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        with contextlib.chdir(path.parent):
            stream = await trio.open_unix_socket(path.name)
        async with stream:
            await stream.send_all(b"GET /feed HTTP/1.1\r\nhost: test\r\n\r\n")
            await read_until(stream, b"unauthorized")
    assert not path.exists()


def test_a_port_in_use_is_named():
    with listen_tcp("127.0.0.1", 0) as first:
        port = first.getsockname()[1]
        with pytest.raises(Jr2Error, match=f"port {port} is in use"):
            listen_tcp("127.0.0.1", port)
