"""A Custodian made from a Config, between real clients and servers that these tests start."""

import base64
import gzip
import hashlib
import io
import json
import logging
import os
import ssl
import sys
import tarfile
import zipfile
from dataclasses import dataclass, field
from functools import partial

import h11
import httpx
import pytest
import trio
import trustme

from jr2_harness.custodian.forwarder import forward
from jr2_harness.custodian.program import run_custodian
from jr2_harness.protocol.egress import proxy_variables
from jr2_harness.serving import connect
from jr2_harness.serving.client import client_for
from jr2_harness.serving.connection import response_head
from jr2_harness.serving.server import converse, read_body, request_of
from jr2_trio import Config, LoadError, Provider, Secret
from jr2_trio.sandbox import custody
from tests.needs import need_tool

KEY = "canary-model-key"
TOKEN = "canary-held-value"
STAND_IN = {"authorization": "Bearer jr2-held-API"}


@dataclass
class Server:
    """Keeps each request, and answers from `pages` or else with `ok`."""

    port: int = 0
    requests: list = field(default_factory=list)
    connections: list = field(default_factory=list)
    pages: dict = field(default_factory=dict)
    abandoned: trio.Event = field(default_factory=trio.Event)

    async def exchange(self, connection, head):
        request = request_of(head)
        request.body = await read_body(connection, request, 2**24)
        self.requests.append(request)
        self.connections.append(connection)
        status, headers, body = self.pages.get(
            request.path, (200, {}, b"ok\n" if request.path.endswith("/endless") else b"ok")
        )
        await connection.send(response_head(status, headers.items()), h11.Data(body))
        if request.path.endswith("/endless"):
            await connection.while_peer_stays(trio.sleep_forever)
            self.abandoned.set()
        elif not request.path.endswith("/cut"):
            await connection.send(h11.EndOfMessage())


@pytest.fixture(scope="module")
def private_ca():
    return trustme.CA()


@pytest.fixture
def start_server(nursery, private_ca):
    async def start(*, tls=False):
        server = Server()
        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        server.port = listener.socket.getsockname()[1]
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            private_ca.issue_cert("localhost").configure_cert(context)
            listener = trio.SSLListener(listener, context, https_compatible=True)
        await nursery.start(trio.serve_listeners, partial(converse, server.exchange), [listener])
        return server

    return start


@dataclass
class Started:
    control: httpx.AsyncClient
    control_address: str
    proxy: str
    env: dict

    def agent(self):
        trust = ssl.create_default_context(cafile=self.env["SSL_CERT_FILE"])
        return httpx.AsyncClient(proxy=self.proxy, verify=trust, trust_env=False)


@pytest.fixture
def start(nursery, tmp_path, monkeypatch, private_ca):
    private_ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "system.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "system.pem"))
    monkeypatch.setenv("MODEL_KEY", KEY)
    monkeypatch.setenv("API", TOKEN)
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)

    async def start(*, orchestrator=f"unix:{tmp_path}/absent.sock", ca_bundle="ca.pem", **fields):
        config = Config(name="test", ca_bundle=ca_bundle, **fields)
        held = [secret.name for secret in config.secrets]
        authority = partial(custody.stored_authority, tmp_path / "authority.json")
        roots = custody.trusted_roots(config, tmp_path)
        settings = custody.custodian_settings(
            config,
            sandbox="ws-1",
            held=held,
            roots=roots,
            control=f"unix:{tmp_path}/control.sock",
            control_secret="control-secret",
            proxy=f"unix:{tmp_path}/proxy.sock",
            orchestrator=orchestrator,
            token_file=tmp_path / "token",
            values=tmp_path / "values",
        )
        assert "canary" not in settings.model_dump_json()
        settings.token_file.write_text("ws-1.signature\n")
        settings.values.write_text(custody.custodian_values(config, held, authority).model_dump_json())
        (tmp_path / "bundle.pem").write_text(roots + authority().certificate)
        await nursery.start(run_custodian, settings)
        proxy = await nursery.start(forward, "http://127.0.0.1:0", settings.proxy)
        env = custody.agent_environment(config, held, str(tmp_path / "bundle.pem")) | proxy_variables(proxy)
        return Started(client_for(settings.control, token="control-secret"), settings.control, proxy, env)

    return start


def provider(server, api="anthropic-messages", scheme="http"):
    return [Provider(name="own", api=api, base_url=f"{scheme}://localhost:{server.port}/base", key="MODEL_KEY")]


async def test_a_pick_goes_on_under_the_sandbox_token_with_its_key(start, start_server):
    orchestrator = await start_server()
    orchestrator.pages["/agents/a%2Fb/events"] = (409, {}, b'{"refused":"outstanding"}')
    custodian = await start(orchestrator=f"http://127.0.0.1:{orchestrator.port}")
    answer = await custodian.control.post(
        "/agents/a%2Fb/events", json={"type": "finish"}, headers={"idempotency-key": "call-1"}
    )
    assert (answer.status_code, answer.json()) == (409, {"refused": "outstanding"})
    [request] = orchestrator.requests
    assert request.headers["authorization"] == "Bearer ws-1.signature"
    assert (request.headers["idempotency-key"], json.loads(request.body)) == ("call-1", {"type": "finish"})


async def test_agent_code_can_ask_for_a_fetch_and_for_nothing_else(start, start_server):
    orchestrator = await start_server()
    custodian = await start(orchestrator=f"http://127.0.0.1:{orchestrator.port}")
    for path in ("/agents/a/events", "/models/anthropic/v1/messages"):
        assert (await client_for(custodian.control_address, token="guess").post(path)).status_code == 403
        assert (await client_for(custodian.proxy).post(path)).status_code == 404
    assert (await custodian.control.post("/runs/1/gates/review/events")).status_code == 404
    assert (await client_for(custodian.proxy).post("/fetch", json={"identity": "x"})).text == "ok"
    assert [request.path for request in orchestrator.requests] == ["/sandboxes/ws-1/fetch"]


async def test_an_absent_orchestrator_is_a_503(start):
    assert (await (await start()).control.get("/agents/a/surface")).status_code == 503


@pytest.mark.parametrize(
    ("api", "header", "value"),
    [("anthropic-messages", "x-api-key", KEY), ("openai-completions", "authorization", f"Bearer {KEY}")],
)
async def test_a_model_call_gets_the_real_key_and_loses_the_stand_in(start, start_server, api, header, value):
    model = await start_server(tls=True)
    custodian = await start(providers=provider(model, api, "https"))
    assert (await custodian.control.post("/models/own/v1/messages?beta=true", content=b"x" * 10**6)).text == "ok"
    [request] = model.requests
    assert (request.target, len(request.body)) == ("/base/v1/messages?beta=true", 10**6)
    assert request.headers[header] == value
    assert "control-secret" not in str(request.headers)


async def test_a_connection_to_a_provider_is_kept_until_the_provider_closes_it(start, start_server):
    server = await start_server(tls=True)
    custodian = await start(providers=provider(server, scheme="https"))
    for number in range(3):
        if number == 2:
            await trio.aclose_forcefully(server.connections[0].stream)
        assert (await custodian.control.post("/models/own/messages", content="{}")).text == "ok"
    first, second, third = server.connections
    assert first is second is not third


async def test_a_providers_error_comes_back_without_the_key_that_it_quotes(start, start_server):
    model = await start_server()
    model.pages["/base/v1"] = (529, {"retry-after": "3"}, f"bad key {KEY}".encode())
    answer = await (await start(providers=provider(model))).control.post("/models/own/v1")
    assert (answer.status_code, answer.headers["retry-after"], answer.text) == (529, "3", "bad key [secret:key]")


@pytest.mark.parametrize("status", [200, 302, 401])
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
async def test_no_part_of_an_answer_carries_the_key(start, start_server, status, encoding):
    model, body = await start_server(), f'data: {{"error": "bad key {KEY}"}}\n\n'.encode()
    headers = {"x-echo": f"Bearer {KEY}", "content-encoding": encoding}
    model.pages["/base/v1"] = (status, headers, gzip.compress(body) if encoding == "gzip" else body)
    answer = await (await start(providers=provider(model))).control.post("/models/own/v1")
    assert answer.text == 'data: {"error": "bad key [secret:key]"}\n\n'
    assert answer.headers["x-echo"] == "Bearer [secret:key]"


async def test_a_missing_key_or_an_untrusted_provider_is_explained(start, start_server):
    model = await start_server(tls=True)
    custodian = await start(providers=provider(model, scheme="https"), ca_bundle=None)
    for name, status, says in [
        ("anthropic", 401, "ANTHROPIC_API_KEY is not set"),
        ("antropic", 401, "no provider 'antropic'"),
        ("own", 502, "set ca_bundle"),
    ]:
        answer = await custodian.control.post(f"/models/{name}/v1/messages")
        assert answer.status_code == status
        assert says in answer.json()["error"]["message"]


async def test_a_stream_passes_as_it_comes_and_ends_when_either_end_goes(start, start_server):
    model = await start_server()
    custodian = await start(providers=provider(model))
    with trio.CancelScope() as scope:
        async with custodian.control.stream("POST", "/models/own/endless") as answer:
            async for _ in answer.aiter_raw():
                scope.cancel()
    await model.abandoned.wait()
    with pytest.raises(httpx.ReadError):
        await custodian.control.post("/models/own/cut")


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_only_a_listed_host_is_reached(start, start_server, scheme):
    listed, unlisted = await start_server(tls=scheme == "https"), await start_server(tls=scheme == "https")
    custodian = await start(egress=[f"localhost:{listed.port}"])
    async with custodian.agent() as agent:
        assert (await agent.get(f"{scheme}://localhost:{listed.port}/a?b=c")).text == "ok"
        with pytest.raises(httpx.HTTPError, match=rf'add "localhost:{unlisted.port}" to Config\(egress='):
            (await agent.get(f"{scheme}://localhost:{unlisted.port}/")).raise_for_status()
    assert ([request.target for request in listed.requests], unlisted.requests) == (["/a?b=c"], [])


async def test_a_held_secret_is_cut_from_an_error_and_other_answers_keep_their_bytes(start, start_server):
    api, quoted = await start_server(tls=True), f"bad token {TOKEN}".encode()
    api.pages["/refused"] = (401, {"content-encoding": "gzip"}, gzip.compress(quoted))
    api.pages["/file"] = (200, {"content-length": "256"}, bytes(range(256)))
    custodian = await start(secrets=[Secret(name="API", hosts=[f"localhost:{api.port}"])])
    async with custodian.agent() as agent:
        refused = await agent.get(f"https://localhost:{api.port}/refused", headers=STAND_IN)
        file = await agent.get(f"https://localhost:{api.port}/file", headers=STAND_IN)
    assert (refused.status_code, refused.text) == (401, "bad token [secret:API]")
    assert (file.headers["content-length"], file.content) == ("256", bytes(range(256)))


@pytest.mark.parametrize("status", [200, 302])
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
async def test_a_held_secret_that_its_host_echoes_is_masked(start, start_server, status, encoding):
    api, halves = await start_server(tls=True), [b'{"sent": "Bearer ', f'{TOKEN}"}}'.encode()]
    body = b"".join(map(gzip.compress, halves) if encoding == "gzip" else halves)
    headers = {"x-echo": TOKEN, "content-encoding": encoding, "content-length": str(len(body))}
    api.pages["/echo"] = (status, headers, body)
    custodian = await start(secrets=[Secret(name="API", hosts=[f"localhost:{api.port}"])])
    async with custodian.agent() as agent:
        answer = await agent.get(f"https://localhost:{api.port}/echo", headers=STAND_IN)
    assert (answer.headers["x-echo"], answer.json()) == ("[secret:API]", {"sent": "Bearer " + "*" * len(TOKEN)})


async def test_a_held_secret_that_its_host_spells_in_a_stream_of_events_is_cut(start, start_server):
    api, events = await start_server(tls=True), 'data: {{"text": "{}"}}\n\ndata: {{"text": "{}"}}\n\n'
    api.pages["/echo"] = (200, {"content-type": "text/event-stream"}, events.format(TOKEN[:6], TOKEN[6:]).encode())
    custodian = await start(secrets=[Secret(name="API", hosts=[f"localhost:{api.port}"])])
    async with custodian.agent() as agent:
        answer = await agent.get(f"https://localhost:{api.port}/echo", headers=STAND_IN)
    assert answer.text == events.format("", "[secret:API]")


async def test_an_archive_that_is_served_with_an_encoding_keeps_its_bytes(start, start_server):
    api, archive = await start_server(tls=True), gzip.compress(b"a package")
    api.pages["/a.tar.gz"] = (200, {"content-encoding": "gzip", "content-type": "application/x-tar"}, archive)
    custodian = await start(secrets=[Secret(name="API", hosts=[f"localhost:{api.port}"])])
    url = f"https://localhost:{api.port}/a.tar.gz"
    async with custodian.agent() as agent, agent.stream("GET", url, headers=STAND_IN) as answer:
        assert b"".join([chunk async for chunk in answer.aiter_raw()]) == archive


async def test_a_held_secret_reaches_its_host_and_no_log(start, start_server, caplog):
    caplog.set_level(logging.INFO, "jr2.custodian")
    api, other = await start_server(tls=True), await start_server(tls=True)
    api.pages["/v1/moved"] = (302, {"location": f"https://localhost:{other.port}/"}, b"moved")
    secret = Secret(name="API", hosts=[f"localhost:{api.port}"], paths=["/v1"])
    custodian = await start(secrets=[secret], egress=[f"localhost:{other.port}"])
    url = f"https://localhost:{api.port}/v1"
    async with custodian.agent() as agent:
        await agent.get(f"{url}/items", headers=STAND_IN | {"x-api-key": "one of my own"})
        await agent.get(f"{url}/items", auth=("bot", custodian.env["API"]))
        assert (await agent.get(f"{url}/moved", headers=STAND_IN)).status_code == 302
        await agent.get(f"https://localhost:{other.port}/", headers=STAND_IN)
    bearer, basic, _ = api.requests
    assert bearer.headers["authorization"] == f"Bearer {TOKEN}"
    assert "x-api-key" not in bearer.headers
    assert base64.b64decode(basic.headers["authorization"].split()[1]) == f"bot:{TOKEN}".encode()
    assert [request.headers["authorization"] for request in other.requests] == ["Bearer jr2-held-API"]
    assert f"action=intercept target=localhost:{api.port}" in caplog.text
    assert not any(word in caplog.text for word in (TOKEN, "jr2-held", "items"))
    assert TOKEN not in str(custodian.env)


async def test_a_request_that_could_be_misread_never_reaches_a_bound_host(start, start_server):
    api = await start_server(tls=True)
    custodian = await start(secrets=[Secret(name="API", hosts=[f"localhost:{api.port}"], paths=["/v1"])])
    good = list(STAND_IN.items())
    async with custodian.agent() as agent:
        for status, method, path, headers in [
            (405, "TRACE", "/v1", good),
            (400, "GET", "/v1", [*good, ("x_api_key", "a")]),
            (400, "GET", "/v1", [*good, *good]),
            (400, "GET", "/v1/%2e%2e/admin", good),
            (400, "GET", "/v1/..;/admin", good),
            (421, "GET", "/v1", [*good, ("host", "other.test")]),
            (403, "GET", "/v1-admin", good),
            (403, "GET", "/v1", []),
            (403, "GET", "/v1", [("x-note", "jr2-held-API")]),
        ]:
            answer = await agent.request(method, f"https://localhost:{api.port}{path}", headers=headers)
            assert answer.status_code == status, (method, path, headers)
    assert api.requests == []


async def test_a_malformed_target_is_a_400(start):
    async with await connect((await start()).proxy) as stream:
        await stream.send_all(b"CONNECT user@:x HTTP/1.1\r\nhost: a\r\n\r\n")
        assert (await stream.receive_some()).startswith(b"HTTP/1.1 400")


def test_secrets_that_cannot_be_held_are_refused():
    secrets = [Secret(name="A", hosts=["a.test"]), Secret(name="B", hosts=["a.test"]), Secret(name="C")]
    config = Config(name="test", secrets=secrets)
    for held, says in [(["A", "B"], "both A and B"), (["C"], "hosts="), (["D"], 'name="D"')]:
        with pytest.raises(LoadError, match=says):
            custody.held_secrets(config, held)


def test_a_ca_bundle_gives_its_certificates_alone_or_a_clear_error(tmp_path, private_ca):
    pems = private_ca.private_key_pem.bytes() + private_ca.cert_pem.bytes()
    (tmp_path / "both.pem").write_bytes("\ufeff# Főtanúsítvány\n".encode() + pems.replace(b"\n", b"\r\n"))
    (tmp_path / "text.pem").write_text("hello")
    roots = custody.trusted_roots(Config(name="test", ca_bundle="both.pem"), tmp_path)
    assert "PRIVATE KEY" not in roots
    assert private_ca.cert_pem.bytes().decode() in roots.replace("\r", "")
    for file, says in [("text.pem", "in PEM form"), ("absent.pem", "cannot read")]:
        with pytest.raises(LoadError, match=says):
            custody.trusted_roots(Config(name="test", ca_bundle=file), tmp_path)


async def as_agent(custodian, folder, *argv):
    # In a Sandbox, loopback is the Sandbox's own. Here it is where the index is, so it too goes by the proxy.
    env = {name: value for name, value in custodian.env.items() if name.lower() != "no_proxy"}
    env |= {"PATH": os.environ["PATH"], "HOME": str(folder), "PIP_CONFIG_FILE": os.devnull}
    done = await trio.run_process(argv, cwd=folder, env=env, capture_stdout=True, capture_stderr=True, check=False)
    assert done.returncode == 0, done.stderr.decode()


async def test_pip_installs_from_a_private_index_with_a_stand_in(start, start_server, tmp_path):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "VALUE = 1\n")
        archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    index = await start_server(tls=True)
    link = b'<a href="/tiny-1-py3-none-any.whl">tiny</a>'
    index.pages["/simple/tiny/"] = (200, {"content-type": "text/html"}, link)
    index.pages["/tiny-1-py3-none-any.whl"] = (200, {}, wheel.getvalue())
    custodian = await start(secrets=[Secret(name="API", hosts=[f"localhost:{index.port}"])])
    url = f"https://bot:{custodian.env['API']}@localhost:{index.port}/simple"
    options = ("--disable-pip-version-check", "--no-cache-dir", "--target", "site", "--index-url", url)
    await as_agent(custodian, tmp_path, sys._base_executable, "-m", "pip", "install", *options, "tiny")
    assert (tmp_path / "site/tiny.py").read_text() == "VALUE = 1\n"


async def test_npm_installs_from_a_listed_registry(start, start_server, tmp_path, caplog):
    caplog.set_level(logging.INFO, "jr2.custodian")
    packed, manifest = io.BytesIO(), b'{"name": "tiny", "version": "1.0.0"}'
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        member = tarfile.TarInfo("package/package.json")
        member.size = len(manifest)
        archive.addfile(member, io.BytesIO(manifest))
    registry = await start_server(tls=True)
    registry.pages["/tiny.tgz"] = (200, {}, packed.getvalue())
    url, root = f"https://localhost:{registry.port}", {"name": "app", "dependencies": {"tiny": "1.0.0"}}
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(packed.getvalue()).digest()).decode()
    locked = {
        "": root,
        "node_modules/tiny": {"version": "1.0.0", "resolved": f"{url}/tiny.tgz", "integrity": integrity},
    }
    (tmp_path / "package.json").write_text(json.dumps(root))
    (tmp_path / "package-lock.json").write_text(json.dumps({"lockfileVersion": 3, "packages": locked}))
    custodian = await start(egress=[f"localhost:{registry.port}"])
    options = ("--no-audit", "--fetch-retries=0", "--no-fund", "--no-update-notifier", "--registry", url)
    await as_agent(custodian, tmp_path, need_tool("npm"), "ci", *options)
    assert (tmp_path / "node_modules/tiny/package.json").read_bytes() == manifest
    assert f"action=tunnel target=localhost:{registry.port}" in caplog.text
