from contextlib import closing

from jr2_harness.serving.calling import ProgramClient
from jr2_trio.actors.harness_link import Link
from tests.counting import CountingServer


async def test_a_harness_that_is_not_ready_is_asked_again_and_the_log_says_why_once(caplog):
    def answer(call):
        call.reply_json(*(({"error": "still starting"}, 503) if len(harness.calls) < 3 else ({"aborted": True}, 200)))

    caplog.set_level("INFO", "jr2.agents")
    with CountingServer(answer) as harness, closing(ProgramClient(harness.url)) as client:
        await Link(client, "coder").abort("s1")
    assert len(harness.calls) == 3
    (line,) = caplog.messages
    assert "still starting" in line
