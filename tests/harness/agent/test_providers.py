"""Each provider wire, through a Harness and a Custodian."""

import base64
import json
import time

import pytest

from jr2_trio.testing.model import Reply
from tests.harness.agent.rig import MODELS, receipt

FINISH = Reply.pick("finish", summary="done")
PNG = base64.b64decode("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==")


def history(request):
    return request.body.get("messages") or request.body["input"]


def test_a_model_works_and_then_picks(talk, model, wire):
    model.add(Reply("Looking\u2028… 🙂", thinking="Hm.") + Reply.call("bash", command="echo héllo"), FINISH)
    assert talk.run(model=wire).outcome == "ended"
    assert model.requests[1].results == ("héllo\n",)
    assert talk.seat.calls == [("events", {"summary": "done", "type": "finish"}, "s1.2")]
    kinds = ["prompt", "usage", "thinking", "text", "call", "usage", "call", "answer", "settled"]
    assert [record.type for record in talk.records] == kinds
    assert talk.of("text")[0].text == "Looking\u2028… 🙂"


def test_tools_and_earlier_messages_are_byte_identical_from_request_to_request(talk, model, wire):
    talk.seat.answers = [receipt(allowed=["finish"])]
    model.add(
        Reply("First.", thinking="Hm.") + Reply.call("bash", command="echo 1") + Reply.call("glob", pattern="*"),
        Reply.pick("check"),
        Reply.call("bash", "{broken"),
        "I stop.",
        Reply(thinking="Again.") + FINISH,
        FINISH,
    )
    talk.run(model=wire, thinking_level="low")
    talk.seat.allowed = ["finish"]
    talk.run("Nudge.", model=wire, thinking_level="low")
    talk.run("Next Turn.", model=wire, thinking_level="low")
    assert len(model.requests) == 6
    for before, after in zip(model.requests, model.requests[1:], strict=False):
        key = "messages" if "messages" in before.body else "input"
        assert len(history(after)) > len(history(before))
        assert json.dumps(after.body | {key: history(after)[: len(history(before))]}) == json.dumps(before.body)


def test_usage_and_cost_are_recorded_for_each_request(talk, model, wire):
    model.add(Reply(input_tokens=1000, cached_tokens=10_000, output_tokens=100) + FINISH)
    talk.run(model=wire)
    usage = talk.of("usage")[0].usage
    assert (usage.input, usage.cache_read, usage.output) == (1000, 10_000, 100)
    listed = (3, 0.3, 15) if "claude" in wire else (1.25, 0.125, 10)
    assert usage.usd == pytest.approx((1000 * listed[0] + 10_000 * listed[1] + 100 * listed[2]) / 1e6)


@pytest.mark.parametrize(
    "trouble",
    [Reply(cut=True) + Reply.call("write", path="cut", content="x"), Reply.error(200), Reply.error(500)],
)
def test_a_cut_stream_or_a_server_error_is_tried_again_and_runs_nothing(talk, model, wire, trouble):
    model.add(trouble, FINISH)
    assert talk.run(model=wire).outcome == "ended"
    assert model.requests[0].body == model.requests[1].body
    assert not list(talk.cwd.iterdir())
    assert ("Trying again" in talk.of("note")[0].text, talk.of("note")[0].attempt) == (True, 1)


def test_a_cut_request_still_counts_as_spent(talk, model, wire):
    model.add(Reply("Half of this is sent.", cut=True), FINISH)
    talk.run(model=wire)
    assert talk.of("usage")[0].usage.input > 100


def test_retry_after_is_waited_for(talk, model):
    asked = []
    model.add(
        lambda _: asked.append(time.monotonic()) or Reply.error(429, retry_after=1.2),
        lambda _: asked.append(time.monotonic()) or FINISH,
    )
    assert talk.run().outcome == "ended"
    assert asked[1] - asked[0] >= 1.2


def test_a_fallback_takes_over_the_same_conversation_and_keeps_it(talk, model):
    broke = Reply.error(400, "Your credit balance is too low")
    model.add(
        Reply(thinking="Hm.") + Reply.call("bash", command="echo 1"), broke, Reply.call("glob", pattern="*"), FINISH
    )
    assert talk.run(fallback=["openai-responses/gpt-5"]).outcome == "ended"
    assert [request.model for request in model.requests] == ["claude-sonnet-4-5"] * 2 + ["gpt-5"] * 2
    assert (model.requests[2].prompts, model.requests[2].results) == (("Do it.",), ("1\n",))
    assert [used.model for used in talk.of("usage")] == [MODELS[0], MODELS[2], MODELS[2]]
    assert talk.of("note")[0].text.endswith("too low. Going on with openai-responses/gpt-5.")
    assert talk.admit(fallback=["nowhere/m"]).status_code == 400


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        (Reply.error(429, retry_after=3600), "provider_limit", "a wait of 3600 s"),
        (Reply.error(429, "Quota exceeded", code="insufficient_quota"), "provider_limit", "credit"),
        (Reply.error(404, "no such model"), "provider_failed", "Check the model's id"),
        (Reply.error(400, "that is odd"), "provider_failed", "HTTP 400: that is odd"),
        (Reply.error(400, "prompt is too long"), "submission_failed", "does not fit the context window"),
        (Reply(stop="refusal") + FINISH, "submission_failed", "refused to answer"),
    ],
)
def test_what_another_try_cannot_cure_fails_at_once_and_says_why(talk, model, wire, reply, kind, words):
    model.add(reply)
    error = talk.run(model=wire).error
    assert (error.type, len(model.requests), talk.seat.calls) == (kind, 1, [])
    assert words in error.message
    assert wire in error.message


def test_a_rejected_or_missing_key_says_which(talk):
    assert "invalid API key. Check the provider's key" in talk.run(model="badkey/m").error.message
    missing = talk.run(model="nokey/m").error.message
    assert missing == "nokey/m: NOKEY_KEY is not set. Add it to .env, and start the Orchestrator again."


@pytest.mark.parametrize("raw", ['{"command": ', "[1]", '{"command": NaN}', '{"command": "\\ud800"}', "[" * 5000])
def test_arguments_that_are_not_a_json_object_go_back_to_the_model(talk, model, wire, raw):
    model.add(Reply.call("bash", raw), FINISH)
    assert talk.run(model=wire).outcome == "ended"
    assert "must be one JSON object" in model.requests[1].results[0]


def test_a_made_up_tool_name_is_not_sent_back_in_a_form_that_providers_refuse(talk, model):
    model.add(Reply.call("multi_tool_use.parallel"), FINISH)
    talk.run(model="openai/gpt-5")
    assert "multi_tool_use.parallel" not in json.dumps(model.requests[1].body)
    assert model.requests[1].results[0].startswith("There is no tool")


def test_a_call_that_the_output_limit_cut_does_not_run(talk, model, wire):
    model.add(Reply(stop="length") + Reply.call("bash", command="echo whole") + Reply.pick("finish"), "Oh.")
    talk.run(model=wire)
    assert model.requests[1].results[0] == "whole\n"
    assert "length limit" in model.requests[1].results[1]
    assert not talk.seat.calls


@pytest.mark.parametrize("empty", [Reply(), Reply(" \n"), Reply(thinking="Only this."), Reply("\ud83d")])
def test_an_empty_or_ill_formed_reply_leaves_a_conversation_that_can_go_on(talk, model, wire, empty):
    model.add(empty, FINISH)
    assert talk.run(model=wire).outcome == "completed"
    assert talk.run("Again.", model=wire).outcome == "ended"


def test_signed_reasoning_goes_back_only_to_the_model_that_wrote_it(talk, model):
    model.add(*[Reply("Now.", thinking="Hm.") + FINISH] * 5)
    for name in ["anthropic/claude-sonnet-4-5"] * 2 + ["openai-responses/gpt-5"] * 2 + ["openai/gpt-5"]:
        assert talk.run(model=name, thinking_level="high").outcome == "ended"
    sent = [json.dumps(request.body) for request in model.requests]
    assert ["signature-1" in body for body in sent] == [False, True, False, False, False]
    assert ["sealed-3" in body for body in sent] == [False, False, False, True, False]


ADAPTIVE = {"type": "adaptive", "display": "summarized"}
BUDGET = {"type": "enabled", "budget_tokens": 8192}


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("anthropic/claude-sonnet-4-5", "thinking", BUDGET),
        ("anthropic/claude-haiku-4-5-20251001", "thinking", BUDGET),
        ("anthropic/claude-sonnet-4-20250514", "thinking", BUDGET),
        ("anthropic/claude-opus-4-7", "thinking", ADAPTIVE),
        ("anthropic/claude-sonnet-5", "output_config", {"effort": "medium"}),
        ("openai/gpt-5", "reasoning_effort", "medium"),
        ("openai-responses/gpt-5", "reasoning", {"effort": "medium", "summary": "auto"}),
    ],
)
def test_a_thinking_level_is_put_in_the_models_own_terms(talk, model, name, key, value):
    model.add(FINISH)
    talk.run(model=name, thinking_level="medium")
    assert model.requests[0].body[key] == value


def test_a_level_that_the_model_lacks_is_noted_and_lowered(talk, model):
    lacks = Reply.error(400, "Unsupported value for reasoning_effort")
    model.add(lacks, lacks, Reply.call("glob", pattern="*"), FINISH)
    assert talk.run(model="openai/gpt-4o", thinking_level="xhigh").outcome == "ended"
    assert [request.body.get("reasoning_effort") for request in model.requests] == [
        "xhigh",
        "high",
        None,
        None,
    ]
    assert "refused thinking level xhigh" in talk.of("note")[0].text


def test_anthropic_is_asked_to_cache_the_system_prompt_and_the_conversation(talk, model):
    model.add(FINISH)
    talk.run()
    body = model.requests[0].body
    assert body["cache_control"] == body["system"][-1]["cache_control"] == {"type": "ephemeral"}


def test_an_image_that_was_read_reaches_the_model(talk, model, wire):
    (talk.cwd / "dot").write_bytes(PNG)
    model.add(Reply.call("read", path="dot") + Reply.call("glob", pattern="*"), FINISH)
    assert talk.run(model=wire).outcome == "ended"
    assert base64.b64encode(PNG).decode() in json.dumps(model.requests[1].body)


def test_an_image_that_the_model_refuses_does_not_spoil_the_conversation(talk, model):
    (talk.cwd / "dot").write_bytes(PNG)
    model.add(Reply.call("read", path="dot"), Reply.error(400, "Could not process image"), FINISH)
    assert talk.run().outcome == "ended"
    assert model.requests[2].results == ("The image dot is attached. [It cannot be shown to you.]",)
    assert base64.b64encode(PNG).decode() not in json.dumps(model.requests[2].body)


FILES = [
    {"media_type": "application/pdf", "data": "JVBERi0=", "name": "bill"},
    {"media_type": "image/png", "data": "iVBORw0K", "name": "scan.png"},
]
PDF_URL, PNG_URL = "data:application/pdf;base64,JVBERi0=", "data:image/png;base64,iVBORw0K"
ON_THE_WIRE = {
    MODELS[0]: [
        {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0="}},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0K"}},
    ],
    MODELS[1]: [
        {"type": "file", "file": {"filename": "bill.pdf", "file_data": PDF_URL}},
        {"type": "image_url", "image_url": {"url": PNG_URL}},
    ],
    MODELS[2]: [
        {"type": "input_file", "filename": "bill.pdf", "file_data": PDF_URL},
        {"type": "input_image", "image_url": PNG_URL, "detail": "auto"},
    ],
}


def test_a_prompts_pdf_and_image_go_in_each_wires_own_form(talk, model, wire):
    model.add(FINISH)
    assert talk.run(model=wire, fields={"attachments": FILES}).outcome == "ended"
    assert history(model.requests[0])[-1]["content"][:2] == ON_THE_WIRE[wire]


@pytest.mark.parametrize("status", [400, 500])
def test_a_prompt_is_never_answered_without_its_attachment_but_the_next_prompt_can_be(talk, model, status):
    model.add(*[Reply.error(status, "The PDF specified was not valid.")] * 2, FINISH)
    assert "PDF specified was not valid" in talk.run(fields={"attachments": FILES}).error.message
    assert talk.run("Skip it.").outcome == "ended"
    assert ["JVBERi0=" in json.dumps(request.body) for request in model.requests] == [True, True, False]


def test_a_prompts_attachments_outlive_a_compaction(talk, model):
    model.add(Reply(input_tokens=9000) + Reply.call("bash", command="seq 9000"), "Summary.", FINISH)
    assert talk.run(model="small/m", fields={"attachments": FILES}).outcome == "ended"
    assert json.dumps(model.requests[-1].body).count(PDF_URL) == 1


def test_a_tools_pdf_and_image_go_in_each_wires_own_form(talk, model, wire):
    talk.seat.answers = [{"ok": True, "text": "Here.", "attachments": FILES}]
    model.add(Reply.call("fetch"), FINISH)
    assert talk.run(model=wire, tools=[{"name": "fetch", "input": {"type": "object"}}]).outcome == "ended"
    assert model.requests[1].results == ("Here.",)
    assert json.dumps(ON_THE_WIRE[wire])[1:-1] in json.dumps(history(model.requests[1])[-1])
