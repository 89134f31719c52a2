"""History, webhooks, schedules, limits, telemetry and backups, on one `jr2 serve` that has them all turned on."""

import base64
import contextlib
import hashlib
import hmac
import json
import shutil
import threading
import uuid
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families
from standardwebhooks import Webhook as Signer

from jr2_trio.testing.model import Reply, ScriptedModel

from .instances import MODEL_KEY, TEMPLATE, write_files, write_instance
from .orchestrators import Local, eventually

pytestmark = [pytest.mark.local, pytest.mark.long]

GITHUB_SECRET = "It's a Secret to Everybody"
STANDARD_SECRET = "whsec_" + base64.b64encode(b"twenty-four bytes of key").decode()

CONFIG = """
    from jr2_trio import Config, Delivery, Provider, RunLimit, Schedule, Webhook

    def obey(delivery: Delivery) -> None:
        for workflow, input in delivery.payload.get("start", ()):
            delivery.start(workflow, input)
        for event, meta in delivery.payload.get("send", ()):
            delivery.send(event, meta=meta)
        if delivery.event == "explode":
            raise SystemExit("private detail")

    config = Config(
        name="operations",
        metrics=True,
        providers=[Provider(name="anthropic", api="anthropic-messages", base_url={url!r}, key="ANTHROPIC_API_KEY")],
        webhooks=[
            Webhook(name="github", scheme="github", secret="GITHUB_SECRET", handle=obey),
            Webhook(name="standard", scheme="standard", secret="STANDARD_SECRET", handle=obey),
            Webhook(name="unset", scheme="github", secret="UNSET_SECRET", handle=obey),
        ],
        {more}
    )
"""
CHORE = """
    import logging

    from jr2_trio import Event, Machine, effect

    class Finish(Event):
        pass

    @effect
    def sweep() -> str:
        logging.getLogger("chores").warning("sweeping\\nthe floor")
        return "swept"

    machine = Machine("chore")
    sweeping, waiting = machine.state("sweeping"), machine.state("waiting")
    sweeping.invoke(sweep).on_ok(to=waiting)
    waiting.gate()
    waiting.on(Finish, to=machine.final("done"))
"""


@pytest.fixture(scope="module")
def collector():
    """An OTLP/HTTP server, with the `spans` that it has been sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            server.spans += [span for each in sent.resource_spans for scope in each.scope_spans for span in scope.spans]
            self.send_response_only(200 if self.path == "/v1/traces" else 404)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(key=MODEL_KEY) as scripted:
        yield scripted


@pytest.fixture(scope="module")
def jr2(tmp_path_factory, model, collector):
    files = {f"workflows/{name}.py": TEMPLATE / f"workflows/{name}.py" for name in ("review", "echo", "advise")}
    files |= {"workflows/chore.py": CHORE, "jr2_config.py": CONFIG.format(url=model.url, more="")}
    env = {
        "ANTHROPIC_API_KEY": MODEL_KEY,
        "GITHUB_SECRET": GITHUB_SECRET,
        "STANDARD_SECRET": STANDARD_SECRET,
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}",
        "OTEL_BSP_SCHEDULE_DELAY": "50",
        "no_proxy": "*",
    }
    root = write_instance(tmp_path_factory.mktemp("operations") / "instance", files)
    with contextlib.closing(Local(root, env=env, flags=["--log-format", "json"])) as orchestrator:
        orchestrator.start()
        yield orchestrator


def configure(jr2, model, more):
    write_files(jr2.root, {"jr2_config.py": CONFIG.format(url=model.url, more=more)})
    jr2.publish()


def post(jr2, name, body, headers):
    with jr2.client() as stranger:
        return stranger.post(f"/webhooks/{name}", content=body, headers=headers)


def from_github(jr2, payload, *, event="issues", secret=GITHUB_SECRET, name="github", id="one"):
    body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    signature = "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
    headers = {"X-Hub-Signature-256": signature, "X-GitHub-Event": event, "X-GitHub-Delivery": id}
    return post(jr2, name, body, headers)


def from_standard(jr2, id, payload, *, age=0, others=""):
    body, at = json.dumps(payload, ensure_ascii=False), datetime.now(UTC) - timedelta(seconds=age)
    signature = others + Signer(STANDARD_SECRET).sign(id, at, body)
    headers = {"webhook-id": id, "webhook-timestamp": str(int(at.timestamp())), "webhook-signature": signature}
    return post(jr2, "standard", body.encode(), headers)


def runs_of(jr2, workflow):
    return jr2.http.get("/runs", params={"workflow": workflow, "status": "all"}).json()


def metric(jr2, name, **labels):
    families = text_string_to_metric_families(jr2.http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def trace_of(collector, run_id, count):
    def arrived():
        spans = [span for span in collector.spans if span.trace_id == uuid.UUID(run_id).bytes]
        return len(spans) >= count and {span.name: span for span in spans}

    return eventually(arrived, lambda: f"{count} spans among {[span.name for span in collector.spans]}")


def test_the_example_in_githubs_docs_passes_the_signature_check(jr2):
    signature = {"X-Hub-Signature-256": "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"}
    assert "not valid JSON" in post(jr2, "github", b"Hello, World!", signature).json()["error"]
    assert post(jr2, "github", b"Hello, World?", signature).status_code == 401


def test_a_second_delivery_with_an_equal_body_does_nothing_and_says_so(jr2):
    before, wish = len(runs_of(jr2, "echo")), {"start": [["echo", {"text": "pressed twice"}]]}
    first, again, second = (from_github(jr2, wish, id=id) for id in ("first", "first", "second"))
    assert again.json() == first.json() | {"repeated": True}
    assert (second.status_code, "cannot be told from a replay" in second.json()["error"]) == (409, True)
    assert len(runs_of(jr2, "echo")) == before + 1


def test_a_bad_delivery_is_refused_with_its_cause_and_starts_nothing(jr2):
    before, wish = len(runs_of(jr2, "echo")), {"start": [["echo", {"text": "no"}]]}
    for answer, status, cause in [
        (post(jr2, "github", json.dumps(wish), {}), 401, "no X-Hub-Signature-256"),
        (post(jr2, "github", b"{}", {"X-Hub-Signature-256": b"sha256=\xff"}), 401, "does not match"),
        (from_github(jr2, wish, secret="another secret"), 401, "does not match"),
        (from_github(jr2, wish, name="standard"), 401, "no webhook-id"),
        (from_github(jr2, wish, name="nothing"), 404, "no such webhook"),
        (from_github(jr2, wish, name="unset", secret=""), 503, "no usable secret"),
        (from_github(jr2, b"payload=%7B%7D"), 400, "application/json"),
        (from_github(jr2, {**wish, "more": "x" * 2**22}), 413, "limit of 4,194,304"),
        (from_github(jr2, wish, event="explode"), 500, "function failed"),
        (from_github(jr2, {**wish, "send": [[{"type": "approve"}, {}]]}), 500, "function failed"),
        (from_github(jr2, {"start": [["echo", {"text": 7}]]}), 422, "text: Input should be"),
        (from_standard(jr2, "old", wish, age=400), 401, "within 300"),
        (from_standard(jr2, "early", wish, age=-400), 401, "within 300"),
    ]:
        assert (answer.status_code, cause in answer.text) == (status, True), answer.text
        assert "private detail" not in answer.text
    assert len(runs_of(jr2, "echo")) == before
    assert "private detail" in jr2.log
    assert GITHUB_SECRET not in jr2.log


def test_a_delivery_answers_only_the_gates_whose_meta_matches(jr2):
    first, second, other = (jr2.start_run("review", {"title": title}) for title in ("été", "été", "hiver"))
    answer = from_standard(jr2, "msg_1", {"send": [[{"type": "approve"}, {"title": "été"}]]}, others="v1a,AA v1,BB ")
    assert answer.json() == {"started": [], "answered": [first, second]}
    assert [jr2.status(run)["status"] for run in (first, second, other)] == ["done", "done", "active"]


def test_redelivering_one_that_was_refused_in_part_repeats_no_part(jr2):
    run = jr2.start_run("review", {"title": "partly"})
    wish = {
        "start": [["echo", {"text": "partly"}], ["missing", {}]],
        "send": [[{"type": "comment", "text": "once"}, {"title": "partly"}]],
    }
    assert [from_github(jr2, wish).status_code for _ in range(2)] == [422, 422]
    assert [run["context"]["text"] for run in runs_of(jr2, "echo")].count("partly") == 1
    assert jr2.status(run)["context"]["notes"] == ["once"]


def test_deliveries_firings_queues_histories_and_traces_go_on_through_a_publish_and_a_kill(jr2, model, collector):
    input = 'lambda at: {"text": f"@{at.timestamp():.0f}"}'
    ticking = f'Schedule(name="tick", cron="* * * * * *", workflow="echo", missed="all", input={input})'
    configure(jr2, model, f'run_limits=[RunLimit(workflow="chore", live=1)], schedules=[{ticking}]')
    wish = {"start": [["chore", {}]] * 3}
    first, second, third = chores = from_github(jr2, wish).json()["started"]
    once = from_standard(jr2, "msg_2", {"start": [["review", {}]]}).json()
    jr2.wait_gate(first)
    trace_of(collector, first, 1)

    def ticks():
        texts = [run["context"]["text"] for run in runs_of(jr2, "echo")]
        return sorted(int(text[1:]) for text in texts if text.startswith("@"))

    before = eventually(ticks)
    jr2.restart()

    assert from_github(jr2, wish).json() == {"started": chores, "answered": [], "repeated": True}
    assert from_standard(jr2, "msg_2", {"start": [["review", {}]]}).json() == {**once, "repeated": True}
    assert [jr2.status(run).get("queued") for run in chores] == [None, True, True]
    assert [metric(jr2, f"jr2_runs_{what}", workflow="chore") for what in ("live", "queued")] == [1, 2]
    jr2.send(first, "waiting", "finish")
    jr2.wait_gate(second)
    assert jr2.status(third)["queued"]
    assert set(trace_of(collector, first, 2)) == {"effect sweep", "run chore"}
    steps = jr2.http.get(f"/runs/{second}/history", params={"after": 0}).json()
    assert [step["event"] for step in steps] == ["jr2.queued", "jr2.start", "done.sweep"]
    assert jr2.http.get(f"/runs/{second}/history", params={"after": 2}).json() == steps[2:]
    eventually(lambda: len(ticks()) > len(before) + 1)

    configure(jr2, model, "")
    jr2.wait_gate(third)
    assert (seconds := ticks()) == list(range(seconds[0], seconds[-1] + 1))


def test_history_shows_each_step_and_the_context_after_any(jr2):
    run = jr2.start_run("review", {"title": "story"})
    jr2.send(run, "waiting", "comment", text="\x1b[2Jfirst")
    jr2.send(run, "waiting", "approve")
    text = jr2.cli("history", run[:8]).stdout
    assert "approve from gate waiting by token/instance  waiting -> approved" in text
    assert "\x1b" not in text
    steps = json.loads(jr2.cli("history", run, "--json").stdout)
    assert [step["event"] for step in steps] == ["jr2.start", "comment", "approve"]
    for step, notes in [("1", []), ("3", ["\x1b[2Jfirst"])]:
        assert json.loads(jr2.cli("history", run, "--at", step).stdout) == {"title": "story", "notes": notes}
    refused = jr2.cli("history", run, "--at", "9")
    assert (refused.returncode, "holds steps 1 to 3" in refused.stderr) == (1, True)


def test_a_run_its_turn_and_its_model_request_are_one_trace_and_are_counted(jr2, model, collector):
    model.add(Reply.pick("conclude", advice="private advice"))
    run = jr2.start_run("advise")
    jr2.wait_ended(run)
    spans = trace_of(collector, run, 3)
    whole, turn, request = spans["run advise"], spans["invoke_agent adviser"], spans["chat claude-haiku-4-5"]
    assert (whole.parent_span_id, turn.parent_span_id, request.parent_span_id) == (b"", whole.span_id, turn.span_id)
    assert whole.start_time_unix_nano < request.start_time_unix_nano < request.end_time_unix_nano
    assert "private advice" not in str(spans)
    tokens = jr2.status(run)["usage"]["output"]
    assert metric(jr2, "jr2_model_tokens_total", workflow="advise", type="output") == tokens > 0
    assert metric(jr2, "jr2_runs_started_total", workflow="advise") == 1
    assert metric(jr2, "jr2_run_seconds_count", workflow="advise", status="done") == 1
    assert metric(jr2, "jr2_turn_seconds_count", agent="adviser") == 1
    with jr2.client() as stranger:
        assert stranger.get("/metrics").status_code == 401


def test_every_line_of_the_log_is_json_and_names_its_run(jr2):
    chore, broken = jr2.start_run("chore"), jr2.start_run("review")
    jr2.wait_gate(chore)
    jr2.send(broken, "waiting", "explode")
    records = [json.loads(line) for line in jr2.log.splitlines()]
    assert any(record["message"].startswith("serving on") for record in records)
    said = [record["message"].partition(" after")[0] for record in records if record.get("runId") == chore]
    assert said == ["chore: run started", "sweeping\nthe floor", "chore: Effect sweep ended returned"]
    assert any("RuntimeError" in record.get("exception", "") for record in records if record.get("runId") == broken)
    assert metric(jr2, "jr2_effect_seconds_count", effect="sweep", outcome="returned") >= 1


def test_a_backup_of_a_busy_orchestrator_restores_its_runs_under_their_own_code(jr2, tmp_path):
    run, acknowledged, done = jr2.start_run("review"), [], threading.Event()

    def comment():
        while not done.wait(0.005):
            assert jr2.send(run, "waiting", "comment", text=str(len(acknowledged))).is_success
            acknowledged.append(str(len(acknowledged)))

    writer = threading.Thread(target=comment)
    writer.start()
    at_least = len(eventually(lambda: acknowledged))
    made = jr2.cli("backup", str(tmp_path / "copy"))
    done.set()
    writer.join()
    assert made.returncode == 0, made.stderr
    assert {path.name for path in tmp_path.glob("**/*")} >= {"store.db", "assemblies"}
    assert "exists already" in jr2.cli("backup", str(tmp_path / "copy")).stderr

    other = write_instance(tmp_path / "other", {})
    shutil.copytree(tmp_path / "copy", other / ".jr2")
    with contextlib.closing(Local(other)) as restored:
        restored.start()
        assert restored.cli("resume", run).returncode == 0
        assert restored.send(run, "waiting", "approve").is_success
        notes = restored.status(run)["output"]["notes"]
        assert notes == acknowledged[: max(len(notes), at_least)]
        assert len(restored.http.get(f"/runs/{run}/history").json()) == len(notes) + 3
        assert "metrics=True" in restored.http.get("/metrics").json()["error"]
        restored.kill()  # its last writes are in the log beside the store, and nowhere else
        assert restored.cli("backup", str(tmp_path / "second")).returncode == 0
        shutil.rmtree(other / ".jr2")
        (tmp_path / "second").rename(other / ".jr2")
        restored.start()
        assert restored.status(run)["status"] == "done"


def test_a_backup_of_what_is_no_store_says_so_and_leaves_nothing(jr2, tmp_path):
    (tmp_path / "store.db").write_text("This is not a database, though it is named like one.\n" * 9)
    for state, cause in [(tmp_path, "not a database"), (tmp_path / "nowhere", "there is no store")]:
        refused = jr2.cli("backup", str(tmp_path / "copy"), "--state", str(state))
        assert (refused.returncode, cause in refused.stderr) == (1, True), refused.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["store.db"]


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ('schedules=[Schedule(name="nightly", workflow="chore", cron="61 * * * *")]', "cron"),
        ('run_limits=[RunLimit(workflow="choir", live=1)]', "choir"),
    ],
)
def test_a_bad_schedule_or_limit_is_refused_by_name_before_anything_is_served(tmp_path, more, named):
    files = {"workflows/chore.py": CHORE, "jr2_config.py": CONFIG.format(url="http://127.0.0.1", more=more)}
    refused = Local(write_instance(tmp_path / "instance", files)).cli("serve", "--port", "0")
    assert refused.returncode == 1
    assert any(line.startswith("refusing:") and named in line for line in refused.stderr.splitlines()), refused.stderr
