"""A local copy of some objects, kept current by list and watch.

A broken watch changes nothing in the copy: only the server's word, in an event or a later list, removes an
object. So an unreachable API server never looks like a deletion.
"""

import logging
from collections.abc import Callable
from typing import Generic, NoReturn, TypeVar

import trio
from pydantic import ValidationError

from jr2_harness.protocol.backoff import pauses
from jr2_trio.cluster.errors import ClusterError
from jr2_trio.cluster.kube.api import Kube
from jr2_trio.cluster.kube.kinds import Kind, Object
from jr2_trio.cluster.kube.views import Resource

log = logging.getLogger("jr2.cluster")

R = TypeVar("R", bound=Resource)
Key = tuple[str, str]
"""Namespace and name."""

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10


def key_of(resource: Resource) -> Key:
    return resource.metadata.namespace, resource.metadata.name


class Mirror(Generic[R]):
    def __init__(
        self,
        kube: Kube,
        kind: Kind,
        view: type[R],
        on_change: Callable[[R | None, R | None], None],
        *,
        namespace: str | None = None,
        **selectors: str,
    ) -> None:
        """`on_change(before, after)` is called once `items` shows the change."""
        self.items: dict[Key, R] = {}
        self.listed = trio.Event()
        self._kube = kube
        self._path = kind.path(namespace)
        self._view = view
        self._on_change = on_change
        self._selectors = selectors
        self._version = ""

    async def run(self) -> NoReturn:
        waits = pauses(_FIRST_PAUSE, _LONGEST_PAUSE)
        while True:
            try:
                await self._list()
                while True:
                    query = {**self._selectors, "resourceVersion": self._version}
                    await self._kube.watch(self._path, query, self._take_event)
                    waits = pauses(_FIRST_PAUSE, _LONGEST_PAUSE)
                    await trio.sleep(next(waits))
            except ClusterError as error:
                log.warning("listing %s again: %s", self._path, error)
            await trio.sleep(next(waits))

    async def _list(self) -> None:
        listing = await self._kube.call("GET", self._path, query=self._selectors)
        found = {_key(item): item for item in listing["items"]}
        for key in self.items.keys() - found.keys():
            self._remove(key)
        for item in found.values():
            self._put(item)
        self._version = listing["metadata"]["resourceVersion"]
        self.listed.set()

    def _take_event(self, event: Object) -> None:
        item = event["object"]
        self._version = item["metadata"]["resourceVersion"]
        if event["type"] == "DELETED":
            self._remove(_key(item))
        elif event["type"] != "BOOKMARK":
            self._put(item)

    def _put(self, item: Object) -> None:
        try:
            after = self._view.model_validate(item)
        except ValidationError as error:
            log.warning("ignoring %s/%s: %s", *_key(item), error)
            return
        before = self.items.get(key_of(after))
        if before != after:
            self.items[key_of(after)] = after
            self._on_change(before, after)

    def _remove(self, key: Key) -> None:
        if before := self.items.pop(key, None):
            self._on_change(before, None)


def _key(item: Object) -> Key:
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]
