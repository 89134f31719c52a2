"""Requests to the API server. Every failure is a `ClusterError`."""

import json
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

import httpx
import trio

from jr2_harness.protocol.backoff import pauses
from jr2_trio.cluster.errors import ApiError, ClusterError, ClusterUnreachable
from jr2_trio.cluster.kube.access import Access, kubeconfig_access
from jr2_trio.cluster.kube.kinds import Kind, Object, group_path

WATCH_SECONDS = 240
_CONCURRENT_WRITES = 16
_THROTTLE_PATIENCE = 60
"""How long a request is repeated while the server answers 429, which means that it did nothing."""
_JSON_PATCH = "application/json-patch+json"
_VERBS = {"GET": "read", "POST": "create", "PATCH": "change", "DELETE": "delete"}

Query = Mapping[str, str]


class Kube:
    def __init__(self, access: Access, http: httpx.AsyncClient) -> None:
        self.access = access
        self._http = http
        self._writes = trio.CapacityLimiter(_CONCURRENT_WRITES)
        self._signing_in = trio.Lock()

    async def get(self, kind: Kind, namespace: str | None, name: str) -> Object | None:
        return await self._unless_absent("GET", kind.path(namespace, name))

    async def items(self, kind: Kind, namespace: str | None = None, **query: str) -> list[Object]:
        """Empty if the cluster does not know the kind."""
        listing = await self._unless_absent("GET", kind.path(namespace), query=query)
        return list(listing["items"]) if listing else []

    async def create(self, kind: Kind, namespace: str | None, body: Object) -> Object:
        return await self.call("POST", kind.path(namespace), body)

    async def ensure(self, kind: Kind, namespace: str | None, body: Object) -> Object:
        """Create the object, or return the one that already has its name."""
        while True:
            try:
                return await self.create(kind, namespace, body)
            except ApiError as error:
                if error.status != 409:
                    raise
            if found := await self.get(kind, namespace, body["metadata"]["name"]):
                return found

    async def apply(
        self,
        kind: Kind,
        namespace: str | None,
        body: Object,
        *,
        manager: str = "jr2",
        subresource: str = "",
        dry_run: bool = False,
    ) -> Object:
        """Server-side apply: `manager` comes to own exactly the fields in `body`."""
        return await self.call(
            "PATCH",
            kind.path(namespace, body["metadata"]["name"], subresource),
            body,
            query={"fieldManager": manager, "force": "true", "fieldValidation": "Strict"}
            | ({"dryRun": "All"} if dry_run else {}),
            content_type="application/apply-patch+yaml",
        )

    async def patch(
        self, kind: Kind, namespace: str | None, name: str, changes: Object, *, subresource: str = ""
    ) -> Object:
        """A JSON merge patch, in which None removes a field."""
        path = kind.path(namespace, name, subresource)
        return await self.call("PATCH", path, changes, content_type="application/merge-patch+json")

    async def replace(self, kind: Kind, namespace: str, name: str, fields: Object, *, subresource: str = "") -> None:
        """Set whole fields at once, each named by its JSON pointer."""
        steps: list[Object] = [{"op": "add", "path": path, "value": value} for path, value in fields.items()]
        await self.call("PATCH", kind.path(namespace, name, subresource), steps, content_type=_JSON_PATCH)

    async def delete(
        self, kind: Kind, namespace: str | None, name: str, *, grace: int | None = None, **preconditions: str
    ) -> bool:
        """Returns whether it was there. `grace` is the seconds that a pod gets to end, in place of its own."""
        options = {"propagationPolicy": "Background", "preconditions": preconditions, "gracePeriodSeconds": grace}
        return await self._unless_absent("DELETE", kind.path(namespace, name), options) is not None

    async def logs(self, namespace: str, pod: str, **query: str) -> str:
        path = f"/api/v1/namespaces/{namespace}/pods/{pod}/log"
        async with self._open("GET", path, query=query) as response:
            await response.aread()
            return response.text

    async def kind_of(self, body: Object) -> Kind:
        """Ask the server how it addresses objects like this one."""
        version, name = body["apiVersion"], body["kind"]
        group = await self._unless_absent("GET", group_path(version)) or {"resources": []}
        for resource in group["resources"]:
            if resource["kind"] == name and "/" not in resource["name"]:
                return Kind(version, name, resource["name"], resource["namespaced"])
        raise ClusterError(f"This cluster has no kind {name} in {version}. Install its definition first.")

    async def watch(self, path: str, query: Query, on_event: Callable[[Object], None]) -> None:
        """Hand on each event until the server ends the watch. An `ERROR` event is raised."""
        query = {**query, "watch": "1", "allowWatchBookmarks": "true", "timeoutSeconds": str(WATCH_SECONDS)}
        async with self._open("GET", path, query=query, patience=WATCH_SECONDS + 30) as response:
            rest, failure = b"", None
            # Split bytes, not text: `aiter_lines` also breaks at U+2028, which JSON strings may hold.
            async for chunk in response.aiter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(json.loads, lines):
                    if event["type"] == "ERROR":
                        failure = event["object"]  # The server ends the stream next.
                    else:
                        on_event(event)
        if failure:
            raise ApiError(failure["code"], failure["message"], f"watch {path}")

    async def call(
        self,
        method: str,
        path: str,
        body: Object | list[Object] | None = None,
        *,
        query: Query | None = None,
        content_type: str = "application/json",
    ) -> Object:
        async def send() -> Object:
            async with self._open(method, path, body, query=query, content_type=content_type) as response:
                try:
                    return dict(json.loads(await response.aread()))
                except ValueError:
                    raise self.unreachable("its answer is not that of a Kubernetes API server") from None

        if method == "GET":
            return await send()
        async with self._writes:
            return await send()

    async def headers(self, *, refused: bool = False) -> dict[str, str]:
        async with self._signing_in:
            value = await trio.to_thread.run_sync(self.access.authorization, refused, abandon_on_cancel=True)
        return {"authorization": value} if value else {}

    def unreachable(self, cause: object) -> ClusterUnreachable:
        return ClusterUnreachable(
            f'cannot reach the cluster of context "{self.access.context}" at {self.access.server}: {cause}'
        )

    async def _unless_absent(
        self, method: str, path: str, body: Object | None = None, *, query: Query | None = None
    ) -> Object | None:
        try:
            return await self.call(method, path, body, query=query)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        body: Object | list[Object] | None = None,
        *,
        query: Query | None = None,
        content_type: str = "application/json",
        patience: float = 60,
    ) -> AsyncIterator[httpx.Response]:
        try:
            refused, waits = False, pauses(0.5, 8, patience=_THROTTLE_PATIENCE)
            while True:
                async with self._http.stream(
                    method,
                    path,
                    params=query,
                    content=None if body is None else json.dumps(body, ensure_ascii=False),
                    headers={"content-type": content_type, **await self.headers(refused=refused)},
                    timeout=httpx.Timeout(patience, connect=10),
                    extensions={"sni_hostname": self.access.server_name},
                ) as response:
                    if response.is_success:
                        yield response
                        return
                    await response.aread()
                if response.status_code == 401 and not refused:
                    refused = True
                elif response.status_code == 429 and (pause := next(waits, None)) is not None:
                    asked = response.headers.get("retry-after", "")
                    await trio.sleep(min(int(asked), _THROTTLE_PATIENCE) if asked.isdecimal() else pause)
                else:
                    break
        except httpx.TransportError as error:
            raise self.unreachable(_first_cause(error)) from None
        raise ApiError(response.status_code, refusal_reason(response.content), f"{_VERBS[method]} {path}")


def _first_cause(error: BaseException) -> str:
    """httpx wraps a failure of TLS or of the connection in errors that say nothing."""
    while cause := error.__cause__ or error.__context__:
        error = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause
        if isinstance(error, trio.Cancelled):
            return "it timed out"
        if isinstance(error, ssl.SSLError):
            break
    return str(error) or type(error).__name__


def refusal_reason(body: bytes) -> str:
    try:
        return str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        return body[:300].decode(errors="replace").strip()


@asynccontextmanager
async def open_kube(access: Access) -> AsyncIterator[Kube]:
    async with httpx.AsyncClient(
        base_url=access.server, verify=access.tls, proxy=access.proxy, trust_env=False
    ) as http:
        yield Kube(access, http)


@asynccontextmanager
async def open_context(context: str | None) -> AsyncIterator[Kube]:
    """The cluster of a kubeconfig context, by default the current one."""
    access = await trio.to_thread.run_sync(kubeconfig_access, context, abandon_on_cancel=True)
    async with open_kube(access) as kube:
        yield kube
