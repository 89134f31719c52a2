"""The Harness's parts, started together, and its route table."""

import contextlib

import trio

from jr2_harness.custodian.forwarder import forward, forward_host_port
from jr2_harness.custodian.refusals import RefusedHosts
from jr2_harness.processes.execs import mount_execs
from jr2_harness.processes.size_guard import SizeGuard
from jr2_harness.protocol.egress import proxy_variables
from jr2_harness.protocol.harness_settings import Settings
from jr2_harness.protocol.turns import (
    LARGEST_HISTORY,
    MAX_WAIT,
    Abort,
    Aborted,
    Admission,
    Admitted,
    Freed,
    Interrupt,
    LiveConversations,
)
from jr2_harness.serving import (
    Address,
    ErrorReply,
    ProgramReply,
    ProgramRequest,
    ProgramRoutes,
    bearer_guard,
    reply,
    serve,
)
from jr2_harness.serving.calling import ProgramClient

from .conversations import Conversations
from .providers.adapters import Adapters
from .seat import Surroundings
from .tools.shell import remove_overlays
from .worktree_routes import mount_worktrees

_LARGEST_BODY = 16 * 2**20
_LAST_READS = 0.25
"""Time for readers to take the last records from this process. If they miss them, the next one has them too.
"""


async def run_harness(
    settings: Settings, stop: trio.Event, *, task_status: trio.TaskStatus[Address] = trio.TASK_STATUS_IGNORED
) -> None:
    """Serve until `stop`, then drain: take no new work, finish what is held, and return."""
    async with contextlib.AsyncExitStack() as stack:
        custodian = stack.enter_context(
            contextlib.closing(ProgramClient(settings.custodian, token=settings.control_secret))
        )
        adapters = stack.enter_context(contextlib.closing(Adapters(settings.custodian, settings.control_secret)))
        nursery = await stack.enter_async_context(trio.open_nursery())
        refused = RefusedHosts()
        settings = await _with_proxy(nursery, settings, refused)
        around = Surroundings(settings, custodian, adapters, SizeGuard(settings.memory), refused)
        remove_overlays(around.overlays)  # those of readers that died with an earlier Harness
        nursery.start_soon(around.memory.watch)
        conversations = Conversations(nursery, around)
        routes = ProgramRoutes(guard=bearer_guard(settings.token_sha256))
        _mount_conversations(routes, conversations)
        jobs = None
        if settings.confinement:
            jobs = mount_execs(routes, nursery, settings.confinement, around.memory, refused)
            mount_worktrees(routes, settings.confinement)

        @routes.get("/healthz", guarded=False)
        async def health(request: ProgramRequest) -> ProgramReply:
            return reply({"busy": conversations.busy or (jobs is not None and jobs.busy)})

        task_status.started(await nursery.start(serve, settings.listen, routes))
        await stop.wait()
        async with trio.open_nursery() as draining:
            draining.start_soon(conversations.drain)
            if jobs is not None:
                draining.start_soon(jobs.drain)
        await trio.sleep(_LAST_READS)
        nursery.cancel_scope.cancel()


async def _with_proxy(nursery: trio.Nursery, settings: Settings, refused: RefusedHosts) -> Settings:
    """`settings`, with the Custodian's proxy as a URL, and named in the environment of what an Agent runs."""
    proxy, confinement = settings.proxy, settings.confinement
    if proxy is None:
        return settings
    for authority in settings.host_ports:
        with contextlib.suppress(OSError):  # A low port cannot be taken. It is still reached through the proxy.
            await nursery.start(forward_host_port, authority, proxy)
    proxy = str(await nursery.start(forward, "http://127.0.0.1:0", proxy, refused.notice))
    if confinement is not None:
        confinement = confinement.model_copy(update={"env": {**confinement.env, **proxy_variables(proxy)}})
    return settings.model_copy(update={"proxy": proxy, "confinement": confinement})


def _mount_conversations(routes: ProgramRoutes, conversations: Conversations) -> None:
    @routes.post("/conversations/{iid}", max_body=_LARGEST_BODY)
    async def admit(request: ProgramRequest) -> ProgramReply:
        return reply(Admitted(offset=await conversations.admit(request.params["iid"], request.parsed(Admission))))

    @routes.get("/conversations/{iid}")
    async def read(request: ProgramRequest) -> ProgramReply:
        try:
            offset, wait = int(request.query.get("offset", 0)), float(request.query.get("wait", 0))
            streamed = int(request.query["streamed"]) if "streamed" in request.query else None
        except ValueError:
            raise ErrorReply(400, "offset, wait and streamed are numbers") from None
        if (conversation := conversations.find(request.params["iid"])) is None:
            raise ErrorReply(404, "there is no such conversation")
        return reply(await conversation.page(max(0, offset), max(0, min(MAX_WAIT, wait)), streamed))

    @routes.post("/conversations/{iid}/interrupt", max_body=_LARGEST_BODY)
    async def interrupt(request: ProgramRequest) -> ProgramReply:
        conversations.steer(request.params["iid"], request.parsed(Interrupt).steering)
        return reply({})

    @routes.post("/conversations/{iid}/abort")
    async def abort(request: ProgramRequest) -> ProgramReply:
        order = request.parsed(Abort) if request.body else Abort()
        held = None if order.offset is None else conversations.find(request.params["iid"])
        aborted = await conversations.abort(request.params["iid"], order.submission_id)
        page = None if held is None else await held.page(order.offset or 0, 0)
        return reply(Aborted(aborted=aborted, page=page))

    async def free(request: ProgramRequest) -> ProgramReply:
        return reply(Freed(freed=conversations.free(request.parsed(LiveConversations).live)))

    async def inherit(request: ProgramRequest) -> ProgramReply:
        conversations.inherit(request.params["iid"], request.body)
        return reply({})

    routes.add("PUT", "/conversations/{iid}", inherit, max_body=LARGEST_HISTORY)
    routes.add("PUT", "/conversations", free, max_body=_LARGEST_BODY)
