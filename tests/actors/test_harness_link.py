import httpx

from jr2_trio.actors.harness_link import Link
from tests.counting import CountingServer


async def test_a_harness_that_is_not_ready_is_asked_again_and_the_log_says_why_once(caplog):
    def answer(call):
        call.reply_json(*(({"error": "still starting"}, 503) if len(harness.calls) < 3 else ({}, 200)))

    caplog.set_level("INFO", "jr2.agents")
    with CountingServer(answer) as harness:
        async with httpx.AsyncClient(base_url=harness.url, trust_env=False) as http:
            await Link(http, "coder").abort("s1")
    assert len(harness.calls) == 3
    (line,) = caplog.messages
    assert "still starting" in line
