"""Which token opens which route, and that the open band gives nothing away."""

import re

import pytest

from .reference import ROUTES

GUARDED = [route for route, (band, _) in ROUTES.items() if band != "open"]
ADDED = [
    "GET /gates",
    "GET /runs/:runId/tree",
    "GET /runs/:runId/conversation",
    "GET /runs/:runId/diff",
    "POST /runs/:runId/resume",
    "POST /agents/:instanceId/tools/:name",
]


def ask(client, route, **options):
    method, path = route.split()
    return client.request(method, re.sub(r":\w+", "nothing", path), **options)


@pytest.mark.parametrize("token", [None, "not-a-token", "ws-nothing.forged"])
def test_a_guarded_route_checks_the_token_before_anything_else(jr2, token):
    with jr2.client(token) as client:
        for route in GUARDED + ADDED:
            answer = ask(client, route, content=b"{broken")
            assert (answer.status_code, answer.json()) == (401, {"error": "unauthorized"}), route


def test_the_publish_token_opens_only_the_publish_route(jr2):
    with jr2.client(jr2.publish_token) as client:
        refused = [route for route in GUARDED + ADDED if ask(client, route).status_code == 403]
    assert set(GUARDED + ADDED) - set(refused) == {"PUT /assembly"}


def test_the_instance_token_opens_all_but_the_publish_route(jr2):
    assert [route for route in GUARDED + ADDED if ask(jr2.http, route).status_code in (401, 403)] == ["PUT /assembly"]


def test_an_open_route_asks_for_no_token_and_ignores_a_wrong_one(jr2):
    for token in (None, "not-a-token"):
        with jr2.client(token) as client:
            for route in ROUTES.keys() - GUARDED:
                with client.stream("GET", re.sub(r":\w+", "nothing", route.split()[1])) as answer:
                    assert answer.status_code in (200, 404), route


def test_a_token_is_taken_only_as_a_bearer(jr2):
    with jr2.client() as client:
        assert client.get("/runs", params={"token": jr2.token}).status_code == 401
        assert client.get("/runs", headers={"authorization": jr2.token}).status_code == 401
        assert client.get("/runs", headers={"authorization": b"Bearer \xff\xfe"}).status_code == 401
        assert client.get("/runs", headers={"authorization": f"bearer {jr2.token}"}).status_code == 200


def test_the_open_band_shows_no_context_payload_or_fault_at_any_depth(jr2):
    secret = "canary-4f1d"
    with jr2.feed("/workflows/pair/events") as of_workflow:
        run = jr2.start_run("pair", {"title": secret})
        instance_id = jr2.status(run)["instanceId"]
        with jr2.feed(f"/workflows/pair/runs/{run}/events") as of_run:
            seen = [jr2.http.get(f"/workflows/pair/{part}").text for part in ("runs", f"runs/{run}/machine")]
            jr2.send(run, "child.waiting", "comment", text=secret)
            jr2.send(run, "child.waiting", "explode")
            frames = list(of_run)
        for frame in of_workflow:
            frames.append(frame)
            if (frame.event, frame.json()) == ("gone", {"runId": run}):
                break
    assert secret in jr2.status(run)["fault"]
    assert [frame.event for frame in frames].count("emit") == 2
    everything = "".join(seen + [frame.data for frame in frames])
    assert run in everything
    assert secret not in everything
    assert instance_id not in everything
