"""The two controllers as programs: `python -m jr2_trio.cluster.controllers operator|cache-agent`."""

import logging
import os
import signal
import sys
from pathlib import Path

import trio

from jr2_harness.serving import Answer, ProgramRequest, ProgramRoutes, reply, serve
from jr2_trio.cluster import names
from jr2_trio.cluster.cache.agent import CacheAgent
from jr2_trio.cluster.kube.access import own_namespace, pod_access
from jr2_trio.cluster.kube.api import open_kube
from jr2_trio.cluster.operator.controller import Operator


async def _run(role: str) -> None:
    routes = ProgramRoutes()

    @routes.get("/healthz")
    async def healthy(request: ProgramRequest) -> Answer:
        return reply({"ok": True})

    async with open_kube(pod_access()) as kube, trio.open_nursery() as nursery:
        if role == "operator":
            await nursery.start(Operator(kube).run)
        else:
            await nursery.start(CacheAgent(kube, own_namespace(), os.environ["JR2_NODE"], Path("/repos")).run)
        # Only now, so that a controller that cannot list its resources never turns Ready.
        await nursery.start(serve, f"http://0.0.0.0:{names.HEALTH_PORT}", routes)
        with trio.open_signal_receiver(signal.SIGTERM) as signals:
            await anext(signals)
        nursery.cancel_scope.cancel()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("httpx").setLevel(logging.WARNING)
    trio.run(_run, sys.argv[1])
