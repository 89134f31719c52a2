"""The API client, against a server that the test scripts. What real Kubernetes does is tested in `live/`."""

import contextlib
import json
import ssl
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trio
import trustme

from jr2_trio.cluster.deployed import open_deployed
from jr2_trio.cluster.errors import ApiError, ClusterUnreachable, NotDeployed
from jr2_trio.cluster.kube.api import open_context
from jr2_trio.cluster.kube.kinds import POD
from jr2_trio.cluster.kube.mirror import Mirror
from jr2_trio.cluster.kube.queue import WorkQueue
from jr2_trio.cluster.kube.tunnel import open_stream, proxy_for
from jr2_trio.cluster.kube.views import Resource

PLUGIN = """
import json, pathlib, sys
count = pathlib.Path(sys.argv[1])
with count.open("a") as file:
    file.write("x")
status = {"token": f"token-{len(count.read_text())}", "expirationTimestamp": sys.argv[2]}
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}))
"""


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Serves `answers`, each a status and the lines of a body, as the current context. Gives the requests."""

    def start(*answers, expiry="2999-01-01T00:00:00Z"):
        pending, requests = list(answers), []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                requests.append((self.path, self.headers["authorization"]))
                status, *lines = pending.pop(0) if pending else (500, {"message": "the script has ended"})
                body = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines).encode()
                self.send_response(status)
                self.send_header("content-length", len(body))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("api.internal").configure_cert(tls)
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        stack.callback(server.shutdown)

        cluster = {"server": f"https://127.0.0.1:{server.server_port}", "tls-server-name": "api.internal"}
        arguments = ["-S", "-c", PLUGIN, str(tmp_path / "count"), expiry]
        plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": arguments}
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": cluster | {"certificate-authority": "ca.pem"}}],
            "users": [{"name": "u", "user": {"exec": plugin}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
        return requests

    with contextlib.ExitStack() as stack:
        yield start


async def test_a_request_that_is_throttled_is_made_again(serve):
    requests = serve((429, {"message": "Too many requests"}), (200, {"items": [{}]}))
    async with open_context(None) as kube:
        assert await kube.items(POD) == [{}]
    assert len(requests) == 2


async def test_a_refused_token_is_fetched_from_the_exec_plugin_again_and_only_once(serve):
    refusal = (401, {"message": "Unauthorized"})
    requests = serve(refusal, (200, {}), refusal, refusal)
    async with open_context(None) as kube:
        await kube.call("GET", "/version")
        with pytest.raises(ApiError, match="Unauthorized"):
            await kube.call("GET", "/version")
    assert [token for _, token in requests] == [f"Bearer token-{number}" for number in (1, 2, 2, 3)]


async def test_an_expired_token_is_renewed_before_it_is_sent(serve):
    requests = serve((200, {}), expiry="2001-01-01T00:00:00Z")
    async with open_context(None) as kube:
        await kube.call("GET", "/version")
    assert requests == [("/version", "Bearer token-2")]


async def test_not_deployed_and_unreachable_are_different_errors(serve, tmp_path):
    serve((404, {"message": "not found"}))
    with pytest.raises(NotDeployed, match='context "test" has no Instance in namespace "app"'):
        async with open_deployed("app"):
            pass
    with pytest.raises(ClusterUnreachable, match="absent"):
        async with open_deployed("app", "absent"):
            pass
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
    with pytest.raises(ClusterUnreachable, match="certificate verify failed"):
        async with open_deployed("app"):
            pass


@pytest.mark.parametrize("text", ["", "[not, a, config]", "{broken", "current-context: x\ncontexts: 3", "\0\xff"])
async def test_a_broken_kubeconfig_is_an_error_that_names_it(text, tmp_path, monkeypatch):
    (tmp_path / "kubeconfig").write_text(text, "latin-1")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    with pytest.raises(ClusterUnreachable, match="kubeconfig gives no usable context"):
        async with open_context(None):
            pass


@pytest.mark.parametrize(
    ("server", "proxy", "used"),
    [
        ("https://api.example", "ambient.example:3128", "http://ambient.example:3128"),
        ("https://api.corp.example", "ambient.example:3128", None),
        ("https://192.0.2.7:6443", "ambient.example:3128", None),
        ("https://127.0.0.1:6443", "ambient.example:3128", None),
        ("https://127.0.0.1:6443", "http://stated.example", "http://stated.example"),
    ],
)
def test_the_environments_proxy_is_not_for_loopback_or_the_hosts_that_it_exempts(server, proxy, used, monkeypatch):
    monkeypatch.setenv("https_proxy", "ambient.example:3128")
    monkeypatch.setenv("no_proxy", ".corp.example,192.0.2.0/24")
    assert proxy_for(server, proxy) == used


async def test_a_stream_through_a_proxy_signs_in_to_it_and_reports_its_refusal(nursery):
    async def proxy(stream):
        head = await stream.receive_some()
        admitted = head.startswith(b"CONNECT api.example:443 ") and b"Basic bWU6cEBzcw==" in head
        await stream.send_all(b"HTTP/1.1 %d \r\n\r\n" % (200 if admitted else 407))
        if admitted:
            await stream.send_all((await stream.receive_some()).upper())

    [listener] = await nursery.start(partial(trio.serve_tcp, proxy, 0, host="127.0.0.1"))
    address = f"127.0.0.1:{listener.socket.getsockname()[1]}"
    async with await open_stream("api.example", 443, f"http://me:p%40ss@{address}") as stream:
        await stream.send_all(b"through")
        assert await stream.receive_some() == b"THROUGH"
    with pytest.raises(OSError, match="its proxy answered 407"):
        await open_stream("api.example", 443, f"http://{address}")


def item(name, version, note=""):
    about = {"name": name, "uid": name, "resourceVersion": version, "creationTimestamp": "2030-01-01T00:00:00Z"}
    return {"metadata": about | {"annotations": {"note": note}}}


def listing(version, *items):
    return (200, {"metadata": {"resourceVersion": version}, "items": items})


async def test_a_mirror_resumes_from_its_bookmark_and_after_an_error_lists_what_it_missed(serve):
    requests = serve(
        listing("1", item("a", "1")),
        (
            200,
            {"type": "ADDED", "object": item("b", "2", "one\u2028line")},
            {"type": "BOOKMARK", "object": item("", "7")},
        ),
        (200, {"type": "ERROR", "object": {"code": 410, "message": "too old"}}),
        listing("9", item("b", "2", "one\u2028line"), item("c", "8")),
    )
    changes = []

    def note(before, after):
        changes.append((before and before.metadata.name, after and after.metadata.name))
        if changes[-1] == (None, "c"):
            scope.cancel()

    async with open_context(None) as kube:
        with trio.CancelScope() as scope:
            await Mirror(kube, POD, Resource, note).run()
    assert changes == [(None, "a"), (None, "b"), ("a", None), (None, "c")]
    assert "resourceVersion=7" in requests[2][0]


async def test_a_queue_works_on_a_key_once_at_a_time_loses_no_wake_and_backs_off(autojump_clock, nursery):
    starts = []

    async def reconcile(key):
        starts.append(trio.current_time())
        await trio.sleep(10)
        if len(starts) in (2, 3):
            raise ApiError(500, "busy", "write")

    queue = WorkQueue(reconcile, workers=4)
    nursery.start_soon(queue.run)
    queue.wake("key")
    await trio.sleep(1)
    queue.wake("key")
    queue.wake("key")
    await trio.sleep(1000)
    assert starts == [0, 10, 21, 33]
