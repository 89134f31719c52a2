"""`jr2 down`."""

from collections.abc import Awaitable, Callable

import trio

from jr2_trio.cluster import names
from jr2_trio.cluster.converge.fitness import refuse_foreign_operator
from jr2_trio.cluster.converge.system import operator_objects, priority_classes
from jr2_trio.cluster.deployed import within_patience
from jr2_trio.cluster.errors import ClusterError, NotDeployed
from jr2_trio.cluster.kube.api import Kube
from jr2_trio.cluster.kube.kinds import (
    DAEMON_SET,
    DEPLOYMENT,
    NAMESPACE,
    POD,
    SANDBOX,
    STATEFUL_SET,
    Kind,
    Object,
    known_kind,
)
from jr2_trio.cluster.kube.views import Conditions
from jr2_trio.cluster.sweep import sweep_images

_DELETION_LIMIT = 600
_STOP_PATIENCE = 20


def instance_of(namespace: Object) -> str | None:
    label: str | None = namespace["metadata"].get("labels", {}).get(names.INSTANCE_LABEL)
    return label


async def take_down(
    kube: Kube,
    instance: str,
    namespace: str,
    *,
    everything: bool,
    count_runs: Callable[[], Awaitable[int | None]],
    confirm: Callable[[str], None],
    say: Callable[[str], None],
) -> None:
    """`everything` takes the operator too. `count_runs` gives the live runs, if it can. `confirm` raises on a no."""
    context = kube.access.context
    with within_patience():
        found = await kube.get(NAMESPACE, None, namespace)
    if found is None and not (everything and await kube.get(NAMESPACE, None, names.SYSTEM_NAMESPACE)):
        raise NotDeployed(f'not deployed here: context "{context}" has no namespace "{namespace}".')
    if found is not None and (owner := instance_of(found)) != instance:
        whose = f'belongs to the Instance "{owner}"' if owner else "was not made by `jr2 up`"
        raise ClusterError(f'Namespace "{namespace}" {whose}, so it is left alone.')

    doomed: list[tuple[Kind, str]] = [(NAMESPACE, namespace)] if found else []
    losses, had_caches = [], False
    if found:
        live, workspaces = await count_runs(), len(await kube.items(SANDBOX, namespace))
        runs = "the Orchestrator did not say how many are live" if live is None else f"{live} live"
        losses.append(f'namespace "{namespace}", with all its runs ({runs}) and Workspaces ({workspaces})')
        had_caches = await kube.get(DAEMON_SET, namespace, names.CACHE_AGENT) is not None
    if everything:
        await _refuse_if_shared(kube, namespace)
        refuse_foreign_operator(await kube.get(DEPLOYMENT, names.SYSTEM_NAMESPACE, names.OPERATOR))
        shared = [*operator_objects("", ""), *priority_classes()]
        doomed += [(kind, body["metadata"]["name"]) for body in shared if not (kind := known_kind(body)).namespaced]
        losses.append("the operator")
    confirm(f'Delete {", and ".join(losses)}, from context "{context}"?')
    if found:
        say(f"deleting {losses[0]}")
        await _stop_pods(kube, namespace)
    for kind, name in doomed:
        if await kube.delete(kind, None, name):
            say(f"deleting {kind.name} {name}")
    for kind, name in doomed:
        await _wait_gone(kube, kind, name)
    await sweep_images(kube, say)
    if had_caches:
        say(f"The nodes keep copies of the Repos in {names.cache_folder(namespace)}. Delete that folder on each.")


async def _refuse_if_shared(kube: Kube, namespace: str) -> None:
    instances = await kube.items(NAMESPACE, labelSelector=names.INSTANCE_LABEL)
    if others := sorted({each["metadata"]["name"] for each in instances} - {namespace}):
        raise ClusterError(
            f"The operator also serves the Instances in {', '.join(others)}, and their Workspaces would go with it. "
            "Take those down first, or leave out --all."
        )


async def _stop_pods(kube: Kube, namespace: str) -> None:
    """A namespace that is deleted with pods in it is looked at again only after half their grace period."""
    for kind in (DEPLOYMENT, STATEFUL_SET, DAEMON_SET, SANDBOX):
        for body in await kube.items(kind, namespace):
            await kube.delete(kind, namespace, body["metadata"]["name"])
    with trio.move_on_after(_STOP_PATIENCE):
        while await kube.items(POD, namespace):  # noqa: ASYNC110
            await trio.sleep(0.5)


async def _wait_gone(kube: Kube, kind: Kind, name: str) -> None:
    left: Object | None = {}
    with trio.move_on_after(_DELETION_LIMIT):
        while left := await kube.get(kind, None, name):  # noqa: ASYNC110
            await trio.sleep(0.5)
        return
    conditions = Conditions.model_validate((left or {}).get("status", {})).conditions
    reasons = "".join(f"\n  {condition.message}" for condition in conditions if condition.holds)
    raise ClusterError(f"{kind.name} {name} is still there after {_DELETION_LIMIT} s.{reasons}")
