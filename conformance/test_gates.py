"""Finding and answering Gates."""

import json
import uuid

import pytest


def test_an_open_gate_says_what_it_accepts_and_what_it_would_take_now(jr2):
    run = jr2.start_run("review", {"title": "Ship it?"})
    gate = jr2.wait_gate(run)
    accepts = {event["name"]: event for event in gate["accepts"]}
    assert (gate["gate"], gate["meta"]) == ("waiting", {"title": "Ship it?"})
    assert accepts["approve"]["description"] == "Let it go ahead."
    assert accepts["comment"]["input"]["required"] == ["text"]
    assert accepts.keys() - set(gate["acceptsNow"]) == {"withdraw"}


def test_an_answer_is_saved_before_it_is_acknowledged(jr2):
    run = jr2.start_run("review")
    assert jr2.send(run, "waiting", "comment", text="hm").json() == {"ok": True}
    assert jr2.status(run)["context"]["notes"] == ["hm"]
    jr2.send(run, "waiting", "approve")
    assert jr2.status(run)["output"] == {"notes": ["hm"]}


def test_an_event_that_a_guard_turns_down_is_a_409(jr2):
    answer = jr2.send(jr2.start_run("review"), "waiting", "withdraw")
    assert answer.status_code == 409
    assert "approve" in answer.json()["acceptsNow"]


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({}, "type"),
        ({"type": ["approve"]}, "type"),
        ({"type": "aprove"}, "approve"),
        ({"type": "comment"}, "text"),
        ({"type": "comment", "text": 7}, "text"),
        ({"type": "approve", "sender": {"party": "agent", "id": "coder"}}, "sender"),
    ],
)
def test_a_bad_event_is_a_400_that_names_the_cause_and_moves_nothing(jr2, body, named):
    run = jr2.start_run("review")
    before = jr2.status(run)
    answer = jr2.http.post(f"/runs/{run}/gates/waiting/events", json=body)
    assert answer.status_code == 400
    assert named in answer.json()["error"]
    assert jr2.status(run) == before


def test_a_gate_that_is_not_open_is_a_404(jr2):
    run = jr2.start_run("review")
    assert jr2.send(run, "nowhere", "approve").status_code == 404
    assert jr2.send(run, "waiting", "approve").status_code == 200
    assert jr2.send(run, "waiting", "approve").status_code == 404
    assert jr2.send(str(uuid.uuid4()), "waiting", "approve").status_code == 404


@pytest.mark.parametrize("name", ["second", "acme/app#7", "a/events", "50%2F ünï?"])
def test_parallel_gates_each_get_their_own_answer_whatever_their_ids(jr2, name):
    run = jr2.start_run("pair", {"gate": name})
    assert {gate["gate"] for gate in jr2.status(run)["gates"]} == {"child.waiting", name}
    assert jr2.send(run, name, "approve").status_code == 400
    assert jr2.send(run, name, "sign").status_code == 200
    assert jr2.send(run, "child.waiting", "approve").status_code == 200
    assert jr2.wait_ended(run)["status"] == "done"


def test_an_answer_repeated_with_its_key_is_applied_once(jr2):
    run, key = jr2.start_run("review"), {"idempotency-key": "note-1"}
    for _ in range(2):
        answer = jr2.http.post(f"/runs/{run}/gates/waiting/events", json={"type": "comment", "text": "a"}, headers=key)
        assert answer.status_code == 200
    assert jr2.status(run)["context"]["notes"] == ["a"]


def test_open_gates_are_found_across_runs_by_their_meta(jr2):
    title = str(uuid.uuid4())
    review, pair = jr2.start_run("review", {"title": title}), jr2.start_run("pair", {"title": title})

    def found(**query):
        gates = jr2.http.get("/gates", params={"meta": json.dumps({"title": title}), **query}).json()
        return {(gate["runId"], gate["gate"]) for gate in gates}

    assert found() == {(review, "waiting"), (pair, "child.waiting")}
    assert found(workflow="pair") == {(pair, "child.waiting")}
    assert jr2.http.get("/gates", params={"meta": "title"}).status_code == 400


def test_a_limit_gives_the_first_of_the_open_gates(jr2):
    for _ in range(2):
        jr2.start_run("review")
    assert jr2.http.get("/gates", params={"limit": 1}).json() == jr2.http.get("/gates").json()[:1]
    assert jr2.http.get("/gates", params={"limit": 0}).status_code == 400
