"""Whether this cluster, and the places that the Instance calls, will do. Each check changes nothing."""

import json
import os
import re
from collections.abc import Callable
from urllib.parse import quote

import httpx
import trio

from jr2_trio.analysis.effect_secrets import effects_of
from jr2_trio.cluster import names
from jr2_trio.cluster.converge.dialogue import Dialogue
from jr2_trio.cluster.converge.instance import STATE_CLAIM, state_claim
from jr2_trio.cluster.converge.needs import Needs
from jr2_trio.cluster.converge.values import SecretValues, mint_tokens
from jr2_trio.cluster.errors import ApiError, ClusterError, ClusterUnreachable
from jr2_trio.cluster.kube.api import Kube
from jr2_trio.cluster.kube.kinds import POD, PRIORITY_CLASS, RUNTIME_CLASS, SANDBOX, VOLUME_CLAIM, Object
from jr2_trio.wire.errors import LoadError

OLDEST = (1, 30)

Say = Callable[[str], None]


def refuse_old(version: str) -> None:
    """`version` is the server's `gitVersion`, such as `v1.31.2-eks-7f9249a`."""
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        raise ClusterError(f"This cluster runs Kubernetes {version}. jr2 needs {OLDEST[0]}.{OLDEST[1]} or newer.")


def refuse_reserved(namespace: str) -> None:
    if namespace in ("default", names.SYSTEM_NAMESPACE) or namespace.startswith("kube-"):
        owner = "the operator's" if namespace == names.SYSTEM_NAMESPACE else "Kubernetes' own"
        raise ClusterError(
            f'Namespace "{namespace}" is {owner}, and an Instance needs one to itself. Name another with -n.'
        )


def refuse_foreign_operator(deployment: Object | None) -> None:
    """The jr2 that is written in TypeScript gives its operator and its definitions the same names as this one."""
    if deployment and "jr2_trio" not in json.dumps(deployment["spec"]["template"]["spec"]["containers"]):
        raise ClusterError(
            f"The operator in {names.SYSTEM_NAMESPACE} is not jr2-trio's, and the two cannot share a cluster. "
            "Remove it with the `jr2 down --all` of the jr2 that installed it, or name another cluster with --context."
        )


async def check_claim(kube: Kube, needs: Needs, namespace: str) -> None:
    """Dry-run any change to the Orchestrator's volume, since few are allowed."""
    if (found := await kube.get(VOLUME_CLAIM, namespace, STATE_CLAIM)) is None:
        return
    try:
        await kube.apply(VOLUME_CLAIM, namespace, state_claim(needs), dry_run=True)
    except ApiError as error:
        if error.status not in (403, 422):
            raise
        size, kind = found["spec"]["resources"]["requests"]["storage"], found["spec"].get("storageClassName")
        raise ClusterError(
            f"The volume {STATE_CLAIM} cannot be changed so: {error.reason.splitlines()[0]}\n"
            f"  To keep it as it is, set Cluster(storage={size!r}, storage_class={kind!r})."
        ) from None


def refuse_missing_secrets(needs: Needs, *, model_keys: bool) -> None:
    """Before anything is built. Raises `LoadError`."""
    providers = needs.config.all_providers()
    keys = {providers[model.partition("/")[0]].key: model for model in needs.models if model_keys}
    if unset := [key for key in keys if key and not os.environ.get(key, "").strip()]:
        raise LoadError(
            *(f"{key} is not set, and {keys[key]} needs it. Add it to .env, and run `jr2 up` again." for key in unset)
        )
    stored = {names.INSTANCE_SECRET: {name: value.encode() for name, value in mint_tokens().items()}}
    SecretValues(needs, needs.config.name, stored, Dialogue(lambda line: None, yes=True)).for_programs()


async def check_prerequisites(kube: Kube, needs: Needs) -> None:
    """What the Config says that others provide."""
    cluster = needs.config.cluster
    for group, name in cluster.priority_classes.items():
        if await kube.get(PRIORITY_CLASS, None, name) is None:
            raise ClusterError(f"Cluster.priority_classes names {name} for {group}, and there is no such class.")
    if (runtime := needs.config.sandbox.runtime_class) and await kube.get(RUNTIME_CLASS, None, runtime) is None:
        raise ClusterError(f"Sandbox.runtime_class names {runtime}, and this cluster has no such RuntimeClass.")
    if not cluster.manage_operator:
        try:
            await kube.kind_of(SANDBOX.new(""))
            schemas = await kube.call("GET", f"/openapi/v3/apis/{SANDBOX.api_version}")
        except ClusterUnreachable:
            raise
        except ClusterError:
            schemas = {}
        if '"restAfter"' not in json.dumps(schemas):
            raise ClusterError(
                "Cluster(manage_operator=False) is set, but the operator's definitions are not installed, or are "
                "older than this jr2. `jr2 build` writes them, for whoever manages it."
            )


async def check_sandbox_pods(kube: Kube, namespace: str, say: Say) -> None:
    """Dry-run the two things that a Sandbox's pod needs and a cluster may not give."""
    size = {"memory": "64Mi", "cpu": "10m"}
    spec = {
        "resources": {"requests": size, "limits": size},
        "containers": [{"name": "harness", "image": "dry-run"}],
        "volumes": [{"name": "cache", "hostPath": {"path": names.cache_folder(namespace)}}],
    }
    try:
        admitted = await kube.call(
            "POST", POD.path(namespace), POD.new("jr2-dry-run", spec=spec), query={"dryRun": "All"}
        )
    except ApiError as error:
        if "violates PodSecurity" in error.reason:
            raise ClusterError(
                f'Pod Security in namespace "{namespace}" refuses the hostPath volumes of the Repo caches. If that '
                "may change, label the namespace pod-security.kubernetes.io/enforce=privileged."
            ) from None
        return  # Such as a full quota, which a run reports itself.
    if "resources" not in admitted["spec"]:
        say(
            "warning: this cluster has no pod-level limits, so a Size binds each container but not their sum, "
            "and a User Container with no resources of its own has no limit"
        )


async def probe_dispatch_targets(needs: Needs, say: Say) -> None:
    """With no token, and only to warn: the cluster may reach what this machine cannot."""

    async def probe(origin: str, workflow: str) -> None:
        try:
            answer = await http.get(f"{origin}/workflows/{quote(workflow, safe='')}")
        except httpx.HTTPError as error:
            say(f"warning: the dispatch target {origin} cannot be reached from here: {error or type(error).__name__}")
        else:
            if answer.status_code == 404:
                say(f"warning: the dispatch target {origin} has no Workflow {workflow}")

    wanted = (slot.needs for slot in effects_of(needs.charts.values()))
    targets = {(each.origin, each.workflow) for each in wanted if each.origin and each.workflow}
    if targets:
        async with httpx.AsyncClient(timeout=5) as http, trio.open_nursery() as nursery:
            for target in sorted(targets):
                nursery.start_soon(probe, *target)
