"""The soak's `task` runs: a coder that leaves work lying about, two reviewers who race, fixes by hand, and cancels."""

import itertools
import random
import re
import uuid
from contextlib import suppress
from dataclasses import dataclass, field

import trio

from conformance.instances import git
from conformance.orchestrators import JR2
from jr2_trio.testing import Reply
from jr2_trio.wire.errors import Conflict

from .requests import answered

STORIES = ("late approval", "cancel in mid-Turn", "race", "fix by hand", "race", "cancel at the Gate")
_MOST_ROUNDS = 3
_COMMIT = "git add {0} && git commit --quiet --message {0} -- {0}"
_WAYS_TO_LEAVE_IT = (
    "true",
    "git checkout --quiet -b {0} && " + _COMMIT + "; git checkout --quiet -",
    "git stash push --quiet --include-untracked",
)


@dataclass
class Task:
    """What the world saw of one run."""

    name: str
    story: str
    run_id: str = ""
    written: set = field(default_factory=set)
    """The files whose writing the model was told of."""
    approved: set = field(default_factory=set)
    """The commits of each diff whose reader's approval was taken."""
    last_approved: set = field(default_factory=set)
    refusals: int = 0
    rounds: int = 0
    pushed: set = field(default_factory=set)
    recovered: set = field(default_factory=set)

    @property
    def is_cancelled(self):
        return self.story.startswith("cancel")


class Tasks:
    def __init__(self, soak):
        self.soak = soak
        self.tasks = soak.evidence.tasks

    def reply(self, request):
        """The coder. It runs on the model's threads."""
        task = self.tasks[re.search(r"task-\d+-\d+", request.prompts[0])[0]]
        task.written.update(re.findall(r"^wrote (\S+)$", "\n".join(request.results), re.MULTILINE))
        is_reminded = "would be left behind" in request.prompt
        if task.story == "cancel in mid-Turn" and request.results:
            return Reply.call("bash", command=f"sleep 1 # {uuid.uuid4()}")
        if request.results or (is_reminded and random.random() < 0.7):
            return Reply.pick("finish", summary="Done.")
        if is_reminded:
            return Reply.call("bash", command="git add --all && git commit --quiet --message Rest")
        kept, stray, late = (f"{kind}-{uuid.uuid4().hex[:8]}" for kind in ("kept", "stray", "late"))
        script = [
            'rm -f "$(git rev-parse --git-path index.lock)"',  # A killed Harness may have left it.
            f"echo 1 > {kept} && echo wrote {kept} && {_COMMIT.format(kept)}",
            f"echo 1 > {stray} && echo wrote {stray} && {random.choice(_WAYS_TO_LEAVE_IT).format(stray)}",
            f"setsid sh -c 'sleep 2; git commit --quiet --allow-empty --message {late}' >/dev/null 2>&1 &",
        ]
        return Reply.call("bash", command="\n".join(script))

    async def drive(self, jr2, driver, drivers):
        """Each driver tells at least one story, so that even a soak with no kills has the first of them."""
        for number in itertools.count():
            if number and self.soak.winding_down:
                return
            name = f"task-{driver}-{number}"
            task = self.tasks[name] = Task(name, STORIES[(number * drivers + driver) % len(STORIES)])
            order = {"repo": str(self.soak.repo), "prompt": f"Do {name}.", "branch": name}
            run = await answered(jr2.start, "task", order, key=name)
            task.run_id = run.id
            self.soak.evidence.acknowledged[run.id] = []
            with suppress(Conflict):  # The run ended early, which the verdict reports.
                await self._tell(run, task)
            await answered(run.wait)

    async def _tell(self, run, task):
        if task.story == "cancel in mid-Turn":
            while not task.written and not (await answered(run.status)).gates:  # noqa: ASYNC110
                await trio.sleep(0.2)
            await answered(run.cancel)
            return
        if task.story == "cancel at the Gate":
            await answered(run.wait_gate)
            await answered(run.cancel)
            return
        if task.story == "late approval":
            first = await self._read(run)
            await self._answer(run, task, *first, "request_changes")
            await answered(run.wait_gate)
            await self._answer(run, task, *first, "approve")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._review, run, task)
            nursery.start_soon(self._review, run, task)
            if task.story == "fix by hand":
                nursery.start_soon(self._fix_by_hand, run)

    async def _review(self, run, task):
        with suppress(Conflict):  # The run has ended.
            while True:
                gate, diff = await self._read(run)
                await trio.sleep(random.uniform(0, 2 if task.story == "fix by hand" else 0.5))
                approves = task.rounds >= _MOST_ROUNDS or random.random() < 0.6
                await self._answer(run, task, gate, diff, "approve" if approves else "request_changes")

    async def _read(self, run):
        """A Gate, and the diff of that very opening."""
        while True:
            gate, diff = await answered(run.wait_gate), await answered(run.diff)
            if diff.openings.get(gate.gate) == gate.opening:
                return gate, diff

    async def _answer(self, run, task, gate, diff, event):
        body = {"type": event} | ({"notes": "More."} if event == "request_changes" else {})
        try:
            await answered(run.send, gate, body, key=uuid.uuid4().hex)
        except Conflict:
            task.refusals += 1
            return
        task.rounds += 1
        if event == "approve":
            task.last_approved = {commit.id for commit in diff.commits}
            task.approved |= task.last_approved

    async def _fix_by_hand(self, run):
        with suppress(Conflict):
            await answered(run.wait_gate)
            argv = [*JR2, "ssh", run.id, "--", "git", "commit", "--quiet", "--allow-empty", "--message=By hand"]
            served = self.soak.orchestrator
            await trio.run_process(argv, cwd=served.root, env=served.env, capture_stderr=True, check=False)

    async def collect(self, jr2):
        """Look in the remote and in each run's export, once every Workspace has gone."""
        repo = self.soak.repo
        for task in self.tasks.values():
            clone = self.soak.folder / "exports" / task.name
            await jr2.run(task.run_id).export(clone)
            stashes = git(clone, "stash", "list", "--format=%H").split()
            history = git(clone, "log", "--format=", "--name-only", "--all", *stashes)
            task.recovered = {*history.split(), *(file.name for file in clone.iterdir())}
            if git(repo, "branch", "--list", task.name):
                task.pushed = set(git(repo, "rev-list", task.name, "^main").split())
                task.recovered.update(git(repo, "ls-tree", "--name-only", task.name).split())
