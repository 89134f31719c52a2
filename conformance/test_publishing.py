"""Changing an Instance's code while it serves, with the `jr2` command."""

import json
import socket
import sys
from pathlib import Path

import httpx
import pytest

from jr2_trio.assembly.staging import stage
from tests.assembly.instances import ORDER, WRAPPER, chart, order, write

from .orchestrators import Local, eventually

pytestmark = [pytest.mark.local, pytest.mark.long]


@pytest.fixture(scope="module")
def reloading(tmp_path_factory):
    root = write(tmp_path_factory.mktemp("reloading") / "my instance", order("old") | {"workflows/w.py": WRAPPER})
    jr2 = Local(root, flags=["--reload"])
    jr2.start()
    yield jr2
    jr2.close()


def current(jr2):
    return jr2.http.get("/assembly").json()["current"]["hash"]


def save(jr2, files):
    """Save the files, and wait until just they are served."""
    hash = stage(write(jr2.root, files)).hash
    eventually(lambda: current(jr2) == hash, lambda: jr2.log)


def finish(jr2, run, event="approve"):
    jr2.send(run, jr2.wait_gate(run)["gate"], event)
    return jr2.wait_ended(run)["output"]


def test_a_saved_change_is_published_and_a_broken_one_is_reported_at_its_line(reloading):
    save(reloading, order("old"))
    parked = reloading.start_run("order")
    save(reloading, order("new"))
    serving = current(reloading)

    write(reloading.root, {"workflows/order.py": "import jr2_trio\n\njr2_trio.Machine(\n"})
    eventually(lambda: "was never closed (workflows/order.py:3)" in reloading.log, lambda: reloading.log)
    assert "Traceback" not in reloading.log
    assert current(reloading) == serving
    assert [finish(reloading, run) for run in (parked, reloading.start_run("order"))] == ["old tea", "new tea"]


def test_check_names_the_runs_that_would_not_fit_and_writes_no_file(reloading):
    save(reloading, order("old"))
    run = reloading.start_run("order")
    save(reloading, order("new", ORDER.replace('"waiting"', '"review"')))
    files = {path for path in reloading.root.rglob("*") if ".jr2" not in path.parts}
    done = reloading.cli("check")
    assert (done.returncode, done.stdout) == (0, "")
    assert f'would not fit this code ({run[:8]}): order no longer has the state "waiting"' in done.stderr
    assert "in order.review, its Gate accepts approve" in done.stderr
    assert files == {path for path in reloading.root.rglob("*") if ".jr2" not in path.parts}

    save(reloading, order("new", ORDER.replace('"waiting"', '"review", was="waiting"')))
    assert json.loads(reloading.cli("resume", run[:8], "--upgrade").stdout)["value"] == "review"
    assert finish(reloading, run) == "new tea"


def test_check_refuses_a_type_error_at_its_line(reloading):
    write(reloading.root, order("old", ORDER.replace("order.item", "order.itme")))
    done = reloading.cli("check", cwd=reloading.root / "workflows")
    assert done.returncode == 1
    assert done.stderr == 'refusing: "Order" has no attribute "itme"  [attr-defined] (workflows/order.py:16)\n'


def test_a_chart_is_checked_kept_run_and_removed_from_the_command_line(reloading):
    save(reloading, order("old"))
    text = json.dumps(chart("Zoë"))
    refused = reloading.cli("chart", "check", "w", "-", stdin=text.replace('"gate"', '"shell"'))
    assert refused.returncode == 1
    assert 'states.ask.invoke.src: "shell" is not lent. It may be: gate' in refused.stderr

    kept = json.loads(reloading.cli("chart", "put", "w/a", "-", stdin=text).stdout)
    view = reloading.http.get("/workflows/w%2Fa").json()
    assert view["chart"] == {"origin": "runtime", "hash": kept["hash"]}
    assert list(view["input"]["properties"]) == ["said"]
    assert view["openBodies"][0]["ceilings"]["wallClock"] == 600_000
    assert '"ask"' in reloading.http.get("/workflows/w%2Fa/machine").text

    run = reloading.start_run("w/a")
    assert reloading.status(run)["chartHashes"] == [kept["hash"]]
    assert reloading.cli("chart", "rm", "w/a").returncode == 0
    assert finish(reloading, run, "yes") == "Zoë"


def test_a_kept_chart_that_a_publish_breaks_is_a_409_until_another_cures_it(reloading):
    http, path = reloading.http, "/workflows/w/charts/kept"
    save(reloading, order("old"))
    assert http.put(path, json=chart("said")).status_code == 201

    save(reloading, {"workflows/w.py": WRAPPER.replace("gate=True", "gate=False")})
    [listed] = [each for each in http.get("/workflows").json() if each["name"] == "w/kept"]
    assert '"gate" is not lent' in listed["unrunnable"]
    reads = [http.get(f"/workflows/w%2Fkept{rest}") for rest in ("", "/machine")]
    for answer in (*reads, http.post(f"{path}/runs", json={}), http.post("/workflows/w%2Fkept/runs", json={})):
        assert (answer.status_code, answer.json()["unrunnable"]) == (409, listed["unrunnable"])
        assert answer.json()["chart"]["origin"] == "runtime"

    save(reloading, {"workflows/w.py": WRAPPER})
    assert finish(reloading, reloading.start_run("w/kept"), "yes") == "said"


def test_an_ended_run_is_drawn_with_its_own_machine_after_its_code_has_gone(reloading):
    save(reloading, order("gone"))
    own, run = reloading.http.get("/workflows/order/machine").json(), reloading.start_run("order")
    finish(reloading, run)
    save(reloading, order("new", ORDER.replace('"waiting"', '"review"')))
    code = reloading.root / ".jr2" / "assemblies" / reloading.status(run)["assembly"]
    eventually(lambda: not code.exists())
    assert reloading.http.get(f"/workflows/order/runs/{run}/machine").json() == own
    assert reloading.http.get("/workflows/order/machine").json() != own


def test_an_ended_runs_chart_that_the_current_code_cannot_admit_is_said_not_to_be_drawn(reloading):
    save(reloading, order("brief"))
    run = reloading.start_run("w", {"chart": chart("said")})
    reloading.cancel(run)
    save(reloading, order("old") | {"workflows/w.py": WRAPPER.replace("gate=True", "gate=False")})
    [missing] = eventually(lambda: reloading.http.get(f"/workflows/w/runs/{run}/machine").json().get("chartsNotDrawn"))
    assert (missing["src"], '"gate" is not lent' in missing["reason"]) == ("plan", True)
    save(reloading, {"workflows/w.py": WRAPPER})


def test_with_no_assembly_a_live_run_is_kept_and_answers_503_until_the_first_publish(serve):
    jr2 = serve(order("old"))
    run = jr2.start_run("order")
    jr2.kill()
    (jr2.root / ".jr2" / "assemblies" / "current").unlink()
    jr2.command = [sys.executable, Path(__file__).with_name("unpublished.py")]
    jr2.start()

    assert (jr2.http.get("/assembly").json()["current"], jr2.http.get("/workflows").json()) == (None, [])
    assert jr2.http.post("/workflows/order/runs").status_code == 404
    agent = f"/agents/{run}%2Froot%2Fanyone"
    for answer in (
        jr2.http.get(f"{agent}/surface"),
        jr2.http.post(f"{agent}/events", json={"type": "approve"}),
        jr2.http.get(f"{agent}/deliveries/1"),
        jr2.send(run, "waiting", "approve"),
    ):
        assert (answer.status_code, "retry-after" in answer.headers) == (503, True)
    with jr2.feed(f"/runs/{run}/events") as frames:
        assert [frame.event for frame in frames] == ["status", "gone"]

    published = jr2.put_assembly(stage(write(jr2.root, order("new")))).json()
    assert (published["workflows"], [held["runs"] for held in published["held"]]) == (["order"], [[], [run]])
    assert jr2.http.get(f"{agent}/surface").status_code == 404
    assert finish(jr2, run) == "old tea"


def test_up_with_a_url_publishes_another_folder_and_needs_the_publish_token(reloading, tmp_path):
    elsewhere = write(tmp_path, order("remote"))

    def up(token):
        return reloading.cli("up", "--url", reloading.url, cwd=elsewhere, env={"JR2_PUBLISH_TOKEN": token})

    save(reloading, order("old"))
    assert "set JR2_PUBLISH_TOKEN" in up(reloading.token).stderr
    assert f"assembly {stage(elsewhere).hash} is current: order" in up(reloading.publish_token).stderr
    assert finish(reloading, reloading.start_run("order")) == "remote tea"


def test_a_publish_is_turned_away_while_another_is_being_sent(reloading):
    kit = reloading.http.get("/assembly").json()["kitVersion"]
    headers = {"jr2-kit-version": kit, "jr2-assembly-hash": "0" * 12}
    slow = {**headers, "host": "localhost", "authorization": f"Bearer {reloading.publish_token}", "content-length": 9}
    head = "".join(f"{name}: {value}\r\n" for name, value in slow.items())
    url = httpx.URL(reloading.url)
    with reloading.client(reloading.publish_token) as client:

        def publish():
            return client.put("/assembly", content=b"junk", headers=headers).status_code

        with socket.create_connection((url.host, url.port)) as sender:
            sender.sendall(f"PUT /assembly HTTP/1.1\r\n{head}\r\n".encode())
            eventually(lambda: publish() == 409)
        eventually(lambda: publish() == 400)
