"""What the Custodian lets out and lets back in, over generated requests and answers."""

import base64
import json
import posixpath
import re
from urllib.parse import quote, unquote

import h11
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jr2_harness.custodian.control import ControlRelay
from jr2_harness.custodian.held import with_secrets
from jr2_harness.custodian.key_filter import LONGEST_LINE, KeyFilter, LineTooLong, SecretMask
from jr2_harness.protocol.custodian_settings import (
    CREDENTIAL_HEADERS,
    CustodianSettings,
    CustodianValues,
    HeldSecret,
    ModelRoute,
)
from jr2_harness.protocol.egress import target_of
from jr2_harness.serving import ErrorReply

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=200)
KEY = "sk-canary/0123456789+abcdef"
SPELLINGS = [KEY, quote(KEY, safe=""), KEY.replace("/", "\\/"), "".join(f"\\u{ord(each):04x}" for each in KEY)]

segments = st.sampled_from(["v1", "v1", "v1", "v10", "a", "..", ".", "%2e%2e", "%2F", "..;", "\\", "", "a?b=../c"])
paths = st.lists(segments, min_size=1, max_size=4).map(lambda parts: "/" + "/".join(parts))
names = st.sampled_from([*CREDENTIAL_HEADERS, "Authorization", "x_api_key", "accept", "accept-encoding", "upgrade"])
values = st.sampled_from(["Bearer jr2-held-API", "jr2-held-API", "Bearer another", "Bearer a jr2-held-API", "gzip"])
headers = st.lists(st.tuples(names, values), max_size=3)


def as_a_server_reads(target):
    return posixpath.normpath(unquote(target.decode().partition("?")[0]).replace("\\", "/")) + "/"


def filtered(key, body, size, *, strict=False):
    hidden = KeyFilter({"key": key}, strict=strict)
    return b"".join([*(hidden.feed(body[at : at + size]) for at in range(0, len(body), size)), hidden.close()])


@SEEDED
@given(st.lists(st.sampled_from([*SPELLINGS, "\n", "\r\n", "data: ", "é🙂", "sk-", " "])), st.integers(1, 60))
def test_an_answer_loses_the_key_and_nothing_else_however_it_is_split(parts, size):
    expected = "".join("[secret:key]" if part in SPELLINGS else part for part in parts)
    assert filtered(KEY, "".join(parts).encode(), size) == expected.encode()


@SEEDED
@given(st.lists(st.sampled_from([*SPELLINGS, "\n", "\r", "\0\xff" * 300, "sk-", " "])), st.integers(1, 700))
def test_a_file_keeps_its_length_and_every_byte_but_a_secrets_however_it_is_split(parts, size):
    body, mask = "".join(parts).encode("latin-1"), SecretMask({"API": KEY})
    passed = b"".join([*(mask.feed(body[at : at + size]) for at in range(0, len(body), size)), mask.close()])
    assert passed.decode("latin-1") == "".join("*" * len(part) if part in SPELLINGS else part for part in parts)


def event(piece, index=0):
    """As .NET writes it, which escapes a plus."""
    data = json.dumps({"model": KEY[:9], "index": index, "delta": {"text": piece}}, ensure_ascii=False)
    return f"event: delta\ndata: {data}\n\n".replace("+", "\\u002B").encode()


@settings(SEEDED, max_examples=60)
@given(st.lists(st.sampled_from([KEY, KEY[:9], "s", ' é"\n']), max_size=5), st.integers(1, 30), st.integers(0, 2))
def test_a_key_that_is_spelled_over_many_events_is_cut_and_all_else_is_kept(parts, letters, between):
    """Between the pieces comes nothing, or another call's text, or each piece is a block of its own."""
    text = "".join(parts)
    pieces = [text[at : at + letters] for at in range(0, len(text), letters)]
    other = event("other", 1) if between == 1 else b""
    body = b"".join(event(piece, 2 + at if between == 2 else 0) + other for at, piece in enumerate(pieces))
    passed = filtered(KEY, body, 50)
    events = [json.loads(line[6:]) for line in passed.splitlines() if line.startswith(b"data: ")]
    joined = "".join(each["delta"]["text"] for each in events if each["index"] != 1)
    expected = "(s|sk|sk-)?\\[secret:key]".join(map(re.escape, text.split(KEY)))
    assert re.fullmatch(expected, joined)
    assert KEY in text or passed == body


def test_a_stream_is_held_up_only_while_it_may_be_spelling_the_key():
    hidden = KeyFilter({"key": KEY}, strict=False)
    assert hidden.feed(event("a task-")) == event("a task-")
    assert b"data" not in (early := hidden.feed(event("can")))
    assert early + hidden.feed(event("dle")) == event("can") + event("dle")


def test_a_word_that_stands_in_for_a_key_is_hidden_only_in_errors():
    reply = json.dumps({"error": None, "text": 'import ollama  # "error"'}).encode() + b"\n"
    assert filtered("ollama", reply + b'{"error": "not ollama"}', 7) == reply + b'{"error": "not [secret:key]"}'
    assert filtered("ollama", b"not ollama", 7, strict=True) == b"not [secret:key]"


def test_a_line_with_no_end_is_not_held_for_ever():
    with pytest.raises(LineTooLong):
        KeyFilter({"key": KEY}, strict=False).feed(bytes(LONGEST_LINE + 1))


@SEEDED
@given(
    st.sampled_from(["GET", "POST", "TRACE"]), paths, st.sampled_from(["api.test", "api.test:443", "b.test"]), headers
)
@example("GET", "/v1/a", "api.test", [("authorization", "Bearer jr2-held-API"), ("x-api-key", "Bearer another")])
def test_a_held_secret_goes_only_to_its_host_and_paths_and_with_no_other_credential(method, path, host, headers):
    head = h11.Request(method=method, target=path, headers=[("host", host), *headers])
    secret = HeldSecret(name="API", hosts=["api.test:443"], paths=["/v1"])
    try:
        sent = with_secrets(head, target_of("api.test", 443), [secret], {"API": KEY})
    except ErrorReply as refusal:
        refused = json.dumps(refusal.body())
    else:
        refused = ""
        assert (method != "TRACE", host != "b.test", as_a_server_reads(sent.target)[:4]) == (True, True, "/v1/")
        for name, value in sent.headers:
            assert (KEY.encode() in value) == (name.decode().replace("_", "-") in CREDENTIAL_HEADERS)
    assert KEY not in refused


@SEEDED
@given(paths, headers)
def test_a_model_request_stays_under_its_base_url_with_the_providers_key_alone(path, headers):
    route = ModelRoute(base_url="https://api.test/base", key_name="KEY", key_header="x-api-key")
    files = {"token_file": "token", "values": "values"}
    settings = CustodianSettings(control="", control_secret_sha256="", orchestrator="", models={"own": route}, **files)
    control = ControlRelay(
        settings, CustodianValues(model_keys={"own": KEY, "other": "another"}), "sandbox-token", None
    )
    head = h11.Request(method="POST", target=f"/models/own{path}", headers=[("host", "b.test"), *headers])
    try:
        sent, _ = control._model_request(head, "own", path)
    except ErrorReply:
        assert set(path) & set(".%\\") or "//" in path
        return
    assert as_a_server_reads(sent.target).startswith("/base/")
    watched = {*CREDENTIAL_HEADERS, "host", "accept-encoding", "upgrade"}
    assert sorted((name.decode(), value.decode()) for name, value in sent.headers if name.decode() in watched) == [
        ("accept-encoding", "identity"),
        ("host", "api.test"),
        ("x-api-key", KEY),
    ]


def test_a_key_in_base64_is_hidden_too():
    assert b"[secret:key]" in filtered(KEY, b"Basic " + base64.b64encode(f"user:{KEY}".encode()), 5)
