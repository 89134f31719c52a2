"""How long a request is tried, and on which model, on a virtual clock."""

from types import SimpleNamespace

import pytest
import trio

from jr2_harness.harness.asking import Asker, Failed
from jr2_harness.harness.providers.failures import failure_of
from jr2_harness.harness.providers.messages import ProviderRequest
from jr2_harness.protocol.models import ModelProvider, Prices
from jr2_harness.protocol.turns import Admission, Definition

PROVIDER = ModelProvider(api="openai-completions", prices=Prices(input=1, output=1))
FOR_EVER = 10**6


class Outage:
    """Each model gives a status until a time. Status 200 is a stream that breaks off."""

    def __init__(self, retry_after=None, **outages):
        self.outages, self.asked, self.waits = outages, [], []
        self.headers = {"retry-after": str(retry_after)} if retry_after else {}

    async def stream(self, request, draft):
        self.asked.append(request.model_id)
        status, until = self.outages[request.model_id]
        draft.begun = status == 200
        if trio.current_time() < until:
            raise failure_of(status, "no", self.headers)
        draft.stop = "end"

    async def ask(self):
        first, *others = (f"lab/{name}" for name in self.outages)
        definition = Definition(name="a", model=first, fallback=others, instructions="")
        reporter = SimpleNamespace(waiting=lambda text, attempt: self.waits.append(text), used=lambda *_: None)
        asker = Asker(
            self, {"lab": PROVIDER}, Admission(submission_id="s", definition=definition, message=""), reporter
        )
        await asker.ask(ProviderRequest(first, PROVIDER, "", (), (), "off"))
        return asker.model


@pytest.mark.parametrize("status", [429, 500, 503, 529])
@pytest.mark.parametrize("seconds", [10, 500])
async def test_an_outage_of_minutes_is_waited_out_and_each_wait_is_told(autojump_clock, status, seconds):
    outage = Outage(a=(status, seconds))
    assert await outage.ask() == "lab/a"
    assert trio.current_time() <= seconds + 30
    assert len(outage.waits) == len(outage.asked) - 1 < 45
    assert outage.waits[0].startswith(f"lab/a: HTTP {status}: no. Trying again in ")


@pytest.mark.parametrize(("status", "kind"), [(529, "provider_limit"), (500, "provider_failed")])
async def test_an_outage_of_ten_minutes_is_a_fault(autojump_clock, status, kind):
    with pytest.raises(Failed, match=r"tried \d\d times") as failed:
        await Outage(a=(status, FOR_EVER)).ask()
    assert failed.value.fault.type == kind
    assert 570 <= trio.current_time() <= 600


async def test_replies_that_break_off_are_paid_for_only_five_times(autojump_clock):
    with pytest.raises(Failed, match="tried 5 times"):
        await Outage(a=(200, FOR_EVER)).ask()


async def test_a_fallback_takes_over_only_from_a_model_that_stays_overloaded(autojump_clock):
    assert await Outage(a=(529, 5), b=(529, 0)).ask() == "lab/a"
    began = trio.current_time()
    assert await Outage(a=(529, FOR_EVER), b=(529, 0)).ask() == "lab/b"
    assert trio.current_time() - began <= 30


@pytest.mark.parametrize(("status", "retry_after"), [(402, None), (429, 120), (429, 3600)])
async def test_a_fallback_takes_over_at_once_when_waiting_would_be_long(autojump_clock, status, retry_after):
    assert await Outage(retry_after, a=(status, FOR_EVER), b=(429, 0)).ask() == "lab/b"
    assert trio.current_time() == 0


async def test_the_first_model_is_asked_again_when_its_fallbacks_fail_too(autojump_clock):
    outage = Outage(a=(529, 200), b=(402, FOR_EVER), c=(529, FOR_EVER))
    assert await outage.ask() == "lab/a"
    assert outage.asked.count("b") == 1
