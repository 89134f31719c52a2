from contextlib import suppress

import trio

from jr2_trio.wire.errors import Unavailable


async def answered(request, *arguments, **options):
    """Repeat a request, with its key, until an Orchestrator is there to answer it."""
    while True:
        with suppress(Unavailable):
            return await request(*arguments, **options)
        await trio.sleep(0.1)
