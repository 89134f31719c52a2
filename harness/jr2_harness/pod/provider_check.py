"""`jr2 up`'s check that each model can be reached from a pod and calls tools: `MODEL...`.

It goes by a Turn's own path, through a Custodian. The verdicts are printed as JSON, one a line.
"""

import contextlib
import sys
from pathlib import Path

import trio

from jr2_harness.harness.providers.adapters import Adapters
from jr2_harness.harness.providers.failures import ProviderFailure, Trouble
from jr2_harness.harness.providers.messages import PartialReply, ProviderRequest, UserMessage
from jr2_harness.protocol.harness_settings import Settings
from jr2_harness.protocol.models import ModelProvider
from jr2_harness.protocol.pod import MODEL_LIMIT, SETTINGS, ProviderVerdict
from jr2_harness.protocol.turns import ToolSpec
from jr2_harness.serving import connect

PROMPT = "Call the tool `ready`, and say nothing else."

_TOOL = ToolSpec(name="ready", description="Say that you are ready.", input={"type": "object", "properties": {}})


async def check(adapters: Adapters, model: str, provider: ModelProvider) -> ProviderVerdict:
    """The call is not forced, as a Turn's is not. A reply in text gets a second try."""
    request = ProviderRequest(
        model, provider, "This is a connection test.", (UserMessage(text=PROMPT),), (_TOOL,), "off"
    )
    with trio.move_on_after(MODEL_LIMIT):
        for _try in range(2):
            draft = PartialReply()
            try:
                await adapters.stream(request, draft)
            except ProviderFailure as failure:
                busy = failure.trouble is Trouble.BUSY
                return ProviderVerdict(model=model, result="busy" if busy else "failed", detail=str(failure))
            if draft.calls:
                return ProviderVerdict(model=model, result="called")
        return ProviderVerdict(model=model, result="text", detail=draft.text[:200])
    return ProviderVerdict(model=model, result="failed", detail=f"no whole answer in {MODEL_LIMIT} s")


async def _main(settings: Settings, models: list[str]) -> None:
    async def report(model: str) -> None:
        verdict = await check(adapters, model, settings.providers[model.partition("/")[0]])
        print(verdict.model_dump_json(), flush=True)

    while True:  # The Custodian starts beside this program.
        with contextlib.suppress(OSError):
            await (await connect(settings.custodian)).aclose()
            break
        await trio.sleep(0.1)
    adapters = Adapters(settings.custodian, settings.control_secret)
    async with trio.open_nursery() as nursery:
        for model in models:
            nursery.start_soon(report, model)


if __name__ == "__main__":
    trio.run(_main, Settings.model_validate_json(Path(SETTINGS, "harness.json").read_bytes()), sys.argv[1:])
