"""What a checkpoint and a diff cost in a Worktree of 50,000 files, beside git's own diff of that Worktree.

python -m tests.benchmarks.checkpoints
"""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import trio

from jr2_trio import Event, Machine, WorkspaceLost, open_orchestrator, workspace
from jr2_trio.sandbox.local.folders import all_records
from tests.git_servers import GIT_ENV, git

FILES, TIMES = 50_000, 5


class Again(Event):
    pass


def make_origin(path):
    git(path.parent, "init", "--quiet", "--bare", "--initial-branch=main", path)
    lines = ["commit refs/heads/main", "committer A <a@example.com> 0 +0000", "data 0"]
    for number in range(FILES):
        text = f"VALUE = {number}\n"
        lines += [f"M 644 inline package_{number // 100}/module_{number}.py", f"data {len(text)}", text]
    subprocess.run(["git", "fast-import", "--quiet"], cwd=path, input="\n".join(lines).encode(), check=True)
    return str(path)


def workflow(origin):
    body = Machine("bench")
    waiting = body.state("waiting")
    waiting.gate()
    waiting.on(Again, to=waiting, reenter=True)
    body.on(WorkspaceLost, to=body.failure("lost", reason="lost"))
    return workspace(body, repos={"app": origin}, branch="work")


async def median(work):
    times = []
    for number in range(TIMES):
        began = time.perf_counter()
        await work(number)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


async def main(folder):
    state = folder / "runs.db.state"
    print(f"{FILES} files, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    async with open_orchestrator({"bench": workflow(make_origin(folder / "app.git"))}, store=folder / "runs.db") as jr2:
        run = await jr2.start("bench")
        await run.wait_gate()
        await trio.sleep(1.5)  # git reads a file again for as long as it is of the same second as the index.
        await run.diff(), await run.diff()
        [(sandbox, record)] = all_records(state)
        worktree, changed = sandbox / "work/app/work", sandbox / "work/app/work/package_7/module_700.py"

        async def edit_and_diff(number):
            changed.write_text(f"VALUE = 'edit {number}'\n")
            assert f"edit {number}" in (await run.diff()).uncommitted

        async def diff_by_git(_):
            """The test wrote all that is here, so the host's git may read it."""
            env = GIT_ENV | {
                "GIT_DIR": str(sandbox / "work/app/default/.git/worktrees/work"),
                "GIT_ALTERNATE_OBJECT_DIRECTORIES": str(state / "repos" / record.spec.repos[0].key / "objects"),
            }
            argv = ["git", f"--work-tree={worktree}", "diff", "HEAD"]
            done = await trio.run_process(argv, cwd=worktree, env=env, capture_stdout=True, capture_stderr=True)
            assert b"edit" in done.stdout

        unchanged = await median(lambda _: run.diff())
        stored = sum(pack.stat().st_size for pack in state.glob("checkpoints/**/pack-*"))
        print(f"a checkpoint with no change: {unchanged:.3f} s, {stored} bytes of objects")
        fresh, again = await median(edit_and_diff), await median(lambda _: run.diff())
        await run.send(await run.wait_gate(), Again())
        await run.diff()
        saved, own = await median(lambda _: run.diff(at=10**6)), await median(diff_by_git)
        print(f"git diff: {own:.3f} s")
        for name, seconds in (("just edited", fresh), ("read again", again)):
            print(f"a diff of one line, {name}: {seconds:.3f} s, {seconds / own:.1f} times git's")
        print(f"a diff from the last checkpoint alone: {saved:.3f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        trio.run(main, Path(scratch).resolve())
