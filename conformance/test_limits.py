"""The answers at limits that a test could not reach by using the Orchestrator."""

import contextlib
import sqlite3

import pytest

from .instances import TEMPLATE, write_instance
from .orchestrators import Local, eventually

pytestmark = pytest.mark.local

CONFIG = """
    from jr2_trio import Config, RunLimit
    from jr2_trio.wire import limits

    limits.OPEN_FEEDS = limits.QUEUED_RUNS = 1  # each is 10,000

    config = Config(name="limits", run_limits=[RunLimit(workflow="review", live=1)])
"""


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    workflows = {name: TEMPLATE / name for name in ("workflows/anything.py", "workflows/review.py")}
    root = write_instance(tmp_path_factory.mktemp("limits") / "instance", {"jr2_config.py": CONFIG, **workflows})
    with contextlib.closing(Local(root)) as jr2:
        jr2.start()
        yield jr2


def test_a_start_past_a_full_queue_is_a_429_until_there_is_room(small):
    _, queued = small.start_run("review"), small.start_run("review")
    refused = small.http.post("/workflows/review/runs", json={})
    assert (refused.status_code, "limit" in refused.json()["error"]) == (429, True)
    small.cancel(queued)
    eventually(lambda: small.http.post("/workflows/review/runs", json={}).status_code == 201)


def test_a_feed_past_the_limit_is_a_429_until_one_is_closed(small):
    path = f"/runs/{small.start_run('anything')}/events"
    with small.feed("/workflows/review/events") as frames:
        next(frames)
        assert [small.http.get(each).status_code for each in (path, "/workflows/anything/events")] == [429, 429]

    def opens():
        with small.http.stream("GET", path) as answer:
            return answer.status_code == 200

    eventually(opens)


def test_a_prefix_of_more_than_ten_runs_is_truncated(small):
    def add_run():
        run = small.wait_ended(small.start_run("anything"))["runId"]
        # Ids are random, so only the store can be made to have so many that start alike.
        with contextlib.closing(sqlite3.connect(small.root / ".jr2" / "store.db")) as store, store:
            store.execute("UPDATE runs SET id = ? WHERE id = ?", ("0a1b2c3d" + run[8:], run))
        found = small.http.get("/runs/resolve", params={"prefix": "0a1b2c3d"}).json()
        return len(found["runIds"]), found["truncated"]

    assert [add_run() for _ in range(11)][-2:] == [(10, False), (10, True)]
