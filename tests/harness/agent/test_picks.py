"""The Menu, the Briefing, receipts, Runaways and the allowance."""

import threading

import pytest
import trio

from jr2_trio.testing.model import Reply
from tests.harness.agent.rig import CHECK, FINISH, receipt

DONE = Reply.pick("finish", summary="done")
CHECKS = Reply.pick("check")


def told(model, index=-1):
    return model.requests[index].body["messages"][-1]["content"][0]["text"]


@pytest.mark.parametrize(
    ("access", "tools"),
    [("write", "read write edit bash grep glob"), ("read", "read bash grep glob"), ("none", "")],
)
def test_access_decides_the_working_tools_and_the_whole_menu_follows(talk, model, access, tools):
    talk.seat.allowed = ["finish"]
    model.add(DONE)
    talk.run(workspace=access)
    request = model.requests[0]
    assert request.tools == (*tools.split(), "mcp__jr2__finish", "mcp__jr2__check")
    assert request.system.startswith("Be brief.\n\n<jr2-briefing>")
    assert ("2 CPUs and 2048 MiB" in request.system) == (access != "none")


def test_the_prompt_is_untouched_and_the_allowed_picks_come_last(talk, model):
    talk.seat.menu = [FINISH | {"briefing": "How to finish."}, CHECK | {"briefing": "How to check."}]
    talk.seat.allowed = ["finish"]
    notices = [
        {"kind": "conversation-new", "reason": "a fault"},
        {"kind": "pick-answer", "pick": "check", "cut": True, "answer": {"kind": "answer", "value": "green"}},
    ]
    model.add(DONE)
    talk.run("  Fix </jr2> it.\r\n", fields={"notices": notices})
    text = told(model)
    assert text.startswith(f"  Fix </jr2> it.\r\n\n\n<jr2-turn>\nWorking directory: {talk.cwd}\n")
    assert text.endswith("green\nHow to finish.\nAllowed now: `mcp__jr2__finish`\n</jr2-turn>")
    assert "gone (a fault)" in text


def test_a_turn_that_is_already_over_asks_no_model_and_leaves_no_history(talk, model):
    talk.seat.open = False
    assert talk.run("Stale.").outcome == "aborted"
    talk.seat.open = True
    model.add(DONE)
    talk.run("Fresh.")
    assert [request.prompts for request in model.requests] == [("Fresh.",)]


def test_a_turn_whose_surface_closes_with_no_abort_asks_the_model_no_more(talk, model):
    def close_and_work(request):
        talk.seat.open = False
        return Reply.call("glob", pattern="*")

    model.add(close_and_work)
    assert talk.run().outcome == "aborted"
    assert len(model.requests) == 1


ANSWERED = {"answered": True}
EVENT = {"kind": "event", "event": "reject", "payload": {"notes": "naïve"}}
OUTPUT = {"kind": "output", "actor": "tests", "output": {"code": 1}}


@pytest.mark.parametrize(
    ("answers", "words"),
    [
        (
            [(409, {"error": "x", "refused": "outstanding", "allowed": []})],
            "takes no pick now.\nAllowed now: no",
        ),
        (
            [(400, {"error": "n: too small", "allowed": ["check"]})],
            "n: too small\nAllowed now: `mcp__jr2__check`",
        ),
        ([receipt(moved=False, allowed=["finish"])], "not allowed now. Choose another"),
        ([receipt(moved=False)], "did not accept these arguments"),
        ([receipt()], "took your pick.\nYour Turn goes on."),
        ([receipt(**ANSWERED, answer=EVENT)], 'is reject: {"notes": "naïve"}'),
        ([receipt(**ANSWERED, straightBack=True)], "came straight back"),
        ([receipt(**ANSWERED)], "got no reply"),
        (
            [receipt(outstanding=True), (503, {"error": "again"}), receipt(**ANSWERED, answer=OUTPUT)],
            'ran tests, which gave: {"code": 1}',
        ),
    ],
)
def test_each_kind_of_receipt_reaches_the_model_as_prose(talk, model, answers, words):
    talk.seat.answers = list(answers)
    model.add(CHECKS, "I stop.")
    assert talk.run().outcome == "completed"
    assert words in model.requests[1].results[0]
    assert talk.of("answer")[0].text == model.requests[1].results[0]


def test_a_pick_is_sent_again_under_the_same_key_while_the_orchestrator_is_away(talk, model):
    talk.seat.answers = [(503, {"error": "stopping"}), (502, {"error": "lost"})]
    model.add(Reply.pick("finish", type="check"))
    assert talk.run().outcome == "ended"
    assert talk.seat.calls == [("events", {"type": "finish"}, "s1.1")] * 3


def test_calls_run_in_order_and_none_after_a_pick_that_ends_the_turn(talk, model):
    seen = []

    async def look():
        seen.extend(path.name for path in talk.cwd.iterdir())
        return receipt(turnComplete=True)

    talk.seat.answers = [look]
    model.add(Reply.call("bash", command="sleep 0.1; touch before") + DONE + Reply.call("bash", command="touch after"))
    assert talk.run().outcome == "ended"
    assert seen == [path.name for path in talk.cwd.iterdir()] == ["before"]
    assert (len(model.requests), talk.seat.surface_reads) == (1, 1)


def test_only_the_first_valid_pick_of_an_answer_runs(talk, model):
    talk.seat.answers = [(400, {"error": "bad"}), receipt()]
    model.add(DONE + CHECKS + DONE + Reply.call("bash", command="echo still"), "I stop.")
    talk.run()
    assert [body["type"] for _, body, _ in talk.seat.calls] == ["finish", "check"]
    assert model.requests[1].results[2].startswith("Not run")
    assert model.requests[1].results[3] == "still\n"


def test_a_change_in_the_allowed_picks_is_told_once(talk, model):
    def narrow(request):
        talk.seat.allowed = ["check"]
        return Reply.call("glob", pattern="a")

    model.add(narrow, Reply.call("glob", pattern="b"), "I stop.")
    talk.run()
    assert told(model, 1) == "<jr2-turn>\nAllowed now: `mcp__jr2__check`\n</jr2-turn>"
    assert str(model.requests[2].body).count("Allowed now:") == 2


def test_an_abort_that_overtakes_the_receipt_of_the_last_pick_does_not_lose_it(talk, model):
    aborting = threading.Thread(target=talk.abort)

    async def abort_first():
        aborting.start()
        await trio.sleep(0.2)
        return receipt(turnComplete=True)

    talk.seat.answers = [abort_first]
    model.add(DONE)
    assert talk.run().outcome == "ended"
    aborting.join()
    assert "Your Turn is over" in talk.of("answer")[0].text


def test_a_users_tool_runs_in_the_orchestrator(talk, model):
    tool = {"name": "fetch_ticket", "description": "Reads one.", "input": {"type": "object"}}
    talk.seat.answers = [
        (503, {"error": "running"}),
        {"ok": True, "text": "x" * 100_000},
        (400, {"error": "id?"}),
    ]
    model.add(Reply.call("fetch_ticket", id=7) + Reply.call("fetch_ticket") + Reply.call("nope"), "I stop.")
    talk.run(tools=[tool], workspace="none")
    assert talk.seat.calls[:2] == [("tools/fetch_ticket", {"id": 7}, "s1.1")] * 2
    long, refused, unknown = model.requests[1].results
    assert "[... 34464 characters cut ...]" in long
    assert refused == "id?"
    assert unknown.startswith("There is no tool nope. The tools are: fetch_ticket, ")


def test_an_object_written_as_a_string_is_read_unless_the_field_takes_a_string(talk, model):
    fields = {"order": {"type": "object"}, "lines": {"type": "array"}, "note": {"type": "string"}}
    tool = {"name": "file", "description": "Files one.", "input": {"type": "object", "properties": fields}}
    talk.seat.answers = [{"ok": True, "text": "filed"}]
    model.add(Reply.call("file", order='{"id": 7}', lines="[1,", note="{}"), "I stop.")
    talk.run(tools=[tool], workspace="none")
    assert talk.seat.calls[0][1] == {"order": {"id": 7}, "lines": "[1,", "note": "{}"}


@pytest.mark.parametrize("lap", ["a", "ab", "aab", "abcd"])
def test_the_call_that_would_end_a_fourth_lap_is_a_runaway_and_does_not_run(talk, model, lap):
    model.add(*[Reply.call("bash", command=f"printf {letter} >> ran") for letter in lap * 4], DONE)
    assert talk.run().error.type == "runaway"
    assert (talk.cwd / "ran").read_text() == (lap * 4)[:-1]
    assert talk.run("Go on.").outcome == "ended"


def test_invalid_calls_count_and_the_order_of_keys_does_not(talk, model):
    model.add(*[Reply.call("nope", a=1, b=2) + Reply.call("nope", b=2, a=1)] * 2)
    assert "the same call 4 times in a row (nope)" in talk.run().error.message


@pytest.mark.parametrize(("extra", "outcome"), [({}, "completed"), ({"straightBack": True}, "failed")])
def test_only_an_answer_from_real_work_starts_the_count_again(talk, model, extra, outcome):
    talk.seat.answers = [receipt(answered=True, **extra)] * 5
    model.add(*[CHECKS] * 5, "I stop.")
    assert talk.run().outcome == outcome


def test_a_call_past_the_step_limit_is_a_runaway(talk, model):
    model.add(*[Reply.call("bash", command=f"printf {n} >> ran") for n in range(3)])
    assert "over 2 tool calls" in talk.run(max_steps=2).error.message
    assert (talk.cwd / "ran").read_text() == "01"


@pytest.mark.parametrize("allowance", [{"tokens": 200}, {"usd": 0.21}])
def test_no_request_is_made_once_the_allowance_is_spent(talk, model, allowance):
    model.add(*[Reply(input_tokens=90, output_tokens=10) + Reply.call("nope", n=n) for n in range(3)])
    assert talk.run(model="small/m", fields={"allowance": allowance}).error.type == "allowance_spent"
    assert [record.usage.usd for record in talk.of("usage")] == [pytest.approx(0.11)] * 2


def test_a_cost_limit_on_a_model_with_no_price_asks_nothing(talk, model):
    assert "no price is known" in talk.run(model="bare/m", fields={"allowance": {"usd": 1}}).error.message
    assert not model.requests


def test_the_log_shows_the_conversation_but_no_working_tool_result(talk, model):
    model.add(Reply("two\nlines \x1b[2J") + Reply.call("bash", command="echo $((1000 + 337))"), DONE)
    talk.run()
    prefix = f"[coder] [{talk.iid}] "
    lines = [line.removeprefix(prefix) for line in talk.harness.log.read_text().splitlines() if prefix in line]
    assert lines[:4] == [
        "[prompt] Do it.",
        "[text] two",
        "[text] lines \\x1b[2J",
        '[bash] {"command": "echo $((1000 + 337))"}',
    ]
    assert model.requests[1].results == ("1337\n",)
    assert lines[4:6] == ['[finish] {"summary": "done"}', "[finish answer] The workflow took your pick."]
