"""Rules about approval, through the `jr2` command and HTTP."""

import pytest

from .instances import write_files, write_instance
from .orchestrators import Local

pytestmark = pytest.mark.local

RELEASE = """\
from jr2_trio import Event, Machine, effect


class Approve(Event): ...


class Go(Event): ...


@effect
async def publish() -> None:
    with open(LOG, "a") as log:
        log.write("published\\n")


machine = Machine("release")
review, ready, publishing = machine.state("review"), machine.state("ready"), machine.state("publishing")
review.gate()
review.on(Approve, to=ready)
ready.gate()
ready.on(Go, to=publishing)
publishing.invoke(publish).on_outcome(to=machine.final("done"))
"""
RULE = "machine.require(publish, after=Approve)\n"
SHORT_CUT = "review.on(Go, to=ready)\n"

PLANNED = """\
from pydantic import BaseModel

from jr2_trio import ChartText, Event, Machine, OpenBody, effect


class Approve(Event): ...


class Job(BaseModel):
    chart: ChartText


@effect
async def publish() -> None: ...


plan = OpenBody("plan", effects=[publish], gate=True, turns=1, wall_clock="1h", transitions=9, fan_out=1, size=9000)
plan.require(publish, after=Approve)
machine = Machine("planned", context=Job, input=Job)
machine.state("running").invoke(plan, input=lambda job: job).on_ok(to=machine.final("done"))
"""


def release(log, more):
    return {"workflows/release.py": RELEASE.replace("LOG", repr(str(log))) + more}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("proofs") / "published.log"


@pytest.fixture(scope="module")
def served(log):
    """An Orchestrator under the rule, and a run that took a short cut under earlier code."""
    jr2 = Local(write_instance(log.parent / "instance", release(log, SHORT_CUT) | {"workflows/planned.py": PLANNED}))
    try:
        jr2.start()
        early = jr2.start_run("release")
        assert jr2.send(early, "review", "go").is_success
        write_files(jr2.root, release(log, RULE))
        jr2.publish()
        yield jr2, early
    finally:
        jr2.close()


def test_the_check_says_what_it_proved(served):
    said = served[0].cli("check").stderr
    assert "proved of release, over 5 configurations: publish starts only after a Gate delivers approve" in said
    assert "the door of plan proves of each Chart: publish starts only after" in said


def test_an_approval_outlives_a_kill_and_a_run_without_one_is_stopped(served, log):
    jr2, early = served
    run = jr2.start_run("release")
    assert jr2.send(run, "review", "approve").is_success
    assert jr2.http.post(f"/runs/{early}/resume", json={"upgrade": True}).is_success
    jr2.restart()

    jr2.send(early, "ready", "go")
    stopped = jr2.wait_ended(early)
    assert stopped["status"] == "error"
    assert "publish was not started, since no approval stands" in str(stopped)
    jr2.http.post(f"/runs/{early}/resume", json={})
    assert jr2.wait_ended(early)["status"] == "error"
    assert not log.exists()

    assert jr2.send(run, "ready", "go").is_success
    assert jr2.wait_ended(run)["status"] == "done"
    assert log.read_text() == "published\n"


def test_code_that_breaks_its_rule_is_refused_with_the_path(served, log):
    jr2, _ = served
    write_files(jr2.root, release(log, SHORT_CUT + RULE))
    refused = jr2.cli("check")
    write_files(jr2.root, release(log, RULE))
    assert refused.returncode == 1
    assert refused.stderr.splitlines()[:4] == [
        'refusing: release: this path breaks the rule "publish starts only after a Gate delivers approve" '
        "(workflows/release.py:24)",
        '  1. it begins -> "review" (workflows/release.py:17)',
        '  2. the Gate review delivers go -> "ready" (workflows/release.py:23)',
        '  3. the Gate ready delivers go -> "publishing" (workflows/release.py:21)',
    ]


def test_a_chart_runs_only_if_it_asks_first(served):
    jr2, _ = served
    states = {"push": {"invoke": {"src": "publish", "onDone": "end"}}, "end": {"type": "final"}}
    refused = jr2.http.post("/workflows/planned/runs", json={"chart": {"initial": "push", "states": states}})
    assert refused.status_code == 422
    assert "no Gate has delivered approve" in refused.json()["report"][0]

    states["ask"] = {"invoke": {"src": "gate"}, "on": {"approve": "push"}}
    events = {"approve": {"input": {"type": "object", "properties": {}}}}
    run = jr2.start_run("planned", {"chart": {"initial": "ask", "events": events, "states": states}})
    assert jr2.send(run, jr2.wait_gate(run)["gate"], "approve").is_success
    assert jr2.wait_ended(run)["status"] == "done"
