"""A client of the HTTP API. `connect` gives the interface of an embedded Orchestrator, under Trio or asyncio."""

import ipaddress
import json
import ssl
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from typing import IO, Any, TypeVar
from urllib.parse import quote

import anyio
import httpx
from httpx_sse import EventSource
from pydantic import BaseModel, ValidationError

from jr2_trio.handles import Jr2
from jr2_trio.wire import limits
from jr2_trio.wire.base import Json
from jr2_trio.wire.callers import AuditEntry, AuditFilter, MintedToken, WhoAmI
from jr2_trio.wire.errors import Jr2Error, NoAnswer, RequestError, Unavailable
from jr2_trio.wire.fleet import CancelledMany, CancelMany, UsageFilter, UsageTotal
from jr2_trio.wire.forks import Fork, ForkReport
from jr2_trio.wire.frames import Frame
from jr2_trio.wire.labels import label_pairs
from jr2_trio.wire.requests import Cancelled
from jr2_trio.wire.runs import OpenGate, Resolved, ResumedAll, ResumeReport, RunDetail, RunFilter, RunStatus, StartedRun
from jr2_trio.wire.steering import AgentSlot, Steer, SteeringReceipt
from jr2_trio.wire.work import DiffChoice, Unpublished, WorktreeChoice, WorktreeDiff, WorktreeRefs

Model = TypeVar("Model", bound=BaseModel)

# A feed is silent for at most one ping's interval, so one that is silent for four is dead.
_TIMEOUT = httpx.Timeout(4 * limits.FEED_PING_SECONDS, connect=10, pool=None)
_FOR_GIT = httpx.Timeout(30 * 60, connect=10, pool=None)  # A large Repo is packed before its first byte is sent.
_REFUSALS = {refusal.status: refusal for refusal in RequestError.__subclasses__()}


@asynccontextmanager
async def connect(url: str, token: str) -> AsyncIterator[Jr2]:
    """The Orchestrator at `url`, opened by its Instance token or a Caller's. A wait outlasts its restart."""
    async with open_client(url, token) as client:
        yield Jr2(client, may_return=True)


@asynccontextmanager
async def open_client(url: str, token: str | None) -> AsyncIterator["Client"]:
    base = _base_url(url)
    token = (token or "").strip()
    if not (token.isascii() and token.isprintable()):
        raise Jr2Error("the token holds characters that no token has; copy it again")
    async with httpx.AsyncClient(
        base_url=base,
        headers={"accept": "application/json", **({"authorization": f"Bearer {token}"} if token else {})},
        timeout=_TIMEOUT,
        limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
        # Loading the trusted certificates takes longer than a whole local request.
        verify=True if base.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        # A proxy must not be handed the token of an Orchestrator on this machine.
        trust_env=not _is_loopback(base.host),
    ) as http:
        yield Client(http)


class Client:
    def __init__(self, http: httpx.AsyncClient) -> None:
        self._http = http
        self.url = str(http.base_url.copy_with(userinfo=b"")).rstrip("/")

    async def request(self, method: str, path: str, **options: Any) -> Json:
        """The answer's JSON, or None if it has no body. `options` are httpx's."""
        with self._reaching():
            response = await self._http.request(method, path, **options)
        return self._answer(response)

    async def read(self, model: type[Model], path: str, **options: Any) -> Model:
        return self._as(model, await self.request("GET", path, **options))

    async def read_list(self, model: type[Model], path: str, **options: Any) -> list[Model]:
        found = await self.request("GET", path, **options)
        if not isinstance(found, list):
            raise self._not_an_orchestrator("its answer is not a list")
        return [self._as(model, each) for each in found]

    async def start(
        self, workflow: str, input: dict[str, Json], /, *, key: str | None, labels: dict[str, str]
    ) -> StartedRun:
        path, query = f"/workflows/{segment(workflow)}/runs", {"label": label_pairs(labels)}
        return self._as(StartedRun, await self.request("POST", path, params=query, json=input, headers=_keyed(key)))

    async def status(self, run_id: str, /) -> RunDetail:
        return await self.read(RunDetail, f"/runs/{segment(run_id)}")

    async def runs(self, which: RunFilter, /) -> list[RunStatus]:
        query = {"status": "all", **_query(which, "labels"), "label": label_pairs(which.labels)}
        return await self.read_list(RunStatus, "/runs", params=query)

    async def gates(self, *, workflow: str | None, meta: dict[str, Json] | None, attention: bool) -> list[OpenGate]:
        query = {"workflow": workflow, "meta": json.dumps(meta) if meta else None, "attention": attention or None}
        given = {name: value for name, value in query.items() if value is not None}
        return await self.read_list(OpenGate, "/gates", params=given)

    async def cancel_runs(self, which: CancelMany, /) -> CancelledMany:
        body = which.model_dump(mode="json")
        return self._as(CancelledMany, await self.request("POST", "/runs/cancel", json=body, timeout=_FOR_GIT))

    async def usage(self, which: UsageFilter, /) -> list[UsageTotal]:
        return await self.read_list(UsageTotal, "/usage", params={**_query(which), "by": ",".join(which.by)})

    async def audit(self, which: AuditFilter, /) -> list[AuditEntry]:
        return await self.read_list(AuditEntry, "/audit", params=_query(which))

    async def whoami(self) -> WhoAmI:
        return await self.read(WhoAmI, "/whoami")

    async def mint_token(self, name: str, /, *, rotate: bool) -> str:
        answer = await self.request("PUT" if rotate else "POST", f"/callers/{segment(name)}/token")
        return self._as(MintedToken, answer).token

    async def revoke_token(self, name: str, /) -> None:
        await self.request("DELETE", f"/callers/{segment(name)}/token")

    async def resolve(self, prefix: str, /) -> Resolved:
        return await self.read(Resolved, "/runs/resolve", params={"prefix": prefix})

    async def send(
        self, run_id: str, gate: str, body: dict[str, Json], /, *, key: str | None, opening: int | None
    ) -> None:
        path = f"/runs/{segment(run_id)}/gates/{segment(gate)}/events"
        query = {} if opening is None else {"opening": opening}
        await self.request("POST", path, params=query, json=body, headers=_keyed(key))

    async def agent_slots(self, run_id: str, /) -> list[AgentSlot]:
        return await self.read_list(AgentSlot, f"/runs/{segment(run_id)}/agents")

    async def steer(self, run_id: str, order: Steer, /, *, key: str | None) -> SteeringReceipt:
        path = f"/runs/{segment(run_id)}/steering"
        return self._as(SteeringReceipt, await self.request("POST", path, json=order.model_dump(), headers=_keyed(key)))

    async def cancel(self, run_id: str, /, *, keep: bool) -> list[Unpublished]:
        answer = await self.request("POST", f"/runs/{segment(run_id)}/events", json={"type": "CANCEL", "keep": keep})
        return self._as(Cancelled, answer).unpublished or []

    async def diff(self, run_id: str, choice: DiffChoice, /) -> WorktreeDiff:
        query = choice.model_dump(exclude_none=True)
        return await self.read(WorktreeDiff, f"/runs/{segment(run_id)}/diff", params=query, timeout=_FOR_GIT)

    async def worktrees(self, run_id: str, choice: WorktreeChoice, /) -> list[WorktreeRefs]:
        query = choice.model_dump(include=set(WorktreeChoice.model_fields), exclude_none=True)
        return await self.read_list(WorktreeRefs, f"/runs/{segment(run_id)}/worktrees", params=query, timeout=_FOR_GIT)

    async def write_export(self, run_id: str, choice: WorktreeChoice, into: IO[bytes], /) -> None:
        path, query = f"/runs/{segment(run_id)}/export", choice.model_dump(exclude_none=True)
        with self._reaching():
            async with self._http.stream("GET", path, params=query, timeout=_FOR_GIT) as response:
                if response.headers.get("content-type") != "application/octet-stream":
                    await response.aread()
                    self._answer(response)
                    raise self._not_an_orchestrator("its answer is not an export")
                async for piece in response.aiter_bytes():
                    into.write(piece)

    async def fork(self, run_id: str, order: Fork, /, *, key: str | None) -> ForkReport:
        path, body = f"/runs/{segment(run_id)}/forks", order.model_dump(mode="json")
        return self._as(ForkReport, await self.request("POST", path, json=body, headers=_keyed(key)))

    async def resume(self, run_id: str, /, *, upgrade: bool, dry_run: bool) -> ResumeReport:
        body = {"upgrade": upgrade, "dryRun": dry_run}
        return self._as(ResumeReport, await self.request("POST", f"/runs/{segment(run_id)}/resume", json=body))

    async def resume_all(self, *, dry_run: bool) -> ResumedAll:
        return self._as(ResumedAll, await self.request("POST", "/runs/resume", json={"dryRun": dry_run}))

    @asynccontextmanager
    async def watch_run(self, run_id: str, /, *, after: int | None) -> AsyncIterator[AsyncIterator[Frame]]:
        headers = {"accept": "text/event-stream", **({} if after is None else {"last-event-id": str(after)})}
        request = self._http.build_request("GET", f"/runs/{segment(run_id)}/events", headers=headers)
        with self._reaching():
            response = await self._http.send(request, stream=True)
        async with aclosing(response):
            if not response.headers.get("content-type", "").startswith("text/event-stream"):
                with self._reaching():
                    await response.aread()
                self._answer(response)
                raise self._not_an_orchestrator("its answer is not a feed")
            frames = self._frames(response)
            try:
                yield frames
            finally:
                # Closing would leave httpx's inner generators to the collector; a cancellation unwinds them all.
                with anyio.move_on_after(0), suppress(Unavailable):
                    async for _ in frames:
                        pass

    async def _frames(self, response: httpx.Response) -> AsyncIterator[Frame]:
        with self._reaching():
            async for event in EventSource(response).aiter_sse():
                if event.data:
                    is_saved = event.id and event.event != "stream"  # SSE repeats the last id for one that has none
                    yield Frame(event.event, event.json(), int(event.id) if is_saved else None)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise Unavailable(f"cannot reach an Orchestrator at {self.url}: {_cause(error)}") from None
        except httpx.RequestError as error:
            raise NoAnswer(f"the connection to {self.url} was lost: {_cause(error)}") from None

    def _answer(self, response: httpx.Response) -> Json:
        try:
            body = response.json() if response.content else None
        except ValueError:
            body = None
        if response.is_success and (body is not None or response.status_code == 204):
            return body
        if isinstance(body, dict) and isinstance(body.get("error"), str):
            raise _REFUSALS.get(response.status_code, RequestError)(body.pop("error"), **body)
        if response.status_code in (502, 503, 504):
            raise NoAnswer(f"a gateway in front of {self.url} answered {response.status_code}")
        raise self._not_an_orchestrator(f"it answered {response.status_code} {response.reason_phrase}")

    def _as(self, model: type[Model], body: Json) -> Model:
        try:
            return model.model_validate(body)
        except ValidationError:
            raise self._not_an_orchestrator(f"its answer is not a {model.__name__}") from None

    def _not_an_orchestrator(self, evidence: str) -> RequestError:
        return RequestError(f"{self.url} does not seem to be a jr2 Orchestrator: {evidence}. Check the URL")


def segment(name: str) -> str:
    """A name as one segment of a path. Dots are encoded too, so that `..` stays a name."""
    return quote(name, safe="", errors="replace").replace(".", "%2E")


def _query(which: BaseModel, *left_out: str) -> dict[str, Json]:
    return which.model_dump(mode="json", exclude_none=True, exclude=set(left_out))


def _keyed(key: str | None) -> Mapping[str, str]:
    return {} if key is None else {"idempotency-key": key}


def _base_url(url: str) -> httpx.URL:
    try:
        base = httpx.URL(url.strip())
    except httpx.InvalidURL:
        base = httpx.URL()
    if base.scheme not in ("http", "https") or not base.host or not 0 < (base.port or 1) < 2**16:
        raise Jr2Error(f"{url!r} is not an Orchestrator's URL; one looks like http://127.0.0.1:4000")
    return base


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _cause(error: BaseException) -> str:
    """The words of the innermost OSError, since httpx's own are often empty or vague."""
    words = str(error) or type(error).__name__
    inner: BaseException | None = error
    while inner is not None:
        if isinstance(inner, OSError) and inner.strerror:
            words = inner.strerror
        inner = inner.exceptions[0] if isinstance(inner, BaseExceptionGroup) else inner.__cause__ or inner.__context__
    return words
