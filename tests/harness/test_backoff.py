from types import SimpleNamespace

import httpx
import pytest
import trio

from jr2_harness.protocol.backoff import pauses
from jr2_trio.actors import remote


async def test_the_tries_end_soon_after_the_patience(autojump_clock):
    for pause in pauses(1, 5, patience=60):
        await trio.sleep(pause)
    assert 60 < trio.current_time() <= 70


@pytest.mark.parametrize("frozen_for", [65, 8 * 3600])
async def test_an_orchestrator_that_was_frozen_during_a_poll_still_gets_the_outcome(autojump_clock, frozen_for):
    def harness(request):
        if trio.current_time() < frozen_for:
            autojump_clock.jump(frozen_for)
            raise httpx.ReadTimeout("")
        return httpx.Response(200, json={"outcome": {"outcome": "exited", "code": 0}})

    async with httpx.AsyncClient(transport=httpx.MockTransport(harness), base_url="http://harness") as http:
        job = remote.RemoteJob(SimpleNamespace(http=http), remote.Place("Harness", "sandbox"), "job")
        assert await job.outcome() == {"outcome": "exited", "code": 0}
