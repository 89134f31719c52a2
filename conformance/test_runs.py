"""Starting, reading, listing and cancelling runs."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

NOBODY = "00000000-0000-4000-8000-000000000000"


def dispatched_by(**changes):
    header = {"run": NOBODY, "slot": "deploy", "effect": str(uuid.uuid4()), "depth": 1, "instance": "far"}
    return {"jr2-dispatched-by": json.dumps({**header, **changes})}


def ids(answer):
    return [run["runId"] for run in answer.json()]


def test_a_run_starts_with_its_parsed_input_and_stays_readable_when_done(jr2):
    started = jr2.http.post("/workflows/echo/runs", json={"text": "héllo \u2028 世界", "other": 1})
    run = jr2.wait_ended(started.json()["runId"])
    assert started.status_code == 201
    assert uuid.UUID(run["runId"]) != uuid.UUID(run["instanceId"]) == uuid.UUID(started.json()["instanceId"])
    assert (run["workflow"], run["status"], run["value"], run["gates"]) == ("echo", "done", "done", [])
    assert run["context"] == {"text": "héllo \u2028 世界", "times": 1}
    assert run["output"] == {"text": "héllo \u2028 世界"}
    assert "endedAt" in run


def test_a_workflow_with_no_schema_takes_any_object_or_no_body(jr2):
    assert jr2.http.post("/workflows/anything/runs", json={"any": ["thing"]}).status_code == 201
    assert jr2.http.post("/workflows/anything/runs").status_code == 201


def test_an_unknown_workflow_is_a_404_that_names_the_real_ones(jr2):
    answer = jr2.http.post("/workflows/ecko/runs", json={})
    assert answer.status_code == 404
    assert "ecko" in answer.json()["error"]
    assert "echo" in answer.json()["error"]


@pytest.mark.parametrize(("input", "field"), [({}, "text"), ({"text": "a", "times": "many"}, "times")])
def test_input_that_fails_the_schema_is_a_400_that_names_the_field(jr2, input, field):
    answer = jr2.http.post("/workflows/echo/runs", json=input)
    assert answer.status_code == 400
    assert field in answer.json()["error"]


def test_each_way_of_ending_carries_its_own_field(jr2):
    failed, errored, cancelled, bystander = (jr2.start_run("review", {"title": "it"}) for _ in range(4))
    jr2.send(failed, "waiting", "reject", reason="too long")
    jr2.send(errored, "waiting", "explode")
    jr2.cancel(cancelled)
    failed, errored, cancelled = map(jr2.wait_ended, (failed, errored, cancelled))
    assert (failed["status"], failed["output"], "fault" in failed) == (
        "failed",
        {"reason": "too long"},
        False,
    )
    assert (errored["status"], "output" in errored) == ("error", False)
    assert "cannot handle it" in errored["fault"]
    assert (cancelled["status"], cancelled["value"], cancelled["gates"]) == ("cancelled", "waiting", [])
    assert jr2.send(bystander, "waiting", "approve").status_code == 200
    assert jr2.wait_ended(bystander)["status"] == "done"


def test_an_unknown_run_is_a_404_and_a_prefix_is_not_an_id(jr2):
    for run in (NOBODY, jr2.start_run("review")[:13]):
        for part in ("", "/events", "/tree", "/conversation"):
            assert jr2.http.get(f"/runs/{run}{part}").status_code == 404


def test_cancelling_an_unknown_or_ended_run_changes_nothing(jr2):
    done = jr2.wait_ended(jr2.start_run("anything"))
    assert jr2.cancel(NOBODY).json() == jr2.cancel(done["runId"]).json() == {"ok": True}
    assert jr2.status(done["runId"]) == done


@pytest.mark.parametrize("body", [{}, {"type": "approve"}, {"type": "CANCEL", "keep": "yes"}])
def test_a_run_itself_takes_only_a_well_formed_cancel(jr2, body):
    run = jr2.start_run("review")
    assert jr2.http.post(f"/runs/{run}/events", json=body).status_code == 400
    assert jr2.status(run)["status"] == "active"


def test_a_prefix_resolves_to_live_and_ended_runs(jr2):
    for run in (jr2.start_run("review"), jr2.start_run("anything")):
        found = jr2.http.get("/runs/resolve", params={"prefix": run[:13]}).json()
        assert found == {"prefix": run[:13], "runIds": [run], "truncated": False}
    assert jr2.http.get("/runs/resolve", params={"prefix": "%%%%"}).json()["runIds"] == []
    assert jr2.http.get("/runs/resolve", params={"prefix": "abc"}).status_code == 400
    assert jr2.http.get("/runs/resolve").status_code == 400


def test_runs_are_listed_live_by_default_and_ended_on_request(jr2):
    live, done = jr2.start_run("review"), jr2.wait_ended(jr2.start_run("anything"))["runId"]

    def listed(**query):
        return {live, done} & set(ids(jr2.http.get("/runs", params=query)))

    assert listed() == {live}
    assert listed(status="all") == {live, done}
    assert listed(status="done") == listed(status="all", workflow="anything") == {done}
    assert listed(status="all", since="2999-01-01T00:00:00Z") == set()


def test_pages_of_runs_come_newest_first_with_no_gap(jr2):
    started = [jr2.start_run("echo", {"text": "page"}) for _ in range(5)]
    query = {"status": "all", "workflow": "echo"}
    whole = ids(jr2.http.get("/runs", params={**query, "limit": 5}))
    first = ids(jr2.http.get("/runs", params={**query, "limit": 2}))
    second = ids(jr2.http.get("/runs", params={**query, "limit": 3, "before": first[-1]}))
    assert first + second == whole == started[::-1]


@pytest.mark.parametrize("query", ["status=live", "limit=0", "limit=1001", "since=yesterday", "stauts=done"])
def test_a_filter_that_cannot_be_meant_is_a_400_that_names_it(jr2, query):
    answer = jr2.http.get(f"/runs?{query}")
    assert answer.status_code == 400
    assert query.split("=")[0] in answer.json()["error"]


def test_starts_with_one_key_make_one_run(jr2):
    key = {"idempotency-key": str(uuid.uuid4())}
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: jr2.http.post("/workflows/review/runs", headers=key), range(4)))
    assert sorted(answer.status_code for answer in answers) == [200, 200, 200, 201]
    assert len({answer.json()["runId"] for answer in answers}) == 1
    assert jr2.http.post("/workflows/anything/runs", headers=key).status_code == 409


def test_a_repeated_dispatch_gets_its_run_and_the_open_band_never_sees_its_key(jr2):
    header = dispatched_by(extra="dropped")
    first, again = (jr2.http.post("/workflows/review/runs", headers=header) for _ in range(2))
    sent = json.loads(header["jr2-dispatched-by"])
    assert (first.status_code, again.status_code) == (201, 200)
    assert again.json() == {**first.json(), "existing": True}
    assert {**jr2.status(first.json()["runId"])["dispatchedBy"], "extra": "dropped"} == sent
    assert sent["effect"] not in jr2.http.get("/workflows/review/runs").text
    assert jr2.http.post("/workflows/nothing/runs", headers=header).status_code == 409


@pytest.mark.parametrize("fault", [{"depth": 0}, {"depth": "1"}, {"depth": True}, {"slot": ""}, {"instance": None}])
def test_a_bad_dispatch_header_is_refused_before_the_workflow_is_looked_up(jr2, fault):
    assert jr2.http.post("/workflows/nothing/runs", headers=dispatched_by(**fault)).status_code == 400


def test_the_task_tree_of_a_live_run_holds_its_child_machine(jr2):
    tree = jr2.http.get(f"/runs/{jr2.start_run('pair')}/tree").json()
    assert tree["waitsOn"]
    assert "child" in json.dumps([task["name"] for task in walk(tree)])


def walk(task):
    return [task, *(each for child in task["children"] for each in walk(child))]


def test_a_resume_reports_what_it_does_and_refuses_what_cannot_help(jr2):
    def resume(run, **body):
        return jr2.http.post(f"/runs/{run}/resume", json=body)

    run, done = jr2.start_run("review"), jr2.wait_ended(jr2.start_run("anything"))["runId"]
    report = resume(run, upgrade=True).json()
    assert (report["was"], report["status"], report["value"]) == ("active", "active", "waiting")
    jr2.send(run, "waiting", "explode")
    again = resume(run, dryRun=True)
    assert (again.status_code, "cannot handle" in again.json()["error"]) == (409, True)
    assert [resume(run, dry=True).status_code, resume(done).status_code, resume(NOBODY).status_code] == [400, 409, 404]
