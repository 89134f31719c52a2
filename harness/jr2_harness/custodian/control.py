"""The control listener: the Harness's way to its Orchestrator and to models."""

import hashlib
import hmac
import re
from functools import partial
from urllib.parse import quote, urlsplit

import h11

from jr2_harness.protocol.custodian_settings import CREDENTIAL_HEADERS, CustodianSettings, CustodianValues
from jr2_harness.protocol.egress import is_plain_path, target_of
from jr2_harness.serving import ErrorReply, ProgramRequest, connect
from jr2_harness.serving.connection import WIRE_HEADER, H11Connection
from jr2_harness.serving.kept import KeptConnections
from jr2_harness.serving.server import request_of

from .dialer import Dialer
from .health import answer_health, is_health_check
from .relay import end_to_end, relay

_SEGMENT = r"(?!\.\.?(?:/|$))[^/]+"
_AGENT_ROUTES = re.compile(
    rf"GET /agents/{_SEGMENT}/(surface|deliveries/{_SEGMENT})"
    rf"|POST /agents/{_SEGMENT}/(events|tools/{_SEGMENT})"
)
_MODEL_ROUTE = re.compile(r"/models/([^/?]+)(/.*)")
_FOR_THE_ORCHESTRATOR = (b"content-type", b"content-length", b"transfer-encoding", b"idempotency-key")


class ControlRelay:
    def __init__(self, settings: CustodianSettings, values: CustodianValues, token: str, dialer: Dialer) -> None:
        self._settings = settings
        self._values = values
        self._token = token
        self._dialer = dialer
        self._to_orchestrator = KeptConnections()
        self._to_providers = {name: KeptConnections() for name in settings.models}
        """So that a step does not wait for a TLS handshake."""

    def close(self) -> None:
        for kept in (self._to_orchestrator, *self._to_providers.values()):
            kept.close()

    async def exchange(self, connection: H11Connection, head: h11.Request) -> None:
        request = request_of(head)
        if is_health_check(head):
            await answer_health(connection, head)
        elif not self._has_secret(request):
            raise ErrorReply(403, "jr2: only the Harness may use the control path")
        elif model := _MODEL_ROUTE.fullmatch(request.target):
            await self._call_model(connection, head, provider=model[1], rest=model[2])
        elif _AGENT_ROUTES.fullmatch(f"{request.method} {request.path}"):
            await self._call_orchestrator(connection, head, request.target)
        elif (request.method, request.path) == ("POST", "/fetch"):
            await self.fetch(connection, head)
        else:
            raise ErrorReply(404, "no such route")

    async def fetch(self, connection: H11Connection, head: h11.Request) -> None:
        if self._settings.sandbox is None:
            raise ErrorReply(404, "there is no Repo here to fetch")
        await self._call_orchestrator(connection, head, f"/sandboxes/{quote(self._settings.sandbox)}/fetch")

    def _has_secret(self, request: ProgramRequest) -> bool:
        offered = (request.headers.get(name, "").removeprefix("Bearer ") for name in CREDENTIAL_HEADERS)
        digests = (hashlib.sha256(secret.encode()).hexdigest() for secret in offered)
        return any(hmac.compare_digest(digest, self._settings.control_secret_sha256) for digest in digests)

    async def _call_orchestrator(self, connection: H11Connection, head: h11.Request, target: str) -> None:
        headers = [header for header in end_to_end(head) if header[0] in _FOR_THE_ORCHESTRATOR]
        headers += [(b"host", b"localhost"), (b"authorization", f"Bearer {self._token}".encode())]
        request = h11.Request(method=head.method, target=target, headers=headers)
        try:
            lent = await self._to_orchestrator.lend(partial(connect, self._settings.orchestrator))
        except OSError:
            raise ErrorReply(503, "the Orchestrator is not running; ask again") from None
        with lent as far:
            await relay(connection, far, request)

    async def _call_model(self, connection: H11Connection, head: h11.Request, provider: str, rest: str) -> None:
        try:
            request, key = self._model_request(head, provider, rest)
            base = urlsplit(self._settings.models[provider].base_url)
            tls = base.scheme == "https"
            dial = partial(self._dialer.open, target_of(base.netloc, 443 if tls else 80), tls=tls)
            with await self._to_providers[provider].lend(dial) as far:
                await relay(connection, far, request, hide={"key": key} if key else None)
        except ErrorReply as refusal:
            raise _ModelRefusal(refusal.status, str(refusal).removeprefix("jr2: ")) from None

    def _model_request(self, head: h11.Request, provider: str, rest: str) -> tuple[h11.Request, str]:
        route = self._settings.models.get(provider)
        if route is None:
            known = ", ".join(self._settings.models)
            raise ErrorReply(401, f"there is no provider {provider!r}; add it to Config's providers, or use {known}")
        key = self._values.model_keys.get(provider, "")
        if route.key_name and not key:
            raise ErrorReply(401, f"{route.key_name} is not set. Add it to .env, and start the Orchestrator again")
        if not is_plain_path(rest.partition("?")[0]):
            raise ErrorReply(400, "the path leaves the provider's base URL")
        base = urlsplit(route.base_url)
        # An error that came compressed could not be searched for the key.
        headers = end_to_end(head, without=("host", "accept-encoding", WIRE_HEADER, *CREDENTIAL_HEADERS))
        headers += [(b"host", base.netloc.encode()), (b"accept-encoding", b"identity")]
        if key:
            value = f"Bearer {key}" if route.key_header == "authorization" else key
            headers.append((route.key_header.encode(), value.encode()))
        return h11.Request(method=head.method, target=base.path + rest, headers=headers), key


class _ModelRefusal(ErrorReply):
    """In the shape of a provider's own errors."""

    def body(self) -> dict[str, object]:
        return {"error": {"type": "jr2_custodian", "message": str(self)}}
