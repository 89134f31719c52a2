"""The open band's account of the Orchestrator and its Workflows."""

import re

import pytest
from jsonschema import Draft202012Validator


def test_it_is_healthy_and_ready(jr2):
    assert jr2.http.get("/healthz").json()["ok"] is True
    assert jr2.http.get("/readyz").json() == {"ready": True}


def test_each_file_in_workflows_is_listed_and_belongs_to_the_current_assembly(jr2):
    listed = {each["name"]: each for each in jr2.http.get("/workflows").json()}
    assembly = jr2.http.get("/assembly").json()
    assert listed["echo"] == {"name": "echo", "origin": "machine"}
    assert {"echo", "review", "pair"} <= listed.keys() & set(assembly["current"]["workflows"])
    assert assembly["held"][0]["hash"] == assembly["current"]["hash"]
    assert jr2.status(jr2.start_run("anything"))["assembly"] == assembly["current"]["hash"]


def test_a_workflow_gives_the_schema_of_its_input_or_null(jr2):
    echo = jr2.http.get("/workflows/echo").json()
    assert (echo["name"], echo["machineId"]) == ("echo", "echo")
    assert Draft202012Validator(echo["input"]).is_valid({"text": "hi"})
    assert not Draft202012Validator(echo["input"]).is_valid({"times": 2})
    assert jr2.http.get("/workflows/anything").json()["input"] is None


def test_a_machine_doc_has_the_states_events_and_seats(jr2):
    doc = jr2.http.get("/workflows/review/machine").json()
    states = {state["key"]: state for state in doc["root"]["states"]}
    [approve] = [each for each in doc["transitions"] if each["event"] == "approve"]
    assert (doc["workflow"], list(states)) == ("review", ["waiting", "approved", "rejected"])
    assert doc["root"]["initial"] == approve["source"] == states["waiting"]["id"]
    assert approve["targets"] == [states["approved"]["id"]]
    assert states["rejected"]["invoke"][0]["fail"] is True
    assert {"approve", "comment"} <= {event["name"] for event in doc["events"]} & set(doc["seats"][0]["names"])


def test_a_live_child_joins_its_machine_doc_by_src(jr2):
    run = jr2.start_run("pair")
    [observed] = [each for each in jr2.http.get("/workflows/pair/runs").json() if each["runId"] == run]
    doc = jr2.http.get(f"/workflows/pair/runs/{run}/machine").json()
    [child] = doc["root"]["states"][0]["states"][0]["states"][0]["children"]
    assert observed["value"] == {"both": {"first": "reviewing", "second": "signing"}}
    assert [(each["id"], each["src"], each["value"]) for each in observed["children"]] == [
        ("child", child["src"], "waiting")
    ]


def test_an_ended_run_is_not_observed_but_its_machine_is_served(jr2):
    run = jr2.wait_ended(jr2.start_run("anything"))["runId"]
    assert run not in jr2.http.get("/workflows/anything/runs").text
    assert jr2.http.get(f"/workflows/anything/runs/{run}/events").status_code == 404
    assert jr2.http.get(f"/workflows/anything/runs/{run}/machine").status_code == 200


def test_a_run_is_not_found_under_another_workflow(jr2):
    run = jr2.start_run("review")
    assert jr2.http.get(f"/workflows/echo/runs/{run}/events").status_code == 404
    assert jr2.http.get(f"/workflows/echo/runs/{run}/machine").status_code == 404


def test_an_unknown_workflow_has_no_runs(jr2):
    assert jr2.http.get("/workflows/nothing/runs").json() == []


@pytest.mark.parametrize(
    "path",
    [
        "/",
        "/nothing",
        "/assets/elk.js",
        "/assets/main.ts",
        "/assets/components/run.ts",
        "/assets/vendor/preact.js",
        "/workflows/nothing",
        "/workflows/nothing/machine",
        "/workflows/nothing/chart-schema",
        "/workflows/echo/chart-schema",
        "/workflows/echo%2Fmachine",
        "/workflows/echo%2Fevents",
    ],
)
def test_what_does_not_exist_is_a_404_in_json(jr2, path):
    assert jr2.http.get(path).status_code == 404


@pytest.mark.parametrize("path", ["/", "/workflows/review"])
def test_a_browser_gets_the_console_with_no_token(jr2, path):
    with jr2.client() as browser:
        page, style = browser.get(path, headers={"accept": "text/html"}), browser.get("/assets/style.css")
    assert (page.status_code, page.headers["content-type"].partition(";")[0]) == (200, "text/html")
    assert (style.status_code, style.headers["content-type"].partition(";")[0]) == (200, "text/css")
    [script] = re.findall(r'<script [^>]*src="([^"]+)"', page.text)
    assert jr2.http.get(script).headers["content-type"].startswith("text/javascript")


def test_the_repos_are_listed(jr2):
    assert jr2.http.get("/repos").status_code == 200
