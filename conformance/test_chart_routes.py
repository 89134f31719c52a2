"""The status codes and shapes of the routes for Charts and for publishing."""

import uuid

from jsonschema import Draft202012Validator

CHART = {
    "id": "ask",
    "events": {"yes": {"input": {"type": "object", "properties": {}}}},
    "initial": "asking",
    "states": {"asking": {"invoke": {"src": "gate"}, "on": {"yes": "done"}}, "done": {"type": "final"}},
}
UNLENT = {
    **CHART,
    "states": {**CHART["states"], "asking": {"invoke": {"src": "shell"}, "on": {"yes": "done"}}},
}


def test_a_kept_chart_is_a_workflow_and_its_runs_outlive_it(jr2):
    name = f"ask-{uuid.uuid4().hex[:6]}"
    path = f"/workflows/plan/charts/{name}"
    assert [jr2.http.put(path, json=CHART).status_code for _ in range(2)] == [201, 200]
    listed = {each["name"]: each for each in jr2.http.get("/workflows").json()}
    assert listed[f"plan/{name}"]["origin"] == "runtime"
    assert [each["origin"] for each in listed["plan"]["wrapper"]["charts"] if name in each["name"]] == ["runtime"]
    assert jr2.http.get(f"/workflows/plan%2F{name}/machine").status_code == 200

    runs = [jr2.http.post(f"{path}/runs", json={}).json()["runId"], jr2.start_run(f"plan/{name}")]
    assert [jr2.http.delete(path).status_code for _ in range(2)] == [204, 404]
    assert jr2.http.post(f"{path}/runs", json={}).status_code == 404
    for run in runs:
        assert jr2.send(run, jr2.wait_gate(run)["gate"], "yes").status_code == 200
        assert jr2.wait_ended(run)["status"] == "done"


def test_a_run_of_a_chart_in_its_input_is_bound_and_drawn(jr2):
    run = jr2.wait(jr2.start_run("plan", {"chart": CHART}), lambda run: run["gates"])
    assert (run["bound"], len(run["chartHashes"])) == (True, 1)
    assert '"asking"' in jr2.http.get(f"/workflows/plan/runs/{run['runId']}/machine").text
    assert '"asking"' not in jr2.http.get("/workflows/plan/machine").text


def test_a_chart_that_reaches_for_what_was_not_lent_is_a_422_with_a_report(jr2):
    for answer in (
        jr2.http.put("/workflows/plan/charts/unlent", json=UNLENT),
        jr2.http.post("/workflows/plan/runs", json={"chart": UNLENT}),
    ):
        assert answer.status_code == 422
        assert "shell" in answer.json()["report"][0]


def test_a_put_is_refused_in_order(jr2):
    assert jr2.http.put("/workflows/nothing/charts/Bad_Name", content=b"{").status_code == 422
    assert jr2.http.put("/workflows/nothing/charts/Bad_Name", json=CHART).status_code == 400
    assert jr2.http.put("/workflows/nothing/charts/ask", json=CHART).status_code == 404
    assert jr2.http.put("/workflows/echo/charts/ask", json=CHART).status_code in (404, 409)


def test_a_chart_file_runs_but_cannot_be_put_or_deleted(jr2):
    path = "/workflows/plan/charts/filed"
    assert jr2.http.get("/workflows/plan%2Ffiled").json()["chart"]["origin"] == "file"
    assert (jr2.http.put(path, json=CHART).status_code, jr2.http.delete(path).status_code) == (409, 409)
    assert jr2.wait_ended(jr2.http.post(f"{path}/runs", json={}).json()["runId"])["status"] == "done"


def test_a_wrappers_chart_schema_admits_only_what_it_lends(jr2):
    schema = Draft202012Validator(jr2.http.get("/workflows/plan/chart-schema").json())
    assert schema.is_valid(CHART)
    assert not schema.is_valid(UNLENT)


def test_a_refused_publish_leaves_the_current_assembly(jr2):
    current = jr2.http.get("/assembly").json()["current"]

    def publish(kit, hash):
        with jr2.client(jr2.publish_token) as client:
            headers = {"jr2-kit-version": kit, "jr2-assembly-hash": hash}
            return client.put("/assembly", content=b"not an archive", headers=headers)

    assert publish("0.0.0-other", "0" * 12).status_code == 409
    assert publish(current["kitVersion"], "not-a-hash").status_code == 400
    assert publish(current["kitVersion"], "0" * 12).status_code == 400
    assert publish(current["kitVersion"], current["hash"]).json()["unchanged"] is True
    assert jr2.http.get("/assembly").json()["current"] == current
