"""A Turn from end to end: a model on its real wire, the Harness, the Custodian and the run."""

import json
import os
import signal
import socket
import struct

import pytest

from jr2_harness.serving import short_path
from jr2_trio.testing.model import Hold, Reply

from .orchestrators import PATIENCE, eventually

FINISH = Reply.pick("finish")


class Play:
    """A run, and the model's requests since it began."""

    def __init__(self, jr2, model, workflow, input):
        self.jr2, self.model, self._first = jr2, model, len(model.requests)
        self.id = jr2.start_run(workflow, input)

    @property
    def requests(self):
        return self.model.requests[self._first :]

    def gate(self, accepting):
        def found(run):
            return [gate for gate in run["gates"] if f'"{accepting}"' in json.dumps(gate["accepts"])]

        return found(self.jr2.wait(self.id, found))[0]

    def paused(self):
        return self.gate("again")["meta"]

    def send(self, event, **payload):
        assert self.jr2.send(self.id, self.gate(event)["gate"], event, **payload).status_code == 200

    def reached(self, hold):
        assert hold.reached.wait(PATIENCE), self.jr2.status(self.id)

    def usage(self):
        return self.jr2.status(self.id).get("usage", {"requests": 0})

    def retries(self):
        """The reason of each `retry` frame. This ends the run, so that its feed ends."""
        with self.jr2.feed(f"/runs/{self.id}/events", last_event_id="0") as frames:
            self.jr2.cancel(self.id)
            return [frame.json()["reason"] for frame in frames if frame.event == "retry"]


@pytest.fixture
def play(jr2, model):
    plays = []

    def start(*lines, workflow="seat", **input):
        model.add(*lines)
        plays.append(Play(jr2, model, workflow, input))
        return plays[-1]

    yield start
    for each in plays:
        jr2.cancel(each.id)
    model.clear()


def spending(usd=0.0, tokens=0, **arguments):
    """A call that moves nothing. The model's input costs a dollar for a million tokens."""
    return Reply(input_tokens=tokens or round(usd * 1e6), output_tokens=0) + Reply.call("ponder", **arguments)


def pid_at(jr2, socket_name):
    """One of this `jr2 serve`'s own programs, which is whoever listens on its socket."""
    with socket.socket(socket.AF_UNIX) as probe, short_path(jr2.root / ".jr2/instance/run" / socket_name) as name:
        probe.connect(name)
        pid, _, _ = struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid


def kill_the_harness(jr2):
    os.kill(pid_at(jr2, "harness.sock"), signal.SIGKILL)


# Picks


def test_each_kind_of_pick_gets_its_own_answer(play):
    answers = [
        (Reply.pick("note", text="x" * 21), "at most 20 characters"),
        (Reply.pick("note", text="x", sender="me"), "jr2 sets `sender` itself"),
        (Reply.pick("opine", opinion="x"), "There is no tool"),
        (Reply.pick("sign", name=7), "not allowed now"),
        (Reply.pick("note", text=" "), "did not accept these arguments"),
        (Reply.pick("note", text="kept"), "took your pick.\nYour Turn goes on."),
        (Reply.pick("count"), "The answer to your pick: 1\n"),
        (Reply.pick("focus"), "Your Turn goes on.\nAllowed now: `mcp__jr2__finish`, `mcp__jr2__relax`"),
        (Reply.pick("note", text="lost"), "not allowed now"),
        (Reply.pick("relax"), "`mcp__jr2__note`"),
        (Reply.pick("measure"), '"value": 42'),
        (Reply.pick("recall"), 'ran memory, which gave: {"year": 1987}'),
        (Reply.pick("bounce"), "came straight back"),
        (Reply.pick("crash"), "Your Turn goes on."),
    ]
    run = play(*(line for line, _ in answers), FINISH)
    assert run.paused() == {"fault": "", "notes": ["kept"]}
    for result, (_, words) in zip(run.requests[-1].results, answers, strict=True):
        assert words in result
    assert len({json.dumps(request.body["tools"]) for request in run.requests}) == 1
    assert "a private reason" not in json.dumps(run.requests[-1].body)
    assert "mcp__jr2__sign" in run.requests[0].tools
    assert "sign" not in run.requests[0].allowed


def test_a_pick_waits_for_a_person_and_for_another_agent(play):
    run = play(Reply.pick("ask"), Reply.pick("consult"), Reply.pick("opine", opinion="Wait."), FINISH)
    run.send("tell", text="Ask the expert.")
    assert run.paused()["fault"] == ""
    assert run.requests[2].tools == ("mcp__jr2__opine",)
    told, opined = run.requests[3].results
    assert told.startswith('The reply to your pick is tell: {"text": "Ask the expert."}')
    assert opined.startswith('The reply to your pick is opine: {"opinion": "Wait."}')


def test_an_answer_that_ended_the_turn_is_told_to_the_next_one(play):
    run = play(Reply.pick("ask"), FINISH)
    run.send("dismiss")
    run.send("again")
    run.paused()
    assert run.requests[1].prompts == ("Work.", "Again.")
    assert "You picked ask in your last Turn" in json.dumps(run.requests[1].body["messages"][-1])


def test_work_that_an_outside_event_stopped_is_told_as_stopped(play):
    run = play(Reply.pick("ask"), FINISH)
    run.gate("tell")
    run.send("interrupt")
    run.send("again")
    run.paused()
    assert "was stopped before it finished" in json.dumps(run.requests[1].body["messages"][-1])


def test_a_continued_turn_keeps_the_conversation_and_a_fresh_one_does_not(play, jr2):
    run = play(FINISH, FINISH, Reply.pick("sign", name="me"))
    run.send("again")
    run.send("wrap")
    assert jr2.wait_ended(run.id)["status"] == "done"
    assert [request.prompts for request in run.requests] == [("Work.",), ("Work.", "Again."), ("Sign it.",)]
    first, second, _ = (request.body for request in run.requests)
    assert second | {"messages": second["messages"][:1]} == first
    assert run.usage()["requests"] == 3


# Recovery


def test_a_model_that_stops_is_nudged_and_then_faults(play):
    run = play("Done.", "Really.", Reply())
    assert run.paused()["fault"].startswith("no pick: worker stopped 3 times")
    assert "without a pick" in run.requests[2].prompt
    assert run.retries() == ["no-signal nudge"] * 2


def test_a_model_with_no_pick_allowed_is_woken_once_there_is_one(play, jr2):
    run = play(Reply.pick("lock"), "I wait.", FINISH)
    eventually(lambda: "a pick to be allowed" in jr2.cli("status", run.id, "--tree").stdout)
    assert run.requests[1].allowed == ()
    run.send("unlock")
    assert run.paused()["fault"] == ""
    assert run.retries() == ["picks allowed again"]


def test_the_number_of_nudges_is_the_agents_own(play):
    run = play("Done.", workflow="limited", who="quiet")
    assert run.paused()["fault"].startswith("no pick")
    assert len(run.requests) == 1


def test_a_runaway_is_rerolled_once_on_a_new_conversation(play, jr2):
    circle = [Reply.call("a") + Reply.call("b")] * 4
    with jr2.feed("/workflows/limited/events") as observed:
        run = play(*circle, *circle, workflow="limited", who="plain")
        assert run.paused()["fault"] == (
            "runaway: the model made the same 2 calls 4 times in a row (a, b), with the same results"
        )
        assert next(frame.json() for frame in observed if frame.event == "retry")["runId"] == run.id
    assert run.requests[4].body == run.requests[0].body
    assert run.retries() == ["runaway reroll"]


def test_after_a_fault_a_continued_turn_starts_a_new_conversation_and_is_told_why(play):
    run = play(*[Reply.call("a")] * 4, FINISH)
    assert run.paused()["fault"].startswith("runaway")
    run.send("again")
    assert run.paused()["fault"] == ""
    assert run.requests[4].prompts == ("Again.",)
    assert "Your earlier conversation is gone (runaway" in json.dumps(run.requests[4].body)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (Reply.error(429, retry_after=3600), "provider limit: anthropic/claude-haiku-4-5: HTTP 429"),
        (Reply.error(401, "invalid x-api-key"), "invalid x-api-key. Check the provider's key."),
        (Reply.error(400, "prompt is too long"), "does not fit the context window"),
        (Reply(stop="refusal"), "refused to answer"),
    ],
)
def test_a_provider_that_says_no_gives_one_fault_with_its_reason(play, line, reason):
    run = play(line)
    assert reason in run.paused()["fault"]
    assert len(run.requests) == 1


@pytest.mark.parametrize("line", [Reply.error(429, retry_after=3600), Reply.error(401), Reply.error(400)])
def test_no_fault_of_a_provider_costs_the_conversation(play, line):
    run = play(Reply.pick("note", text="a"), line, FINISH)
    assert "HTTP 4" in run.paused()["fault"]
    run.send("again")
    assert run.paused()["fault"] == ""
    assert run.requests[2].prompts == (run.requests[0].prompt, "Again.")


TOO_LONG = Reply.error(400, "prompt is too long")


@pytest.mark.parametrize("lines", [[Reply(stop="refusal")], [TOO_LONG, "The note was a.", TOO_LONG]])
def test_a_prompt_that_a_model_cannot_take_is_withdrawn_and_the_conversation_goes_on(play, lines):
    run = play(Reply.pick("note", text="The note was a."), FINISH, *lines, FINISH)
    assert run.paused()["fault"] == ""
    run.send("again")
    assert "refused" in run.paused()["fault"] or "does not fit" in run.paused()["fault"]
    run.send("again")
    assert run.paused()["fault"] == ""
    sent = json.dumps(run.requests[-1].body["messages"])
    assert [sent.count(text) for text in ("The note was a.", "[Left out, since", "Again.")] == [1, 1, 1]


def test_a_conversation_that_is_still_refused_without_its_last_results_is_begun_anew(play):
    run = play(Reply.pick("note", text="a"), Reply(stop="refusal"), Reply(stop="refusal"), FINISH)
    for _ in range(2):
        assert "refused to answer" in run.paused()["fault"]
        run.send("again")
    assert run.paused()["fault"] == ""
    assert "the model refused it" in json.dumps(run.requests[2].body["messages"])
    assert run.requests[3].prompts == ("Again.",)


def test_a_cut_stream_and_bad_arguments_cost_only_another_request(play):
    run = play(Reply(cut=True) + Reply.pick("note", text="cut"), Reply.call("mcp__jr2__note", '{"text'), FINISH)
    assert run.paused() == {"fault": "", "notes": []}


@pytest.mark.parametrize(("name", "words"), [("nowhere/m", "no provider 'nowhere'"), ("m", "<provider>/<id>")])
def test_a_model_that_cannot_be_used_is_a_fault(play, name, words):
    assert words in play(model=name).paused()["fault"]


def test_the_cost_of_a_model_with_no_known_price_is_shown_as_unknown(play, jr2):
    run = play(FINISH, model="anthropic/unlisted")
    run.paused()
    assert (run.usage()["unpriced"], run.usage()["cost"]) == (1, 0)
    shown = jr2.cli("status", run.id)
    assert "cost unknown" in shown.stdout + shown.stderr


def test_cancelling_keeps_what_was_said_and_spent(play, jr2):
    run = play(Reply("Let me think.") + Reply.pick("note", text="a"), hold := Hold(FINISH))
    run.reached(hold)
    jr2.cancel(run.id)
    assert "Let me think." in jr2.cli("logs", run.id, "--conversation").stdout
    assert run.usage()["requests"] == 1


# Limits


@pytest.mark.parametrize(
    ("who", "each", "reason"),
    [
        ("terse", {"tokens": 100}, "token limit: the Turn used 300 tokens"),
        ("cheap", {"usd": 0.01}, "cost limit: the Turn cost $0.0300"),
        ("plain", {"usd": 0.04}, "budget: the run has cost $0.1200"),
    ],
)
def test_a_limit_stops_the_model_before_its_next_request(play, who, each, reason):
    run = play(*(spending(**each, n=n) for n in range(5)), workflow="limited", who=who)
    assert run.paused()["fault"].startswith(reason)
    assert len(run.requests) == 3


def test_the_turn_after_a_limit_goes_on_in_the_same_conversation(play):
    run = play(Reply("A costly finding.") + spending(0.03, n=1), FINISH, workflow="limited", who="cheap")
    assert run.paused()["fault"].startswith("cost limit")
    run.send("again")
    eventually(lambda: len(run.requests) == 2)
    assert "A costly finding." in str(run.requests[1].body)


def test_a_turn_that_takes_too_long_is_a_fault(play):
    assert play(Hold(FINISH), workflow="limited", who="hasty").paused()["fault"].startswith("time limit")


def test_the_step_of_a_pick_sees_the_usage_that_led_to_it(play):
    run = play(Reply(input_tokens=70, output_tokens=7) + FINISH, workflow="limited", who="plain")
    assert run.paused() == {"fault": "", "tokens": 77}
    assert run.usage()["cost"] == pytest.approx(105e-6)


def test_turns_that_run_at_once_share_the_budget(play):
    first, second, third = Hold(spending(0.06, n=1)), Hold(spending(0.06, n=2)), Hold(spending(0.01, n=3))
    run = play(first, second, third, Hold(FINISH), Hold(FINISH), workflow="limited", who="pair")
    run.reached(second)
    first.release()
    run.reached(third)
    second.release()
    eventually(lambda: run.usage()["requests"] == 2)
    third.release()
    assert run.paused()["fault"].startswith("budget: the run has cost $0.1")


def test_a_cost_limit_needs_a_price(play):
    run = play(workflow="limited", who="plain", model="anthropic/home-made")
    assert "price of anthropic/home-made is not known" in run.paused()["fault"]


@pytest.mark.kills
@pytest.mark.lengthy
def test_spend_survives_a_restart(play, jr2):
    run = play(spending(0.06, n=1), hold := Hold(spending(0.06, n=2)), workflow="limited", who="plain")
    run.reached(hold)
    jr2.kill()
    hold.release()
    jr2.start()
    assert run.paused()["fault"].startswith("budget: the run has cost $0.1200")
    jr2.restart()
    run.send("again")
    assert run.paused()["fault"].startswith("budget")
    assert len(run.requests) == run.usage()["requests"] == 2


# The user's own tools


def test_an_effect_is_a_tool(play):
    calls = [Reply.call("fetch_ticket", number=number) for number in (7, 7, -1, "seven")]
    run = play(*calls, FINISH, workflow="limited", who="plain")
    assert run.paused()["fault"] == ""
    assert run.requests[0].body["tools"][0]["description"] == "Read a ticket."
    one, other, raised, misfit = run.requests[-1].results
    assert json.loads(one)["id"] == 7
    assert json.loads(one)["effect"] != json.loads(other)["effect"]
    assert "there is no such ticket" in raised
    assert "valid integer" in misfit


# Kills


@pytest.mark.kills
def test_a_pick_made_while_the_orchestrator_is_dead_is_taken_once_and_a_hold_outlives_it(play, jr2):
    run = play(hold := Hold(Reply.pick("note", text="once")), Reply.pick("ask"), FINISH)
    run.reached(hold)
    jr2.kill()
    hold.release()
    jr2.start()
    run.gate("tell")
    jr2.restart()
    run.send("tell", text="Still here.")
    assert run.paused() == {"fault": "", "notes": ["once"]}
    assert [request.prompts for request in run.requests] == [("Work.",)] * 3
    assert "Still here." in run.requests[2].results[1]
    assert run.usage()["requests"] == 3


@pytest.mark.local
def test_a_harness_that_dies_loses_the_turn_but_not_the_conversation(play, jr2):
    run = play(Reply.pick("note", text="kept"), hold := Hold(FINISH), FINISH)
    run.reached(hold)
    kill_the_harness(jr2)
    assert run.paused() == {"fault": "Turn lost (Harness restarted: SIGKILL, exit 137)", "notes": ["kept"]}
    run.send("again")
    assert run.paused()["fault"] == ""
    assert run.requests[2].prompts == ("Work.", "Again.")


@pytest.mark.local
def test_a_harness_that_dies_before_it_has_used_the_prompt_is_given_it_again(play, jr2):
    run = play(FINISH, FINISH)
    run.paused()
    harness = pid_at(jr2, "harness.sock")
    os.kill(harness, signal.SIGSTOP)  # so that it cannot read the prompt
    try:
        run.send("again")
        assert jr2.status(run.id)["value"] != "paused"
    finally:
        os.kill(harness, signal.SIGKILL)
    assert run.paused()["fault"] == ""
    assert [request.prompts for request in run.requests] == [("Work.",), ("Work.", "Again.")]


@pytest.mark.local
def test_a_continued_conversation_that_the_harness_no_longer_has_is_begun_anew(play, jr2):
    run = play(FINISH, FINISH)
    run.paused()
    for file in jr2.root.glob(".jr2/**/conversations/*.jsonl"):
        file.unlink()
    run.send("again")
    assert run.paused()["fault"] == ""
    assert run.requests[1].prompts == ("Again.",)
    assert "Your earlier conversation is gone" in json.dumps(run.requests[1].body)


@pytest.mark.local
def test_a_harness_that_dies_while_a_pick_is_outstanding_loses_nothing(play, jr2):
    run = play(Reply.pick("ask"), FINISH)
    run.gate("tell")
    kill_the_harness(jr2)
    run.send("tell", text="Go on.")
    assert run.paused()["fault"] == ""
    last = run.requests[1].body["messages"][-1]["content"][0]["text"]
    assert "You picked ask before a restart" in last
    assert 'tell: {"text": "Go on."}' in last
    assert run.retries() == ["the Harness restarted"]
