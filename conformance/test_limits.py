"""The answers that a test could not get by using the Orchestrator: its limits are lowered, or its store is touched."""

import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

from jr2_trio.testing.model import Hold

from .instances import MODEL_KEY, write_shared_instance
from .orchestrators import PATIENCE, Local, back_end, eventually, segment

LOWERED = """
from jr2_trio import RunLimit
from jr2_trio.runtime import agents
from jr2_trio.wire import limits

limits.OPEN_FEEDS = limits.QUEUED_RUNS = limits.QUEUED_EVENTS = 1  # each is 10,000
agents.POLL_SECONDS = 0.1  # it is 25

config = config.model_copy(update={"run_limits": [RunLimit(workflow="pair", live=1)]})
"""


@pytest.fixture(scope="module")
def small(tmp_path_factory, model, repos):
    root = write_shared_instance(
        tmp_path_factory.mktemp("limits") / "instance", model_url=model.url, repos_url=str(repos)
    )
    with (root / "jr2_config.py").open("a") as config:
        config.write(LOWERED)
    with contextlib.closing(Local(root, env={"ANTHROPIC_API_KEY": MODEL_KEY})) as jr2:
        jr2.start()
        yield jr2


@contextlib.contextmanager
def store_of(jr2):
    with contextlib.closing(sqlite3.connect(jr2.root / ".jr2" / "store.db")) as store, store:
        yield store


@pytest.mark.lengthy
def test_a_poll_that_no_answer_reaches_is_a_503_and_can_be_made_again(request, model):
    jr2 = request.getfixturevalue("small" if back_end().is_local else "jr2")
    model.add(hold := Hold("I have nothing to add."))
    run = jr2.start_run("advise")
    assert hold.reached.wait(PATIENCE), jr2.status(run)
    agent = f"/agents/{segment(f'{run}/root/adviser')}"
    asked = jr2.http.post(f"{agent}/events", json={"type": "ask"}).json()
    poll = f"{agent}/deliveries/{segment(asked['deliveryId'])}"
    assert jr2.http.get(poll).status_code == 503
    jr2.send(run, jr2.wait_gate(run)["gate"], "tell", text="at last")
    assert jr2.http.get(poll).json()["answer"]["payload"] == {"text": "at last"}
    jr2.cancel(run)
    hold.release()


@pytest.mark.local
def test_an_event_past_a_full_queue_is_a_429_and_is_not_taken(small):
    run = small.start_run("review")
    # While the store is locked, one event waits for its save and one for its step.
    with ThreadPoolExecutor(3) as pool, store_of(small) as store:
        store.execute("BEGIN IMMEDIATE")
        sends = {pool.submit(small.send, run, "waiting", "comment", text=text): text for text in "abc"}
        first = next(as_completed(sends)).result()
    assert (first.status_code, "retry-after" in first.headers) == (429, True)
    taken = [text for send, text in sends.items() if send.result().status_code == 200]
    assert sorted(small.status(run)["context"]["notes"]) == taken != []


@pytest.mark.local
def test_a_store_that_cannot_be_written_is_a_503_that_changes_nothing_until_it_can(small):
    run = small.start_run("review")
    with store_of(small) as store:
        store.execute("CREATE TRIGGER refuse BEFORE INSERT ON progress BEGIN SELECT RAISE(ABORT, 'no room'); END")
    try:
        answers = [small.send(run, "waiting", "approve"), small.http.post("/workflows/anything/runs")]
        assert [answer.status_code for answer in (*answers, small.http.get("/readyz"))] == [503, 503, 503]
    finally:
        with store_of(small) as store:
            store.execute("DROP TRIGGER refuse")
    assert small.send(run, "waiting", "approve").status_code == 200
    assert small.http.get("/readyz").status_code == 200


@pytest.mark.local
def test_an_internal_error_is_a_500_that_tells_nothing_and_is_never_a_404(small):
    run = small.wait_ended(small.start_run("anything"))["runId"]
    with store_of(small) as store:
        store.execute("UPDATE runs SET started_at = 'private' WHERE id = ?", (run,))
    for path in (f"/runs/{run}", f"/runs/{run}/events", f"/workflows/anything/runs/{run}/events"):
        answer = small.http.get(path)
        assert (answer.status_code, "private" in answer.text) == (500, False), path
    assert small.wait_ended(small.start_run("anything"))["status"] == "done"


@pytest.mark.local
def test_a_start_past_a_full_queue_is_a_429_until_there_is_room(small):
    _, queued = small.start_run("pair"), small.start_run("pair")
    refused = small.http.post("/workflows/pair/runs", json={})
    assert (refused.status_code, "limit" in refused.json()["error"]) == (429, True)
    small.cancel(queued)
    eventually(lambda: small.http.post("/workflows/pair/runs", json={}).status_code == 201)


@pytest.mark.local
def test_a_feed_past_the_limit_is_a_429_until_one_is_closed(small):
    path = f"/runs/{small.start_run('anything')}/events"
    with small.feed("/workflows/review/events") as frames:
        next(frames)
        assert [small.http.get(each).status_code for each in (path, "/workflows/anything/events")] == [429, 429]

    def opens():
        with small.http.stream("GET", path) as answer:
            return answer.status_code == 200

    eventually(opens)


@pytest.mark.local
def test_a_prefix_of_more_than_ten_runs_is_truncated(small):
    def add_run():
        run = small.wait_ended(small.start_run("anything"))["runId"]
        # Ids are random, so only the store can be made to have so many that start alike.
        with store_of(small) as store:
            store.execute("UPDATE runs SET id = ? WHERE id = ?", ("0a1b2c3d" + run[8:], run))
        found = small.http.get("/runs/resolve", params={"prefix": "0a1b2c3d"}).json()
        return len(found["runIds"]), found["truncated"]

    assert [add_run() for _ in range(11)][-2:] == [(10, False), (10, True)]
