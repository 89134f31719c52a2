"""Whole Submissions against what real providers have sent, and against the rules that they enforce."""

import json
import re
import uuid
from types import SimpleNamespace

import pytest

from jr2_trio.testing.model import Reply
from tests.needs import ROOT, need_shared

FINISH = Reply.pick("finish", summary="done")
LOOK = Reply.call("glob", pattern="*")
RECORDINGS = ROOT.parent / "shared/corpora/providers"
WIRES = {"messages": "anthropic", "completions": "bare", "responses": "openai-responses"}


@pytest.fixture
def front(model, monkeypatch):
    """`front(function)` lets `function(path, body)` answer before the script, with `(status, content)`."""
    scripted = model._server.respond

    def front(answer):
        def respond(path, headers, body):
            if not (given := answer(path, json.loads(body))):
                return scripted(path, headers, body)
            content = given[1] if isinstance(given[1], bytes) else json.dumps(given[1]).encode()
            return SimpleNamespace(status=given[0], headers={}, body=content)

        monkeypatch.setattr(model._server, "respond", respond)

    return front


def in_turn(*answers):
    left = list(answers)
    return lambda path, body: left.pop(0) if left else None


def stream(*deltas, finish="tool_calls"):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas] + [{"choices": [{"finish_reason": finish}]}]
    return 200, "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks).encode()


def refusal(message):
    return 400, {"error": {"message": message, "type": "invalid_request_error"}}


def new_model(provider):
    """A Harness remembers what it has learnt of a model."""
    return f"{provider}/{uuid.uuid4().hex}"


def recorded_total(text):
    if totals := re.findall(r'"total_tokens": ?(\d+)', text):
        return int(totals[-1])
    usage = json.loads(re.findall(r'data: (\{"type":"message_delta".*)', text)[-1])["usage"]
    return sum(count for name, count in usage.items() if name.endswith("_tokens"))


@pytest.mark.parametrize("name", sorted(f"{f.parent.name}/{f.name}" for f in RECORDINGS.glob("*/*")) or ["any"])
def test_a_recorded_reply_is_read_and_counted_or_else_told_in_the_providers_words(talk, model, front, name):
    recording = need_shared(f"corpora/providers/{name}")
    wire, status, _ = recording.name.split(".", 2)
    text = recording.read_text("utf-8")
    front(in_turn((int(status), recording.read_bytes())))
    model.add(FINISH)
    settled = talk.run(model=(chosen := new_model(WIRES[wire])))
    if '"tool_use_failed"' in text:
        assert settled.outcome == "ended"
        assert re.match(r"Not run: .*Tool (call validation|choice)", model.requests[0].results[0])
    elif status == "200":
        assert talk.of("usage")[0].usage.tokens == recorded_total(text)
        assert not [note for note in talk.of("note") if note.attempt]
        if settled.outcome == "completed":
            assert talk.of("text") or talk.of("thinking") or "client_tool_search" in name
            settled = talk.run("Go on.", model=chosen)
        assert settled.outcome == "ended"
    elif "system_role" in name:
        assert (settled.outcome, model.requests[0].system) == ("ended", "")
    else:
        error = json.loads(text)["error"]
        told = talk.of("note")[0].text if status == "429" else settled.error.message
        assert error.get("metadata", {}).get("raw", error["message"]).rstrip(".") in told


def mistral(path, body):
    roles = [message["role"] for message in body["messages"]]
    ids = [message["tool_call_id"] for message in body["messages"] if message["role"] == "tool"]
    if extra := body.keys() & {"max_completion_tokens", "stream_options"}:
        detail = [{"type": "extra_forbidden", "loc": ["body", name]} for name in extra]
        return 422, {"object": "error", "message": {"detail": detail}}
    if "tool user" in " ".join(roles):
        return 400, {"object": "error", "message": "Unexpected role 'user' after role 'tool'"}
    if odd := [each for each in ids if not re.fullmatch("[A-Za-z0-9]{9}", each)]:
        return refusal(f"Tool call id was {odd[0]} but must be a-z, A-Z, 0-9, with a length of 9.")
    return None


def deepseek(path, body):
    if any(message["role"] == "assistant" and "reasoning_content" not in message for message in body["messages"]):
        return refusal("The `reasoning_content` in the thinking mode must be passed back to the API.")
    return None


def google(path, body):
    if any("extra_content" not in each["tool_calls"][0] for each in body["messages"] if "tool_calls" in each):
        return 400, [refusal("Function call is missing a thought_signature in functionCall parts.")[1]]
    return None


def groq(path, body):
    if any("reasoning_content" in message for message in body["messages"]):
        return refusal("'messages.2' : property 'reasoning_content' is unsupported")
    return None


def openai(path, body):
    if path.endswith("/chat/completions"):
        return refusal(
            "Function tools with reasoning_effort are not supported for gpt-5.6-sol in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
        )
    return None


@pytest.mark.parametrize(
    ("rule", "provider", "refusals"),
    [
        *[(rule, rule.__name__, 0) for rule in (mistral, deepseek, google)],
        *[(rule, "bare", 1) for rule in (deepseek, google, groq, openai)],
        (mistral, "capped", 3),
    ],
)
def test_a_providers_rules_are_kept_from_the_start_or_learnt_from_one_refusal_each(
    talk, model, front, rule, provider, refusals
):
    refused = []
    front(lambda path, body: refused.append(rule(path, body)) or refused[-1])
    model.add(Reply(thinking="Hm.") + LOOK, LOOK + FINISH, FINISH)
    assert talk.run(model=(chosen := new_model(provider))).outcome == "ended"
    assert talk.run("Again.", model=chosen).outcome == "ended"
    assert sum(map(bool, refused)) == refusals


def test_deepseek_is_given_its_reasoning_back_after_a_compaction(talk, model, front):
    front(deepseek)
    long = Reply.call("bash", command="seq 9000")
    model.add(long, Reply(thinking="Hm.") + LOOK, Reply.error(400, "maximum context length"), "Summary.", FINISH)
    assert talk.run(model="deepseek/m").outcome == "ended"
    assert [each.get("reasoning_content") for each in model.requests[-1].body["messages"][2:4]] == ["Hm.", None]


def test_openrouter_is_given_its_reasoning_back_in_whole_blocks(talk, model, front):
    block = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
    sealed = {"type": "reasoning.encrypted", "index": 0, "data": "abc"}
    pieces = [block | {"text": "One ", "signature": ""}, block | {"text": "two."}, block | {"signature": "s"}, sealed]
    call = {"tool_calls": [{"id": "c", "function": {"name": "glob", "arguments": {"pattern": "*"}}}]}
    front(in_turn(stream(*({"reasoning_details": [piece]} for piece in pieces), call)))
    model.add(FINISH)
    assert talk.run(model="openrouter/anthropic/m").outcome == "ended"
    sent = model.requests[0].body["messages"][2]["reasoning_details"]
    assert sent == [block | {"text": "One two.", "signature": "s"}, sealed]
    assert talk.of("thinking")[0].text == "One two."


@pytest.mark.parametrize("change", [{"instructions": "Be long."}, {"workspace": "read"}])
def test_signed_thinking_is_left_out_once_the_instructions_or_the_tools_change(talk, model, change):
    model.add(Reply(thinking="Old.") + FINISH, Reply(thinking="New.") + LOOK, FINISH)
    talk.run()
    assert talk.run("Again.", **change).outcome == "ended"
    assert re.findall(r"signature-\d", json.dumps(model.requests[2].body)) == ["signature-2"]


def test_a_signature_that_is_refused_for_any_other_cause_is_left_out_too(talk, model, front):
    bound = refusal("Invalid `signature` in `thinking` block. The block is bound to a different conversation.")
    front(lambda path, body: "signature-1" in json.dumps(body) and bound)
    model.add(Reply(thinking="Old.") + LOOK, Reply(thinking="New.") + LOOK, FINISH)
    assert talk.run(thinking_level="high").outcome == "ended"
    assert "signature-2" in json.dumps(model.requests[2].body)
    assert "thinking" in model.requests[2].body


def test_an_id_that_a_server_gives_every_call_is_not_repeated_in_the_history(talk, model, front):
    call = {"tool_calls": [{"id": "call_0", "function": {"name": "glob", "arguments": '{"pattern": "*"}'}}]}
    front(in_turn(stream(call), stream(call)))
    model.add(FINISH)
    talk.run(model="bare/m")
    assert len({each["tool_call_id"] for each in model.requests[0].body["messages"] if each["role"] == "tool"}) == 2


def test_a_shape_that_cannot_be_read_is_a_fault_that_names_the_field(talk, front):
    front(in_turn(stream({"tool_calls": "glob"})))
    error = talk.run(model="bare/m").error
    assert (error.type, error.message) == (
        "provider_failed",
        'bare/m: the reply cannot be read: its tool_calls is "glob".',
    )


@pytest.mark.parametrize("status", [200, 401])
def test_a_key_that_an_error_quotes_is_nowhere(talk, harness, model, wire, status):
    model.add(Reply.error(status, f"Bad key {model.key}.", code="authentication_error"))
    assert "Bad key [secret:key]" in talk.run(model=wire).error.message
    for file in [harness.log, *(harness.private / "conversations").iterdir()]:
        assert model.key.encode() not in file.read_bytes()
