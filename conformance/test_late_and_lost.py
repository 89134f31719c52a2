"""Events that come before their Gates, restored backups, and stores that have lost saves, each through `kill -9`."""

import contextlib
import hashlib
import hmac
import json
import os
import shutil
import time

import pytest

from .instances import TEMPLATE, git, write_instance, write_origin
from .orchestrators import Local, eventually

pytestmark = [pytest.mark.local, pytest.mark.long]

SECRET = "a secret of some length"
CONFIG = """
    from jr2_trio import Config, Git, GitCredential, RunLimit, Schedule, Webhook

    def obey(delivery):
        delivery.send(delivery.payload["event"], meta=delivery.payload["meta"])

    config = Config(name="late", webhooks=[Webhook(name="hub", scheme="github", secret="HUB", handle=obey)], {more})
"""
ORDER = """
    import os, pathlib, time
    from pydantic import BaseModel
    from jr2_trio import Event, Machine, effect

    class Order(BaseModel):
        number: int = 0
        notes: list[str] = []

    class Pack(Event): ...
    class Pay(Event): ...
    class Note(Event):
        text: str

    @effect(idempotent=True)
    def charge(number: int) -> None:
        folder = pathlib.Path(os.environ["BANK"])
        while not (folder / "open").exists():
            time.sleep(0.02)
        with (folder / "charges").open("a") as charges:
            print(number, file=charges)

    machine = Machine("order", context=Order, input=Order)
    packing, paying, charging = map(machine.state, ("packing", "paying", "charging"))
    packing.gate()
    packing.on(Pack, to=paying)
    paying.gate(meta=lambda order: {"order": order.number})
    paying.on(Note, do=lambda order, note: order.notes.append(note.text))
    paying.on(Pay, to=charging)
    charging.invoke(charge, input=lambda order: order.number).on_ok(to=machine.final("done"))
"""
SHIP = """
    import os, pathlib, time
    from jr2_trio import Command, Event, Machine, Push, WorkspaceLost, effect, workspace

    class Approve(Event): ...
    class Ship(Event): ...

    @effect(idempotent=True)
    def pause() -> None:
        while not pathlib.Path(os.environ["BANK"], "open").exists():
            time.sleep(0.02)

    body = Machine("ship")
    pausing, working, deciding, pushing = map(body.state, ("pausing", "working", "deciding", "pushing"))
    pausing.invoke(pause).on_ok(to=working)
    working.invoke(Command("work", ["git", "commit", "--allow-empty", "--message=work"])).on_outcome(to=deciding)
    deciding.gate(meta=lambda _: {"job": 1})
    deciding.on(Approve, to=pushing)
    deciding.on(Ship, to=pushing)
    push = pushing.invoke(Push("publish"))
    push.on_ok(to=body.final("done"))
    push.on_outcome(to=deciding)
    body.on(WorkspaceLost, to=body.failure("lost", reason="lost"))
    machine = workspace(body, repos={"app": os.environ["BANK"] + "/origin.git"}, branch="work")
"""


@pytest.fixture
def serving(tmp_path):
    def serving(more="", files=None):
        files = {"jr2_config.py": CONFIG.format(more=more), "workflows/order.py": ORDER, **(files or {})}
        jr2 = Local(write_instance(tmp_path / "instance", files), env={"HUB": SECRET, "BANK": str(tmp_path)})
        stack.enter_context(contextlib.closing(jr2)).start()
        return jr2

    with contextlib.ExitStack() as stack:
        yield serving


def deliver(jr2, meta, type, **payload):
    body = json.dumps({"meta": meta, "event": {"type": type, **payload}}).encode()
    signature = "sha256=" + hmac.new(SECRET.encode(), body, hashlib.sha256).hexdigest()
    return jr2.http.post("/webhooks/hub", content=body, headers={"X-Hub-Signature-256": signature})


def test_events_that_come_early_outlive_a_kill_and_arrive_once_and_in_order(serving, tmp_path):
    jr2 = serving()
    (tmp_path / "open").touch()
    run, other = (jr2.start_run("order", {"number": number}) for number in (7, 8))
    for text in "cab":
        assert deliver(jr2, {"order": 7}, "note", text=text).json() == {"started": [], "answered": [], "kept": 1}
    assert "they are kept" in jr2.log
    jr2.restart()
    later = jr2.start_run("order", {"number": 7})
    assert deliver(jr2, {"order": 7}, "note", text="a").json()["repeated"]
    for each in (run, other, later):
        assert jr2.send(each, "packing", "pack").is_success
    jr2.restart()
    assert deliver(jr2, {"order": 7}, "note", text="new").json() == {"started": [], "answered": [run, later]}
    notes = [jr2.status(each)["context"]["notes"] for each in (run, other, later)]
    assert notes == [["c", "a", "b", "new"], [], ["new"]]

    waiting = jr2.start_run("order", {"number": 9})
    assert deliver(jr2, {"order": 9}, "pay").json()["kept"] == 1
    jr2.send(waiting, "packing", "pack")
    assert jr2.wait_ended(waiting)["status"] == "done"


def test_a_send_that_would_take_a_run_past_its_size_is_refused_and_a_kept_one_is_passed_over(serving):
    jr2 = serving()
    full, early = (jr2.start_run("order", {"number": number}) for number in (1, 2))
    jr2.send(full, "packing", "pack")
    answers = [deliver(jr2, {"order": 1}, "note", text=letter * 4_000_000) for letter in "abcde"]
    assert [answer.status_code for answer in answers] == [200, 200, 200, 200, 422]
    assert "past the limit" in answers[-1].json()["report"][0]
    for text in [*(letter * 4_000_000 for letter in "abcde"), "small"]:
        assert deliver(jr2, {"order": 2}, "note", text=text).json()["kept"] == 1
    jr2.send(early, "packing", "pack")
    for number, run, initials in ((1, full, "abcdz"), (2, early, "abcdsz")):
        assert deliver(jr2, {"order": number}, "note", text="z").json()["answered"] == [run]
        assert "".join(note[0] for note in jr2.status(run)["context"]["notes"]) == initials


def test_a_kept_event_lets_no_commit_be_pushed(serving, tmp_path):
    origin = write_origin(tmp_path / "origin.git", {"README": "hello\n"})
    jr2 = serving(f"git=Git(credentials=[GitCredential(match={str(tmp_path)!r})])", {"workflows/ship.py": SHIP})
    run = jr2.start_run("ship")
    assert [deliver(jr2, {"job": 1}, type).json()["kept"] for type in ("approve", "ship")] == [1, 1]
    (tmp_path / "open").touch()
    [gate] = jr2.wait(run, lambda run: run["gates"] and "previous" in run["gates"][0])["gates"]
    assert git(origin, "log", "--format=%s", "--all", "--not", "main") == ""
    assert [(each["type"], each["answeredBy"]["via"]) for each in jr2.status(run)["answers"]] == [("ship", "hook")]
    assert jr2.send(run, gate["gate"], "approve").is_success
    assert jr2.wait_ended(run)["status"] == "done"
    assert "work" in git(origin, "log", "--format=%s", "--all", "--not", "main")


def test_a_restored_backup_repeats_nothing_until_it_is_resumed(serving, tmp_path):
    ticking = 'Schedule(name="tick", cron="* * * * * *", workflow="echo", input={"text": "tick"}, missed="all")'
    more = f'schedules=[{ticking}], run_limits=[RunLimit(workflow="order", live=3)]'
    jr2 = serving(more, {"workflows/echo.py": TEMPLATE / "workflows/echo.py"})
    first, second, unwanted, queued = (jr2.start_run("order", {"number": number}) for number in (1, 2, 3, 4))
    for run in (first, second, unwanted):
        jr2.send(run, "packing", "pack")
    for run in (first, second):
        jr2.send(run, "paying", "pay")

    def charges():
        return sorted((tmp_path / "charges").read_text().split())

    def ticks():
        return len(jr2.http.get("/runs", params={"workflow": "echo", "status": "all"}).json())

    assert jr2.cli("backup", str(tmp_path / "copy")).returncode == 0
    (tmp_path / "open").touch()
    assert [jr2.wait_ended(run)["status"] for run in (first, second)] == ["done", "done"]
    jr2.kill()
    shutil.rmtree(jr2.root / ".jr2")
    shutil.copytree(tmp_path / "copy", jr2.root / ".jr2")
    jr2.start()
    before = ticks()
    assert "runs, the schedules, the notices and all clean-up are held" in jr2.log
    assert "it is held" in jr2.cli("status", first).stderr
    assert jr2.send(unwanted, "paying", "pay").status_code == 409
    refused = jr2.cli("send", unwanted, "--gate", "paying", "--event", "pay").stderr
    assert ("it is held" in refused, "no Gate open" in refused) == (True, False)
    assert deliver(jr2, {"order": 3}, "pay").status_code == 503
    assert jr2.cancel(unwanted).is_success
    jr2.publish()
    assert (charges(), ticks(), jr2.status(queued)["queued"]) == (["1", "2"], before, True)

    assert "was held" in jr2.cli("resume", first).stderr
    assert jr2.wait_ended(first)["status"] == "done"
    jr2.restart()
    time.sleep(1.5)  # past a firing
    assert (charges(), ticks(), jr2.status(queued)["queued"]) == (["1", "1", "2"], before, True)

    released_at = time.time()
    assert {second, queued} <= set(json.loads(jr2.cli("resume", "--all").stdout)["runIds"])
    assert (jr2.wait_ended(second)["status"], jr2.wait_gate(queued)["gate"]) == ("done", "packing")
    assert eventually(lambda: ticks() - before) <= time.time() - released_at + 1
    jr2.restart()
    assert jr2.send(queued, "packing", "pack").is_success
    assert jr2.http.post("/runs/resume", json={}).json() == {"wasHeld": False, "runIds": []}
    assert charges() == ["1", "1", "2", "2"]


def test_a_store_that_has_lost_acknowledged_runs_says_so(serving):
    jr2 = serving()
    store, log = jr2.root / ".jr2/store.db", jr2.root / ".jr2/store.db-wal"
    for _ in range(20):
        jr2.start_run("order")
    jr2.kill()
    whole = store.read_bytes()
    for spoil, what in ((lambda: store.write_bytes(b""), "empty"), (store.unlink, "gone")):
        spoil()
        refused = jr2.cli("serve", "--port", "0")
        assert refused.returncode == 1
        assert f"is {what}, so acknowledged runs are missing: it had started 20." in refused.stderr
    store.write_bytes(whole)
    jr2.start()
    assert (len(jr2.http.get("/runs").json()), "missing" in jr2.log) == (20, False)

    for _ in range(20):
        jr2.start_run("order")
    jr2.kill()
    os.truncate(log, log.stat().st_size // 2)
    jr2.start()
    left = jr2.http.get("/runs").json()
    assert 0 < len(left) < 40
    assert f"{40 - len(left)} acknowledged runs are missing" in jr2.log
    assert all("it is held" in run["reason"] for run in left)

    assert jr2.stop() == 0
    store.unlink()
    jr2.start()
    assert f"{len(left)} acknowledged runs are missing" in jr2.log.split("serving on")[-2]
    assert jr2.http.get("/runs").json() == []
