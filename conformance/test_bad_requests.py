"""Malformed, oversized and generated requests: each gets a clear refusal, and none gets a 500."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from .orchestrators import segment

START = "/workflows/anything/runs"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"a": 1,\n "b": }', "line 2 column 7"),
        (b'{"a": 1} {"b": 2}', "not valid JSON"),
        (b'{"a": NaN}', "not valid JSON"),
        (b'{"a": 1e999}', "too large"),
        (b'{"a": "\\ud800"}', "not valid JSON"),
        (b'{"a": "\xff"}', "not valid JSON"),
        (b'{"a": ' + b"9" * 5000 + b"}", "out of range"),
        (b"[]", "JSON object"),
        (b"null", "JSON object"),
        (b'{"a":' * 65 + b"1" + b"}" * 65, "64 levels"),
        (b'{"a":' + b"[" * 5000 + b"]" * 5000 + b"}", "64 levels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_body_that_is_not_a_plain_json_object_is_a_400_that_says_why(jr2, body, cause):
    answer = jr2.http.post(START, content=body)
    assert answer.status_code == 400
    assert cause in answer.json()["error"]


def test_a_body_at_the_limits_or_with_a_byte_order_mark_is_taken(jr2):
    for body in (b'{"a":' * 64 + b"1" + b"}" * 64, b"\xef\xbb\xbf{}\r\n", b"{}".ljust(4 * 2**20)):
        assert jr2.http.post(START, content=body).status_code == 201


@pytest.mark.parametrize("declared", [True, False])
def test_a_body_past_its_routes_limit_is_a_413_and_the_next_request_is_served(jr2, declared):
    for path, limit in ((START, 4 * 2**20), ("/runs/nothing/events", 64 * 2**10)):
        body = b"{}".ljust(limit + 1)
        answer = jr2.http.post(path, content=body if declared else iter([body]))
        assert answer.status_code == 413
        assert f"{limit:,} bytes" in answer.json()["error"]
        assert jr2.http.get("/healthz").status_code == 200


def test_the_wrong_method_is_a_405_that_names_the_right_one(jr2):
    answer = jr2.http.delete("/runs")
    assert answer.status_code == 405
    assert "GET" in answer.headers["allow"]


_WORDS = st.sampled_from(["type", "comment", "CANCEL", "text", "title", "keep", "chart", "identity", "sender"])
_TEXT = _WORDS | st.text(max_size=8)
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | _TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
    max_leaves=6,
)
_BODIES = st.binary(max_size=20) | (st.dictionaries(_TEXT, _JSON, max_size=4) | _JSON).map(json.dumps)


@pytest.fixture(scope="module")
def operations(jr2):
    """The method and path of each route that answers at once."""
    paths = jr2.http.get("/openapi.json").json()["paths"]
    return [
        (method, path)
        for path, methods in paths.items()
        for method, operation in methods.items()
        if "text/event-stream" not in json.dumps(operation["responses"])
    ]


@settings(max_examples=12)
@given(body=_BODIES, junk=st.text(min_size=1, max_size=6), real=st.booleans())
@pytest.mark.lengthy
def test_no_generated_request_gets_a_500_from_any_route(jr2, operations, body, junk, real):
    run = jr2.start_run("review")
    known = {"runId": run, "gate": "waiting", "name": "review", "wrapper": "plan"} if real else {}
    for method, template in sorted(operations, key=lambda each: each == ("post", "/runs/{runId}/events")):
        path = re.sub(r"\{(\w+)\}", lambda name: segment(known.get(name[1], f"x{junk}")), template)
        answer = jr2.http.request(method, path, content=body if method != "get" else None)
        assert answer.status_code < 500, (method, path, answer.text)
    jr2.cancel(run)
