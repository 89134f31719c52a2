"""An Instance on the current kube context, deployed by the real `jr2 up`. It is the conformance suite's back end."""

import contextlib
import os
import subprocess
import tomllib

from anyio.from_thread import start_blocking_portal

from conformance.instances import write_files
from conformance.orchestrators import HOST, Orchestrator, eventually
from jr2_trio.cluster import names
from jr2_trio.cluster.deployed import instance_secret, open_orchestrator_url
from jr2_trio.cluster.errors import ApiError
from jr2_trio.cluster.kube import kinds
from jr2_trio.cluster.kube.access import kubeconfig_access
from jr2_trio.cluster.kube.api import open_kube
from jr2_trio.cluster.kube.views import Pod
from jr2_trio.cluster.resources import SandboxResource
from tests.git_servers import https_git
from tests.needs import ROOT

SLOW = 600
"""Seconds for a verb that may build images."""

RELEASE = "1c81094"
_PASSED_ON = ("KUBECONFIG", "JR2_BUILDER")


def cluster_section(**more):
    """The tests' `Cluster(...)`, as source. A loaded machine is slow to start pods."""
    settings = {"registry": os.environ.get("JR2_TEST_REGISTRY"), "base_image": os.environ.get("JR2_TEST_BASE_IMAGE")}
    settings |= {"start_timeout": "5m", **more}
    return f"Cluster({', '.join(f'{name}={value!r}' for name, value in settings.items())})"


def unpack_release(folder):
    """Gives the PYTHONPATH under which `jr2` is the last release."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    # An image gets the dependencies that the installed package lists, and today's are not the release's.
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    fields = ["Metadata-Version: 2.1", f"Name: {project['name']}", f"Version: {project['version']}"]
    fields += [f"Requires-Dist: {requirement}" for requirement in project["dependencies"]]
    write_files(folder, {f"jr2_trio-{project['version']}.dist-info/METADATA": "\n".join(fields) + "\n"})
    return f"{folder}:{folder}/harness"


def signed_in(server):
    """The environment of a user whose own git can read that server, as `jr2 export` needs."""
    return {
        "GIT_SSL_CAINFO": str(server.ca_bundle),
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"credential.{server.url}.helper",
        "GIT_CONFIG_VALUE_0": f"!f() {{ echo username=me; echo password={server.token}; }}; f",
    }


class Admin:
    """The Kubernetes client, made blocking: `admin.get(kinds.POD, namespace, name)`."""

    def __init__(self, portal, kube):
        self.portal, self.kube = portal, kube

    def __getattr__(self, method):
        return lambda *arguments, **options: self.portal.call(lambda: getattr(self.kube, method)(*arguments, **options))

    def pods(self, namespace, app):
        found = self.items(kinds.POD, namespace, labelSelector=f"{names.APP_LABEL}={app}")
        return [Pod.model_validate(pod) for pod in found]

    def wait_ready(self, namespace, app, *, but=()):
        def ready():
            return next((pod for pod in self.pods(namespace, app) if pod.ready and pod.metadata.uid not in but), None)

        return eventually(ready, f"a ready pod of {app}", seconds=240)

    def scale(self, namespace, deployment, replicas):
        self.patch(kinds.DEPLOYMENT, namespace, deployment, {"spec": {"replicas": replicas}}, subresource="scale")

    def stop(self, namespace, deployment):
        """Delete its pod, with no time to shut down, and let no other start."""
        self.scale(namespace, deployment, 0)
        for pod in self.pods(namespace, deployment):
            path = kinds.POD.path(namespace, pod.metadata.name)
            with contextlib.suppress(ApiError):  # It may be gone already.
                self.call("DELETE", path, {"gracePeriodSeconds": 1})
        eventually(lambda: all(pod.ended for pod in self.pods(namespace, deployment)), f"{deployment} to end")

    def evict(self, namespace, pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        self.call("POST", kinds.POD.path(namespace, pod, "eviction"), eviction)

    @contextlib.contextmanager
    def drained(self, *, only=None):
        """As `kubectl drain` of every node, or for `only` one pod. The nodes take pods again after the block."""

        def cordon(value):
            for node in self.items(kinds.NODE):
                self.patch(kinds.NODE, None, node["metadata"]["name"], {"spec": {"unschedulable": value}})

        def pods():
            return {pod["metadata"]["uid"]: pod["metadata"] for pod in self.items(kinds.POD)}

        cordon(True)
        try:
            evicted = {
                uid: about
                for uid, about in pods().items()
                if only in (None, about["name"]) and about["name"].startswith(("ws-", "jr2-"))
                if not about["name"].startswith(names.CACHE_AGENT)
            }
            for about in evicted.values():
                self.evict(about["namespace"], about["name"])
            eventually(lambda: evicted.keys().isdisjoint(pods()), "the evicted pods to go")
            yield
        finally:
            cordon(None)

    def resume(self, namespace, deployment):
        self.scale(namespace, deployment, 1)
        return self.wait_ready(namespace, deployment)


@contextlib.contextmanager
def open_admin():
    with (
        start_blocking_portal("trio") as portal,
        portal.wrap_async_context_manager(open_kube(kubeconfig_access(None))) as kube,
    ):
        yield Admin(portal, kube)


class Deployment(Orchestrator):
    """The Instance in `root`, whose Config names the namespace."""

    can_kill = True

    def __init__(self, root, namespace, *, env=None):
        super().__init__(root, env=env)
        del self.env["KUBECONFIG"]
        self.env |= {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        self.namespace = namespace
        self.exits = contextlib.ExitStack()
        self.admin = self.exits.enter_context(open_admin())

    def slow_cli(self, *arguments, env=None, stdin=""):
        with self.spawn_cli(*arguments, env=env) as process:
            stdout, stderr = process.communicate(stdin, timeout=SLOW)
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def up(self, *flags):
        """What it said."""
        done = self.slow_cli("up", "--yes", *flags)
        assert done.returncode == 0, done.stderr
        return done.stderr

    def start(self, *flags):
        if self.url is not None:
            self.admin.resume(self.namespace, names.ORCHESTRATOR)
            return self.connect()
        self.first_up = self.up(*flags)
        admin = self.admin
        tokens = admin.portal.call(instance_secret, admin.kube, self.namespace)
        self.token, self.publish_token = (tokens[f"JR2_{kind}_TOKEN"].decode() for kind in ("INSTANCE", "PUBLISH"))
        forward = admin.portal.wrap_async_context_manager(open_orchestrator_url(admin.kube, self.namespace))
        self.url = self.exits.enter_context(forward)
        return self.connect()

    def kill(self):
        self.admin.stop(self.namespace, names.ORCHESTRATOR)

    def publish(self):
        self.up("--skip-provider-preflight")

    def sandbox_of(self, run):
        def found():
            return self.admin.items(kinds.SANDBOX, self.namespace, labelSelector=f"{names.RUN_LABEL}={run}")

        return SandboxResource.model_validate(eventually(found, "a Sandbox")[0])

    def wait_resting(self, run):
        def rests():
            sandbox = self.sandbox_of(run)
            has_pod = self.admin.get(kinds.POD, self.namespace, sandbox.metadata.name)
            return sandbox.status.phase == "Resting" and not has_pod and sandbox

        return eventually(rests, lambda: f"this to rest: {self.sandbox_of(run).status}")

    @contextlib.contextmanager
    def wanting_room(self):
        """While some Sandbox fits on no node, idle ones rest at once."""
        spec = {"image": "unused", "nodeSelector": {"no-such": "node"}}
        self.admin.create(kinds.SANDBOX, self.namespace, kinds.SANDBOX.new("wanting", spec=spec))
        try:
            yield
        finally:
            self.admin.delete(kinds.SANDBOX, self.namespace, "wanting")

    def owned_by_sandboxes(self):
        owned = (kinds.SANDBOX, kinds.POD, kinds.SERVICE, kinds.SECRET, kinds.VOLUME_CLAIM)
        found = (body["metadata"]["name"] for kind in owned for body in self.admin.items(kind, self.namespace))
        return [name for name in found if name.startswith("ws-")]

    def close(self):
        super().close()
        with self.exits:
            if self.admin.get(kinds.NAMESPACE, None, self.namespace):
                done = self.slow_cli("down", "--yes")
                assert done.returncode == 0, done.stderr


class Conformance(Deployment):
    """The suite's shared Instance, with a git server in place of its folder of repositories."""

    _servers = contextlib.ExitStack()
    _git = _repos = None

    @classmethod
    def repo_url(cls, path):
        if cls._git is None:  # The first path is the folder that holds all the others.
            cls._git, cls._repos = cls._servers.enter_context(https_git(path, HOST)), path
        return "/".join([cls._git.url, *path.relative_to(cls._repos).parts])

    def __init__(self, root, *, env=None):
        git = self._git
        super().__init__(root, "conformance", env={**(env or {}), "GIT_TOKEN": git.token, **signed_in(git)})
        self.exits.enter_context(self._servers)
        with (self.root / "jr2_config.py").open("a") as config:
            config.write(
                "\nfrom jr2_trio import Cluster\n\n"
                "config = config.model_copy(update={\n"
                f"    'cluster': {cluster_section()},\n"
                f"    'git': Git(credentials=[GitCredential(match={git.match!r}, token='GIT_TOKEN')]),\n"
                f"    'ca_bundle': {str(git.ca_bundle)!r},\n"
                "})\n"
            )
        # A test opens four of these at once, and a cluster of two cpus has one to spare.
        with (self.root / "workflows" / "workbench.py").open("a") as workbench:
            workbench.write(
                "\nfrom jr2_trio import customize\n\n"
                "machine = customize(machine, resources={'limits': {'memory': '512Mi', 'cpu': '250m'}})\n"
            )

    def start(self):
        super().start("--skip-provider-preflight")  # Its script holds only what each test adds.
