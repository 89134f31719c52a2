import httpx
import pytest
import trio

from jr2_trio.testing.model import Hold, Reply, ScriptedModel

HELLO = {"role": "user", "content": "Hello."}


def ask(model, *messages, key=None, **body):
    body = {"model": "m", "messages": messages or [HELLO], **body}
    return httpx.post(f"{model.url}/v1/messages", json=body, headers={"x-api-key": key or model.key}, trust_env=False)


def test_lines_are_used_in_order_and_then_the_script_says_that_it_ran_out():
    with ScriptedModel([Reply.error(429, retry_after=2), lambda request: request.prompt * 2]) as model:
        limited, echoed, spent = ask(model), ask(model), ask(model)
    assert (limited.status_code, limited.headers["retry-after"]) == (429, "2")
    assert echoed.text.count("Hello.") == 2
    assert "no reply left for request 3" in spent.text


def test_what_a_real_provider_would_refuse_is_refused():
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "t", "input": {}}]}
    with ScriptedModel(lambda request: "Fine.") as model:
        assert ask(model, key="wrong").status_code == 401
        assert "not followed by its result" in ask(model, HELLO, call, HELLO).text
        assert "non-whitespace" in ask(model, {"role": "user", "content": " "}).text
        assert "no union" in ask(model, tools=[{"name": "t", "input_schema": {"anyOf": []}}]).text
    assert not model.requests


def test_an_assertion_in_a_script_fails_the_test():
    def script(request):
        assert request.prompt == "Goodbye."

    with pytest.raises(AssertionError, match="Goodbye"), ScriptedModel(script) as model:
        ask(model)


async def test_a_held_reply_waits_for_its_release():
    answers = []
    with ScriptedModel([hold := Hold("Late.")]) as model:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.to_thread.run_sync, lambda: answers.append(ask(model)))
            await hold.wait_reached()
            assert not answers
            hold.release()
    assert answers[0].status_code == 200
