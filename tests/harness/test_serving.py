import hashlib
import socket
import sys
from contextlib import closing

import httpx
import pytest
import trio
from pydantic import BaseModel

from jr2_harness.serving import AddressInUse, ErrorReply, ProgramRoutes, Stream, bearer_guard, connect, reply, serve
from jr2_harness.serving.calling import ProgramClient, Unanswered, segment
from jr2_harness.serving.client import client_for, error_of
from jr2_harness.serving.server import dispatch, serve_exchanges


class Order(BaseModel):
    count: int


@pytest.fixture
def routes():
    routes = ProgramRoutes(guard=bearer_guard(hashlib.sha256(b"sesame").hexdigest()))

    @routes.post("/orders/{id}", max_body=100)
    async def order(request):
        if request.params["id"] == "taken":
            raise ErrorReply(409, "that id is taken", by="me")
        return reply({"id": request.params["id"], "order": request.parsed(Order), **request.query}, status=202)

    @routes.get("/healthz", guarded=False)
    async def health(request):
        return reply({"ok": True})

    return routes


@pytest.fixture(params=["tcp", "long socket path"])
async def address(request, nursery, routes, tmp_path):
    folder = tmp_path / ("deep" * 40)
    folder.mkdir()
    wanted = "http://127.0.0.1:0" if request.param == "tcp" else f"unix:{folder}/a.sock"
    return await nursery.start(serve, wanted, routes)


@pytest.fixture
def client(address):
    return client_for(address, token="sesame")


@pytest.mark.parametrize("name", ["a/b ü", ".."])
async def test_a_segment_is_decoded_after_routing(client, name):
    answer = await client.post(f"/orders/{segment(name)}?wait=1", json={"count": 2})
    assert (answer.status_code, answer.json()) == (202, {"id": name, "order": {"count": 2}, "wait": "1"})


async def test_each_refusal_says_why(client):
    assert (await client.post("/orders/taken")).json() == {"error": "that id is taken", "by": "me"}
    assert error_of(await client.post("/orders/1", json={"count": "x"})).startswith("count: ")
    assert (await client.post("/orders/1", content=b"x" * 3_000_000)).status_code == 413
    assert (await client.get("/orders/1")).status_code == 405
    assert (await client.get("/nowhere")).status_code == 404
    assert (await client.post("/orders/1", headers={"jr2-wire": "0"})).status_code == 426


async def test_the_guard_comes_before_the_route_table(address):
    stranger = client_for(address, token="guess")
    assert (await stranger.get("/nowhere")).status_code == 401
    assert (await stranger.get("/healthz")).status_code == 200


async def test_a_handler_is_cancelled_when_its_client_goes(routes, client):
    ended = trio.Event()

    @routes.get("/feed")
    async def feed(request):
        async def write(send):
            try:
                await send(b"first")
                await trio.sleep_forever()
            finally:
                ended.set()

        return Stream(write)

    with trio.CancelScope() as scope:
        async with client.stream("GET", "/feed") as answer:
            async for chunk in answer.aiter_raw():
                assert chunk == b"first"
                scope.cancel()
    await ended.wait()


async def test_a_failed_handler_or_a_garbled_request_harms_no_other(routes, client, address):
    @routes.get("/fail")
    async def fail(request):
        raise RuntimeError("private detail")

    answer = await client.get("/fail")
    assert answer.status_code == 500
    assert "private" not in answer.text
    async with await connect(address) as stream:
        await stream.send_all(b"hello\r\n\r\n")
        assert (await stream.receive_some()).startswith(b"HTTP/1.1 400")
    assert (await client.get("/healthz")).status_code == 200


async def test_a_live_socket_is_not_taken_over_but_a_stale_one_is(nursery, routes, tmp_path):
    (tmp_path / "a.sock").touch()
    address = await nursery.start(serve, f"unix:{tmp_path}/a.sock", routes)
    with pytest.raises(AddressInUse):
        await serve(address, routes)
    assert (await client_for(address).get("/healthz")).status_code == 200


async def test_a_request_that_was_never_sent_says_so(tmp_path):
    with pytest.raises(httpx.ConnectError):
        await client_for(f"unix:{tmp_path}/absent.sock").get("/healthz")


@pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux, where a full backlog answers nothing")
async def test_an_address_that_stays_silent_is_given_up_on_in_seconds(autojump_clock):
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),
        pytest.raises(OSError, match="did not answer in 6 s"),
    ):
        await connect(f"http://127.0.0.1:{full.getsockname()[1]}")


async def test_calls_share_a_connection_until_one_is_cut_or_the_server_restarts(routes, tmp_path):
    async def exchange(connection, head):
        used.append(connection)
        await dispatch(routes, connection, head)

    async def ask_health():
        assert (await client.call("GET", "/healthz", seconds=60)).body == b'{"ok":true}'

    @routes.get("/never")
    async def never(request):
        await trio.sleep_forever()

    used, address = [], f"unix:{tmp_path}/a.sock"
    with closing(ProgramClient(address, token="sesame")) as client:
        for life in range(2):
            async with trio.open_nursery() as serving:
                await serving.start(serve_exchanges, address, exchange)
                await ask_health()
                await ask_health()
                assert used[-1] is used[-2]
                with pytest.raises(Unanswered, match="no answer in"):
                    await client.call("GET", "/never", seconds=0.05)
                await ask_health()
                assert len(set(used)) == 2 * (life + 1)
                serving.cancel_scope.cancel()
        with pytest.raises(Unanswered):
            await ask_health()
