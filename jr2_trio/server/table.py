"""Every route of the HTTP API. A module that declares routes is listed here, and nowhere else."""

from importlib import metadata

from jr2_trio.wire.base import Json

from . import (
    agent_band,
    assembly,
    console_routes,
    forks,
    history,
    instance_band,
    login,
    open_band,
    operations,
    steering,
    team,
    work,
    workflows,
)
from .calls import Call
from .openapi import openapi_document
from .routes import Band, Route, Routes

_own = Routes(Band.PUBLIC)


@_own.add("GET /openapi.json", answers={200: dict[str, Json]})
async def read_openapi(call: Call) -> dict[str, Json]:
    """This API, as an OpenAPI 3.1 document."""
    if call.context.openapi is None:
        call.context.openapi = openapi_document(ROUTES, metadata.version("jr2-trio"))
    return call.context.openapi


ROUTES: tuple[Route, ...] = (
    *workflows.routes,
    *open_band.routes,
    *_own,
    *agent_band.routes,
    *instance_band.routes,
    *history.routes,
    *team.routes,
    *steering.routes,
    *work.routes,
    *forks.routes,
    *assembly.routes,
    *operations.signed,
    *operations.guarded,
)

SERVED: tuple[Route, ...] = (*ROUTES, *console_routes.routes, *login.routes)
"""With the Console's own routes, which are no part of the API."""
