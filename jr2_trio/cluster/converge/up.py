"""`jr2 up`. It keeps no state on this machine, and each step changes only what differs, so it is safe to repeat.

All that can refuse (images, secrets, the providers) comes before the operator or the Instance is touched.
"""

import hmac
import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib import metadata

from packaging.version import InvalidVersion, Version

from jr2_trio.cluster import names
from jr2_trio.cluster.blueprint import priority_class
from jr2_trio.cluster.converge import fitness
from jr2_trio.cluster.converge.applying import Applier, labelled, with_revision
from jr2_trio.cluster.converge.diagnosis import diagnose
from jr2_trio.cluster.converge.dialogue import Dialogue
from jr2_trio.cluster.converge.down import instance_of
from jr2_trio.cluster.converge.imaging import prepare_images
from jr2_trio.cluster.converge.instance import instance_objects
from jr2_trio.cluster.converge.needs import Needs
from jr2_trio.cluster.converge.nodes import ClusterNode, placement_warnings, platforms_of
from jr2_trio.cluster.converge.preflight import check_providers
from jr2_trio.cluster.converge.rehousing import Rehousing, unhoused
from jr2_trio.cluster.converge.rollout import wait_rolled_out
from jr2_trio.cluster.converge.system import operator_objects, priority_classes
from jr2_trio.cluster.converge.user_manifests import user_manifests
from jr2_trio.cluster.converge.values import SecretValues, mint_tokens
from jr2_trio.cluster.deployed import open_orchestrator_url, pods_of, version_of, within_patience
from jr2_trio.cluster.errors import ClusterError
from jr2_trio.cluster.images.delivery import ImageDelivery, choose_platforms, kind_cluster
from jr2_trio.cluster.images.map import ImageMap, read_image_map
from jr2_trio.cluster.images.pins import KIT
from jr2_trio.cluster.kube import kinds
from jr2_trio.cluster.kube.api import Kube
from jr2_trio.cluster.kube.kinds import Object
from jr2_trio.cluster.kube.secrets import secret, secret_values
from jr2_trio.cluster.resources import SandboxResource
from jr2_trio.cluster.sweep import sweep_images
from jr2_trio.sandbox.specs import size_of
from jr2_trio.wire.errors import Jr2Error, Unprocessable

_OURS = f"{names.MANAGED_BY}={names.BY_UP}"
_PREFLIGHT_PASSED = "jr2.dev/preflight-passed"
_REFUSED_IN_THE_POD = (
    "The code passed its check here and not in the Orchestrator's pod, which has only the packages in "
    "pyproject.toml's dependencies and the variables in Cluster(variables=[...])."
)
_WORKLOADS = (kinds.DEPLOYMENT, kinds.STATEFUL_SET, kinds.DAEMON_SET)
_PRUNED = (*_WORKLOADS, kinds.SERVICE, kinds.SECRET, kinds.ROLE_BINDING, kinds.ROLE, kinds.SERVICE_ACCOUNT)


@dataclass(frozen=True)
class Up:
    kube: Kube
    needs: Needs
    namespace: str
    dialogue: Dialogue
    publish: Callable[[str, str], Awaitable[object]]
    """Sends the Assembly, given the Orchestrator's URL and the publish token."""
    force: bool = False
    skip_preflight: bool = False
    timeout: float = 300

    @property
    def _applier(self) -> Applier:
        return Applier(self.kube, self.dialogue.say)

    async def run(self) -> None:
        kube, needs, say = self.kube, self.needs, self.dialogue.say
        needs.refuse_what_cannot_run()
        fitness.refuse_missing_secrets(needs, model_keys=not self.skip_preflight)
        fitness.refuse_reserved(self.namespace)
        manifests = user_manifests(needs.root)
        with within_patience():
            fitness.refuse_old((await kube.call("GET", "/version"))["gitVersion"])
        await fitness.check_prerequisites(kube, needs)
        operator = await kube.get(kinds.DEPLOYMENT, names.SYSTEM_NAMESPACE, names.OPERATOR)
        fitness.refuse_foreign_operator(operator)
        delivery = await self._delivery()
        is_new = await self._ask_for_namespace()
        await fitness.check_claim(kube, needs, self.namespace)
        before = None if is_new else await read_image_map(kube, self.namespace)
        images = await prepare_images(needs, delivery, before)
        if is_new:
            await self._applier.apply_all([namespace_object(self.namespace, needs.config.name)])
        for body in manifests:
            kind = await kube.kind_of(body)
            await self._applier.apply(
                kind, body["metadata"].get("namespace", self.namespace), body, manager="jr2-manifests"
            )
        if needs.workspaces:
            await fitness.check_sandbox_pods(kube, self.namespace, say)
            if not needs.config.sandbox.enforce_egress:
                say("warning: enforce_egress is off, so an Agent that ignores its proxy can reach any host")

        values = await self._values()
        secrets = values.for_programs()
        await self._preflight(values, images)
        secrets += values.for_git()
        await fitness.probe_dispatch_targets(needs, say)

        shared = await self._shared_objects(images)
        own = labelled([*secrets, *instance_objects(needs, self.namespace, images)], self.namespace, needs.config.name)
        objects = [*with_revision(shared, b""), *with_revision(own, values.signing_key)]
        if await unhoused(kube, self.namespace):
            await self._rehouse(objects, values, images)
        await self._applier.apply_all(objects)
        await self._prune(own)
        for body in objects:
            if kinds.known_kind(body) in _WORKLOADS:
                await wait_rolled_out(kube, body, self.timeout, say)
        if before and before.orchestrator != images.orchestrator:
            cause = "the Instance's dependencies" if before.harness == images.harness else "the Kit"
            say(f"the Orchestrator was restarted, since {cause} changed")

        await self._publish(values)
        if before != images:
            await self._list_outdated_sandboxes(images)
            await sweep_images(kube, say, kept_on_nodes=[*before.by_role().values()] if before else [])
        say("\n".join(["converged", *values.notes]))

    async def _ask_for_namespace(self) -> bool:
        """Whether it is still to be made the Instance's."""
        name, instance = self.namespace, self.needs.config.name
        found = await self.kube.get(kinds.NAMESPACE, None, name)
        owner = instance_of(found) if found else None
        if found and found["metadata"].get("deletionTimestamp"):
            raise ClusterError(f'Namespace "{name}" is being deleted. Try again once it is gone.')
        if owner is None:
            action = "Take over the existing namespace" if found else "Create the namespace"
            caution = " `jr2 down` would delete all that is in it." if found else ""
            self.dialogue.confirm(f'{action} "{name}" in context "{self.kube.access.context}"?{caution}')
        elif owner != instance:
            raise ClusterError(f'Namespace "{name}" belongs to the Instance "{owner}". Name another with -n.')
        return owner is None

    async def _delivery(self) -> ImageDelivery:
        config, say = self.needs.config, self.dialogue.say
        nodes = [ClusterNode(body) for body in await self.kube.items(kinds.NODE)]
        sizes = {options.inner.id: size_of(options, config) for options in self.needs.workspaces}
        for warning in placement_warnings(nodes, config.sandbox, sizes):
            say(f"warning: {warning}")
        platforms = sorted(set(config.cluster.platforms)) or choose_platforms(platforms_of(nodes, config.sandbox), say)
        kind = kind_cluster(self.kube.access.context)
        delivery = ImageDelivery(config.cluster.registry, kind, platforms, say, self.force)
        if config.cluster.kit_image is None:
            delivery.require_a_way()
        return delivery

    async def _values(self) -> SecretValues:
        # Created, not applied, so that of two `up`s at once, both end with the same tokens.
        [tokens] = labelled([secret(names.INSTANCE_SECRET, mint_tokens())], self.namespace, self.needs.config.name)
        found = [await self.kube.ensure(kinds.SECRET, self.namespace, tokens)]
        found += await self.kube.items(kinds.SECRET, self.namespace, labelSelector=_OURS)
        stored = {each["metadata"]["name"]: secret_values(each) for each in found}
        return SecretValues(self.needs, self.namespace, stored, self.dialogue)

    async def _preflight(self, values: SecretValues, images: ImageMap) -> None:
        """It costs a pod and some tokens, so it is repeated only when something that it tests has changed."""
        kube, models, say = self.kube, self.needs.models, self.dialogue.say
        if not models:
            return
        tested = [models, values.pod_settings.for_harness(), values.custodian(()), values.trust()]
        digest = hmac.new(values.signing_key, json.dumps(tested).encode(), "sha256").hexdigest()[:16]
        namespace = await kube.call("GET", kinds.NAMESPACE.path(None, self.namespace))
        if namespace["metadata"].get("annotations", {}).get(_PREFLIGHT_PASSED) == digest and not self.force:
            return
        if self.skip_preflight:
            say(f"warning: the provider preflight is skipped, so these are unchecked: {', '.join(models)}")
            return
        await check_providers(kube, values, images.harness, say)
        await kube.patch(
            kinds.NAMESPACE, None, self.namespace, {"metadata": {"annotations": {_PREFLIGHT_PASSED: digest}}}
        )

    async def _shared_objects(self, images: ImageMap) -> list[Object]:
        installed = version_of(await self.kube.get(kinds.DEPLOYMENT, names.SYSTEM_NAMESPACE, names.OPERATOR))
        if newer := is_newer(installed, metadata.version(KIT)):
            self.dialogue.say(f"the operator is version {installed}, newer than this jr2, and is left as it is")
        return shared_objects(self.needs, images, operator=self.needs.config.cluster.manage_operator and not newer)

    async def _rehouse(self, objects: Sequence[Object], values: SecretValues, images: ImageMap) -> None:
        """Only this Kit's operator can give a moved Sandbox its pod."""
        for body in objects:
            if body["metadata"].get("namespace") in (None, names.SYSTEM_NAMESPACE):
                await self._applier.apply_all([body])
                if kinds.known_kind(body) in _WORKLOADS:
                    await wait_rolled_out(self.kube, body, self.timeout, self.dialogue.say)
        rehousing = Rehousing(self.kube, values, images, self.dialogue.say, self.timeout)
        await rehousing.stop_orchestrator()
        await self._applier.apply_all(body for body in objects if "data" in body)
        await rehousing.move_all()

    async def _publish(self, values: SecretValues) -> None:
        kube, namespace = self.kube, self.namespace
        try:
            async with open_orchestrator_url(kube, namespace) as url:
                await self.publish(url, values.stored[names.INSTANCE_SECRET]["JR2_PUBLISH_TOKEN"].decode())
        except Unprocessable:
            self.dialogue.say(_REFUSED_IN_THE_POD)
            raise
        except Jr2Error as error:
            evidence = await diagnose(
                kube, namespace, names.ORCHESTRATOR, await pods_of(kube, namespace, names.ORCHESTRATOR)
            )
            raise ClusterError(f"The Assembly was not published: {error}\n{evidence}") from None

    async def _prune(self, wanted: Iterable[Object]) -> None:
        """Delete what an earlier `up` made and this one did not, but for Secrets that live Sandboxes mount."""
        kept = {(body["kind"], body["metadata"]["name"]) for body in wanted} | {("Secret", names.INSTANCE_SECRET)}
        mounted = json.dumps([each["spec"].get("volumes") for each in await self._sandboxes()])
        for kind in _PRUNED:
            for body in await self.kube.items(kind, self.namespace, labelSelector=_OURS):
                name = body["metadata"]["name"]
                if (kind.name, name) not in kept and not (kind == kinds.SECRET and f'"{name}"' in mounted):
                    await self.kube.delete(kind, self.namespace, name)
                    self.dialogue.say(f"deleted {kind.name} {name}")

    async def _list_outdated_sandboxes(self, images: ImageMap) -> None:
        current = set(images.by_role().values())
        for sandbox in await self._sandboxes():
            refs = SandboxResource.model_validate(sandbox).spec.images
            if old := sorted(ref for ref in refs - current if "/jr2-" in ref):
                self.dialogue.say(f"{sandbox['metadata']['name']} keeps {', '.join(old)} until it ends")

    async def _sandboxes(self) -> Sequence[Object]:
        return await self.kube.items(kinds.SANDBOX, self.namespace)


def namespace_object(name: str, instance: str) -> Object:
    return kinds.NAMESPACE.new(name, metadata={"labels": {names.INSTANCE_LABEL: instance}})


def shared_objects(needs: Needs, images: ImageMap, *, operator: bool) -> list[Object]:
    objects = priority_classes(needs.config.cluster.priority_classes)
    if operator:
        objects += operator_objects(images.operator, priority_class(needs.config, "control"))
    return labelled(objects, names.SYSTEM_NAMESPACE)


def is_newer(installed: str | None, own: str) -> bool:
    try:
        return installed is not None and Version(installed.partition("_")[0]) > Version(own)
    except InvalidVersion:
        return False
