"""JSON over HTTP/1.1: how the Harness, the Custodian and the Effector are served and called.

    routes = Routes()

    @routes.post("/execs/{id}")
    async def start(request: Request) -> Answer:
        order = request.parsed(Order)
        if busy:
            raise Refusal(503, "stopping")
        return reply(Started(id=request.params["id"]), status=202)

    await nursery.start(serve, "unix:/run/jr2/harness.sock", routes)

The calling end is in `serving.calling` and `serving.client`, apart so that few programs need import httpx.
"""

from .addresses import Address, AddressInUse, connect, open_listener, short_path
from .routes import Answer, ErrorReply, ProgramReply, ProgramRequest, ProgramRoutes, Stream, bearer_guard, reply
from .server import serve

__all__ = [
    "Address",
    "AddressInUse",
    "Answer",
    "ErrorReply",
    "ProgramReply",
    "ProgramRequest",
    "ProgramRoutes",
    "Stream",
    "bearer_guard",
    "connect",
    "open_listener",
    "reply",
    "serve",
    "short_path",
]
