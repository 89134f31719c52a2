"""A run's nursery tree, which follows its saved snapshot.

- The run's own task holds the root Machine's nursery. Each child Machine is a task with a nursery in its parent's,
  and each Turn, Effect and timer is a task in its Machine's. A Turn has a nursery for its tool calls.
- Every task runs in a cancel scope that was made before it started. To leave a state is to cancel the scopes of what
  that state runs itself. Nothing is done to the tasks below them: Trio carries the cancellation down.
- The tasks that one commit cancels in one Machine are an *exit*. An actor that follows an exit does not begin until
  all of them, and so all below them, have ended. Timers do not wait, since their deadlines are wall time.
- A Machine's task starts whatever the snapshot then says that it runs, so starting and restoring are one path.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

import trio

from jr2_harness.protocol.backoff import pauses
from jr2_trio.actors.kinds import actor_module
from jr2_trio.records import DueDuty
from jr2_trio.statechart.chart import InvokeKind, Node, NodeKind
from jr2_trio.statechart.commands import Child
from jr2_trio.statechart.signals import Path
from jr2_trio.statechart.snapshot import Actor, After, LiveInvoke, Timer
from jr2_trio.wire.runs import TaskNode

from .core import messages as m
from .core.commit import LEDGERED, Commit
from .host import ActorHost, Mailbox

log = logging.getLogger("jr2.runs")


class _Task:
    """One task of the tree. It stays in its parent's table until a commit stops it, even if it ends by itself."""

    task: trio.lowlevel.Task | None = None
    host: ActorHost | None = None
    timer: Timer | None = None
    branch: _Branch | None = None
    exit: _Exit | None = None
    is_over = False

    def __init__(self, name: str, state: Node | None) -> None:
        self.name, self.state = name, state
        self.scope = trio.CancelScope()


class _Exit:
    def __init__(self, branch: _Branch) -> None:
        self.branch = branch
        self.tasks: set[_Task] = set()
        self.states: set[Node | None] = set()
        self.joined = trio.Event()


class _Branch:
    """The nursery of a Machine or a Turn, and the tasks directly in it."""

    __slots__ = ("exits", "follows", "machines", "nursery", "tasks")

    def __init__(self, follows: Sequence[_Exit] = ()) -> None:
        self.nursery: trio.Nursery | None = None
        """None until its task has had a first turn."""
        self.tasks: dict[int, _Task] = {}
        self.machines: dict[str, _Branch] = {}
        self.exits: Sequence[_Exit] = ()
        """Its own that are not yet joined."""
        self.follows = follows
        """The exits above it that its actors must wait for."""

    def hosts(self) -> Iterator[ActorHost]:
        return (task.host for task in self.tasks.values() if task.host is not None)

    def walk(self) -> Iterator[_Task]:
        for task in self.tasks.values():
            yield task
            if task.branch is not None:
                yield from task.branch.walk()


class Tree:
    __slots__ = ("_fresh_exits", "_root", "_run", "_stopping")

    def __init__(self, run: Mailbox) -> None:
        self._run = run
        self._root = _Branch()
        self._stopping: dict[_Task, None] = {}
        self._fresh_exits: dict[_Branch, _Exit] = {}
        """Those of the commit that is being applied."""

    @property
    def is_calling(self) -> bool:
        return any(task.host.is_calling for task in self._root.walk() if task.host is not None and not task.is_over)

    @property
    def stopping(self) -> list[str]:
        """The tasks that have been cancelled and have not ended."""
        return [task.name for task in self._stopping]

    @property
    def is_joined(self) -> bool:
        return not self._stopping

    def host(self, path: Path, serial: int) -> ActorHost | None:
        task = self._task(path, serial)
        return task.host if task else None

    def open(self, nursery: trio.Nursery, *, starts_actors: bool) -> None:
        self._root.nursery = nursery
        for duty in self._run.state.duties.values():
            nursery.start_soon(self._duty, duty, name=f"duty {duty.key}")
        if starts_actors and (root := self._run.state.root) is not None:
            self._start_all(root)

    def close(self) -> None:
        """Let go of the run, which has no task left, so that it is freed without the collector."""
        del self._run

    def apply(self, commit: Commit) -> None:
        """Catch up with a commit that was just saved."""
        draft, root = commit.draft, commit.state.root
        if draft.restarts or root is None:
            for serial in list(self._root.tasks):
                self._stop(self._root, serial)
            self._root.machines.clear()
        else:
            self._stop_each(commit.commands.stop)
        for duty in filter(None, draft.duties.values()):
            assert self._root.nursery is not None
            self._root.nursery.start_soon(self._duty, duty, name=f"duty {duty.key}")
        if root is not None:
            if draft.restarts:
                self._start_all(root)
            else:
                for path, child in commit.commands.start:
                    self._start(path, child)
            for serial, call in draft.calls:
                self._start_call(serial, call)
        self._fresh_exits.clear()

    def _branch(self, path: Path) -> _Branch | None:
        branch: _Branch | None = self._root
        for child_id in path:
            branch = branch and branch.machines.get(child_id)
        return branch

    def _task(self, path: Path, serial: int) -> _Task | None:
        branch = self._branch(path)
        return branch.tasks.get(serial) if branch else None

    # Stopping

    def _stop_each(self, stops: Sequence[tuple[Path, Child]]) -> None:
        """Machines go first, from the top. What they ran can then no longer be found, and is left to their scopes."""
        for path, child in stops:
            if isinstance(child, Actor) and (parent := self._branch(path[:-1])) and child.serial in parent.tasks:
                del parent.machines[path[-1]]
                self._stop(parent, child.serial)
        for path, child in stops:
            if (branch := self._branch(path)) and child.serial in branch.tasks:
                self._stop(branch, child.serial)

    def _stop(self, branch: _Branch, serial: int) -> None:
        task = branch.tasks.pop(serial)
        if task.is_over:
            return
        task.scope.cancel()
        if task.timer is not None:
            task.timer = None
            return
        if branch not in self._fresh_exits:
            self._fresh_exits[branch] = _Exit(branch)
            branch.exits = [*branch.exits, self._fresh_exits[branch]]
        task.exit = self._fresh_exits[branch]
        task.exit.tasks.add(task)
        task.exit.states.add(task.state if self._run.state.is_live else None)
        self._stopping[task] = None

    def _join(self, task: _Task, exit: _Exit) -> None:
        del self._stopping[task]
        exit.tasks.remove(task)
        if not exit.tasks:
            exit.branch.exits = [other for other in exit.branch.exits if other is not exit]
            exit.joined.set()
            self._run.notify()

    def _exits_before(self, branch: _Branch, state: Node | None) -> Sequence[_Exit]:
        """What a state that is being entered follows: not an earlier exit in another region of a parallel state."""
        if not branch.exits and not branch.follows:
            return ()
        branch.follows = [exit for exit in branch.follows if exit.tasks]
        fresh = self._fresh_exits.get(branch)
        own = (exit for exit in branch.exits if exit is fresh or not all(_is_beside(state, s) for s in exit.states))
        return [*branch.follows, *own]

    # Starting

    def _start_all(self, root: Actor) -> None:
        now = self._run.env.clock.now()
        for path, actor in root.walk():
            for timer in actor.timers.values():
                if timer.deadline <= now:  # posted here, to be ahead of any request
                    self._run.fire(m.TimerDue(timer.deadline, timer.serial, path))
        self._start_inside((), root)

    def _start_inside(self, path: Path, actor: Actor) -> None:
        for invocation in actor.invocations.values():
            self._start(path, invocation)
        for timer in actor.timers.values():
            self._start(path, timer)
        for child_id, child in actor.children.items():
            self._start((*path, child_id), child)

    def _start(self, path: Path, child: Child) -> None:
        if isinstance(child, LiveInvoke) and child.invoke.kind not in LEDGERED:
            return
        branch = self._branch(path[:-1] if isinstance(child, Actor) else path)
        if branch is None or branch.nursery is None or child.serial in branch.tasks:
            return
        if isinstance(child, LiveInvoke):
            self._start_invocation(branch, path, child)
        elif isinstance(child, Timer):
            task = _Task(_timer_name(path, child), None)
            task.timer, task.scope.deadline = child, self._run.env.clock.on_trio(child.deadline, child.seconds)
            self._spawn(branch, child.serial, task, self._timer, path)
        elif child.invoke is not None:
            task = _Task("/".join(path), child.invoke.state)
            task.branch = branch.machines[path[-1]] = _Branch(self._exits_before(branch, task.state))
            self._spawn(branch, child.serial, task, self._machine, path)

    def _start_invocation(self, branch: _Branch, path: Path, invocation: LiveInvoke) -> None:
        run, invoke = self._run, invocation.invoke
        if (intent := run.state.intents.get(invocation.serial)) is None:
            if not run.env.is_stopping:
                run.report(m.IntentMissing(path, invocation.serial))
            return
        task = _Task("/".join((*path, invoke.id)), invoke.state)
        task.host = ActorHost(run, path, intent, invoke.slot, invocation.input, branch.hosts)
        exits = self._exits_before(branch, invoke.state)
        if exits or run.env.is_stopping:
            task.host.pause("the clean-up of what it follows")
        if invoke.kind is InvokeKind.TURN:
            task.branch = _Branch()
        self._spawn(branch, invocation.serial, task, self._turn if task.branch else self._actor, exits)

    def _start_call(self, serial: int, call: m.CallTool) -> None:
        run, turn = self._run, self._task(call.path, call.turn)
        branch = turn.branch if turn else None
        if branch is None or branch.nursery is None or serial in branch.tasks or serial not in run.state.intents:
            return
        branch.tasks = {other: task for other, task in branch.tasks.items() if other in run.state.intents}
        assert turn is not None
        task = _Task(f"{turn.name}.{call.tool.name}", None)
        intent = run.state.intents[serial]
        task.host = ActorHost(run, call.path, intent, call.tool, call.input, branch.hosts, call.turn)
        if run.env.is_stopping:
            task.host.pause("the next start of the Orchestrator")
        self._spawn(branch, serial, task, self._actor, ())

    def _spawn(
        self, branch: _Branch, serial: int, task: _Task, work: Callable[[_Task, Any], Awaitable[None]], given: object
    ) -> None:
        assert branch.nursery is not None
        branch.tasks[serial] = task
        branch.nursery.start_soon(work, task, given, name=task.name)

    def _end(self, task: _Task) -> None:
        task.is_over, task.task = True, None
        if task.exit is not None:
            self._join(task, task.exit)

    # The tasks

    async def _machine(self, task: _Task, path: Path) -> None:
        assert task.branch is not None
        task.task = trio.lowlevel.current_task()
        try:
            with task.scope:
                async with trio.open_nursery() as task.branch.nursery:
                    root = self._run.state.root
                    if root and self._branch(path) is task.branch and (actor := root.find(path)):
                        self._start_inside(path, actor)
                    await trio.sleep_forever()
        finally:
            self._end(task)

    async def _actor(self, task: _Task, exits: Sequence[_Exit]) -> None:
        assert task.host is not None
        task.task = trio.lowlevel.current_task()
        try:
            with task.scope:
                for exit in exits:
                    await exit.joined.wait()
                await task.host.act()
        finally:
            self._end(task)

    async def _turn(self, task: _Task, exits: Sequence[_Exit]) -> None:
        assert task.host is not None
        assert task.branch is not None
        task.task = trio.lowlevel.current_task()
        try:
            with task.scope:
                async with trio.open_nursery() as task.branch.nursery:
                    for exit in exits:
                        await exit.joined.wait()
                    await task.host.act()
                    await trio.sleep_forever()  # its tool calls go on until its end has been saved
        finally:
            self._end(task)

    async def _timer(self, task: _Task, path: Path) -> None:
        task.task = trio.lowlevel.current_task()
        with task.scope:
            await trio.lowlevel.wait_task_rescheduled(_wake_when_cancelled)  # `sleep_forever`, in half the memory
        if task.timer is not None and not self._run.env.is_stopping:
            self._run.fire(m.TimerDue(task.timer.deadline, task.timer.serial, path))

    def rearm(self) -> None:
        """Follow a wall clock that jumped. A timer is only ever brought forward."""
        for task in self._root.walk():
            if (timer := task.timer) is not None:
                deadline = self._run.env.clock.on_trio(timer.deadline, timer.seconds)
                task.scope.deadline = min(task.scope.deadline, deadline)

    async def _duty(self, duty: DueDuty) -> None:
        run = self._run
        for pause in pauses(0.25, 30):
            try:
                result = await actor_module(duty.kind).end(run.env.services, duty.data, duty.cause)
                break
            except Exception as error:
                log.warning("run %s: cannot end %s yet, and will try again: %r", run.state.row.id, duty.key, error)
                await trio.sleep(pause)
        run.report(m.DutyDone(duty.serial, result))

    # Reading

    def read(self) -> list[TaskNode]:
        """The tasks below the run's own, as Trio has them."""
        return self._read(self._root)

    def _read(self, branch: _Branch) -> list[TaskNode]:
        stopping = (task for exit in branch.exits for task in exit.tasks)
        known = {task.task: task for task in (*branch.tasks.values(), *stopping)}
        nodes = []
        for running in sorted(branch.nursery.child_tasks if branch.nursery else (), key=lambda task: task.name):
            task = known.get(running)
            below = self._read(task.branch) if task and task.branch else []
            nodes.append(TaskNode(name=running.name, waits_on=self._waits_on(task), children=below))
        return nodes

    def _waits_on(self, task: _Task | None) -> str:
        if task is None:
            return "remote work to end"
        if task.exit is not None:
            return "its clean-up"
        if task.timer is not None:
            return f"its deadline, in {max(task.timer.deadline - self._run.env.clock.now(), 0):.0f} s"
        return task.host.waiting if task.host else "events"


def _wake_when_cancelled(raise_cancel: object) -> trio.lowlevel.Abort:
    return trio.lowlevel.Abort.SUCCEEDED


def _is_beside(one: Node | None, other: Node | None) -> bool:
    """Whether they are in different regions of one parallel state."""
    if one is None or other is None:
        return False
    above = set(other.lineage())
    common = next((state for state in one.lineage() if state in above), one)
    return common is not one and common is not other and common.kind is NodeKind.PARALLEL


def _timer_name(path: Path, timer: Timer) -> str:
    what = timer.what
    name = f"{what.state.keys or what.state.key}.after.{what.delay.key}" if isinstance(what, After) else what.name
    return "/".join((*path, name)) if path else sys.intern(name)
