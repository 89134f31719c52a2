"""The manifests of one Instance, but for its Secrets. No I/O."""

from jr2_harness.protocol.pod import STATE
from jr2_trio.cluster import names, programs
from jr2_trio.cluster.blueprint import priority_class
from jr2_trio.cluster.containers import (
    NO_EVICTION,
    empty_volume,
    hardened,
    health_probe,
    kit_container,
    mount,
    sized,
    stated,
    variables,
)
from jr2_trio.cluster.converge.needs import Needs
from jr2_trio.cluster.converge.parts import READ, account, rule, service, sole_deployment, workload
from jr2_trio.cluster.converge.values import ORCHESTRATOR_ENV
from jr2_trio.cluster.images.map import ImageMap
from jr2_trio.cluster.images.recipes import KIT_PYTHON
from jr2_trio.cluster.kube.kinds import (
    DAEMON_SET,
    GROUP,
    NETWORK_POLICY,
    STATEFUL_SET,
    VOLUME_CLAIM,
    Object,
)

STATE_CLAIM = "jr2-state"

_ORCHESTRATOR_RULES = (
    rule(GROUP, ["sandboxes"], [*READ, "create", "patch", "delete"]),
    rule(GROUP, ["repos"], ["get", "list", "create", "patch"]),
    rule("", ["secrets"], ["create"]),
    rule("", ["configmaps"], ["get"], names.BLUEPRINT, names.IMAGE_MAP),
)


def instance_objects(needs: Needs, namespace: str, images: ImageMap) -> list[Object]:
    objects = [
        images.config_map(),
        needs.blueprint().config_map(),
        _only_from_orchestrator("jr2-sandbox-ingress", names.MANAGED_BY, names.BY_OPERATOR),
        _only_from_orchestrator(f"{names.INSTANCE_HARNESS}-ingress", names.APP_LABEL, names.INSTANCE_HARNESS),
        _only_from_orchestrator(f"{names.INSTANCE_EFFECTOR}-ingress", names.APP_LABEL, names.INSTANCE_EFFECTOR),
        *_orchestrator(needs, namespace, images.orchestrator),
    ]
    if needs.workspaces:
        objects += _cache_agent(needs, namespace, images.harness)
    if needs.instance_harness:
        objects += _instance_harness(needs, images)
    if needs.instance_effector:
        objects += _instance_effector(needs, images.harness)
    return objects


def _only_from_orchestrator(name: str, label: str, value: str) -> Object:
    orchestrator = {"podSelector": {"matchLabels": {names.APP_LABEL: names.ORCHESTRATOR}}}
    spec = {
        "podSelector": {"matchLabels": {label: value}},
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [orchestrator]}],
    }
    return NETWORK_POLICY.new(name, spec=spec)


def state_claim(needs: Needs) -> Object:
    return VOLUME_CLAIM.new(STATE_CLAIM, spec=_claim(needs, needs.config.cluster.storage))


def _claim(needs: Needs, size: str) -> Object:
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return stated(spec | {"storageClassName": needs.config.cluster.storage_class})


def _orchestrator(needs: Needs, namespace: str, image: str) -> list[Object]:
    port = names.ORCHESTRATOR_PORT
    serve = ["serve", "--in-cluster", "--host", "0.0.0.0", "--port", str(port), "--state", names.STATE_FOLDER]
    container = kit_container(
        "orchestrator",
        image,
        [KIT_PYTHON, "-m", "jr2_trio.cli.main", *serve],
        env=[*programs.TRUST_VARIABLES, *variables(HOME="/tmp", JR2_IMAGE_HASH=image.rpartition(":")[2])],
        envFrom=[{"secretRef": {"name": name}} for name in (ORCHESTRATOR_ENV, names.INSTANCE_SECRET)],
        ports=[{"name": "http", "containerPort": port}],
        resources=sized("500m", needs.config.cluster.memory),
        volumeMounts=[mount("state", "/var/lib/jr2"), mount("tmp", "/tmp"), programs.TRUST_MOUNT],
        # A stall of 30 s only takes it out of its Service. A restart is an outage, so that takes five minutes.
        readinessProbe=health_probe(port, period=2, failures=15),
        livenessProbe=health_probe(port, period=10, failures=30),
    )
    state = {"name": "state", "persistentVolumeClaim": {"claimName": STATE_CLAIM}}
    pod = {
        "serviceAccountName": names.ORCHESTRATOR,
        "priorityClassName": priority_class(needs.config, "control"),
        "terminationGracePeriodSeconds": 45,
        "containers": [container],
        "volumes": [state, empty_volume("tmp"), programs.trust_volume()],
    }
    return [
        *account(names.ORCHESTRATOR, namespace, _ORCHESTRATOR_RULES),
        state_claim(needs),
        service(names.ORCHESTRATOR, port),
        sole_deployment(names.ORCHESTRATOR, pod),
    ]


def _cache_agent(needs: Needs, namespace: str, image: str) -> list[Object]:
    config = needs.config
    git_secrets = sorted(names.git_secret(match) for match in (None, *(each.match for each in config.git.credentials)))
    rules = (
        rule(GROUP, ["repos"], READ),
        rule(GROUP, ["repos/status"], ["patch"]),
        rule("", ["pods"], READ),
        rule("", ["secrets"], ["get"], *git_secrets),
    )
    node = {"name": "JR2_NODE", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "spec.nodeName"}}}
    container = kit_container(
        "cache",
        image,
        [KIT_PYTHON, "-m", "jr2_trio.cluster.controllers", "cache-agent"],
        env=[*programs.TRUST_VARIABLES, node],
        resources=sized("50m", "128Mi", "1Gi"),
        # The kubelet makes a hostPath for root.
        securityContext=hardened(readOnlyRootFilesystem=True, runAsNonRoot=False, runAsUser=0),
        volumeMounts=[mount("caches", "/repos"), mount("tmp", "/tmp"), programs.TRUST_MOUNT],
        readinessProbe=health_probe(names.HEALTH_PORT, period=2),
        livenessProbe=health_probe(names.HEALTH_PORT, period=10),
    )
    caches = {"name": "caches", "hostPath": {"path": names.cache_folder(namespace), "type": "DirectoryOrCreate"}}
    pod = {
        "serviceAccountName": names.CACHE_AGENT,
        "priorityClassName": priority_class(config, "control"),
        "nodeSelector": dict(config.sandbox.node_selector),
        "tolerations": [dict(each) for each in config.sandbox.tolerations],
        "containers": [container],
        # ssh keys are written to /tmp for the length of a fetch, so it is memory.
        "volumes": [caches, {"name": "tmp", "emptyDir": {"medium": "Memory"}}, programs.trust_volume()],
    }
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "100%"}}
    return [
        *account(names.CACHE_AGENT, namespace, rules),
        workload(DAEMON_SET, names.CACHE_AGENT, pod, updateStrategy=strategy),
    ]


def _instance_harness(needs: Needs, images: ImageMap) -> list[Object]:
    name = names.INSTANCE_HARNESS
    harness = kit_container(
        "harness",
        images.harness,
        programs.HARNESS_COMMAND,
        env=programs.TRUST_VARIABLES,
        resources=sized("200m", "864Mi"),
        volumeMounts=[*programs.HARNESS_MOUNTS, mount("conversations", STATE), programs.TRUST_MOUNT],
        readinessProbe=health_probe(names.HARNESS_PORT),
    )
    pod = {
        "priorityClassName": priority_class(needs.config, "sandbox"),
        "terminationGracePeriodSeconds": 120,  # for running Turns to end
        "initContainers": [programs.custodian_container(images.custodian, sized("50m", "160Mi"))],
        "containers": [harness],
        "volumes": [*programs.harness_volumes(name, names.held_secret(())), programs.trust_volume()],
    }
    stateful_set = workload(
        STATEFUL_SET,
        name,
        pod,
        annotations=NO_EVICTION,
        replicas=1,
        serviceName=name,
        podManagementPolicy="Parallel",  # Otherwise a pod that cannot start would never be replaced.
        persistentVolumeClaimRetentionPolicy={"whenDeleted": "Delete", "whenScaled": "Retain"},
        volumeClaimTemplates=[VOLUME_CLAIM.new("conversations", spec=_claim(needs, "1Gi"))],
    )
    return [service(name, names.HARNESS_PORT), stateful_set]


def _instance_effector(needs: Needs, image: str) -> list[Object]:
    name, values = names.INSTANCE_EFFECTOR, names.effect_secret(needs.instance_effector.secrets)
    pod = {
        "priorityClassName": priority_class(needs.config, "control"),
        "containers": [programs.effector_container(image, resources=sized("50m", "128Mi", "512Mi"))],
        "volumes": [*programs.effector_volumes(name, [values]), programs.trust_volume()],
    }
    return [
        service(name, names.EFFECTOR_PORT),
        sole_deployment(name, pod),
    ]
