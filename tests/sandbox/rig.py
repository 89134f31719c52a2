"""The local back end, driven through its port with real git, bubblewrap and programs."""

import contextlib
import uuid
from pathlib import Path

import trio

from jr2_harness.protocol import landlock
from jr2_trio.authoring.config import Config
from jr2_trio.authoring.wrappers.workspace_options import BoundRepo
from jr2_trio.sandbox.local import open_local_sandboxes
from jr2_trio.sandbox.port import SandboxSpec
from jr2_trio.sandbox.specs import DEFAULT_SIZE, binding
from tests.needs import missing, need_tool

KEY = b"a signing key for the tests only"


def need_isolation():
    need_tool("bwrap")
    if not landlock.abi():
        missing("needs Landlock")


def spec_of(name="ws-one", *, ref=None, branch="jr2/work", size=DEFAULT_SIZE, review_sha=None, **repos):
    bindings = tuple(binding(slot, BoundRepo(url=str(url), ref=ref)) for slot, url in repos.items())
    return SandboxSpec(
        name=name, run_id="0a1b2c3d", workflow="fix", repos=bindings, branch=branch, size=size, review_sha=review_sha
    )


@contextlib.asynccontextmanager
async def open_rig(folder, *, isolation=True, **config):
    if isolation:
        need_isolation()
    settings = Config(name="test", **config)
    async with open_local_sandboxes(
        folder / "state",
        lambda: settings,
        KEY,
        agent_socket=folder / "agents.sock",
        instance=folder,
        isolation=isolation,
    ) as sandboxes:
        yield sandboxes


async def no_wait(wait):
    assert wait is None


async def ready(sandboxes, spec):
    await sandboxes.place(spec, no_wait)
    await sandboxes.provision(spec.name)
    return await sandboxes.attach(spec)


async def sh(harness, script, cwd="/work/app/jr2-work"):
    """The outcome of a script that the Harness runs as it would an Agent's."""
    path = f"/jobs/{uuid.uuid4()}"
    order = {"argv": ["bash", "-c", script], "cwd": cwd, "timeout": 120, "tail": 20_000}
    (await harness.http.post(path, json=order)).raise_for_status()
    while (outcome := (await harness.http.get(path)).json()["outcome"]) is None:
        pass
    return outcome


async def output(harness, script, **options):
    outcome = await sh(harness, script, **options)
    assert outcome.get("code") == 0, outcome
    return outcome["tail"].strip()


def keepers_under(folder):
    """The pids of the keepers whose files are in this folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if b"keeper.py\0" + bytes(folder) + b"/" in (process / "cmdline").read_bytes():
                found.append(int(process.name))
    return found


async def until(condition):
    with trio.fail_after(90):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.02)
