"""The ASGI application: every route behind its band, and every refusal as JSON."""

import logging
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from hypercorn.typing import ASGIReceiveCallable, ASGISendCallable, Scope
from pydantic_core import to_json
from werkzeug.exceptions import MethodNotAllowed, NotFound
from werkzeug.routing import Map, Rule

from jr2_trio.runtime.pacing import paced_map
from jr2_trio.wire.errors import Jr2Error, RequestError, StoreError

from .access import admit
from .calls import Call, ServerContext
from .console.page import page, wants_page
from .exchange import Exchange
from .hosts import check_host
from .responses import StreamedResponse, WholeResponse
from .routes import PARAMETER, Band, Route

log = logging.getLogger("jr2.server")

PAGE_OF_A_WORKFLOW = "/workflows/{name}"
_JSON_HEADERS = {"content-type": "application/json", "x-content-type-options": "nosniff", "cache-control": "no-store"}
_HEADERS_OF = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}, 503: {"retry-after": "1"}}


class Application:
    def __init__(self, context: ServerContext, routes: Iterable[Route]) -> None:
        self._context, self._routes = context, list(routes)
        rules = [
            Rule(PARAMETER.sub(r"<\1>", route.path), endpoint=index, methods=[route.method])
            for index, route in enumerate(self._routes)
        ]
        self._router = Map(rules, merge_slashes=False).bind("")

    async def __call__(self, scope: Scope, receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
        if scope["type"] == "http":
            await Exchange(scope, receive, send).run(self._route)
        else:  # a WebSocket, which this refuses with a 403
            await send({"type": "websocket.close", "code": 1000, "reason": None})

    async def _route(self, exchange: Exchange) -> WholeResponse | StreamedResponse:
        try:
            index, encoded = self._router.match(exchange.request.path, exchange.request.method)
        except NotFound:
            return _json(404, {"error": "no such route; GET /openapi.json lists them"})
        except MethodNotAllowed as error:
            allowed = ", ".join(sorted(error.valid_methods or ()))
            return _json(405, {"error": f"this route takes {allowed}"}, allow=allowed)
        route = self._routes[index]
        try:
            return await self._call(route, exchange, encoded)
        except RequestError as refusal:
            return _json(refusal.status, {"error": str(refusal), **refusal.details})
        except StoreError as error:
            return _json(503, {"error": str(error)})
        except Exception as error:
            log.exception("%s %s failed", route.method, route.path)
            # Only jr2's own messages are known to hold no secret.
            known = isinstance(error, Jr2Error) and route.band in (Band.INSTANCE, Band.PUBLISH, Band.AUTHENTICATED)
            known |= isinstance(error, Jr2Error) and len(route.band.scopes) == 1
            return _json(500, {"error": str(error) if known else "internal error; see the Orchestrator's log"})

    async def _call(
        self, route: Route, exchange: Exchange, encoded: Mapping[str, str]
    ) -> WholeResponse | StreamedResponse:
        context, request = self._context, exchange.request
        check_host(request, lambda: context.orchestrator.config.allowed_hosts)
        if route.path == PAGE_OF_A_WORKFLOW and wants_page(request.accept_mimetypes):
            return page()  # It is the same for every name, and a browser brings no token to it.
        path = {name: unquote(encoded[name]) for name in route.parameters}
        grant, credential = await admit(context, route.band, request.headers.get("authorization", ""), path)
        call = Call(context, route, exchange, grant, credential)
        exchange.wait_lapsed = call.wait_lapsed
        answer = await route.handler(call, *path.values())
        if isinstance(answer, WholeResponse | StreamedResponse):
            return answer
        status, value = answer if isinstance(answer, tuple) else (200, answer)
        if isinstance(value, list):
            return _json_text(status, b"[%s]" % b",".join(await paced_map(to_json, value)))
        return WholeResponse(b"", {}, status) if value is None else _json(status, value)


def _json(status: int, value: object, **headers: str) -> WholeResponse:
    return _json_text(status, to_json(value), **headers)


def _json_text(status: int, text: bytes, **headers: str) -> WholeResponse:
    return WholeResponse(text, {**_JSON_HEADERS, **_HEADERS_OF.get(status, {}), **headers}, status)
