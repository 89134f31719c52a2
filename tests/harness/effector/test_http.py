import base64
import os
import socket
import ssl

import pytest
import trustme

from jr2_harness.protocol.effects import HttpOrder, Upload
from jr2_trio.actors.host import Defect
from tests.counting import CountingServer


def order(url, method="POST", **options):
    return HttpOrder(**{"method": method, "url": url, "timeout": 60, "max_body": 65536, **options})


async def test_the_server_gets_the_secret_and_the_outcome_does_not(effector, server):
    server.answer = lambda call: call.reply(
        f"{call.target} {effector.token} {effector.key}",
        headers=[("content-type", "text/plain"), (effector.other, "1"), ("X-A", "1"), ("x-a", "2")],
    )
    outcome = await effector.run(order(f"{server.url}/hook/<secret:TOKEN>", headers={"x-key": "k <secret:OTHER>"}))
    [call] = server.calls
    assert call.target == "/hook/tok/Canary%2B9f3b%207c1%C3%A9"
    assert call.headers["x-key"] == f"k {effector.other}"
    assert outcome["body"] == "/hook/[secret:TOKEN] [secret:TOKEN] [secret:effector-key]"
    assert outcome["headers"]["[secret:other]"] == "1"
    assert outcome["headers"]["x-a"] == "1, 2"


async def test_a_basic_pair_that_comes_back_is_scrubbed_whole(effector, server):
    server.answer = lambda call: call.reply(call.headers["authorization"])
    outcome = await effector.run(order(server.url, basic=("ann", "<secret:OTHER>")))
    sent = server.calls[0].headers["authorization"].removeprefix("Basic ")
    assert base64.b64decode(sent).decode() == f"ann:{effector.other}"
    assert outcome["body"] == "Basic [secret:OTHER]"


async def test_a_response_that_its_charset_cannot_decode_is_still_a_response(effector, server):
    server.answer = lambda call: call.reply("paid", headers=[("content-type", "text/plain; charset=utf-16")])
    outcome = await effector.run(order(server.url))
    assert (outcome["outcome"], outcome["status"], outcome["size"], outcome.get("body")) == ("response", 200, 4, None)


async def test_the_runs_data_stays_text_and_can_name_no_secret(effector, server):
    hostile = "a/../b?c#<secret:TOKEN>"
    await effector.run(order(f"{server.url}/v1/?fixed=1", path=[hostile], query=[("q", "x&y=é")], text=hostile))
    [call] = server.calls
    assert call.target == "/v1/a%2F..%2Fb%3Fc%23%3Csecret%3ATOKEN%3E?fixed=1&q=x%26y%3D%C3%A9"
    assert call.body == hostile.encode()


@pytest.mark.parametrize("parts", [{"path": [".."]}, {"path": ["."]}, {"path": [""]}, {"query": [("fixed", "2")]}])
async def test_data_that_would_change_where_a_request_goes_is_refused(effector, server, parts):
    assert (await effector.run(order(f"{server.url}/?fixed=1", **parts)))["outcome"] == "refused"
    assert server.calls == []


async def test_a_secret_goes_only_to_the_origin_that_it_is_paired_with(open_effector, server):
    with CountingServer() as stranger:
        async with open_effector(origins={server.url: ("OTHER",)}) as effector:
            outcomes = [
                (await effector.run(order(url, headers={"x-key": f"<secret:{name}>"})))["outcome"]
                for url, name in [(server.url, "OTHER"), (server.url, "TOKEN"), (stranger.url, "OTHER")]
            ]
        assert outcomes == ["response", "refused", "refused"]
        assert (len(server.calls), stranger.calls) == (1, [])


async def test_a_secret_that_it_does_not_hold_is_a_defect(effector, server):
    with pytest.raises(Defect, match="does not hold the secret NOPE"):
        await effector.run(order(server.url, headers={"x-key": "<secret:NOPE>"}))


async def test_a_redirect_is_returned_and_a_proxy_variable_is_ignored(effector, server, monkeypatch):
    with CountingServer() as elsewhere:
        monkeypatch.setenv("HTTP_PROXY", elsewhere.url)
        server.answer = lambda call: call.reply(status=307, headers=[("location", elsewhere.url)])
        assert (await effector.run(order(server.url)))["status"] == 307
        assert elsewhere.calls == []


async def test_a_failure_to_connect_is_unreachable(effector):
    with socket.socket() as bound_but_deaf:
        bound_but_deaf.bind(("127.0.0.1", 0))
        outcome = await effector.run(order(f"http://127.0.0.1:{bound_but_deaf.getsockname()[1]}"))
    assert outcome["outcome"] == "unreachable"


async def test_a_failure_after_the_request_left_is_unknown(effector, server):
    server.answer = lambda call: None
    assert (await effector.run(order(server.url)))["outcome"] == "unknown"
    assert len(server.calls) == 1


async def test_a_server_that_never_answers_gives_unknown_at_the_timeout(effector, server):
    server.answer = server.hang
    outcome = await effector.run(order(server.url, timeout=1.5))
    assert outcome == {"outcome": "unknown", "reason": f"{server.url}: no answer in 1.5 s"}


async def test_a_certificate_is_trusted_only_through_the_ca_bundle(open_effector, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with CountingServer(tls=tls) as server:
        for bundle, expected in (None, "unreachable"), (tmp_path / "ca.pem", "response"):
            async with open_effector(ca_bundle=bundle) as effector:
                assert (await effector.run(order(server.url)))["outcome"] == expected
        assert len(server.calls) == 1


async def test_a_body_is_scrubbed_before_it_is_cut(effector, server):
    server.answer = lambda call: call.reply("x" * 90 + effector.other + "y" * 200_000)
    outcome = await effector.run(order(server.url, max_body=100))
    assert outcome["body"] == "x" * 90 + "[secret:OT"
    assert (outcome["truncated"], outcome["size"]) == (True, 200_090 + len(effector.other))


async def test_an_interrupted_body_is_a_truncated_response(effector, server):
    server.answer = lambda call: call.reply("half", length=100)
    outcome = await effector.run(order(server.url))
    assert (outcome["status"], outcome["body"], outcome["truncated"]) == (200, "half", True)


@pytest.mark.parametrize(
    ("content_type", "sent", "body"),
    [
        ("application/problem+json", b'\xef\xbb\xbf{"a": 1}', '{"a": 1}'),
        ("text/plain; charset=latin-1", b"caf\xe9", "café"),
        ("image/png", b"looks like text", None),
        (None, "日本語".encode(), "日本語"),
        (None, b"\x89PNG\x00\xff", None),
    ],
)
async def test_only_text_has_a_body(effector, server, content_type, sent, body):
    server.answer = lambda call: call.reply(sent, headers=[("content-type", content_type)] if content_type else [])
    outcome = await effector.run(order(server.url))
    assert (outcome.get("body"), outcome["size"], outcome.get("truncated")) == (body, len(sent), None)


@pytest.fixture
def worktree(tmp_path):
    (tmp_path / "outside").write_text("not for the Agent")
    root = tmp_path / "work"
    (root / "dist").mkdir(parents=True)
    (root / "dist" / "app.bin").write_bytes(bytes(range(256)) * 4096)
    (root / "link").symlink_to(tmp_path / "outside")
    (root / "up").symlink_to(tmp_path)
    (root / "hard").hardlink_to(tmp_path / "outside")
    os.mkfifo(root / "fifo")
    return root


async def test_a_file_of_the_worktree_is_uploaded_byte_for_byte(effector, server, worktree):
    await effector.run(order(server.url, "PUT", upload=Upload(worktree=str(worktree), path="dist/app.bin")))
    assert server.calls[0].body == (worktree / "dist" / "app.bin").read_bytes()


async def test_no_path_leads_an_upload_out_of_the_worktree(effector, server, worktree):
    outside = str(worktree.parent / "outside")
    uploads = [(worktree, path) for path in ("../outside", outside, "link", "up/outside", "hard", "fifo", "dist", "no")]
    for root, path in [*uploads, (worktree / "up", "outside")]:
        outcome = await effector.run(order(server.url, "PUT", upload=Upload(worktree=str(root), path=path)))
        assert outcome["outcome"] == "refused", path
    assert server.calls == []
