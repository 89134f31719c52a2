"""The egress listener: an HTTP proxy for the code that an Agent runs.

The target alone picks the route. A bound host is intercepted, so that its Stand-in can be swapped; a listed
one is passed through untouched; any other is refused before its name is looked up. The log has the target and
the action, and never a path, a header or a body.
"""

import logging
import os
import ssl
from contextlib import ExitStack, closing
from functools import partial
from urllib.parse import urlsplit

import h11
import trio

from jr2_harness.protocol.custodian_settings import CustodianSettings, CustodianValues, HeldSecret, KeyPair
from jr2_harness.protocol.egress import EgressTarget, admitting_entry, target_of
from jr2_harness.serving import ErrorReply
from jr2_harness.serving.connection import H11Connection, response_head
from jr2_harness.serving.server import converse

from .control import ControlRelay
from .dialer import Dialer
from .forwarder import splice
from .health import answer_health
from .held import with_secrets
from .relay import end_to_end, relay

log = logging.getLogger("jr2.custodian")


class Egress:
    def __init__(
        self, settings: CustodianSettings, values: CustodianValues, control: ControlRelay, dialer: Dialer
    ) -> None:
        self._settings = settings
        self._values = values
        self._control = control
        self._dialer = dialer
        self._leaves = {host: _serving_as(leaf) for host, leaf in values.leaves.items()}

    async def exchange(self, connection: H11Connection, head: h11.Request) -> None:
        if (head.method, head.target) == (b"POST", b"/fetch"):
            await self._control.fetch(connection, head)
        elif head.target.startswith(b"/"):
            await answer_health(connection, head)
        else:
            await self._proxy(connection, head, _target(head))

    async def _proxy(self, connection: H11Connection, head: h11.Request, target: EgressTarget) -> None:
        if head.method != b"CONNECT":
            await self._pass_plain(connection, head, target)
        elif bound := [secret for secret in self._settings.held if str(target) in secret.hosts]:
            await self._intercept(connection, target, bound)
        else:
            await self._tunnel(connection, target)

    async def _open_listed(self, target: EgressTarget) -> trio.abc.Stream:
        try:
            if (entry := admitting_entry(self._settings.egress, target)) is None:
                raise ErrorReply(
                    403,
                    f"jr2: {target.entry} is not in the egress list. "
                    f'To allow it, add "{target.entry}" to Config(egress=[...]) in jr2_config.py',
                )
            if (narrowed := self._settings.narrowed) is not None and admitting_entry(narrowed, target) is None:
                raise ErrorReply(
                    403,
                    f"jr2: {target.entry} is not in the egress list of this Workspace. "
                    f'To allow it, add "{target.entry}" to its workspace(egress=[...])',
                )
            upstream = await self._dialer.open(target, tls=False, entry=entry)
        except ErrorReply as refusal:
            log.info("action=refuse target=%s status=%d", target, refusal.status)
            raise
        log.info("action=tunnel target=%s", target)
        return upstream

    async def _tunnel(self, connection: H11Connection, target: EgressTarget) -> None:
        async with await self._open_listed(target) as upstream:
            await _establish(connection)
            if early := connection.http.trailing_data[0]:
                await upstream.send_all(early)
            await splice(connection.stream, upstream)

    async def _pass_plain(self, connection: H11Connection, head: h11.Request, target: EgressTarget) -> None:
        url = urlsplit(head.target.decode())
        headers = [(b"host", url.netloc.encode()), *end_to_end(head, without=("host",))]
        path = (url.path or "/") + (f"?{url.query}" if url.query else "")
        request = h11.Request(method=head.method, target=path, headers=headers)
        with closing(H11Connection(await self._open_listed(target), serving=False)) as far:
            await relay(connection, far, request)

    async def _intercept(self, connection: H11Connection, target: EgressTarget, bound: list[HeldSecret]) -> None:
        await _establish(connection)
        inner = trio.SSLStream(connection.stream, self._leaves[target.host], server_side=True, https_compatible=True)
        await converse(partial(self._pass_held, target, bound), inner)

    async def _pass_held(
        self, target: EgressTarget, bound: list[HeldSecret], connection: H11Connection, head: h11.Request
    ) -> None:
        try:
            request = with_secrets(head, target, bound, self._values.held)
            upstream = await self._dialer.open(target, tls=True, entry=str(target))
        except ErrorReply as refusal:
            log.info("action=refuse target=%s status=%d", target, refusal.status)
            raise
        log.info("action=intercept target=%s", target)
        held = {secret.name: self._values.held[secret.name] for secret in bound}
        with closing(H11Connection(upstream, serving=False)) as far:
            await relay(connection, far, request, hide=held, serves_files=True)


def _target(head: h11.Request) -> EgressTarget:
    try:
        if head.method == b"CONNECT":
            return target_of(head.target.decode(), 443)
        if (url := urlsplit(head.target.decode())).scheme == "http":
            return target_of(url.netloc, 80)
    except ValueError:
        pass
    raise ErrorReply(400, "jr2: this proxy takes CONNECT host:port, or a whole http:// URL")


async def _establish(connection: H11Connection) -> None:
    await connection.receive_chunk()
    await connection.send(response_head(200, [], "Connection established"))


def _serving_as(leaf: KeyPair) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    # ssl loads a key only from a path. A pipe has one, and keeps the key off the disk.
    with ExitStack() as stack:
        paths = []
        for pem in (leaf.certificate, leaf.key):
            reading, writing = os.pipe()
            stack.callback(os.close, reading)
            with open(writing, "w") as pipe:
                pipe.write(pem)
            paths.append(f"/dev/fd/{reading}")
        context.load_cert_chain(paths[0], paths[1])
    return context
