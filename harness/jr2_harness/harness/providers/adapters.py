"""One model request, on whichever wire its provider speaks. The Custodian holds the address and the key."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import h11
import trio

from jr2_harness.protocol import prices
from jr2_harness.protocol.known_providers import Quirk, revealed_quirks
from jr2_harness.serving import Address, connect
from jr2_harness.serving.connection import BROKEN, H11Connection
from jr2_harness.serving.kept import KeptConnections

from .failures import ProviderFailure, Trouble, failure_of
from .messages import PartialReply, ProviderRequest
from .reading import take_refused_call
from .wires import WIRES

_LONGEST_SILENCE = 600  # a model may reason for minutes between two bytes
_LONGEST_ERROR = 2**20
_LOST = (OSError, trio.TooSlowError, *BROKEN)


class Adapters:
    def __init__(self, custodian: Address, secret: str) -> None:
        self._connect, self._kept = partial(connect, custodian), KeptConnections()
        self._headers = {
            "host": "localhost",
            "authorization": f"Bearer {secret}",
            "content-type": "application/json",
            "user-agent": "jr2-trio",
        }
        self._quirks: dict[str, frozenset[Quirk]] = {}
        """By model: those of its last request that went through."""
        self._prices_asked_for = False

    def close(self) -> None:
        self._kept.close()

    async def stream(self, request: ProviderRequest, draft: PartialReply) -> None:
        """Fills in `draft` with a whole reply, or raises `ProviderFailure`."""
        if request.relayed:
            await self._send(request, draft)
            return
        quirks = self._quirks.get(request.model, frozenset(request.provider.quirks))
        while True:
            request = replace(request, quirks=quirks)
            try:
                await self._send(request, draft)
            except ProviderFailure as failure:
                revealed = revealed_quirks(request.api, failure.words)
                if revealed <= quirks or draft.text or draft.thinking or draft.usage:
                    raise
                quirks, draft.begun = quirks | revealed, False
            else:
                self._quirks[request.model] = quirks
                return

    async def _send(self, request: ProviderRequest, draft: PartialReply) -> None:
        wire = WIRES[request.api]
        relayed = request.relayed
        content = wire.content(request)
        headers = {
            **self._headers,
            **wire.headers,
            **(relayed.headers if relayed else {}),
            "content-length": str(len(content)),
        }
        target = f"/models/{request.model.partition('/')[0]}{wire.path}"
        head = h11.Request(method="POST", target=target, headers=list(headers.items()))
        reader = wire.reader(draft)
        draft.stamp = request.stamp

        def take(chunk: bytes) -> None:
            if relayed:
                draft.raw += chunk
            reader.feed(chunk)

        try:
            with await self._kept.lend(self._connect) as connection:
                with trio.fail_after(_LONGEST_SILENCE):
                    with suppress(trio.BrokenResourceError):  # a refusal may come before all is sent
                        await connection.send(head, h11.Data(content), h11.EndOfMessage())
                    answer = await connection.receive_response()
                if answer.status_code >= 300:
                    await _take_error(connection, answer, draft)
                    return
                draft.begun = True
                self._load_prices()
                await _read(connection, take, until=lambda: reader.done)
                with suppress(*BROKEN):  # if its end has come too, the connection can be kept
                    while connection.chunk_at_hand():
                        pass
        except _LOST as error:
            with suppress(ProviderFailure):
                reader.finish()  # the connection may have broken after all that matters had come
                return
            why = f"nothing came for {_LONGEST_SILENCE} s" if isinstance(error, trio.TooSlowError) else str(error)
            raise ProviderFailure(Trouble.PASSING, f"the stream broke: {why or 'the connection closed'}") from None
        reader.finish()

    def _load_prices(self) -> None:
        """The table is slow to import, so that is done while the first reply is being written."""
        if not self._prices_asked_for:
            self._prices_asked_for = True
            with suppress(RuntimeError):  # with no thread to be had, it is imported on first use
                trio.lowlevel.start_thread_soon(prices.load, lambda _: None)


async def _read(connection: H11Connection, take: Callable[[bytes], None], *, until: Callable[[], bool]) -> None:
    while not until():
        if (chunk := connection.chunk_at_hand()) is None:
            with trio.fail_after(_LONGEST_SILENCE):
                chunk = await connection.receive_chunk()
        if not chunk:
            return
        take(chunk)


async def _take_error(connection: H11Connection, answer: h11.Response, draft: PartialReply) -> None:
    content = bytearray()
    with suppress(*_LOST):
        await _read(connection, content.extend, until=lambda: len(content) > _LONGEST_ERROR)
    draft.status, draft.raw = answer.status_code, content
    body: object = content.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        body = json.loads(content)
    if not take_refused_call(body, draft):
        headers = {name.decode(): value.decode("latin-1") for name, value in answer.headers}
        raise failure_of(answer.status_code, body, headers)
    draft.begun = True
