"""From a Workspace's spec to its Sandbox resource and the settings of its programs. No I/O."""

from dataclasses import dataclass
from functools import cached_property

from jr2_harness.protocol import pod
from jr2_harness.protocol.confinement import Confinement, SizeLimits
from jr2_harness.protocol.egress import proxy_variables
from jr2_trio.authoring.durations import seconds
from jr2_trio.cluster import names, programs
from jr2_trio.cluster.backend.repos import unreachable_repo
from jr2_trio.cluster.blueprint import Blueprint, priority_class
from jr2_trio.cluster.containers import KIT_USER, empty_volume, hardened, kit_container, mount, stated, variables
from jr2_trio.cluster.images.map import ImageMap, folder_name, runs_as_root
from jr2_trio.cluster.kube.kinds import Object
from jr2_trio.cluster.operator.pod import repo_mounts
from jr2_trio.sandbox.custody import agent_environment
from jr2_trio.sandbox.port import SandboxError, SandboxSpec, Size
from jr2_trio.sandbox.specs import CUSTODIAN_SHARE, base_environment, harness_share

_MI, _GI = 1 << 20, 1 << 30
_WORK_GROUP = 2000
_HOME = "/home/jr2"
KEPT_FOLDERS = {"work": "/work", "home": _HOME, "tmp": "/tmp", "state": pod.STATE}
"""The folders of a Sandbox's volume, and where each is mounted."""
_CUSTODIAN_CEILING = 160 * _MI
_NOT_DEPLOYED = "`jr2 up` deploys only what the current Workflows use, and this run began under earlier ones"
_COPY_RUNTIME = f"cp -RL --preserve=timestamps {pod.RUNTIME}/* /runtime"


@dataclass(frozen=True)
class Composition:
    """Its methods raise `SandboxError` if the cluster was not prepared for this Workspace."""

    spec: SandboxSpec
    blueprint: Blueprint
    images: ImageMap

    def settings(self, namespace: str, signing_key: bytes) -> dict[str, str]:
        spec, config, share = self.spec, self.blueprint.config, self._share
        roots = programs.HELD_ROOTS if spec.secrets else programs.UPSTREAM_ROOTS
        env = base_environment(share) | agent_environment(config, spec.secrets, f"{programs.TRUST_FOLDER}/{roots}")
        writer = programs.PodSettings(config, namespace, signing_key, spec.name)
        settings = writer.for_harness(
            spec.secrets,
            spec.egress,
            confinement=Confinement(env=env, inherit_env=True, hidden=(pod.PRIVATE,)),
            memory=SizeLimits(
                memory=share.memory,
                processes=spec.size.processes,
                disk=spec.size.disk,
                folders=("/work", _HOME, "/tmp", f"{pod.STATE}/programs"),
                cgroup="/sys/fs/cgroup",
            ),
            cpus=spec.size.cpu,
            memory_bytes=share.memory,
        )
        if spec.effector:
            settings |= writer.for_effector(self.blueprint.effectors[self._effect_secret()])
        return settings

    def resource_spec(self, settings: str) -> Object:
        """`settings` names the Secret that will hold `settings()`."""
        spec, config, share = self.spec, self.blueprint.config, self._share
        for problem in filter(None, map(unreachable_repo, spec.repos)):
            raise SandboxError(problem)
        repos = {repo.key: repo.url for repo in reversed(spec.repos)}
        resources = _exactly(share)
        resources["requests"]["ephemeral-storage"] = "1Gi"
        kept = [_kept("work"), _kept("tmp"), _kept("state")]
        sandbox = {
            "image": self._image,
            "command": programs.HARNESS_COMMAND,
            **self._as_image_user(self._image, [*programs.HARNESS_MOUNTS, programs.TRUST_MOUNT, *kept]),
            "resources": resources,
            "podResources": _exactly(spec.size),
            "shmSize": str(max(share.memory // 4, 64 * _MI)),
            "initContainers": [self._custodian(), *self._init_containers()],
            "sidecars": [*self._effector(), *self._user()],
            "volumes": self._volumes(settings),
            "repos": [{"key": key, "url": url} for key, url in repos.items()],
            "fsGroup": _WORK_GROUP if spec.work_group is None else spec.work_group,
            "nodeSelector": dict(config.sandbox.node_selector),
            "tolerations": [dict(each) for each in config.sandbox.tolerations],
            "priorityClassName": priority_class(config, "sandbox"),
            "runtimeClassName": config.sandbox.runtime_class,
            "fence": {"image": self.images.custodian} if config.sandbox.enforce_egress else None,
            "storage": stated(
                {"size": f"{-(-spec.size.disk // _GI) + 1}Gi", "className": config.cluster.storage_class}
            ),
            # jr2 cannot tell when somebody is using a User Container.
            "restAfter": None if spec.user_image else f"{seconds(config.sandbox.rest_after):.3f}s",
            "idleTimeout": f"{seconds(config.sandbox.idle_timeout):.3f}s",
        }
        return stated(sandbox)

    @cached_property
    def _share(self) -> Size:
        return harness_share(self.spec.size, self.spec.user_size)

    @cached_property
    def _image(self) -> str:
        return self._ref(self.spec.image) or self.images.built(None) or self.images.harness

    def _ref(self, image: str | None) -> str | None:
        name = image and folder_name(image)
        if name and name not in self.images.sandbox:
            raise SandboxError(f"the image {image} has not been built. {_NOT_DEPLOYED}.")
        return self.images.sandbox[name] if name else image

    def _runtime(self, image: str) -> list[Object]:
        """The Kit image has the runtime in place, so a pod of that alone starts with nothing to copy."""
        return [] if image == self.images.harness else [mount("runtime", pod.RUNTIME, read_only=True)]

    def _as_image_user(self, image: str, mounts: list[Object]) -> Object:
        """The fields of a container that runs one of jr2's programs in any image."""
        user, mounts = self.images.sandbox_user.get(image), [*mounts, *self._runtime(image)]
        if user and (problem := runs_as_root(image, user)):
            raise SandboxError(problem)
        if user == "" or image == self.images.harness:
            return {
                "securityContext": hardened(runAsUser=KIT_USER, runAsGroup=KIT_USER),
                "env": variables(HOME=_HOME),
                "volumeMounts": [*mounts, _kept("home")],
            }
        return {"securityContext": hardened(), "volumeMounts": mounts}

    def _init_containers(self) -> list[Object]:
        images = {self._image, self._ref(self.spec.user_image), self._ref(self.spec.effector_image)}
        if images <= {None, self.images.harness}:
            return []
        resources, kit = _exactly(self._share), self.images.harness
        copy = kit_container(
            "runtime",
            kit,
            ["sh", "-c", _COPY_RUNTIME],
            resources=resources,
            volumeMounts=[mount("runtime", "/runtime")],
        )
        check = [pod.PYTHON, "-m", "jr2_harness.pod.preflight"]
        fields = self._as_image_user(self._image, [])
        return [copy, kit_container("preflight", self._image, check, resources=resources, **fields)]

    def _custodian(self) -> Object:
        # It reserves its share, but may burst: at 50m its start alone would take many seconds.
        ceiling = Size(memory=_CUSTODIAN_CEILING, cpu=self.spec.size.cpu)
        resources = {"requests": _quantities(CUSTODIAN_SHARE), "limits": _quantities(ceiling)}
        return programs.custodian_container(self.images.custodian, resources)

    def _effector(self) -> list[Object]:
        if not self.spec.effector:
            return []
        image = self._ref(self.spec.effector_image) or self._image
        mounts = [_kept("work", read_only=True), *self._repo_mounts(), *self._runtime(image)]
        # It takes what the Harness is not using, within the pod's limit. It must not share the Agent's home.
        resources = {"requests": {"memory": "0", "cpu": "0"}, "limits": _quantities(self.spec.size)}
        security = self._as_image_user(image, [])["securityContext"] | {"runAsGroup": pod.EGRESS_GROUP}
        return [programs.effector_container(image, mounts, resources=resources, securityContext=security)]

    def _user(self) -> list[Object]:
        if (image := self._ref(self.spec.user_image)) is None:
            return []
        container = {
            "name": "user",
            "image": image,
            "imagePullPolicy": "IfNotPresent",
            "resources": self.spec.user_size and _exactly(self.spec.user_size),
            "env": variables(**proxy_variables(programs.PROXY)),
            "securityContext": {"capabilities": {"drop": ["NET_RAW"]}},  # A raw socket would pass the fence.
            "volumeMounts": [_kept("work"), *self._repo_mounts(), *self._runtime(image)],
        }
        return [stated(container)]

    def _repo_mounts(self) -> list[Object]:
        return repo_mounts(sorted({repo.key for repo in self.spec.repos}))

    def _volumes(self, settings: str) -> list[Object]:
        held = names.held_secret(self.spec.secrets)
        if held not in self.blueprint.held:
            raise SandboxError(f"no Custodian may hold {', '.join(self.spec.secrets)}. {_NOT_DEPLOYED}.")
        volumes = [empty_volume("runtime"), programs.trust_volume()]
        volumes += programs.harness_volumes(settings, held)
        if self.spec.effector:
            volumes += programs.effector_volumes(settings, [self._effect_secret(), *self._push_secrets()])
        return volumes

    def _effect_secret(self) -> str:
        name = names.effect_secret(self.spec.effector_secrets)
        if name not in self.blueprint.effectors:
            raise SandboxError(f"no Effector is prepared for this Workspace's Effects. {_NOT_DEPLOYED}.")
        return name

    def _push_secrets(self) -> list[str]:
        git = self.blueprint.config.git
        entries = (git.credential_for(repo.identity) for repo in self.spec.repos if repo.slot in self.spec.pushes)
        return sorted({names.push_secret(entry.match) for entry in entries if entry} & {*self.blueprint.pushes})


def _kept(folder: str, *, read_only: bool = False) -> Object:
    return mount(names.WORK_VOLUME, KEPT_FOLDERS[folder], part=folder, read_only=read_only)


def _quantities(size: Size) -> Object:
    """A field of 0 is left out."""
    memory = {"memory": str(size.memory)} if size.memory else {}
    return memory | ({"cpu": f"{round(size.cpu * 1000)}m"} if size.cpu else {})


def _exactly(size: Size) -> Object:
    return {"requests": _quantities(size), "limits": _quantities(size)}
