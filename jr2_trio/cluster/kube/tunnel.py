"""The HTTP proxy between this machine and the API server, if there is one."""

import base64
from contextlib import suppress
from importlib import import_module
from ipaddress import ip_address
from urllib.request import getproxies

import h11
import httpx
import trio


def proxy_for(server: str, proxy: str | None) -> str | None:
    """`proxy` is the kubeconfig's, or else the environment's, which is not for loopback or the hosts in NO_PROXY."""
    ambient = getproxies()
    if not proxy or (proxy in ambient.values() and _is_exempt(server, ambient.get("no", ""))):
        return None
    scheme, separator, _ = proxy.partition("://")
    if separator and scheme != "http":
        raise ValueError(f"its proxy is {scheme}://, and jr2 can use only an http:// one")
    return proxy if separator else f"http://{proxy}"


def _is_exempt(server: str, no_proxy: str) -> bool:
    host = httpx.URL(server).host
    with suppress(ValueError):
        if host == "localhost" or ip_address(host).is_loopback:
            return True
    return bool(import_module("kubernetes.client.rest").should_bypass_proxies(server, no_proxy))


async def open_stream(host: str, port: int, proxy: str | None) -> trio.SocketStream:
    """Raises `OSError`."""
    if proxy is None:
        return await trio.open_tcp_stream(host, port)
    url = httpx.URL(proxy)
    stream = await trio.open_tcp_stream(url.host, url.port or 80)
    try:
        await _connect(stream, url, f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
    except BaseException:
        await trio.aclose_forcefully(stream)
        raise
    return stream


async def _connect(stream: trio.SocketStream, proxy: httpx.URL, target: str) -> None:
    headers = [("host", target)]
    if proxy.username:
        login = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
        headers.append(("proxy-authorization", f"Basic {login}"))
    http = h11.Connection(h11.CLIENT)
    try:
        await stream.send_all(http.send(h11.Request(method="CONNECT", target=target, headers=headers)))
        while not isinstance(answer := http.next_event(), h11.Response):
            http.receive_data(await stream.receive_some())
    except (h11.RemoteProtocolError, trio.BrokenResourceError):
        raise OSError("its proxy gave no HTTP answer") from None
    if answer.status_code // 100 != 2:
        raise OSError(f"its proxy answered {answer.status_code}")
