"""`make test-cluster`: the conformance suite and the tests in `live/` and `lengthy/`, on the current kube context.

They make and delete namespaces and the operator, so give them a cluster of their own. These variables describe it:

    JR2_TEST_HOST        an address of this machine that pods can reach, for the scripted model and git (required)
    JR2_TEST_HOST_V6     the same in IPv6; a link-local one needs its %interface (without it, one test skips)
    JR2_TEST_REGISTRY    a registry that its nodes pull from (not needed on kind)
    JR2_TEST_BASE_IMAGE  the Kit image's base (Python's own image by default)
    JR2_TEST_BRIEF       if not empty, `lengthy/` and the tests with that marker are left out, as they are in CI

With `--prepare` this only builds the Kit image's layers, for a cluster whose network has no way out. Any other
arguments go to pytest.
"""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import trio

from jr2_trio.cluster import names
from jr2_trio.cluster.errors import ClusterError
from jr2_trio.cluster.images.builder import find_builder, run_tool
from jr2_trio.cluster.images.delivery import USUAL_PLATFORM
from jr2_trio.cluster.images.recipes import kit_recipe
from jr2_trio.cluster.kube.api import open_context
from jr2_trio.cluster.kube.kinds import NAMESPACE
from tests.cluster.deployment import unpack_release

_LAYERS = "localhost/jr2-test-layers:1"
"""No sweep removes a tag of this form, so the layers outlive each `jr2 down`."""


async def prepare():
    builder, base = await find_builder(), os.environ.get("JR2_TEST_BASE_IMAGE")
    if not os.environ.get("JR2_TEST_BRIEF"):
        with tempfile.TemporaryDirectory() as scratch:
            env = os.environ | {"PYTHONPATH": unpack_release(Path(scratch))}
            await trio.run_process([sys.executable, "-m", "tests.cluster.suite", "--prepare"], cwd=scratch, env=env)
            await run_tool(builder.tool, "tag", _LAYERS, f"{_LAYERS}-release")
    with tempfile.TemporaryDirectory() as scratch:
        await builder.build(kit_recipe(Path(scratch), base), _LAYERS, USUAL_PLATFORM)


async def objection():
    if "JR2_TEST_HOST" not in os.environ:
        return "Set JR2_TEST_HOST to an address of this machine that pods can reach."
    try:
        async with open_context(None) as kube:
            instances = await kube.items(NAMESPACE, labelSelector=names.INSTANCE_LABEL)
    except ClusterError as error:
        return str(error)
    if instances:
        return f'Context "{kube.access.context}" already has an Instance, whose operator these tests would delete.'
    return None


def main(arguments):
    if arguments == ["--prepare"]:
        return trio.run(prepare)
    if problem := trio.run(objection):
        return problem
    # A shell starts a background job with SIGINT ignored. Children would inherit that, and one test sends it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    env = os.environ | {"JR2_CONFORMANCE_BACK_END": "tests.cluster.deployment:Conformance"}
    pytest = [sys.executable, "-m", "pytest", "--timeout=900", "--durations=8", *arguments]
    # Apart, since a small cluster has room for one Instance at a time.
    folders, markers = ["conformance", "tests/cluster/live"], "not local and not model"
    if os.environ.get("JR2_TEST_BRIEF"):
        markers += " and not lengthy"
    else:
        folders.append("tests/cluster/lengthy")
    codes = [subprocess.run([*pytest, folder, "-m", markers], env=env).returncode for folder in folders]
    return next(filter(None, codes), 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
