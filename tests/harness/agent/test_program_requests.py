"""What a program may ask of the model."""

import json

import pytest

from jr2_harness.harness.acp.requests import RequestRefused, admitted_body

LINK = "https://files.example.invalid/a.png"


def admitted(api, **fields):
    return admitted_body(api, json.dumps({"stream": True, **fields}).encode())


def says(*blocks):
    return [{"role": "user", "content": list(blocks)}]


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("anthropic-messages", {"stream": False}),
        ("anthropic-messages", {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}),
        ("anthropic-messages", {"messages": says({"type": "image", "source": {"type": "url", "url": LINK}})}),
        (
            "anthropic-messages",
            {"messages": says({"type": "tool_result", "content": [{"type": "document", "source": {"file_id": "f"}}]})},
        ),
        ("openai-completions", {"messages": says({"type": "image_url", "image_url": {"url": LINK}})}),
        ("openai-completions", {"messages": says({"type": "video_url", "video_url": {"url": LINK}})}),
        ("openai-completions", {"messages": says({"type": "file", "file": {"file_data": LINK}})}),
        ("openai-responses", {"tools": [{"type": "namespace", "tools": [{"type": "mcp", "server_url": LINK}]}]}),
        ("openai-responses", {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]}),
        ("openai-responses", {"input": [{"type": "function_call_output", "output": [{"image_url": LINK}]}]}),
        ("openai-responses", {"input": [{"type": "item_reference", "id": "msg_1"}]}),
    ],
)
def test_a_request_that_would_have_the_provider_reach_out_is_refused(api, fields):
    with pytest.raises(RequestRefused):
        admitted(api, **fields)


def test_fields_that_choose_another_model_a_dearer_tier_or_stored_state_are_dropped():
    extra = {"model": "m", "models": ["m"], "service_tier": "priority", "previous_response_id": "r", "store": True}
    assert admitted("openai-responses", input="Hi.", **extra) == {"stream": True, "input": "Hi.", "store": False}
    assert admitted("anthropic-messages", mcp_servers=[{"url": LINK}], speed="fast") == {"stream": True}


def test_a_url_in_a_calls_arguments_or_a_schema_and_an_inline_image_are_only_data():
    call = {"type": "tool_use", "input": {"url": LINK, "tools": [{"type": "hammer"}]}}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    tools = [{"name": "get", "input_schema": {"type": "object", "url": LINK}}]
    fields = {"messages": says(call, image), "tools": tools}
    assert admitted("anthropic-messages", **fields) == {"stream": True, **fields}


@pytest.mark.parametrize("sent", [b"", b"[]", b"\xff", b"[" * 100_000])
def test_what_is_no_request_is_refused(sent):
    with pytest.raises(RequestRefused):
        admitted_body("anthropic-messages", sent)
