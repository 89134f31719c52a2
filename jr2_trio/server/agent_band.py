"""Routes for what runs beside an Agent. A Sandbox token reaches only what its own Sandbox owns."""

from jr2_harness.protocol.contents import LargeFile
from jr2_harness.protocol.picks import AgentDeliveryReceipt, AgentSurfaceView
from jr2_trio.wire import limits
from jr2_trio.wire.agents import ToolResult
from jr2_trio.wire.base import Json
from jr2_trio.wire.bodies import read_model
from jr2_trio.wire.errors import Conflict, Forbidden, NotFound, TooMany, Unavailable
from jr2_trio.wire.repos import FetchAnswer
from jr2_trio.wire.requests import EventBody, Fetch

from .calls import IDEMPOTENCY_KEY, Call
from .routes import Band, Routes

routes = Routes(Band.AUTHENTICATED)


@routes.add("GET /agents/{instanceId}/surface", answers={200: AgentSurfaceView}, refusals=[NotFound, Unavailable])
async def read_surface(call: Call, instance_id: str) -> AgentSurfaceView:
    """An Agent's Menu, and the picks that its Turn may make now. 404 means that the Turn is over."""
    return await call.orchestrator.agents.surface(instance_id, sandbox=call.sandbox)


@routes.add(
    "POST /agents/{instanceId}/events",
    body=EventBody,
    headers=[IDEMPOTENCY_KEY],
    answers={200: AgentDeliveryReceipt},
    refusals=[NotFound, Conflict, TooMany, Unavailable],
)
async def deliver_pick(call: Call, instance_id: str) -> AgentDeliveryReceipt:
    """Deliver an Agent's pick to the state that runs its Turn. 409 means that another is outstanding."""
    return await call.orchestrator.agents.pick(instance_id, await call.json(), key=call.key, sandbox=call.sandbox)


@routes.add(
    "GET /agents/{instanceId}/deliveries/{deliveryId}",
    answers={200: AgentDeliveryReceipt},
    refusals=[NotFound, Unavailable],
)
async def poll_delivery(call: Call, instance_id: str, delivery_id: str) -> AgentDeliveryReceipt:
    """Wait for the answer to an outstanding pick. After a 503, ask again."""
    return await call.orchestrator.agents.delivery(instance_id, delivery_id, sandbox=call.sandbox)


@routes.add(
    "POST /agents/{instanceId}/tools/{name}",
    body=dict[str, Json],
    headers=[IDEMPOTENCY_KEY],
    answers={200: ToolResult},
    refusals=[NotFound, Conflict, TooMany, Unavailable],
)
async def call_tool(call: Call, instance_id: str, name: str) -> ToolResult:
    """Run one of the Agent's `tools`, and answer once that Effect has settled."""
    return await call.orchestrator.agents.call_tool(
        instance_id, name, await call.json(), key=call.key, sandbox=call.sandbox
    )


@routes.add(
    "POST /sandboxes/{name}/fetch",
    body=Fetch,
    limit=limits.SMALL_BODY_BYTES,
    answers={200: FetchAnswer},
    refusals=[NotFound],
)
async def ask_fetch(call: Call, name: str) -> FetchAnswer:
    """Fetch a Repo that this Sandbox mounts into its cache."""
    if call.sandbox not in (None, name):
        raise Forbidden("this token is another Sandbox's")
    ask = read_model(Fetch, await call.json(), "the body")
    file = LargeFile(**ask.file.model_dump()) if ask.file else None
    return await call.orchestrator.sandboxes.ask_fetch(name, ask.identity, file)
