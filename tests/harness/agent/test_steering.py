"""Steering and streaming, at the Harness."""

from jr2_harness.protocol.turns import Page
from jr2_trio.testing.model import Hold, Reply
from tests.harness.agent.rig import Harness, Talk, until

NOTE = {"id": "m1", "message": "Use tabs."}


def times_heard(request):
    return str(request.body["messages"]).count("Use tabs.")


def interrupt(talk):
    talk.harness.http.post(
        f"{talk.path}/interrupt", json={"steering": [NOTE | {"interrupts": True}]}
    ).raise_for_status()


def test_a_message_is_heard_before_the_next_request_even_if_the_model_had_stopped(talk, model):
    model.add(first := Hold("I am done."), Reply.call("glob", pattern="*"), Reply.pick("finish"))
    talk.admit()
    first.reached.wait()
    talk.seat.steering.append(NOTE)
    first.release()
    assert talk.settled().outcome == "ended"
    assert [times_heard(request) for request in model.requests] == [0, 1, 1]
    assert [record.id for record in talk.of("steered")] == ["m1"]


def test_a_message_outlives_a_prompt_that_is_withdrawn_for_its_length(talk, model):
    too_long = Reply.error(400, "prompt is too long")
    model.add("I stop.", too_long, "A summary.", too_long, "I stop.")
    talk.run()
    talk.seat.steering.append(NOTE)
    assert talk.run("Far too much.").error.type == "provider_failed"
    talk.run()
    assert (times_heard(model.requests[-1]), "Far too much." in str(model.requests[-1].body)) == (1, False)


def test_a_message_that_is_listed_again_after_a_kill_is_acknowledged_and_not_repeated(tmp_path, beside, model):
    with Harness(tmp_path, *beside) as harness:
        talk = Talk(harness)
        talk.seat.steering.append(NOTE)
        model.add(first := Hold("Never sent."), "I stop.")
        talk.admit()
        first.reached.wait()
        harness.kill()
        first.release()
        harness.start()
        talk.run()
    assert [times_heard(request) for request in model.requests] == [1, 1]
    assert [record.submission_id for record in talk.of("steered")] == ["s1", "s2"]


def test_an_interrupt_cuts_a_command_and_what_follows_it_but_not_a_server(talk, model):
    calls = [
        Reply.call("bash", command=each) for each in ("sleep 600 & echo $! > pid", "echo so far; : > on; sleep 600")
    ]
    model.add(calls[0] + calls[1] + Reply.pick("finish"), Reply.call("bash", command="kill $(cat pid)"), "I stop.")
    talk.admit()
    until((talk.cwd / "on").exists)
    interrupt(talk)
    interrupt(talk)
    assert talk.settled().outcome == "completed"
    told = str(model.requests[1].body["messages"])
    assert "so far\\n[Stopped here" in told
    assert "Not run: a message came" in told
    assert (times_heard(model.requests[2]), model.requests[2].results[-1], talk.seat.calls) == (1, "[No output.]", [])


def test_an_interrupt_cuts_a_request(talk, model):
    model.add(first := Hold("Never sent."), Reply.pick("finish"))
    talk.admit()
    first.reached.wait()
    interrupt(talk)
    assert talk.settled().outcome == "ended"
    first.release()
    assert [times_heard(request) for request in model.requests] == [0, 1]


def streamed_until(talk, output):
    offset, pieces = 0, []
    while "".join(piece.text for piece in pieces if piece.kind == "output") != output:
        query = {"offset": offset, "wait": 25, "streamed": pieces[-1].number if pieces else 0}
        page = Page.model_validate_json(talk.harness.http.get(talk.path, params=query).content)
        offset, pieces = page.next, [*pieces, *page.streamed]
    return pieces


def test_what_a_stopped_command_had_printed_is_kept_as_its_result(talk, model):
    model.add(Reply.call("bash", command="echo so far; sleep 600"))
    talk.admit(fields={"record_results": True})
    streamed_until(talk, "so far\n")
    assert talk.abort()
    talk.settled()
    [result] = talk.of("result")
    assert (result.text.splitlines()[0], result.error) == ("so far", True)


def test_text_and_output_stream_before_their_end_and_no_result_is_recorded(talk, model):
    command = "printf 'caf\\303'; sleep 0.05; printf '\\251...'; until [ -e seen ]; do sleep 0.01; done"
    model.add(Reply("Looking.") + Reply.call("bash", command=command), "I stop.")
    talk.admit()
    pieces = streamed_until(talk, "café...")
    assert "".join(piece.text for piece in pieces if piece.kind == "text") == "Looking."
    (talk.cwd / "seen").touch()
    talk.settled()
    assert not talk.of("result")
