"""Opening connections to the outside."""

import base64
import socket
import ssl
from contextlib import suppress
from functools import cached_property
from urllib.parse import unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import h11
import trio

from jr2_harness.protocol.custodian_settings import CustodianValues
from jr2_harness.protocol.egress import EgressTarget, address_problem, is_this_machine
from jr2_harness.serving import ErrorReply
from jr2_harness.serving.connection import BROKEN, H11Connection

_CONNECT_LIMIT = 30


class Dialer:
    def __init__(self, roots: str, values: CustodianValues) -> None:
        self._roots = roots
        self._values = values

    async def open(self, target: EgressTarget, *, tls: bool, entry: str | None = None) -> trio.abc.Stream:
        """Connect, or raise an `ErrorReply`. Given the `entry` that admits the target, judge its addresses."""
        try:
            with trio.fail_after(_CONNECT_LIMIT):
                stream = await self._connect(target, entry)
                return await self._secure(stream, target) if tls else stream
        except trio.TooSlowError:
            raise ErrorReply(502, f"jr2: {target} did not answer in {_CONNECT_LIMIT} s") from None
        except (OSError, *BROKEN) as error:
            cause = error.__cause__ or error
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise ErrorReply(
                    502,
                    f"jr2: the certificate of {target} is not trusted ({cause.verify_message}). "
                    "If it has a private CA, set ca_bundle in jr2_config.py",
                ) from None
            while isinstance(cause, ExceptionGroup):
                cause = cause.exceptions[0]
            raise ErrorReply(502, f"jr2: cannot reach {target} ({cause})") from None

    async def _connect(self, target: EgressTarget, entry: str | None) -> trio.SocketStream:
        if proxy := self._outer_proxy(target):
            with suppress(socket.gaierror):  # behind a proxy, outside names often resolve only there
                await _allowed_addresses(target, entry)
            return await _tunnel(proxy, target)
        if entry is None:
            return await trio.open_tcp_stream(target.host, target.port)
        # Connect by the numbers that were judged: asked twice, DNS could give another answer.
        *others, last = await _allowed_addresses(target, entry)
        for address in others:
            with trio.move_on_after(5):
                try:
                    return await trio.open_tcp_stream(address, target.port)
                except OSError:
                    continue
        return await trio.open_tcp_stream(last, target.port)

    def _outer_proxy(self, target: EgressTarget) -> str | None:
        direct = is_this_machine(target.host) or proxy_bypass_environment(str(target), {"no": self._values.no_proxy})
        return None if direct else self._values.outer_proxy

    async def _secure(self, stream: trio.SocketStream, target: EgressTarget) -> trio.abc.Stream:
        secured = trio.SSLStream(stream, self._trust, server_hostname=target.host, https_compatible=True)
        try:
            await secured.do_handshake()
        except BaseException:
            await trio.aclose_forcefully(stream)
            raise
        return secured

    @cached_property
    def _trust(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        if self._roots:
            context.load_verify_locations(cadata=self._roots)
        return context


async def _allowed_addresses(target: EgressTarget, entry: str | None) -> list[str]:
    if entry is None:
        return []
    found = await trio.socket.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
    addresses = [str(each[4][0]) for each in found]
    for address in addresses:
        if problem := address_problem(address, entry):
            raise ErrorReply(403, f"jr2: {target} is refused by egress: its address {address} is {problem}")
    return addresses


async def _tunnel(proxy: str, target: EgressTarget) -> trio.SocketStream:
    url = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    headers = [("host", str(target))]
    if url.username:
        pair = unquote(f"{url.username}:{url.password or ''}")
        headers.append(("proxy-authorization", f"Basic {base64.b64encode(pair.encode()).decode()}"))
    stream = await trio.open_tcp_stream(url.hostname or "", url.port or 80)
    try:
        connection = H11Connection(stream, serving=False)
        await connection.send(h11.Request(method="CONNECT", target=str(target), headers=headers))
        answer = await connection.receive_response()
        if answer.status_code != 200:
            raise ErrorReply(502, f"jr2: the proxy in HTTPS_PROXY answered {answer.status_code} for {target}")
    except BaseException:
        await trio.aclose_forcefully(stream)
        raise
    return stream
