"""Server-side apply of many objects, saying what changed."""

import copy
import hmac
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib import metadata

import trio

from jr2_trio.cluster import names
from jr2_trio.cluster.images.pins import KIT
from jr2_trio.cluster.kube.api import Kube
from jr2_trio.cluster.kube.kinds import CRD, Kind, Object, known_kind
from jr2_trio.cluster.kube.views import Conditions


def labelled(objects: Iterable[Object], namespace: str, instance: str | None = None) -> list[Object]:
    """Copies of jr2's own objects, each placed in `namespace` and marked as ours."""
    labels = {names.MANAGED_BY: names.BY_UP, names.VERSION_LABEL: metadata.version(KIT).replace("+", "_")}
    if instance:
        labels[names.INSTANCE_LABEL] = instance
    placed = copy.deepcopy(list(objects))
    for body in placed:
        body["metadata"].setdefault("labels", {}).update(labels)
        if known_kind(body).namespaced:
            body["metadata"]["namespace"] = namespace
    return placed


def with_revision(objects: Sequence[Object], key: bytes) -> list[Object]:
    """Copies in which each pod template is stamped with a digest of itself and of the data that it names.

    Programs read their settings once, so changed data must replace the pod. The digest is keyed, since
    annotations are less guarded than Secrets.
    """
    data = {body["metadata"]["name"]: body["data"] for body in objects if "data" in body}
    stamped = copy.deepcopy(list(objects))
    for template in filter(None, (body.get("spec", {}).get("template") for body in stamped)):
        text = json.dumps(template["spec"], sort_keys=True)
        text += json.dumps([values for name, values in sorted(data.items()) if f'"{name}"' in text], sort_keys=True)
        revision = hmac.new(key, text.encode(), "sha256").hexdigest()[:16]
        template["metadata"].setdefault("annotations", {})[names.REVISION] = revision
    return stamped


@dataclass(frozen=True, slots=True)
class Applier:
    kube: Kube
    say: Callable[[str], None]

    async def apply_all(self, objects: Iterable[Object]) -> None:
        """For objects from `labelled`."""
        for body in objects:
            await self.apply(known_kind(body), body["metadata"].get("namespace"), body)

    async def apply(self, kind: Kind, namespace: str | None, body: Object, *, manager: str = "jr2") -> None:
        name = body["metadata"]["name"]
        before = await self.kube.get(kind, namespace, name)
        after = await self.kube.apply(kind, namespace, body, manager=manager)
        if before is None or _intent(before) != _intent(after):
            self.say(f"{'changed' if before else 'created'} {kind.name} {name}")
        if kind == CRD:
            await self._wait_established(name)

    async def _wait_established(self, name: str) -> None:
        with trio.move_on_after(60):
            while definition := await self.kube.get(CRD, None, name):
                status = {"conditions": definition.get("status", {}).get("conditions") or ()}
                if Conditions.model_validate(status).condition("Established").holds:
                    return
                await trio.sleep(0.1)


def _intent(body: Object) -> Object:
    """Without what controllers write."""
    about = body["metadata"]
    return {**body, "status": None, "metadata": (about.get("labels"), about.get("generation"))}
