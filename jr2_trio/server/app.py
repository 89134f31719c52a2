"""The Quart application: every route behind its band, and every refusal as JSON."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, cast
from urllib.parse import unquote

from pydantic_core import to_json
from quart import Response
from quart.globals import request_ctx
from quart_trio import QuartTrio
from quart_trio.wrappers import TrioResponse
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from jr2_trio.runtime.pacing import paced_map
from jr2_trio.wire.errors import Jr2Error, RequestError, StoreError

from .access import admit
from .calls import Call, ServerContext
from .console.page import page, wants_page
from .exchange import Exchange
from .hosts import check_host
from .routes import PARAMETER, Band, Route

log = logging.getLogger("jr2.server")

PAGE_OF_A_WORKFLOW = "/workflows/{name}"
_HEADERS_OF = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}, 503: {"retry-after": "1"}}


def build_app(context: ServerContext, routes: Iterable[Route]) -> QuartTrio:
    app = QuartTrio("jr2", static_folder=None, template_folder=None, root_path="/")
    app.asgi_http_class = Exchange
    app.url_map.merge_slashes = False
    app.config["PROVIDE_AUTOMATIC_OPTIONS"] = False
    for route in routes:
        rule = PARAMETER.sub(r"<\1>", route.path)
        app.add_url_rule(rule, f"{route.method} {route.path}", _view(context, route), methods=[route.method])
    app.register_error_handler(HTTPException, _no_route)
    return app


def _view(context: ServerContext, route: Route) -> Callable[..., Awaitable[Response]]:
    names = route.parameters

    async def view(**encoded: str) -> Response:
        current = request_ctx.request
        try:
            check_host(current, lambda: context.orchestrator.config.allowed_hosts)
            if route.path == PAGE_OF_A_WORKFLOW and wants_page(current.accept_mimetypes):
                return page()  # It is the same for every name, and a browser brings no token to it.
            path = {name: unquote(encoded[name]) for name in names}
            grant, credential = await admit(context, route.band, current.headers.get("authorization", ""), path)
            call = Call(context, route, current, cast(Any, current.scope)["jr2.exchange"], grant, credential)
            call.exchange.wait_lapsed = call.wait_lapsed
            return await _response(await route.handler(call, *path.values()))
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

    return view


async def _response(answer: object) -> Response:
    if isinstance(answer, Response):
        return answer
    status, value = answer if isinstance(answer, tuple) else (200, answer)
    if isinstance(value, list):
        return _json_text(status, b"[%s]" % b",".join(await paced_map(to_json, value)))
    return TrioResponse(b"", status) if value is None else _json(status, value)


def _json(status: int, value: object) -> Response:
    return _json_text(status, to_json(value))


def _json_text(status: int, text: bytes) -> Response:
    headers = {
        "x-content-type-options": "nosniff",
        "cache-control": "no-store",
        **_HEADERS_OF.get(status, {}),
    }
    return TrioResponse(text, status, headers, content_type="application/json")


async def _no_route(error: HTTPException) -> Response:
    if not isinstance(error, MethodNotAllowed):
        return _json(error.code or 404, {"error": "no such route; GET /openapi.json lists them"})
    allowed = ", ".join(sorted(error.valid_methods or ()))
    response = _json(405, {"error": f"this route takes {allowed}"})
    response.headers["allow"] = allowed
    return response
