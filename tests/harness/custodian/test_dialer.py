"""Leaving through the user's own proxy. The proxy here is the test's, and no name is looked up."""

import base64

import pytest

from jr2_harness.custodian.dialer import Dialer
from jr2_harness.protocol.custodian_settings import CustodianValues
from jr2_harness.protocol.egress import EgressTarget
from jr2_harness.serving import ErrorReply
from jr2_harness.serving.connection import response_head
from jr2_harness.serving.server import request_of, serve_exchanges


async def test_an_outer_proxy_is_asked_for_a_tunnel_with_its_password(nursery):
    async def proxy(connection, head):
        if request_of(head).headers.get("proxy-authorization") != f"Basic {base64.b64encode(b'me:p@ss').decode()}":
            raise ErrorReply(407, "who is this?")
        await connection.receive_chunk()
        await connection.send(response_head(200, []))
        await connection.stream.send_all(await connection.stream.receive_some() + head.target)

    address = await nursery.start(serve_exchanges, "http://127.0.0.1:0", proxy)
    target = EgressTarget("models.invalid", 443)
    dialer = Dialer("", CustodianValues(outer_proxy=address.replace("//", "//me:p%40ss@")))
    async with await dialer.open(target, tls=False) as stream:
        await stream.send_all(b"to ")
        assert await stream.receive_some() == b"to models.invalid:443"
    with pytest.raises(ErrorReply, match="HTTPS_PROXY answered 407"):
        await Dialer("", CustodianValues(outer_proxy=address)).open(target, tls=False)
