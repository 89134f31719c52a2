"""One model request, on whichever wire its provider speaks."""

from importlib import import_module

import trio

from jr2_harness.protocol.models import Api
from jr2_harness.serving import Address

from .failures import ProviderFailure, Trouble
from .messages import Draft, Request


class Adapters:
    """An SDK takes a second or more to import, so each is loaded on first use, and off the event loop."""

    def __init__(self, custodian: Address, secret: str) -> None:
        self._custodian = custodian
        self._secret = secret
        self._importing = trio.CapacityLimiter(1)

    async def load(self, api: Api) -> None:
        for module in (_module(api), "genai_prices.data"):
            await trio.to_thread.run_sync(import_module, module, limiter=self._importing, abandon_on_cancel=True)

    async def stream(self, request: Request, draft: Draft) -> None:
        """Fills in `draft` up to the stream's terminal event, or raises `ProviderFailure`."""
        from .transport import open_route

        adapter = import_module(_module(request.provider.api))
        async with open_route(self._custodian, self._secret, request.model.partition("/")[0]) as route:
            await adapter.stream(route, request, draft)
        # The SDKs raise nothing when a stream ends early, and a cut call could pass for a whole one.
        if draft.stop is None:
            raise ProviderFailure(Trouble.PASSING, "the stream ended before the reply did")


def _module(api: Api) -> str:
    return f"{__package__}.{api.replace('-', '_')}"
