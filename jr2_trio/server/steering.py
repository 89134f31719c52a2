"""The routes that list a run's Agents and steer them."""

from jr2_trio.wire.bodies import read_model
from jr2_trio.wire.errors import Conflict, Forbidden, NotFound, TooLarge, TooMany, Unavailable
from jr2_trio.wire.steering import AgentSlot, Steer, SteeringReceipt

from .calls import IDEMPOTENCY_KEY, Call
from .routes import Band, Routes

routes = Routes(Band.STEER)


@routes.add("GET /runs/{runId}/agents", band=Band.SCOPED, answers={200: list[AgentSlot]}, refusals=[NotFound])
async def list_agents(call: Call, run_id: str) -> list[AgentSlot]:
    """Each Agent of each of the run's live Machines, busy or not. An ended run has none."""
    if not call.grant.allows(await call.orchestrator.workflow_of(run_id) or "", "read", "steer"):
        raise Forbidden(f"{call.grant.holder} needs the scope read or steer for this run's Workflow.")
    return await call.orchestrator.agents.slots(run_id)


@routes.add(
    "POST /runs/{runId}/steering",
    body=Steer,
    headers=[IDEMPOTENCY_KEY],
    answers={202: SteeringReceipt},
    refusals=[Forbidden, NotFound, Conflict, TooLarge, TooMany, Unavailable],
)
async def steer_agent(call: Call, run_id: str) -> tuple[int, SteeringReceipt]:
    """Tell an Agent something, or stop its Turn. A refusal about which Agent is meant lists them in `agents`."""
    order = read_model(Steer, await call.json(), "the body")
    return 202, await call.orchestrator.steer(run_id, order, key=call.key, caller=call.caller)
