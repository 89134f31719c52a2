"""The stream readers, on replies that are split, cut, reframed and misshapen."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_core import to_json

from jr2_harness.harness.patience import Patience
from jr2_harness.harness.providers.failures import ProviderFailure, Trouble, failure_of
from jr2_harness.harness.providers.messages import AssistantMessage, PartialReply, ProviderRequest, UserMessage
from jr2_harness.harness.providers.wires import WIRES
from jr2_harness.protocol.models import ModelProvider
from jr2_trio.testing.model import Reply
from jr2_trio.testing.model_streams import NumberedReply, event_stream

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=100)

apis = st.sampled_from(sorted(WIRES))
texts = st.text('ab {}"\\\n\r\u2028é🙂', max_size=8)
calls = st.builds(lambda name, text: Reply.call(name, text=text), st.sampled_from(["read", "bash"]), texts)
replies = st.builds(
    lambda text, thought, more: sum(more, Reply(text, thought)), texts, texts, st.lists(calls, max_size=3)
)
ODD = [
    None,
    True,
    7,
    -1,
    1e300,
    "",
    "x",
    "\ud800",
    [],
    [None],
    ["x"],
    [[1]],
    {},
    {"a": 1},
    [{"type": []}],
    {"text": {}},
]


def read(api, *chunks):
    reader = WIRES[api].reader(PartialReply())
    for chunk in chunks:
        reader.feed(chunk)
    reader.finish()
    return reader.draft


def written(api, reply):
    return event_stream(api, NumberedReply(reply, "m", 1, input_tokens=30, output_tokens=12))


def events_of(body):
    return [json.loads(line[6:]) for line in body.splitlines() if line.startswith(b"data: {")]


def framed(events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def content(reply):
    return reply.text, reply.thinking, [(call.name, call.arguments) for call in reply.calls]


FRAMINGS = [
    lambda body: body,
    lambda body: body.replace(b"\n", b"\r\n"),
    lambda body: body.replace(b"\n", b"\r"),
    lambda body: b"\xef\xbb\xbf" + body.replace(b"\n\n", b"\n").replace(b"data: ", b"data:").rstrip(),
    lambda body: body.replace(b"\n\n", b"\n\n: still here\n\n"),
    lambda body: body.replace(b"\n\n", b"\n\nkeep-alive\n\ndata: ping\n\n") + b"data: {trailing\n\n",
    lambda body: body.replace(b"data: {", b"data: {\r\ndata: "),
    lambda body: "\n".join(json.dumps(event, ensure_ascii=False) for event in events_of(body)).encode("utf-8"),
]


@SEEDED
@given(apis, replies, st.sampled_from(FRAMINGS), st.integers(1, 200))
def test_a_reply_reads_the_same_however_it_is_framed_and_split(api, reply, framing, size):
    body = framing(written(api, reply))
    draft = read(api, *(body[at : at + size] for at in range(0, len(body), size)))
    assert (content(draft), draft.usage.tokens, draft.stop) == (content(reply), 42, "end")


@SEEDED
@given(apis, replies, st.integers(0, 700))
def test_a_cut_stream_gives_the_whole_reply_or_is_tried_again(api, reply, lost):
    body = written(api, reply)
    try:
        outcome = content(read(api, body[: max(0, len(body) - lost)]))
    except ProviderFailure as failure:
        outcome = failure.trouble
    assert outcome in (content(reply), Trouble.PASSING)


def variants(value):
    """`value` with one part, at any depth, left out or given another shape."""
    yield from ODD
    if isinstance(value, dict):
        for key in value:
            yield {other: each for other, each in value.items() if other != key}
            yield from (value | {key: variant} for variant in variants(value[key]))
    elif isinstance(value, list):
        for at, each in enumerate(value):
            yield from ([*value[:at], variant, *value[at + 1 :]] for variant in variants(each))


@pytest.mark.parametrize("api", WIRES)
def test_any_field_in_any_shape_gives_a_reply_that_can_be_kept_and_sent_back_or_a_providers_fault(api):
    events = events_of(written(api, Reply("a", thinking="b") + Reply.call("read", path="c")))
    kept = 0
    for variant in variants(events):
        try:
            draft = read(api, framed(variant) if isinstance(variant, list) else json.dumps(variant).encode())
        except ProviderFailure:
            continue
        asked = ProviderRequest("p/m", ModelProvider(api=api), "", (), (), "off")
        draft.stamp = asked.stamp
        message = AssistantMessage.model_validate_json(draft.message("p/m").model_dump_json())
        to_json(
            WIRES[api].body(ProviderRequest("p/m", asked.provider, "", (UserMessage(text="?"), message), (), "off"))
        )
        kept += 1
    assert kept > 500


def call(name=None, arguments=None, **more):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}} | more]}


A, B = '{"a": 1}', '{"b": 2}'


@pytest.mark.parametrize(
    ("deltas", "expected"),
    [
        ([call("f", {"a": 1})], [("f", A)]),
        ([call("f", json.dumps(A))], [("f", A)]),
        ([{"tool_calls": {"name": "f", "arguments": A}}], [("f", A)]),
        ([{"function_call": {"name": "f"}}, {"function_call": {"arguments": A}}], [("f", A)]),
        ([call("f", A, index=0), call("f", B, index=0)], [("f", A), ("f", B)]),
        ([call("f", A, index=0, id="1"), call("g", B, index=0, id="2")], [("f", A), ("g", B)]),
        ([call("f", A, index=0, id="1"), call("f", B, index=1, id="1")], [("f", A), ("f", B)]),
        ([call("f", A[:3], index=0, id="1"), call(None, A[3:], index=0, id="2")], [("f", A)]),
        ([call("f", A[:3], index=0), call("f", A[3:], index=0), call("f", "", index=0)], [("f", A)]),
        ([call("ba", index=0, id="1"), call("sh", index=0), call(None, A, index=0)], [("bash", A)]),
        ([call("f", "{}", index=0, id="1"), call(None, A, index=0)], [("f", A)]),
        ([call("f", A, index=0, id="1"), call("f", A, index=0, id="1")], [("f", A)]),
        (
            [call("f", index=0), call("g", index=1), call(None, B, index=1), call(None, A, index=0)],
            [("f", A), ("g", B)],
        ),
    ],
)
def test_calls_are_put_together_however_a_server_numbers_and_splits_them(deltas, expected):
    choices = [*({"delta": delta} for delta in deltas), {"finish_reason": "tool_calls"}]
    draft = read("openai-completions", framed({"choices": [choice]} for choice in choices))
    assert content(draft)[2] == expected
    assert len({each.id for each in draft.calls}) == len(expected)


@pytest.mark.parametrize("api", WIRES)
def test_a_reply_with_a_garbled_event_in_it_is_not_taken_for_whole(api):
    first, _, *rest = written(api, Reply("Some text.")).split(b"\n\n")
    with pytest.raises(ProviderFailure, match="the stream broke at"):
        read(api, b"\n\n".join([first, b'data: {"lost', *rest]))


def test_with_no_finish_reason_a_reply_is_whole_only_if_its_calls_are():
    def stream(arguments):
        return framed([{"choices": [{"delta": call("f", arguments)}]}]) + b"data: [DONE]\n\n"

    assert read("openai-completions", stream(A)).stop == "end"
    with pytest.raises(ProviderFailure, match="ended before"):
        read("openai-completions", stream(""))


def test_a_reply_is_put_together_from_its_deltas_and_its_last_message():
    thought = {"delta": {"reasoning": "Hm."}, "finish_reason": "null"}
    with pytest.raises(ProviderFailure, match="ended before"):
        read("openai-completions", framed([{"choices": [thought]}]))
    last = {"message": {"reasoning": "Hm.", "content": "Hi"} | call("f", A), "finish_reason": "STOP"}
    draft = read("openai-completions", framed([{"choices": [thought]}, {"choices": [last]}]))
    assert content(draft) == ("Hi", "Hm.", [("f", A)])


USAGE = {"input_tokens": "30", "output_tokens": 12.0}


@pytest.mark.parametrize(
    ("api", "whole"),
    [
        (
            "anthropic-messages",
            {"content": [{"type": "text", "text": "Hi"}, {"type": "tool_use", "name": "f", "input": {"a": 1}}]},
        ),
        ("openai-completions", {"choices": [{"message": {"content": "Hi"} | call("f", A), "finish_reason": "stop"}]}),
        ("openai-responses", {"output": [{"content": "Hi"}, {"type": "function_call", "name": "f", "arguments": A}]}),
    ],
)
def test_a_server_that_does_not_stream_is_read_too(api, whole):
    draft = read(api, json.dumps(whole | {"usage": USAGE}, indent=2).encode())
    assert (content(draft), draft.usage.tokens) == (("Hi", "", [("f", A)]), 42)


@pytest.mark.parametrize(
    "words",
    [
        "This model's maximum prompt length is 131072 but the request contains 140000 tokens.",
        "Invalid request: Your request exceeded model token limit: 262144",
        "Please reduce the length of the messages or completion.",
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
        "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
        "Input is too long for requested model.",
    ],
)
def test_an_overflow_is_known_in_each_providers_words(words):
    for body in ({"error": {"message": words}}, [{"error": {"message": words}}], {"detail": words}, {"error": words}):
        assert failure_of(400, body).trouble is Trouble.OVERFLOW
    assert failure_of(429, {"error": {"message": words}}).trouble is Trouble.BUSY


def test_a_reply_in_one_piece_needs_no_finish_reason_but_a_chunk_does():
    reply = {"choices": [{"message": {"tool_calls": [{"function": {"name": "read", "arguments": {"path": "a"}}}]}}]}
    assert content(read("openai-completions", json.dumps(reply).encode()))[2] == [("read", '{"path": "a"}')]
    for cut in ([reply | {"object": "chat.completion.chunk"}], [reply, reply]):
        with pytest.raises(ProviderFailure, match="ended before"):
            read("openai-completions", framed(cut))


@pytest.mark.parametrize("api", sorted(WIRES))
def test_a_web_page_in_place_of_a_reply_is_named_and_not_asked_for_again(api):
    page = b"\xef\xbb\xbf\n<!DOCTYPE html>\n<head><title>Sign in &amp; go</title>\n<script>\n{go()}\n</script>"
    with pytest.raises(ProviderFailure, match="the answer is a web page: 'Sign in & go'") as raised:
        read(api, page[:5], page[5:])
    assert Patience(["a/b"]).after(raised.value, 0, billed=False) is None
