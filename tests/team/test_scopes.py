"""What a Caller learns of a Workflow outside its scopes, what each scope shows, and the life of a token."""

import json
import uuid
from types import SimpleNamespace

import pytest
from httpx_sse import connect_sse

from conformance.instances import write_files
from conformance.orchestrators import eventually
from jr2_trio.server.table import SERVED

from .rig import ASKS, config, dispatching, every_scope, mint, served

HIDDEN = "merger-7c1f"


def settings(reads=("ours",)):
    callers = [
        f"Caller(name='ana', {every_scope(['ours', 'hands-on'])})",
        "Caller(name='boss', read='all')",
        f"Caller(name='reader', read={list(reads)})",
        "Caller(name='signer', answer=['ours'])",
        "Caller(name='ci', start=['ours'])",
    ]
    return config(callers=f"[{', '.join(callers)}]")


FILES = {
    "jr2_config.py": settings(),
    "workflows/ours.py": ASKS,
    f"workflows/{HIDDEN}.py": dispatching("ours"),
    "workflows/hands-on.py": dispatching("payroll"),
    "workflows/payroll.py": ASKS,
}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with served(tmp_path_factory.mktemp("scopes"), FILES) as jr2:
        hidden = jr2.http.post(f"/workflows/{HIDDEN}/runs?label=ticket=1", headers={"idempotency-key": "k"}).json()
        jr2.wait_gate(hidden["runId"])
        ours = jr2.status(hidden["runId"])["dispatched"][0]["run"]
        tokens = {name: mint(jr2, name) for name in ("ana", "boss", "reader", "signer", "ci")}
        with jr2.client(tokens["ana"]) as ana:
            yield SimpleNamespace(jr2=jr2, hidden=hidden["runId"], ours=ours, tokens=tokens, ana=ana)


def said(client, method, path, **options):
    """The status, and the body or a feed's first frame."""
    with client.stream(method, path, **options) as answer:
        if answer.headers.get("content-type", "").startswith("text/event-stream"):
            return answer.status_code, next(line for line in answer.iter_lines() if line.startswith("data:"))
        return answer.status_code, answer.read().decode()


def each_route(client, workflow, run, methods=("GET", "POST", "PUT", "DELETE")):
    """What every route says of these two, with their names taken out."""
    names = dict.fromkeys(("file", "instanceId", "deliveryId"), "x") | {"gate": "waiting", "runId": run}
    answers = {}
    for route in (each for each in SERVED if each.method in methods and each.path != "/console/links"):
        path = route.path.format(name=workflow, wrapper=workflow, **names)
        status, text = said(client, route.method, path, json={"type": "CANCEL"} if route.method != "GET" else None)
        answers[route.method, route.path] = status, text.replace(workflow, "NAME").replace(run, "ID")
    return answers


@pytest.mark.parametrize("named", [HIDDEN, "ours"])
def test_every_route_treats_a_hidden_workflow_and_its_run_as_ones_that_do_not_exist(named, team):
    methods = ("GET", "POST", "PUT", "DELETE") if named == HIDDEN else ("GET",)
    absent = each_route(team.ana, named.replace("merger", "absent"), str(uuid.uuid4()), methods)
    assert each_route(team.ana, named, team.hidden, methods) == absent
    assert team.jr2.status(team.hidden)["status"] == "active"


def test_no_list_or_link_names_the_run_that_dispatched_ours(team):
    def everything(client):
        client.event_hooks = {}
        return json.dumps(list(each_route(client, "ours", team.ours, ["GET"]).values()))

    with team.jr2.client(team.tokens["ana"]) as ana, team.jr2.client(team.tokens["boss"]) as boss:
        for secret in (HIDDEN, team.hidden, "payroll"):
            assert secret not in everything(ana)
            assert secret in everything(boss)


def test_no_link_names_the_hidden_run_that_ours_dispatched(team):
    run = team.ana.post("/workflows/hands-on/runs").json()["runId"]
    team.jr2.wait_gate(run)
    child = team.jr2.status(run)["dispatched"][0]["run"]
    assert team.jr2.status(child)["startedBy"] == {"via": "token", "name": "ana"}
    for path in (f"/runs/{run}", f"/runs/{run}/events", "/runs", "/workflows/hands-on/runs", "/audit", "/gates"):
        status, text = said(team.ana, "GET", path)
        assert (status, run in text, child in text) == (200, True, False), path
    assert team.ana.get(f"/runs/{child}").status_code == 404


def test_no_filter_prefix_or_key_finds_a_hidden_run(team):
    for path in (
        *(f"/{route}?workflow={HIDDEN}" for route in ("runs", "gates", "audit", "usage")),
        *(f"/runs?{query}" for query in (f"prefix={team.hidden[:8]}", "label=ticket=1", f"before={team.hidden}")),
        f"/audit?run={team.hidden[:8]}",
    ):
        assert team.ana.get(path).json() == [], path
    assert team.ana.get(f"/runs/resolve?prefix={team.hidden[:8]}").json()["runIds"] == []
    for which in ({"runIds": [team.hidden]}, {"workflow": HIDDEN}, {"labels": {"ticket": "1"}}):
        assert team.ana.post("/runs/cancel", json=which).json()["runIds"] == []
    assert team.ana.get(f"/console/diagram/ours?run={team.hidden}").status_code == 404
    assert team.ana.post("/workflows/ours/runs", headers={"idempotency-key": "k"}).status_code == 201


def test_a_caller_who_claims_to_dispatch_for_another_run_is_still_the_starter(team):
    claim = {"run": team.hidden, "slot": "hand", "effect": "e", "depth": 1, "instance": "team"}
    started = team.ana.post("/workflows/ours/runs", headers={"jr2-dispatched-by": json.dumps(claim)})
    assert team.jr2.status(started.json()["runId"])["startedBy"]["name"] == "ana"
    local = json.dumps(claim | {"instance": None})
    assert team.ana.post("/workflows/ours/runs", headers={"jr2-dispatched-by": local}).status_code == 400


def test_a_runs_data_needs_read_and_its_gates_need_read_or_answer(team):
    run = team.jr2.start_run("ours", {"title": "canary"})
    seen = {}
    for name in ("ci", "signer", "reader"):
        with team.jr2.client(team.tokens[name]) as client:
            answer = client.get(f"/runs/{run}")
        gates = [(gate["meta"], "refusal" in gate) for gate in answer.json()["gates"]]
        seen[name] = answer.json()["context"], gates, "canary" in answer.text
    title = {"title": "canary"}
    assert seen == {
        "ci": (None, [], False),
        "signer": (None, [(title, False)], True),
        "reader": (title, [(title, True)], True),
    }


def test_a_token_that_only_starts_can_wait_for_its_run_though_the_instance_token_is_at_hand(team):
    with team.jr2.spawn_cli("run", "ours", "--label", "job=9", env={"JR2_TOKEN": team.tokens["ci"]}) as process:
        run = eventually(lambda: team.jr2.http.get("/runs?label=job=9").json())[0]
        team.jr2.send(run["runId"], "waiting", "approve")
        printed, told = process.communicate()
    assert (process.returncode, json.loads(printed)["status"], run["startedBy"]["name"]) == (0, "done", "ci"), told


@pytest.mark.parametrize("method", ["DELETE", "PUT"])
def test_revoking_or_rotating_a_token_ends_its_open_feeds_and_sessions(method, team):
    jr2 = team.jr2
    with jr2.client(jr2.http.put("/callers/reader/token").json()["token"]) as reader:
        link = reader.post("/console/links").json()
        session = jr2.http.post("/console/sessions", json=link).json()["token"]
        assert jr2.http.post("/console/sessions", json=link).status_code == 401
        with (
            jr2.client(session) as page,
            connect_sse(reader, "GET", f"/runs/{team.ours}/events") as of_run,
            connect_sse(page, "GET", "/workflows/ours/events") as of_workflow,
        ):
            feeds = [(frame.event for frame in each.iter_sse() if frame.data) for each in (of_run, of_workflow)]
            assert [next(feed) for feed in feeds] == ["status", "runs"]
            jr2.http.request(method, "/callers/reader/token")
            jr2.send(team.ours, "waiting", "comment")
            assert [list(feed) for feed in feeds] == [[], []]
            assert [client.get("/whoami").status_code for client in (reader, page)] == [401, 401]
    team.tokens["reader"] = jr2.http.put("/callers/reader/token").json()["token"]


@pytest.mark.long
def test_a_token_outlasts_a_kill_follows_a_publish_and_is_in_no_file_or_backup(tmp_path):
    with served(tmp_path, FILES) as jr2:
        token, run = jr2.cli("caller", "token", "reader").stdout.strip(), jr2.start_run("ours")
        assert "jr2 caller rotate reader" in jr2.cli("caller", "token", "reader").stderr
        jr2.restart()
        with jr2.client(token) as reader:
            with connect_sse(reader, "GET", f"/runs/{run}/events") as feed:
                write_files(jr2.root, {"jr2_config.py": settings(reads=["payroll"])})
                jr2.publish()
                assert [frame.event for frame in feed.iter_sse() if frame.data] == ["status"]
            assert reader.get(f"/runs/{run}").status_code == 404
            assert reader.get("/whoami").json()["may"] == {"read": ["payroll"]}
            assert not [file for file in tmp_path.rglob("*") if file.is_file() and token.encode() in file.read_bytes()]
            publishes = jr2.http.get("/audit?action=publish").json()
            assert [entry["caller"]["name"] for entry in publishes] == ["serve", "publish"]

            assert jr2.cli("backup", str(tmp_path / "copy")).returncode == 0
            assert jr2.cli("caller", "revoke", "reader").returncode == 0
            jr2.stop()
            jr2.flags = ["--state", str(tmp_path / "copy")]
            jr2.start()
            assert (jr2.status(run)["status"], reader.get("/whoami").status_code) == ("active", 401)
