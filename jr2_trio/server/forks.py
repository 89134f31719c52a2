"""The route that forks a run."""

from jr2_trio.wire.bodies import read_model
from jr2_trio.wire.errors import Conflict, Forbidden, NotFound, TooLarge, TooMany, Unavailable
from jr2_trio.wire.forks import Fork, ForkReport

from .calls import IDEMPOTENCY_KEY, Call
from .routes import Band, Routes

routes = Routes(Band.START)


@routes.add(
    "POST /runs/{runId}/forks",
    body=Fork,
    headers=[IDEMPOTENCY_KEY],
    answers={201: ForkReport, 200: ForkReport},
    refusals=[Forbidden, NotFound, Conflict, TooLarge, TooMany, Unavailable],
)
async def fork_run(call: Call, run_id: str) -> tuple[int, ForkReport]:
    """Start a new run from a checkpoint of this one. A dry run, or a repeated key, gets 200.

    It needs the scope `read` too. A 409 has the `effects` that must be acknowledged, or the
    `nearest` step that can be forked.
    """
    await call.require(run_id, "read")
    order = read_model(Fork, await call.json(), "the body")
    report = await call.orchestrator.fork(run_id, order, key=call.key, caller=call.caller)
    return 201 if report.run_id and not report.existing else 200, report
