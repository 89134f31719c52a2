"""The three feeds."""

from itertools import islice

import pytest


def until(frames, event, **fields):
    """The frames up to the first of this kind that has these fields, and that one."""
    seen = []
    for frame in frames:
        seen.append(frame)
        if frame.event == event and fields.items() <= frame.json().items():
            return seen
    raise AssertionError(f"the feed ended with no {event} {fields}")


def numbers(frames):
    return [frame.json()["number"] for frame in frames if frame.event == "emit"]


def test_a_runs_feed_opens_with_its_status_and_closes_after_its_last(jr2):
    run = jr2.start_run("review")
    with jr2.feed(f"/runs/{run}/events") as frames:
        first = next(frames)
        jr2.send(run, "waiting", "comment", text="a\u2028b\nc")
        jr2.send(run, "waiting", "approve")
        rest = list(frames)
    assert (first.event, first.json()["value"]) == ("status", "waiting")
    assert [frame.json() for frame in rest if frame.event == "emit"] == [
        {"type": "noted", "text": "a\u2028b\nc", "number": 0}
    ]
    assert {**rest[-1].json(), "gates": []} == jr2.status(run)


def test_an_ended_runs_feed_is_its_last_status_alone(jr2):
    run = jr2.wait_ended(jr2.start_run("anything"))["runId"]
    with jr2.feed(f"/runs/{run}/events") as frames:
        assert [(frame.event, frame.json()["status"]) for frame in frames] == [("status", "done")]


def test_a_runs_open_feed_tells_of_a_childs_emit_by_its_type_alone(jr2):
    run = jr2.start_run("pair")
    with jr2.feed(f"/workflows/pair/runs/{run}/events") as frames:
        jr2.send(run, "child.waiting", "comment", text="private")
        jr2.cancel(run)
        frames = list(frames)
    assert [frame.json() for frame in frames if frame.event == "emit"] == [{"type": "noted"}]
    assert [frames[0].json()["status"], frames[-1].json()["status"]] == ["active", "cancelled"]


def test_a_workflows_feed_opens_with_its_runs_and_outlives_each(jr2):
    earlier = jr2.start_run("review")
    with jr2.feed("/workflows/review/events") as frames:
        first = next(frames)
        assert (first.event, first.retry) == ("runs", 2000)
        assert earlier in [run["runId"] for run in first.json()]
        for run in (earlier, None):
            run = run or jr2.start_run("review")
            jr2.send(run, "waiting", "approve")
            last, _ = until(frames, "gone", runId=run)[-2:]
            assert (last.event, last.json()["runId"], last.json()["status"]) == ("status", run, "done")


def test_an_unknown_workflows_feed_opens_with_no_runs(jr2):
    with jr2.feed("/workflows/nothing/events") as frames:
        assert next(frames).json() == []


@pytest.mark.parametrize("restarts", [False, pytest.param(True, marks=pytest.mark.kills)])
def test_a_reader_that_comes_back_during_a_burst_misses_nothing_and_sees_nothing_twice(jr2, restarts):
    run = jr2.start_run("review")
    path = f"/runs/{run}/events"
    with jr2.feed(path) as frames:
        next(frames)
        jr2.send(run, "waiting", "comment", text="burst", repeats=1000)
        seen = until(frames, "emit", number=8)
    with jr2.feed(path, last_event_id=seen[-1].id) as frames:
        seen += until(frames, "emit", number=9)
    if restarts:
        jr2.restart()
    with jr2.feed(path, last_event_id=seen[-1].id) as frames:
        seen += islice(frames, 500)
    jr2.send(run, "waiting", "approve")
    with jr2.feed(path, last_event_id=seen[-1].id) as frames:
        seen += frames
    assert numbers(seen) == list(range(1000))
    assert seen[-1].json()["status"] == "done"


def test_a_last_event_id_that_is_no_id_is_a_400(jr2):
    answer = jr2.http.get(f"/runs/{jr2.start_run('review')}/events", headers={"last-event-id": "latest"})
    assert answer.status_code == 400
