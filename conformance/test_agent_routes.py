"""The routes that a Harness calls, driven here with the Instance token while the model is held."""

import base64
import hmac

import pytest

from jr2_trio.testing.model import Hold

from .orchestrators import PATIENCE, segment
from .reference import ROUTES


@pytest.fixture
def turn(jr2, model, request):
    """A run whose Agent is in its Turn, and the path of that Agent's routes."""
    workflow, agent = getattr(request, "param", ("advise", "adviser"))
    model.add(hold := Hold("I have nothing to add."))
    run = jr2.start_run(workflow)
    assert hold.reached.wait(PATIENCE), jr2.status(run)
    yield run, f"/agents/{segment(f'{run}/root/{agent}')}"
    jr2.cancel(run)
    hold.release()


def test_a_pick_that_waits_on_a_person_is_outstanding_until_they_answer(jr2, turn):
    run, agent = turn
    surface = jr2.http.get(f"{agent}/surface").json()
    assert surface["runId"] == run
    assert {pick["name"] for pick in surface["menu"]} == set(surface["allowed"]) == {"ask", "conclude"}

    asked = jr2.http.post(f"{agent}/events", json={"type": "ask"}).json()
    assert (asked["outstanding"], asked["allowed"], asked["turnComplete"]) == (True, [], False)
    assert [(held["agent"], held["pick"]) for held in jr2.status(run)["held"]] == [("adviser", "ask")]
    assert jr2.http.post(f"{agent}/events", json={"type": "conclude", "advice": "x"}).status_code == 409

    jr2.send(run, jr2.wait_gate(run)["gate"], "tell", text="go on")
    answered = jr2.http.get(f"{agent}/deliveries/{segment(asked['deliveryId'])}").json()
    assert (answered["answered"], answered["answer"]["payload"]) == (True, {"text": "go on"})
    assert jr2.http.get(f"{agent}/deliveries/nothing").status_code == 404

    ended = jr2.http.post(f"{agent}/events", json={"type": "conclude", "advice": "wait"}).json()
    assert (ended["moved"], ended["turnComplete"], ended["allowed"]) == (True, True, [])
    assert jr2.wait_ended(run)["status"] == "done"
    assert jr2.http.get(f"{agent}/surface").status_code == 404


@pytest.mark.parametrize("turn", [("seat", "worker")], indirect=True, ids=["seat"])
def test_each_kind_of_receipt_and_each_frame_of_a_turn_has_its_shape(jr2, turn):
    run, agent = turn

    def pick(type, meanwhile=lambda: None, **payload):
        receipt = jr2.http.post(f"{agent}/events", json={"type": type, **payload}).json()
        meanwhile()
        if receipt.get("outstanding"):
            return jr2.http.get(f"{agent}/deliveries/{segment(receipt['deliveryId'])}").json()
        return receipt

    assert pick("note", text=" ")["moved"] is False
    assert pick("bounce")["straightBack"] is True
    assert pick("count")["answer"] == {"kind": "answer", "value": 0}
    assert pick("recall")["answer"] == {"kind": "output", "actor": "memory", "output": {"year": 1987}}
    assert "answer" not in pick("crash")
    assert pick("ask", meanwhile=lambda: jr2.send(run, "working", "interrupt"))["stopped"] is True
    with jr2.feed(f"/runs/{run}/events", last_event_id="0") as frames:
        jr2.cancel(run)
        assert {"admission", "pick", "child-error"} <= {frame.event for frame in frames}


def test_a_bad_pick_is_a_400_that_lists_the_allowed_ones(jr2, turn):
    _, agent = turn
    for body in ({"type": "tell", "text": "a Gate's"}, {"type": "conclude"}, {"type": "ask", "sender": {}}):
        answer = jr2.http.post(f"{agent}/events", json=body)
        assert (answer.status_code, set(answer.json()["allowed"])) == (400, {"ask", "conclude"})


def test_an_unknown_agent_is_a_404(jr2):
    assert jr2.http.get("/agents/nobody/surface").status_code == 404
    assert jr2.http.get("/agents/nobody/deliveries/1").status_code == 404
    assert jr2.http.post("/agents/nobody/events", json={"type": "ask"}).status_code == 404


def test_a_fetch_needs_an_identity_that_the_sandbox_mounts(jr2):
    assert jr2.http.post("/sandboxes/ws-nothing/fetch", json={}).status_code == 400
    assert jr2.http.post("/sandboxes/ws-nothing/fetch", json={"identity": "example.invalid/a"}).status_code == 404


@pytest.mark.local
def test_a_sandbox_token_reaches_only_its_own_agents_and_no_run(jr2, turn):
    def token_of(name):
        key = (jr2.root / ".jr2" / "signing-key").read_bytes()
        return f"{name}.{base64.urlsafe_b64encode(hmac.digest(key, name.encode(), 'sha256')).decode().rstrip('=')}"

    run, agent = turn
    with jr2.client(token_of("jr2-instance-harness")) as own, jr2.client(token_of("ws-other")) as other:
        assert own.get(f"{agent}/surface").status_code == 200
        assert other.get(f"{agent}/surface").status_code == 403
        assert other.post(f"{agent}/events", json={"type": "ask"}).status_code == 403
        asked = own.post(f"{agent}/events", json={"type": "ask"}).json()
        assert other.get(f"{agent}/deliveries/{segment(asked['deliveryId'])}").status_code == 403
        assert other.post("/sandboxes/ws-third/fetch", json={}).status_code == 403
        for route in (route for route, (band, _) in ROUTES.items() if band in ("instance", "publish")):
            method, path = route.replace(":runId", run).split()
            assert own.request(method, path).status_code == 403, route
