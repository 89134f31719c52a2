"""The status codes and shapes of the routes for Charts and for publishing."""

import io
import tarfile
import uuid

from jsonschema import Draft202012Validator

from jr2_trio.assembly.staging import stage

from .instances import write_instance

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
    for takes_none in ("echo", "planner"):
        assert jr2.http.put(f"/workflows/{takes_none}/charts/ask", json=UNLENT).status_code == 409


def test_a_start_of_a_named_chart_takes_a_key_but_no_chart(jr2):
    path, key = "/workflows/plan/charts/filed/runs", {"idempotency-key": str(uuid.uuid4())}
    assert jr2.http.post(path, json={"chart": CHART}).status_code == 400
    assert [jr2.http.post(path, headers=key).status_code for _ in range(2)] == [201, 200]
    assert jr2.http.post("/workflows/plan/runs", headers=key).status_code == 409


def test_a_chart_file_runs_but_cannot_be_put_or_deleted(jr2):
    path = "/workflows/plan/charts/filed"
    assert jr2.http.get("/workflows/plan%2Ffiled").json()["chart"]["origin"] == "file"
    assert (jr2.http.put(path, json=CHART).status_code, jr2.http.delete(path).status_code) == (409, 409)
    assert jr2.wait_ended(jr2.http.post(f"{path}/runs", json={}).json()["runId"])["status"] == "done"


def test_a_wrappers_chart_schema_admits_only_what_it_lends(jr2):
    schema = Draft202012Validator(jr2.http.get("/workflows/plan/chart-schema").json())
    assert schema.is_valid(CHART)
    assert not schema.is_valid(UNLENT)


def archive_of(name):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo(name))
    return buffer.getvalue()


def test_a_refused_publish_leaves_the_current_assembly(jr2, tmp_path):
    current = jr2.http.get("/assembly").json()["current"]
    kit = current["kitVersion"]

    def publish(kit, hash, content=b"not an archive"):
        with jr2.client(jr2.publish_token) as client:
            headers = {"jr2-kit-version": kit, "jr2-assembly-hash": hash}
            return client.put("/assembly", content=content, headers=headers)

    other = publish("0.0.0-other", "not-a-hash")
    assert (other.status_code, other.json()["kitVersion"]) == (409, {"assembly": "0.0.0-other", "orchestrator": kit})
    assert publish(kit, "not-a-hash").status_code == 400
    assert publish(kit, current["hash"]).json()["unchanged"] is True
    assert publish(kit, "0" * 12).status_code == 400
    astray = publish(kit, "0" * 12, archive_of("a//b"))
    assert (astray.status_code, astray.json()["entry"]) == (400, "a//b")

    broken = stage(write_instance(tmp_path, {"workflows/empty.py": "\n"}))
    mislabelled, refused = jr2.put_assembly(broken, "0" * 12), jr2.put_assembly(broken)
    assert (mislabelled.status_code, broken.hash in mislabelled.json()["error"]) == (400, True)
    assert (refused.status_code, refused.json()["error"]) == (422, "refused")
    assert "workflows/empty.py" in refused.json()["report"][0]
    assert jr2.http.get("/assembly").json()["current"] == current
