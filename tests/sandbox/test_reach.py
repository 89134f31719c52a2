"""What the Config lets into a local Sandbox, and out of it."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme

from jr2_trio.authoring.config import Sandbox, Secret
from jr2_trio.sandbox.port import SandboxError
from tests.git_servers import make_origin
from tests.needs import need_tool

from .rig import open_rig, output, ready, sh, spec_of


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.offered.append(self.headers["authorization"])
        self.send_response(204)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def api(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "localhost")
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with HTTPServer(("127.0.0.1", 0), Echo) as server:
        server.socket, server.offered = context.wrap_socket(server.socket, server_side=True), []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


async def test_a_held_secret_is_swapped_in_and_added_tools_run_with_the_instance_blanked(tmp_path, api, monkeypatch):
    need_tool("curl")
    monkeypatch.setenv("API_TOKEN", "canary-api-token")
    host, instance = f"localhost:{api.server_port}", tmp_path / "tools/instance"
    for name, text in {"bin/greet": "#!/bin/sh\necho hello", "instance/.env": "canary"}.items():
        (tmp_path / "tools" / name).parent.mkdir(parents=True)
        (tmp_path / "tools" / name).write_text(text)
    (tmp_path / "tools/bin/greet").chmod(0o755)
    spec = spec_of(app=make_origin(tmp_path / "app.git", {"a": ""})).model_copy(update={"secrets": ("API_TOKEN",)})
    async with open_rig(
        instance,
        secrets=[Secret(name="API_TOKEN", hosts=[host])],
        ca_bundle=tmp_path / "ca.pem",
        sandbox=Sandbox(read_only=[tmp_path / "tools"]),
    ) as sandboxes:
        await ready(sandboxes, spec)
        async with sandboxes.open_harness("ws-one") as harness:
            call = f"curl -sS --noproxy '' -w '%{{http_code}}' -H \"Authorization: Bearer $API_TOKEN\" https://{host}/"
            assert await output(harness, call) == "204"
            assert await output(harness, f"greet; ls -A {instance}") == "hello"
            assert (await sh(harness, f"touch {tmp_path}/tools/new"))["code"] == 1
    assert api.offered == ["Bearer canary-api-token"]


@pytest.mark.parametrize(("folder", "words"), [("/no/such/tools", "does not exist"), ("/", "has its own /work")])
async def test_a_folder_that_cannot_be_added_is_refused(tmp_path, folder, words):
    async with open_rig(tmp_path, sandbox=Sandbox(read_only=[folder])) as sandboxes:
        with pytest.raises(SandboxError, match=words):
            await ready(sandboxes, spec_of(app=make_origin(tmp_path / "app.git")))
