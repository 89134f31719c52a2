"""The routes that the Config turns on: webhooks and metrics."""

import hashlib
import logging

from jr2_trio.authoring.config.deliveries import Delivery
from jr2_trio.triggers import webhooks
from jr2_trio.wire.base import Json
from jr2_trio.wire.bodies import read_object
from jr2_trio.wire.errors import (
    BadRequest,
    Conflict,
    LoadError,
    NotFound,
    TooMany,
    Unauthorized,
    Unavailable,
    Unprocessable,
)
from jr2_trio.wire.webhooks import Delivered

from . import signatures
from .calls import Call
from .responses import WholeResponse
from .routes import Band, RawBody, Routes

log = logging.getLogger("jr2.webhooks")

signed = Routes(Band.PUBLIC)
guarded = Routes(Band.METRICS)


@signed.add(
    "POST /webhooks/{name}",
    body=dict[str, Json],
    answers={200: Delivered},
    refusals=[Unauthorized, NotFound, Conflict, Unprocessable, TooMany, Unavailable],
)
async def take_delivery(call: Call, name: str) -> Delivered:
    """A delivery for one of the Config's webhooks. Its signature stands in for a token."""
    orchestrator, headers = call.orchestrator, call.request.headers
    if orchestrator.catalog.current() is None:
        raise Unavailable("there is no Assembly yet")
    webhook = next((each for each in orchestrator.config.webhooks if each.name == name), None)
    if webhook is None:
        raise NotFound("there is no such webhook")
    try:
        key = webhook.key()
    except LoadError as error:
        log.error("%s", error)
        raise Unavailable("the webhook has no usable secret; see the Orchestrator's log") from None
    body = await call.body()
    if webhook.scheme == "github":
        identity = signatures.github(key, headers, body)
    else:
        identity = signatures.standard(key, headers, body, orchestrator.clock.now())
    if body.startswith(b"payload="):
        raise BadRequest("the body is a form; set the webhook's content type to application/json")
    payload = read_object(body, "the body")
    event = headers.get("X-GitHub-Event", "") if webhook.scheme == "github" else str(payload.get("type", ""))
    label = headers.get("X-GitHub-Delivery", "")[:100] if webhook.scheme == "github" else ""
    digest = hashlib.sha256(identity).hexdigest()[:32]
    return await webhooks.take(call.orchestrator, webhook, digest, Delivery(event, payload), label)


@guarded.add("GET /metrics", answers={200: RawBody("text/plain", "Prometheus's text format")}, refusals=[NotFound])
async def read_metrics(call: Call) -> WholeResponse:
    """Counts of what the runs do, if the Config asks for them. `jr2 caller token metrics` makes its token."""
    metrics = call.orchestrator.metrics()
    if metrics is None:
        raise NotFound("metrics are off; turn them on with Config(metrics=True)")
    return WholeResponse(metrics, {"content-type": "text/plain; version=0.0.4; charset=utf-8"})
