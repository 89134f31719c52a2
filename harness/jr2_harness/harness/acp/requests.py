"""What a program may ask of the model.

The provider acts on a request with the user's key, and from outside the Sandbox. So a request goes to the Turn's own
model, keeps only the fields that are listed here, and may not have the provider run a tool, fetch a URL or read what
the account has stored.
"""

from collections.abc import Iterator

from pydantic import JsonValue
from pydantic_core import from_json

from jr2_harness.harness.providers.reading import any_text
from jr2_harness.harness.tools.tool import Output
from jr2_harness.protocol.models import Api
from jr2_harness.protocol.turns import JsonObject

_COMMON = "stream tools tool_choice temperature top_p"
_FIELDS: dict[Api, list[str]] = {
    "anthropic-messages": f"""{_COMMON} messages system max_tokens top_k stop_sequences thinking output_config
        cache_control context_management""".split(),
    "openai-completions": f"""{_COMMON} messages max_tokens max_completion_tokens stop seed parallel_tool_calls
        response_format reasoning_effort verbosity frequency_penalty presence_penalty prompt_cache_key""".split(),
    "openai-responses": f"""{_COMMON} input instructions max_output_tokens parallel_tool_calls reasoning include text
        truncation prompt_cache_key""".split(),
}
_FIXED: dict[Api, JsonObject] = {
    "anthropic-messages": {},
    "openai-completions": {"stream_options": {"include_usage": True}},
    "openai-responses": {"store": False},
}
_CLIENT_TOOLS = ("function", "custom", "namespace")
_HOLDS_PARTS = ("messages", "input", "system", "content", "output", "source", "file", "tools", "tool")


class RequestRefused(Exception):
    pass


def admitted_body(api: Api, sent: bytes) -> JsonObject:
    """What to send for a program's request, but for `model`. Raises `RequestRefused`."""
    try:
        asked = from_json(sent, allow_inf_nan=False)
    except ValueError as error:
        raise RequestRefused(f"the request is not JSON: {error}") from None
    if not isinstance(asked, dict) or asked.get("stream") is not True:
        raise RequestRefused('only a request with "stream": true is passed to the model')
    body = {name: asked[name] for name in _FIELDS[api] if name in asked} | _FIXED[api]
    for holder, part in _parts("", body):
        kind = part.get("type") or "function"
        if holder in ("tools", "tool") and kind not in _CLIENT_TOOLS:
            raise RequestRefused(f"the tool {kind!r} would run at the provider, outside the Sandbox")
        if kind == "item_reference" or any(_is_link(name, value) for name, value in part.items()):
            raise RequestRefused("the provider would have to fetch a URL or a stored item. Send the content itself")
    return body


def results_in(body: JsonObject) -> dict[str, Output]:
    """What the model is told of each earlier call, by the call's id."""
    return {
        str(id): Output(any_text(part.get("content") or part.get("output")), error=part.get("is_error") is True)
        for _, part in _parts("", body)
        if (id := part.get("tool_use_id") or part.get("tool_call_id") or ("output" in part and part.get("call_id")))
    }


def _is_link(name: str, value: JsonValue) -> bool:
    if name == "file_data":  # base64, but some servers also take a URL here
        return "://" in str(value)[:20]
    address = value.get("url") if isinstance(value, dict) else value
    return name.endswith(("url", "file_id")) and address is not None and not str(address).startswith("data:")


def _parts(holder: str, value: JsonValue) -> Iterator[tuple[str, JsonObject]]:
    """Each message, content block and tool, with the field that holds it. Schemas and arguments are not entered."""
    if isinstance(value, list):
        for item in value:
            yield from _parts(holder, item)
    elif isinstance(value, dict):
        yield holder, value
        for name in _HOLDS_PARTS:
            if not (name == "input" and holder):  # below the top, `input` is a call's arguments
                yield from _parts(name, value.get(name))
