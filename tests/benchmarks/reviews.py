"""What waits on a reviewer's side: a diff in a large Worktree, and a webhook's `send` among many open Gates."""

import hashlib
import hmac
import itertools
import json
import os
import statistics
import subprocess
import time
from collections import defaultdict
from functools import partial

import httpx
import trio
from pydantic import BaseModel

from jr2_trio import Config, Event, Machine, Webhook, WorkspaceLost, open_orchestrator, workspace
from jr2_trio.sandbox.local.folders import all_records
from tests.git_servers import GIT_ENV, git

from . import trials

_DIFFS, _SENDS = 7, 100
_SECRET = "only-for-this-benchmark"


class Ticket(BaseModel):
    number: int = 0


class Poke(Event):
    pass


async def _seconds(work, *arguments):
    began = time.perf_counter()
    await work(*arguments)
    return time.perf_counter() - began


def _make_origin(path, files):
    git(path.parent, "init", "--quiet", "--bare", "--initial-branch=main", path)
    lines = ["commit refs/heads/main", "committer A <a@example.com> 0 +0000", "data 0"]
    for number in range(files):
        text = f"VALUE = {number}\n"
        lines += [f"M 644 inline package_{number // 100}/module_{number}.py", f"data {len(text)}", text]
    subprocess.run(["git", "fast-import", "--quiet"], cwd=path, input="\n".join(lines).encode(), check=True)
    return str(path)


async def diffs(trial):
    """Each diff takes a checkpoint first. Ours and git's take turns, so that both meet the same machine."""
    body = Machine("bench")
    waiting = body.state("waiting")
    waiting.gate()
    waiting.on(Poke, to=body.final("done"))
    body.on(WorkspaceLost, to=body.failure("lost", reason="lost"))
    machine = workspace(body, repos={"app": _make_origin(trial.path("app.git"), trial.size)}, branch="work")
    async with open_orchestrator({"bench": machine}, store=trial.path("runs.db")) as jr2:
        run = await jr2.start("bench")
        await run.wait_gate()
        [(sandbox, record)] = all_records(state := trial.path("runs.db.state"))
        worktree = sandbox / "work/app/work"
        env = GIT_ENV | {  # No Agent has been here, so the host's git may read it.
            "GIT_DIR": str(sandbox / "work/app/default/.git/worktrees/work"),
            "GIT_WORK_TREE": str(worktree),
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": str(state / "repos" / record.spec.repos[0].key / "objects"),
        }

        async def by_git(text, *arguments):
            done = await trio.run_process(["git", *arguments], cwd=worktree, env=env, capture_stdout=True)
            assert text in done.stdout.decode()

        async def by_jr2(text):
            assert text in (await run.diff()).uncommitted

        await trio.sleep(1.5)  # git reads a file again for as long as it is of the same second as the index.
        await by_git("", "status"), await by_jr2("")
        taken = {"unchanged": [await _seconds(by_jr2, "") for _ in range(_DIFFS)], "edited": [], "git": []}
        for number in range(_DIFFS):
            (worktree / "package_0/module_7.py").write_text(f"VALUE = 'edit {number}'\n")
            taken["git"].append(await _seconds(by_git, f"edit {number}", "diff", "HEAD"))
            taken["edited"].append(await _seconds(by_jr2, f"edit {number}"))
        await run.cancel()
    figures = {name: statistics.median(times) for name, times in taken.items()}
    return figures | {"ratio": figures["edited"] / figures["git"]}


def _poke(delivery):
    delivery.send(Poke(), meta={"repo": "acme/app", "number": delivery.payload["number"]})


async def sends(trial):
    """From the request to its answer. Two Orchestrators take turns, and one has a hundredth of the Gates."""
    machine = Machine("ticket", context=Ticket, input=Ticket)
    waiting = machine.state("waiting")
    waiting.gate(meta=lambda ticket: {"repo": "acme/app", "number": ticket.number})
    waiting.on(Poke, to=waiting, reenter=True)
    os.environ["HUB"], deliveries = _SECRET, itertools.count()
    config = Config(name="bench", webhooks=[Webhook(name="hub", scheme="github", secret="HUB", handle=_poke)])

    async def deliver(http, number, outcome):
        body = json.dumps({"number": number, "delivery": next(deliveries)}).encode()
        signature = "sha256=" + hmac.new(_SECRET.encode(), body, hashlib.sha256).hexdigest()
        answer = await http.post("/webhooks/hub", content=body, headers={"X-Hub-Signature-256": signature})
        assert answer.json().get(outcome), answer.text

    async def serve(name, gates, task_status):
        async with (
            open_orchestrator({"ticket": machine}, store=trial.path(f"{name}.db"), config=config) as jr2,
            trio.open_nursery() as serving,
        ):
            for first in range(0, gates, trials.PARKED_AT_ONCE):
                async with trio.open_nursery() as starting:
                    for number in range(first, min(first + trials.PARKED_AT_ONCE, gates)):
                        starting.start_soon(jr2.start, "ticket", {"number": number})
            url = await serving.start(partial(jr2.serve, token=_SECRET, port=0))
            task_status.started(httpx.AsyncClient(base_url=url, trust_env=False, timeout=None))

    async with trio.open_nursery() as nursery:
        sizes, taken = {"few": max(trial.size // 100, 1), "many": trial.size}, defaultdict(list)
        clients = {name: await nursery.start(serve, name, gates) for name, gates in sizes.items()}
        for each, (name, gates) in itertools.product(range(_SENDS), sizes.items()):
            taken[name].append(await _seconds(deliver, clients[name], each * gates // _SENDS, "answered"))
            taken[f"kept.{name}"].append(await _seconds(deliver, clients[name], -1 - each, "kept"))
        trial.end({name: statistics.median(times) for name, times in taken.items()})


if __name__ == "__main__":
    trials.run({"diffs": partial(trio.run, diffs), "sends": partial(trio.run, sends)})
