"""`jr2 ls`, `logs`, `rm`, `ssh` and `gc`, on a cluster. They need kube access, and no Orchestrator."""

import os
import signal
import sys
import termios
import tty
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

import trio

from jr2_trio.cluster.backend import verdicts
from jr2_trio.cluster.backend.record import VISIT_SECONDS, info_of, visiting
from jr2_trio.cluster.deployed import instance_secret, within_patience
from jr2_trio.cluster.errors import ApiError, ClusterError
from jr2_trio.cluster.kube.api import Kube, open_context
from jr2_trio.cluster.kube.channels import Channel, execute, sole_error_nursery
from jr2_trio.cluster.kube.kinds import POD, SANDBOX
from jr2_trio.cluster.kube.views import Pod
from jr2_trio.cluster.resources import Phase, SandboxResource
from jr2_trio.cluster.sweep import collect_garbage
from jr2_trio.sandbox.port import SandboxInfo
from jr2_trio.wire.errors import NotFound

_SHELL = "if command -v bash >/dev/null; then exec bash; else exec sh; fi"


@dataclass(frozen=True, slots=True)
class ClusterWorkspaces:
    namespace: Callable[[], str]
    """Asked only when needed: `jr2 gc` sweeps the whole cluster, and works outside any Instance."""
    context: str | None
    say: Callable[[str], None]

    async def listing(self) -> list[SandboxInfo]:
        namespace = self.namespace()
        with within_patience():
            async with open_context(self.context) as kube:
                await instance_secret(kube, namespace)
                found = await kube.items(SANDBOX, namespace)
        return [info_of(SandboxResource.model_validate(each)) for each in found]

    async def remove(self, name: str) -> None:
        async with open_context(self.context) as kube:
            await _find(kube, self.namespace(), name)
            await kube.delete(SANDBOX, self.namespace(), name)

    async def show_log(self, name: str, show: Callable[[str], None], *, follow: bool) -> None:
        """The lines of all of a Sandbox's containers, in the order in which they were written."""
        shown: dict[str, str] = {}
        async with open_context(self.context) as kube:
            if (await _find(kube, self.namespace(), name)).status.phase is Phase.RESTING:
                self.say(f"{name} rests, and its log went with its pod. `jr2 logs RUN --conversation` has the rest.")
            while True:
                for moment, container, text in await _lines_after(kube, self.namespace(), name, shown):
                    shown[container] = moment
                    show(f"{container}: {text}")
                if not (follow and await kube.get(SANDBOX, self.namespace(), name)):
                    return
                await trio.sleep(1)

    async def shell(self, name: str, argv: Sequence[str]) -> int:
        async def write(channel: Channel, data: bytes) -> None:
            stream = (sys.stdout if channel is Channel.STDOUT else sys.stderr).buffer
            await trio.to_thread.run_sync(lambda: (stream.write(data), stream.flush()))

        async with open_context(self.context) as kube, self._visiting(kube, name):
            term = os.environ.get("TERM", "xterm")
            command = ["/opt/jr2/bin/jr2-python", "-m", "jr2_harness.pod.shell", term, *(argv or ("sh", "-c", _SHELL))]
            with ExitStack() as stack:
                sizes = None
                if sys.stdin.isatty() and sys.stdout.isatty():
                    stack.enter_context(_raw_terminal())
                    sizes = _sizes(stack.enter_context(trio.open_signal_receiver(signal.SIGWINCH)))
                return await execute(
                    kube, self.namespace(), name, "harness", command, write=write, stdin=_typed(), sizes=sizes
                )

    @asynccontextmanager
    async def _visiting(self, kube: Kube, name: str) -> AsyncIterator[None]:
        """Gives the Sandbox a pod, and keeps it from resting."""
        namespace, said = self.namespace(), ""

        async def stay() -> None:
            while True:
                await trio.sleep(VISIT_SECONDS / 3)
                with suppress(ClusterError):
                    await kube.patch(SANDBOX, namespace, name, visiting())

        await _find(kube, namespace, name)
        await kube.patch(SANDBOX, namespace, name, visiting())
        async with sole_error_nursery() as nursery:
            nursery.start_soon(stay)
            while not (status := (await _find(kube, namespace, name)).status).has_started:
                verdicts.check_admitted(status)
                if problem := status.condition("Lost").message or verdicts.start_failure(status):
                    raise ClusterError(f"{name} has no shell: {problem}")
                wait = verdicts.wait_of(status)
                if said != (said := f"waiting for the pod of {name}" + (f": {wait.message}" if wait else "")):
                    self.say(said)
                await trio.sleep(0.5)
            yield
            nursery.cancel_scope.cancel()

    async def collect_garbage(self, *, repo_ttl: float, dry_run: bool) -> bool:
        return await collect_garbage(self.context, repo_ttl=repo_ttl, dry_run=dry_run, say=self.say)


async def _lines_after(kube: Kube, namespace: str, name: str, shown: dict[str, str]) -> list[tuple[str, str, str]]:
    """Each with its time and its container. The kubelet's times are of one width, so they sort as text."""
    lines, pod = [], await kube.get(POD, namespace, name)
    for container in Pod.model_validate(pod).status.containers if pod else ():
        last = shown.get(container.name, "")
        query = {"container": container.name, "timestamps": "true"} | ({"sinceTime": last} if last else {})
        try:
            log = await kube.logs(namespace, name, **query)
        except ApiError as error:
            if error.status in (400, 404):  # It has not started, or has just gone.
                continue
            raise
        stamped = (line.partition(" ") for line in log.split("\n"))
        lines += [
            (moment, container.name, text) for moment, _, text in stamped if moment[:1].isdigit() and moment > last
        ]
    return sorted(lines, key=lambda line: line[0])


async def _find(kube: Kube, namespace: str, name: str) -> SandboxResource:
    with within_patience():
        found = await kube.get(SANDBOX, namespace, name)
    if found is None:
        raise NotFound(f'There is no Workspace {name} in namespace "{namespace}". `jr2 ls` lists them.')
    return SandboxResource.model_validate(found)


@contextmanager
def _raw_terminal() -> Iterator[None]:
    before = termios.tcgetattr(sys.stdin)
    tty.setraw(sys.stdin, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)


async def _typed() -> AsyncIterator[bytes]:
    # A thread, since making stdin non-blocking would do the same to the user's shell.
    while data := await trio.to_thread.run_sync(os.read, sys.stdin.fileno(), 2**16, abandon_on_cancel=True):
        yield data


async def _sizes(resizes: AsyncIterator[int]) -> AsyncIterator[tuple[int, int]]:
    yield os.get_terminal_size()
    async for _ in resizes:
        yield os.get_terminal_size()
