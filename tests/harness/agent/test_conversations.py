"""Admission, order, abort, compaction, and what a kill or a drain leaves."""

import signal
import threading
from functools import partial
from pathlib import Path

import pytest
import trio

from jr2_trio.testing.model import Hold, Reply, _Handler
from tests.harness.agent.rig import Harness, Talk, receipt, until

DONE = Reply.pick("finish", summary="done")


def test_an_admission_that_is_sent_again_runs_once(talk, model):
    model.add("One.", hold := Hold("Two."))
    talk.run(id="first")
    answers = [talk.admit(id="second").json() for _ in range(2)]
    hold.release()
    talk.settled()
    assert [*answers, talk.admit(id="second").json()] == [{"offset": 4}] * 3
    assert len(model.requests) == 2


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({"model": "nowhere/m"}, 400, "no provider 'nowhere'"),
        ({"workspace": "all"}, 400, "definition.workspace"),
        ({"fields": {"cwd": "here"}}, 400, "absolute"),
        ({"fields": {"kept": True}}, 404, "no such conversation"),
        ({"workspace": "none", "mcp": [{"name": "a", "command": ["true"]}]}, 400, "no Workspace"),
    ],
)
def test_a_refused_admission_creates_nothing(talk, options, status, words):
    answer = talk.admit(**options)
    assert answer.status_code == status
    assert words in answer.json()["error"]
    assert talk.harness.http.get(talk.path).status_code == 404


def test_a_wrong_bearer_is_refused_before_anything_is_looked_up(talk):
    assert talk.harness.http.get(talk.path, headers={"authorization": "Bearer no"}).status_code == 401


def test_submissions_run_in_order_and_a_named_abort_stops_only_its_own(talk, model):
    model.add(hold := Hold("Never read."), "Second.")
    talk.admit("First.", id="a")
    talk.admit("Second.", id="b")
    until(hold.reached.is_set)
    assert talk.abort("a")
    assert [talk.settled(id).outcome for id in "ab"] == ["aborted", "completed"]
    assert model.requests[1].prompts == ("First.", "Second.")
    assert not talk.abort()


def test_an_abort_that_overtakes_its_admission_is_remembered(talk, model):
    assert not talk.abort("late")
    assert talk.run(id="late").outcome == "aborted"
    assert talk.seat.surface_reads == 0


def test_an_abort_kills_the_running_command_and_sweeps_the_queue(talk, model):
    model.add(Reply.call("bash", command="echo $$ > tmp; mv tmp pid; sleep 600"), DONE)
    talk.admit(id="a")
    talk.admit(id="b")
    until((talk.cwd / "pid").exists)
    assert talk.abort()
    assert not Path("/proc", (talk.cwd / "pid").read_text().strip()).exists()
    assert [talk.settled(id).outcome for id in "ab"] == ["aborted", "aborted"]
    assert talk.run().outcome == "ended"
    assert "interrupted" in str(model.requests[1].body)


def test_what_the_model_had_written_when_it_was_aborted_stays_in_the_conversation(talk, model, monkeypatch):
    read, hang_up = threading.Event(), threading.Event()

    def stream_and_stall(handler):
        headers = {name.lower(): value for name, value in handler.headers.items()}
        events = handler.server.respond(handler.path, headers, handler._body()).body
        handler.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n" + events)
        # More comments than the sockets between can hold, so the Harness has by then read the text.
        handler.wfile.write((b":" + b" " * 2**16 + b"\n\n") * 256)
        read.set()
        hang_up.wait()

    model.add(Reply("Half a thought", cut=True), DONE)
    with monkeypatch.context() as patch:
        patch.setattr(_Handler, "do_POST", stream_and_stall)
        try:
            talk.admit()
            until(read.is_set)
            assert talk.abort()
        finally:
            hang_up.set()
    assert talk.settled().outcome == "aborted"
    assert talk.run("Go on.").outcome == "ended"
    said = model.requests[1].body["messages"][1]
    assert (said["role"], said["content"][0]["text"]) == ("assistant", "Half a ")


def test_a_memory_kill_is_told_after_the_prompt(talk, model):
    model.add(DONE)
    talk.run(fields={"notices": [{"kind": "limit-passed", "reason": "disk limit", "advice": "write less"}]})
    assert "were killed: disk limit; write less." in model.requests[0].body["messages"][0]["content"][0]["text"]


def big(letter):
    return Reply.call("bash", command=f"printf '{letter}%.0s' $(seq 6000)")


def test_a_full_context_is_summarised_and_a_second_cut_takes_in_the_first(talk, model):
    full = Reply(input_tokens=9000)
    model.add(big("a"), full + big("b"), "Summary one.", big("c"), full + big("d"), "Summary two.", DONE)
    assert talk.run("The task.", model="small/m").outcome == "ended"
    first_cut, after_first, second_cut, last = (model.requests[index] for index in (2, 3, 5, 6))
    assert first_cut.tools == ()
    assert "a" * 500 in first_cut.prompt
    assert "b" * 500 not in first_cut.prompt
    assert "Summary one." in after_first.prompt
    assert after_first.results == ("b" * 6000,)
    assert all(part in second_cut.prompt for part in ("Summary one.", "b" * 500, "c" * 500))
    assert last.prompt.endswith("The task.")
    assert (last.results, last.allowed, last.tools) == (("d" * 6000,), ("finish", "check"), after_first.tools)
    assert len(talk.of("usage")) == 7


def test_an_unknown_window_is_warned_of_and_an_overflow_is_cured_by_a_summary(talk, model):
    overflow = Reply.error(400, "request exceeds the available context size")
    model.add(Reply(input_tokens=10**7) + big("a"), big("b"), overflow, "Summary.", DONE)
    assert talk.run(model="bare/m").outcome == "ended"
    assert "context window of bare/m is unknown" in talk.of("note")[0].text
    assert "Summary." in model.requests[-1].prompt


def test_a_failed_summary_fails_the_submission_and_cuts_nothing(talk, model):
    model.add(Reply(input_tokens=9000) + big("a"), Reply(), "Summary.", DONE)
    assert "empty summary" in talk.run(model="small/m").error.message
    assert talk.run("Next.", model="small/m").outcome == "ended"
    assert "a" * 500 in model.requests[2].prompt
    assert model.requests[3].prompt == "Next."


def test_a_kill_loses_no_record_and_a_drain_finishes_what_it_holds(tmp_path_factory, beside, model):
    on = {"model": "openai/gpt-5", "workspace": "none"}
    with Harness(tmp_path_factory.mktemp("own"), *beside, menu_only=True) as harness:
        talk, waiter, idle = Talk(harness), Talk(harness), Talk(harness)
        assert talk.admit().status_code == 403

        talk.seat.answers = [partial(trio.sleep, 600)]
        model.add("Hello.", Reply.pick("check"))
        idle.run(**on)
        talk.admit(id="cut", **on)
        talk.admit(id="queued", **on)
        until(lambda: talk.seat.calls)
        before = harness.http.get(talk.path).json()
        harness.kill()
        for file in (harness.private / "conversations").iterdir():
            file.write_bytes(file.read_bytes() + b'{"entry":"mess')
        harness.start()
        assert harness.http.get(talk.path).json()["records"][: before["next"]] == before["records"]
        assert [talk.settled(id).error.type for id in ("cut", "queued")] == ["harness_restarted"] * 2
        assert talk.admit(id="cut", **on).json() == {"offset": 0}
        assert len(model.requests) == 2

        waiter.seat.answers = [receipt(outstanding=True), partial(trio.sleep, 600)]
        model.add(Reply.pick("check"), hold := Hold(DONE))
        waiter.admit(**on)
        until(lambda: len(waiter.seat.calls) == 2)
        talk.admit("Again.", fields={"kept": True}, **on)
        until(hold.reached.is_set)
        assert harness.http.put("/conversations", json={"live": []}).json() == {"freed": 1}
        assert harness.http.get(idle.path).status_code == 404
        harness.process.send_signal(signal.SIGTERM)
        assert waiter.settled().error.type == "harness_restarted"
        assert idle.admit(**on).status_code == 503
        assert harness.http.get("/healthz").json() == {"busy": True}
        hold.release()
        assert harness.process.wait(60) == 0
        harness.start()
        assert talk.settled().outcome == "ended"
        assert model.requests[-1].prompts == ("Do it.", "Again.")
