"""A Machine's fingerprint and its MachineDoc."""

import pytest

from jr2_trio import Command, Event, Machine
from jr2_trio.analysis.doc import machine_doc
from jr2_trio.analysis.fingerprint import fingerprint
from jr2_trio.authoring.machines.compile import compiled


class Approve(Event):
    """Let it go."""


class Reject(Event): ...


def is_ready(context, event): ...


def build(delay="5m", guard=is_ready, events=(Approve, Reject), argv="make", key="review", inner="working", back=False):
    child = Machine("child")
    child.state(inner)
    machine = Machine("m")
    review, testing, done = machine.state(key), machine.state("testing"), machine.final("done")
    review.gate()
    for event in events:
        review.on(event, to=testing, when=guard)
    review.after(delay, to=machine.failure("late", reason="late"))
    testing.invoke(Command("tests", [argv])).on_ok(to=review if back else done)
    machine.spawns(child)
    machine.spawns(machine)
    return compiled(machine)


def test_the_fingerprint_is_a_stored_format():
    assert fingerprint(build()) == "2ff8dea38614"


@pytest.mark.parametrize("tuning", [{"delay": 7}, {"guard": None}, {"events": (Reject, Approve)}, {"argv": "just"}])
def test_tuning_keeps_the_fingerprint(tuning):
    assert fingerprint(build(**tuning)) == fingerprint(build())


@pytest.mark.parametrize("change", [{"key": "check"}, {"events": (Approve,)}, {"inner": "busy"}, {"back": True}])
def test_a_change_of_shape_at_any_depth_changes_it(change):
    assert fingerprint(build(**change)) != fingerprint(build())


def test_the_doc_has_states_routes_events_seats_and_children():
    doc = machine_doc("flow", build(events=(Approve,))).model_dump(mode="json")
    states = {state["key"]: state for state in doc["root"]["states"]}
    assert (doc["workflow"], doc["root"]["initial"], list(states)) == (
        "flow",
        "m.review",
        ["review", "testing", "done", "late"],
    )
    assert states["testing"]["invoke"][0]["effect"] == {"kind": "command", "argv": ["make"], "timeoutMs": 600_000}
    assert states["late"]["invoke"] == [{"id": "fail", "src": "fail", "fail": True}]
    assert [(t["kind"], t["label"], t["targets"], t.get("guard")) for t in doc["transitions"]] == [
        ("event", "approve", ["m.testing"], "is_ready"),
        ("after", "after 5m", ["m.late"], None),
        ("done", "tests ok", ["m.done"], None),
    ]
    assert [(event["name"], event["description"]) for event in doc["events"]] == [("approve", "Let it go.")]
    assert doc["seats"] == [{"state": "m.review", "party": "gate", "names": ["approve"]}]
    child, itself = doc["root"]["children"]
    assert (child["via"], child["machine"]["root"]["initial"]) == ("spawn", "child.working")
    assert itself == {"src": "m", "label": "m", "via": "spawn", "recursive": True}
    [warning] = doc["warnings"]
    assert ".py" not in warning
