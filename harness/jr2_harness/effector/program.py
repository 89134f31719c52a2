"""The Effector's routes. Every outcome is scrubbed on its way out, and no part of a request is logged."""

import logging
from functools import partial
from typing import Any, NoReturn

import trio

from jr2_harness.processes.jobs import Job, Jobs, Work
from jr2_harness.processes.size_guard import SizeGuard
from jr2_harness.protocol.effects import CommandOrder, HttpOrder, Order, RehearsalOrder
from jr2_harness.protocol.push import PushOrder
from jr2_harness.serving import Address, ProgramReply, ProgramRequest, ProgramRoutes, reply, serve
from jr2_harness.serving.signing import Verifier

from .command import run_command
from .http import run_http, secrets_of
from .push.job import run_push
from .push.rehearsal import rehearse
from .vault import Vault

log = logging.getLogger("jr2.effector")


async def run_effector(
    vault: Vault, *, task_status: trio.TaskStatus[tuple[Address, Jobs]] = trio.TASK_STATUS_IGNORED
) -> NoReturn:
    routes = ProgramRoutes()
    vault.settings.scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
    guard = SizeGuard(vault.settings.limits)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(guard.watch)
        jobs = Jobs(nursery, partial(_accept, vault, guard))
        jobs.mount(routes, wrap=Verifier(vault.values.key).wrap)

        @routes.get("/healthz")
        async def health(request: ProgramRequest) -> ProgramReply:
            return reply({"busy": jobs.busy})

        # Only once the address is ours: until then the folder may belong to an Effector that is still alive.
        address = await nursery.start(serve, vault.settings.listen, routes)
        vault.clear_scratch()
        task_status.started((address, jobs))
    raise AssertionError("the server never returns")


def _accept(vault: Vault, guard: SizeGuard, request: ProgramRequest) -> Work:
    order = request.parsed(Order)
    match order.root:
        case HttpOrder():
            named = secrets_of(order.root)
        case CommandOrder():
            named = tuple(source.secret for source in order.root.env.values())
        case _:
            named = ()
    for name in named:
        vault.secret(name)
    return partial(_work, vault, guard, request.params["id"], order)


async def _work(vault: Vault, guard: SizeGuard, id: str, order: Order, job: Job) -> dict[str, Any]:
    outcome: dict[str, Any]
    match order.root:
        case HttpOrder():
            outcome = (await run_http(vault, order.root)).wire()
        case CommandOrder():
            outcome = (await run_command(vault, guard, order.root, job)).wire()
        case PushOrder():
            outcome = await run_push(vault, order.root, job)
        case RehearsalOrder():
            outcome = (await rehearse(vault, order.root.push)).wire()
    log.info("effect=%s kind=%s outcome=%s", id, order.root.kind, outcome["outcome"])
    return {name: value if name == "outcome" else vault.scrubber.json(value) for name, value in outcome.items()}
