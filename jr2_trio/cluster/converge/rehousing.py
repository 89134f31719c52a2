"""Moving each Sandbox that has no volume, as the first release made them, onto one and into a pod of this Kit.

The Orchestrator is stopped meanwhile. The old pod is frozen, its files are copied through a helper pod, and only then
is the Sandbox's spec replaced. So an `up` that is cut loses nothing, and the next one does the move again.
"""

import secrets
from collections.abc import Callable
from dataclasses import dataclass

import trio

from jr2_harness.protocol import pod as layout
from jr2_trio.cluster import names
from jr2_trio.cluster.backend import record
from jr2_trio.cluster.backend.composing import KEPT_FOLDERS, Composition
from jr2_trio.cluster.containers import hardened, kit_container, mount, sized, stated
from jr2_trio.cluster.converge.diagnosis import diagnose
from jr2_trio.cluster.converge.values import SecretValues
from jr2_trio.cluster.deployed import pods_of
from jr2_trio.cluster.errors import ClusterError
from jr2_trio.cluster.images.map import ImageMap
from jr2_trio.cluster.kube.api import Kube
from jr2_trio.cluster.kube.channels import Channel, execute, sole_error_nursery
from jr2_trio.cluster.kube.kinds import DEPLOYMENT, POD, SANDBOX, SECRET, VOLUME_CLAIM, Object
from jr2_trio.cluster.kube.secrets import secret
from jr2_trio.cluster.kube.views import Pod, stamp, this_second
from jr2_trio.cluster.operator.pod import claim_for, claim_volume
from jr2_trio.cluster.resources import Phase, SandboxResource, SandboxResourceSpec
from jr2_trio.sandbox.port import SandboxError

_POLL = 0.5

# These run on a pod's own Python, of whichever release. A home that is part of the image goes into the archive from
# which the next Harness restores it.
_FREEZE = "import os, signal; os.kill(-1, signal.SIGSTOP); print(os.getuid(), os.getgid())"
_PACK = f"""
import os, sys, tarfile, tempfile
def add(archive, root, name, since=0):
    for folder, folders, files in os.walk(root):
        for path in (os.path.join(folder, each) for each in folders + files):
            if os.lstat(path).st_ctime >= since:
                archive.add(path, os.path.join(name, os.path.relpath(path, root)), recursive=False)
with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as archive, tempfile.TemporaryFile() as file:
    for name, root in {KEPT_FOLDERS!r}.items():
        if name != "home" or os.path.ismount(root):
            add(archive, root, name)
    if not os.path.ismount(home := os.environ["HOME"]):
        with tarfile.open(fileobj=file, mode="w") as inner:
            add(inner, home, "", float(sys.argv[1]))
        member = tarfile.TarInfo("state/home.tar")
        member.size = file.tell()
        file.seek(0)
        archive.addfile(member, file)
"""
_UNPACK = f"""
import os, subprocess, sys, tarfile
for name in {[*KEPT_FOLDERS]!r}:
    subprocess.run(["sh", "-c", 'chmod -fR u+rwX "$0"; rm -rf "$0"; mkdir -m 2775 "$0"', "/volume/" + name], check=True)
with tarfile.open(fileobj=sys.stdin.buffer, mode="r|") as archive:
    archive.extraction_filter = lambda member, path: member
    archive.extractall("/volume")
sys.stdin.buffer.read()
os.sync()
"""


async def unhoused(kube: Kube, namespace: str) -> list[SandboxResource]:
    """Those of an Orchestrator's Sandboxes that have no volume, and are not lost."""
    return [
        sandbox
        for sandbox in map(SandboxResource.model_validate, await kube.items(SANDBOX, namespace))
        if sandbox.spec.storage is None
        and record.SPEC in sandbox.metadata.annotations
        and sandbox.status.phase is not Phase.LOST
        and not sandbox.metadata.deletion_timestamp
    ]


@dataclass(frozen=True)
class Rehousing:
    kube: Kube
    values: SecretValues
    images: ImageMap
    say: Callable[[str], None]
    timeout: float

    async def stop_orchestrator(self) -> None:
        """Applying its Deployment starts it again."""
        kube, namespace = self.kube, self.values.namespace
        await kube.patch(DEPLOYMENT, namespace, names.ORCHESTRATOR, {"spec": {"replicas": 0}})
        with trio.move_on_after(self.timeout):
            while await pods_of(kube, namespace, names.ORCHESTRATOR):  # noqa: ASYNC110
                await trio.sleep(_POLL)

    async def move_all(self) -> None:
        for sandbox in await unhoused(self.kube, self.values.namespace):
            name = sandbox.metadata.name
            self.say(f"moving {name} onto a volume")
            try:
                await self._move(sandbox)
            except SandboxError as error:
                self.say(f"warning: {name} keeps its old pod, where it can get no checkpoint and no push: {error}")
            except ClusterError as error:
                raise ClusterError(
                    f"{name} was not moved onto a volume: {error}\n  Its files are safe in its old pod, and the "
                    f"Orchestrator is stopped. Fix that and run `jr2 up` again, or give it up with `jr2 rm {name}`."
                ) from None

    async def _move(self, sandbox: SandboxResource) -> None:
        kube, namespace, name = self.kube, self.values.namespace, sandbox.metadata.name
        composition = Composition(record.spec_of(sandbox), self.values.needs.blueprint(), self.images)
        settings = f"{name}-{secrets.token_hex(4)}"
        body = composition.resource_spec(settings)
        spec = SandboxResourceSpec.model_validate(body)
        if record.ATTACHED in sandbox.metadata.annotations:
            await self._copy(sandbox, spec)
        values = composition.settings(namespace, self.values.signing_key)
        await kube.create(SECRET, namespace, secret(settings, values, {"ownerReferences": sandbox.as_owner(SANDBOX)}))
        annotations = sandbox.metadata.annotations | {record.SETTINGS: settings, names.KEEPALIVE: stamp(this_second())}
        await kube.replace(SANDBOX, namespace, name, {"/metadata/annotations": annotations, "/spec": body})

    async def _copy(self, sandbox: SandboxResource, spec: SandboxResourceSpec) -> None:
        kube, namespace, name = self.kube, self.values.namespace, sandbox.metadata.name
        assert spec.storage is not None
        user, group = map(int, (await self._python(name, "harness", _FREEZE)).split())
        await kube.ensure(VOLUME_CLAIM, namespace, claim_for(sandbox, spec.storage))
        helper = f"{name}-move-{secrets.token_hex(2)}"
        for leftover in await pods_of(kube, namespace, f"{name}-move"):
            await kube.delete(POD, namespace, leftover.metadata.name)
        await kube.create(POD, namespace, _helper_pod(helper, sandbox, spec, self.images.harness, user, group))
        try:
            await self._wait_ready(helper)
            send, receive = trio.open_memory_channel[bytes](4)
            async with sole_error_nursery() as nursery:
                nursery.start_soon(lambda: self._python(helper, "move", _UNPACK, stdin=receive))
                began = str(sandbox.metadata.creation_timestamp.timestamp())
                await self._python(name, "harness", _PACK, began, stdout=send)
                send.close()
        finally:
            with trio.move_on_after(5, shield=True):
                await kube.delete(POD, namespace, helper)

    async def _wait_ready(self, name: str) -> None:
        path = POD.path(self.values.namespace, name)
        pod = Pod.model_validate(await self.kube.call("GET", path))
        with trio.move_on_after(self.timeout):
            while not pod.ready:
                await trio.sleep(_POLL)
                pod = Pod.model_validate(await self.kube.call("GET", path))
            return
        raise ClusterError(f"{name} did not start.\n{await diagnose(self.kube, self.values.namespace, name, [pod])}")

    async def _python(
        self,
        pod: str,
        container: str,
        *script: str,
        stdin: trio.MemoryReceiveChannel[bytes] | None = None,
        stdout: trio.MemorySendChannel[bytes] | None = None,
    ) -> str:
        """What it printed, but for what went to `stdout`."""
        said = bytearray()

        async def write(channel: Channel, data: bytes) -> None:
            if stdout is not None and channel is Channel.STDOUT:
                await stdout.send(data)
            else:
                said.extend(data)

        argv = [layout.PYTHON, "-c", *script]
        if await execute(self.kube, self.values.namespace, pod, container, argv, write=write, stdin=stdin):
            raise ClusterError(f"in pod {pod}: {said.decode(errors='replace').strip().rpartition(chr(10))[2]}")
        return said.decode()


def _helper_pod(
    name: str, sandbox: SandboxResource, spec: SandboxResourceSpec, image: str, user: int, group: int
) -> Object:
    """It runs as the Harness does, so that the files keep their owner."""
    container = kit_container(
        "move",
        image,
        ["sleep", "1d"],
        resources=sized("10m", "64Mi", "1Gi"),
        securityContext=hardened(readOnlyRootFilesystem=True, runAsUser=user, runAsGroup=group),
        volumeMounts=[mount(names.WORK_VOLUME, "/volume")],
    )
    pod = {
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "securityContext": {"fsGroup": spec.fs_group},
        "nodeSelector": spec.node_selector,
        "tolerations": spec.tolerations,
        "containers": [container],
        "volumes": [claim_volume(sandbox)],
    }
    metadata = {
        "labels": {names.APP_LABEL: f"{sandbox.metadata.name}-move"},
        "ownerReferences": sandbox.as_owner(SANDBOX),
    }
    return POD.new(name, metadata=metadata, spec=stated(pod))
