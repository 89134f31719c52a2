"""The provider preflight: a throwaway pod sends each model one tool call, by the path that a Turn takes.

The pod has its own copies of the settings, so a failure leaves the running Instance as it was.
"""

import secrets
from collections.abc import Callable, Sequence

import trio

from jr2_harness.protocol import pod as layout
from jr2_harness.protocol.pod import MODEL_LIMIT, ProviderVerdict
from jr2_trio.cluster import names, programs
from jr2_trio.cluster.containers import KIT_USER, kit_container, sized
from jr2_trio.cluster.converge.diagnosis import diagnose
from jr2_trio.cluster.converge.rollout import RolloutWatch
from jr2_trio.cluster.converge.values import SecretValues
from jr2_trio.cluster.errors import ClusterError
from jr2_trio.cluster.kube.api import Kube
from jr2_trio.cluster.kube.kinds import CONFIG_MAP, POD, SECRET, Object
from jr2_trio.cluster.kube.secrets import secret
from jr2_trio.cluster.kube.views import Pod

_NAME = "jr2-preflight"
_START_LIMIT = 300
_SKIP = "Fix that, or pass --skip-provider-preflight."


async def check_providers(kube: Kube, values: SecretValues, image: str, say: Callable[[str], None]) -> None:
    namespace, models, name = values.namespace, values.needs.models, f"{_NAME}-{secrets.token_hex(3)}"
    for leftover in await kube.items(POD, namespace, labelSelector=f"{names.APP_LABEL}={_NAME}"):
        await kube.delete(POD, namespace, leftover["metadata"]["name"])
    say(f"checking {', '.join(models)} from a pod")
    settings = values.pod_settings.for_harness() | {programs.VALUES_KEY: values.custodian(())}
    pod = Pod.model_validate(await kube.create(POD, namespace, _pod(name, image, models)))
    try:
        owned = {"ownerReferences": pod.as_owner(POD)}
        trust = values.trust(name)
        await kube.create(SECRET, namespace, secret(name, settings, owned))
        await kube.create(CONFIG_MAP, namespace, trust | {"metadata": trust["metadata"] | owned})
        await _wait_finished(kube, pod, say)
        lines = (await kube.logs(namespace, name, container="check")).split("\n")
    finally:
        with trio.move_on_after(5, shield=True):
            await kube.delete(POD, namespace, name)
    verdicts = [ProviderVerdict.model_validate_json(line) for line in lines if line.startswith('{"model"')]
    judge(verdicts, {provider.name for provider in values.needs.config.providers}, say)


def judge(verdicts: Sequence[ProviderVerdict], custom_providers: set[str], say: Callable[[str], None]) -> None:
    """A server of one's own that answers in text most often has tool calls turned off; a hosted one does not."""
    failures = []
    for verdict in sorted(verdicts, key=lambda each: each.model):
        in_text = f"{verdict.model} twice answered in text where it should have called a tool"
        match verdict.result:
            case "called":
                say(f"{verdict.model} calls tools")
            case "busy":
                say(f"warning: {verdict.model} is busy, so it was not checked: {verdict.detail}")
            case "text" if verdict.model.partition("/")[0] not in custom_providers:
                say(f"warning: {in_text}")
            case "text":
                failures.append(f"{in_text}. Turn on its server's tool-call parser.")
            case "failed":
                failures.append(f"{verdict.model}: {verdict.detail}")
    if failures:
        raise ClusterError("\n  ".join(["The provider preflight failed:", *failures, _SKIP]))


async def _wait_finished(kube: Kube, pod: Pod, say: Callable[[str], None]) -> None:
    namespace, name = pod.metadata.namespace, pod.metadata.name
    progress = RolloutWatch("the preflight pod", say)
    with trio.move_on_after(_START_LIMIT) as limit:
        while not progress.is_hopeless([pod]):
            pod = Pod.model_validate(await kube.call("GET", POD.path(namespace, name)))
            exits = {each.name: each.last_exit.exit_code for each in pod.status.containers if each.last_exit}
            if exits.get("check") == 0:
                return
            if exits:
                break
            if pod.status.phase == "Running":
                limit.deadline = trio.current_time() + _START_LIMIT  # It now keeps its own limit.
            await trio.sleep(0.5)
    raise ClusterError(f"The provider preflight could not run.\n{await diagnose(kube, namespace, name, [pod])}")


def _pod(name: str, image: str, models: Sequence[str]) -> Object:
    check = kit_container(
        "check",
        image,
        [layout.PYTHON, "-m", "jr2_harness.pod.provider_check", *models],
        resources=sized("10m", "128Mi", "512Mi"),
        volumeMounts=programs.HARNESS_MOUNTS,
    )
    spec = {
        "restartPolicy": "Never",
        "activeDeadlineSeconds": _START_LIMIT + MODEL_LIMIT,
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "securityContext": {"fsGroup": KIT_USER},
        "initContainers": [programs.custodian_container(image, sized("10m", "64Mi", "160Mi"))],
        "containers": [check],
        "volumes": [*programs.harness_volumes(name, name), programs.trust_volume(name)],
    }
    return POD.new(name, metadata={"labels": {names.APP_LABEL: _NAME}}, spec=spec)
