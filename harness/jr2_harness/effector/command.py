"""Running a command with secrets: in a checkout of one commit, which the Agent can neither see nor change."""

import os
import subprocess
import sys
import time
from pathlib import Path

import trio

from jr2_harness.processes.confine import kill_all
from jr2_harness.processes.execs import outcome_of, see_out
from jr2_harness.processes.jobs import Job, OutputBuffer
from jr2_harness.processes.reaper import reaped
from jr2_harness.processes.size_guard import SizeGuard
from jr2_harness.protocol.confinement import confined
from jr2_harness.protocol.effects import CommandOrder
from jr2_harness.protocol.jobs import CANNOT_START
from jr2_harness.protocol.outcomes import Exited, Outcome, TimedOut, Unknown

from .checkout import Checkout, GitFailed
from .vault import Vault

GRACE = 5.0
"""Between SIGTERM and SIGKILL, when the command's state exits."""

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store", "/proc", "/sys")
_FILES = ("/etc/resolv.conf", "/dev/urandom", "/dev/random", "/dev/zero")


async def run_command(vault: Vault, guard: SizeGuard, order: CommandOrder, job: Job) -> Outcome:
    deadline = trio.current_time() + order.timeout
    async with vault.scratch() as scratch:
        for name in "checkout", "compare", "home", "tmp", "secrets":
            (scratch / name).mkdir()
        with trio.move_on_at(deadline) as preparing:
            try:
                dirty = await _check_out(vault, order, job, scratch)
            except GitFailed as error:
                return Exited(code=CANNOT_START, tail=f"not started, since the checkout failed: {error}")
        if preparing.cancelled_caught:
            return TimedOut(tail="not started, since the checkout took all of the time")
        async with vault.running_command():
            if job.stop.is_set():
                return Unknown(reason="it was stopped before it began")
            outcome = await _run(vault, guard, order, job, scratch, deadline)
        return outcome.model_copy(update={"dirty": dirty or None})


async def _check_out(vault: Vault, order: CommandOrder, job: Job, scratch: Path) -> bool:
    checkout = Checkout(vault, scratch / "checkout")
    commit = await checkout.import_commit(order.worktree, order.sha or f"refs/heads/{order.branch}")
    job.pin(commit)
    await checkout.git("checkout", "--quiet", "--detach", commit)
    for own in order.members[:1]:
        await checkout.fill(own, order.members, vault.settings.repos / order.cache)
    lfs = any(own.lfs for own in order.members[:1])
    return await Checkout(vault, scratch / "compare").is_dirty(order.worktree, lfs=lfs)


async def _run(
    vault: Vault, guard: SizeGuard, order: CommandOrder, job: Job, scratch: Path, deadline: float
) -> Outcome:
    argv = confined(
        order.argv,
        hidden=["/", str(vault.settings.scratch), *vault.values_file],
        read_only=[*_SYSTEM, *_FILES, sys.prefix, sys.base_prefix, *vault.settings.readable],
        writable=[str(scratch), "/dev/null"],
        required=vault.settings.landlock_required,
    )
    try:
        process = await trio.lowlevel.open_process(
            reaped(argv, grace=GRACE),
            cwd=scratch / "checkout",
            env=_environment(vault, order, scratch),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        return Exited(code=CANNOT_START, tail=f"{order.argv[0]} could not be started: {error}")
    assert process.stdout is not None
    output, scrubbing, started = OutputBuffer(), vault.scrubber.stream(), time.time()
    try:
        async with process.stdout:
            left = max(0, deadline - trio.current_time())
            in_time = await see_out(process, lambda text: output.append(scrubbing.feed(text)), job.stop, timeout=left)
    finally:
        kill_all(process)
    output.append(scrubbing.close())
    if kill := guard.kill_since(started):
        output.append(f"\n[{kill}]\n")
    return outcome_of(process.returncode if in_time else None, output, order.tail)


def _environment(vault: Vault, order: CommandOrder, scratch: Path) -> dict[str, str]:
    env = {}
    for variable, source in order.env.items():
        env[variable] = vault.secret(source.secret)
        if source.as_path:
            file = scratch / "secrets" / source.secret
            file.touch(mode=0o600)
            # ssh takes no key without its last newline, so the file has the value exactly as it was given.
            file.write_text(vault.values.secrets[source.secret], encoding="utf-8")
            env[variable] = str(file)
    path = os.environ.get("PATH", os.defpath)
    return {**env, "PATH": path, "HOME": str(scratch / "home"), "TMPDIR": str(scratch / "tmp")}
