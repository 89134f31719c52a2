"""The Harness, the Custodian and the Effector as containers, for Sandboxes and for the Instance's own pods.

A pod's settings are one Secret, of which each container mounts only its own keys. The Orchestrator writes that
Secret for a Sandbox, and it holds nothing that the user gave. The user's secrets are in Secrets of `jr2 up`'s.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jr2_harness.protocol import pod
from jr2_harness.protocol.effector_settings import EffectorSettings
from jr2_harness.protocol.harness_settings import Settings as HarnessSettings
from jr2_harness.protocol.pod import MERGED
from jr2_trio.authoring.config import Config
from jr2_trio.cluster import names
from jr2_trio.cluster.blueprint import Origins
from jr2_trio.cluster.containers import (
    KIT_USER,
    empty_volume,
    hardened,
    health_probe,
    kit_container,
    mount,
    secret_volume,
    variables,
)
from jr2_trio.cluster.kube.kinds import Object
from jr2_trio.sandbox import tokens
from jr2_trio.sandbox.custody import custodian_settings

PROXY = "http://127.0.0.1:15001"
VALUES_KEY = "values.json"

UPSTREAM_ROOTS = "upstream.crt"
"""The system's roots and the Config's `ca_bundle`."""
HELD_ROOTS = "bundle.crt"
"""Those and the Instance's own CA, for Agents whose Custodian holds a secret."""
TRUST_FOLDER = "/etc/jr2/ca"
TRUST_MOUNT = mount("trust", TRUST_FOLDER, read_only=True)
TRUST_VARIABLES = variables(**dict.fromkeys(("SSL_CERT_FILE", "GIT_SSL_CAINFO"), f"{TRUST_FOLDER}/{UPSTREAM_ROOTS}"))

HARNESS_COMMAND = (pod.PYTHON, "-m", "jr2_harness.pod.init")
HARNESS_MOUNTS = (mount("harness-settings", pod.SETTINGS, read_only=True), mount("control", pod.CONTROL))

_CONTROL = f"unix:{pod.CONTROL}/control.sock"
_SCRATCH = "/scratch"


def trust_volume(config_map: str = names.TRUST) -> Object:
    return {"name": "trust", "configMap": {"name": config_map}}


@dataclass(frozen=True, slots=True)
class PodSettings:
    """Writes the entries of a pod's settings Secret. `sandbox` is None for the Instance's own pods."""

    config: Config
    namespace: str
    signing_key: bytes
    sandbox: str | None

    def for_harness(
        self, held: Sequence[str] = (), egress: Sequence[str] | None = None, **working: object
    ) -> dict[str, str]:
        """For the Harness and its Custodian. `working` holds the settings that only a Sandbox has."""
        control_secret = tokens.control_stand_in(self.signing_key, self.sandbox)
        harness = HarnessSettings.model_validate(
            {
                "listen": f"http://0.0.0.0:{names.HARNESS_PORT}",
                "token_sha256": tokens.bearer_digest(tokens.harness_bearer(self.signing_key, self.sandbox)),
                "custodian": _CONTROL,
                "control_secret": control_secret,
                "proxy": PROXY,
                "state_dir": pod.STATE,
                "providers": {name: each.for_harness() for name, each in self.config.all_providers().items()},
                **working,
            }
        )
        custodian = custodian_settings(
            self.config,
            sandbox=self.sandbox,
            held=held,
            narrowed=egress,
            roots="",  # They are too large to copy for each Sandbox, and come by SSL_CERT_FILE.
            control=_CONTROL,
            control_secret=control_secret,
            proxy=PROXY,
            orchestrator=f"http://{names.ORCHESTRATOR}.{self.namespace}.svc:{names.ORCHESTRATOR_PORT}",
            token_file=Path(pod.SETTINGS, "token"),
            values=Path(pod.VALUES, VALUES_KEY),
            health=f"http://0.0.0.0:{names.HEALTH_PORT}",
        )
        return {
            "harness.json": harness.model_dump_json(),
            "custodian.json": custodian.model_dump_json(),
            "token": tokens.sandbox_token(self.signing_key, self.sandbox),
        }

    def for_effector(self, origins: Origins) -> dict[str, str]:
        settings = EffectorSettings(
            listen=f"http://0.0.0.0:{names.EFFECTOR_PORT}",
            values=Path(f"/dev/fd/{MERGED}"),
            scratch=Path(_SCRATCH, "jobs"),
            origins=origins,
            readable=("/opt", "/repos"),
            ca_bundle=Path(TRUST_FOLDER, UPSTREAM_ROOTS),
            landlock_required=self.sandbox is not None,
        )
        key = {"key": tokens.effector_key(self.signing_key, self.sandbox)}
        return {"effector.json": settings.model_dump_json(), "effector-key": json.dumps(key)}


def harness_volumes(settings: str, values: str) -> list[Object]:
    """Those of the Harness and its Custodian, but for `trust` and the Harness's state."""
    return [
        secret_volume("harness-settings", settings, "harness.json"),
        secret_volume("custodian-settings", settings, "custodian.json", "token"),
        secret_volume("custodian-values", values),
        empty_volume("control"),
    ]


def custodian_container(image: str, resources: Object) -> Object:
    """For `initContainers`. As a sidecar, it is stopped only after the Harness has drained."""
    return kit_container(
        "custodian",
        image,
        [pod.PYTHON, "-m", "jr2_harness.custodian", f"{pod.SETTINGS}/custodian.json"],
        env=TRUST_VARIABLES,
        resources=resources,
        restartPolicy="Always",
        securityContext=hardened(readOnlyRootFilesystem=True, runAsUser=KIT_USER, runAsGroup=pod.EGRESS_GROUP),
        readinessProbe=health_probe(names.HEALTH_PORT),
        volumeMounts=[
            mount("custodian-settings", pod.SETTINGS, read_only=True),
            mount("custodian-values", pod.VALUES, read_only=True),
            mount("control", pod.CONTROL),
            TRUST_MOUNT,
        ],
    )


def effector_volumes(settings: str, values: Sequence[str]) -> list[Object]:
    parts = [(settings, "effector-key"), *((secret, VALUES_KEY) for secret in values)]
    sources = [{"secret": {"name": name, "items": [{"key": key, "path": f"{name}.json"}]}} for name, key in parts]
    return [
        secret_volume("effector-settings", settings, "effector.json"),
        {"name": "effector-values", "projected": {"sources": sources}},
        empty_volume("scratch"),
    ]


def effector_container(image: str, mounts: Sequence[Object] = (), **fields: object) -> Object:
    return kit_container(
        "effector",
        image,
        [pod.PYTHON, "-m", "jr2_harness.pod.effector"],
        env=[*TRUST_VARIABLES, *variables(TMPDIR=_SCRATCH)],
        readinessProbe=health_probe(names.EFFECTOR_PORT),
        volumeMounts=[
            mount("effector-settings", pod.SETTINGS, read_only=True),
            mount("effector-values", pod.VALUES, read_only=True),
            mount("scratch", _SCRATCH),
            TRUST_MOUNT,
            *mounts,
        ],
        **fields,
    )
