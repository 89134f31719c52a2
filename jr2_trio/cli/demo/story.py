"""The demo's steps, in the order that they are shown."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import trio

from jr2_harness.protocol.agent_programs import model_mismatch, title_of
from jr2_harness.protocol.turns import ProgramKind
from jr2_trio.authoring.agents import model_problem
from jr2_trio.authoring.config.providers import built_in_providers
from jr2_trio.authoring.programs import Acp, ClaudeCode, Codex
from jr2_trio.cli.terminal import UsageError
from jr2_trio.cli.wording import short_id
from jr2_trio.client import Client
from jr2_trio.sandbox.local import bubblewrap
from jr2_trio.sandbox.local.agent_programs import program_problem
from jr2_trio.testing.model import ScriptedModel
from jr2_trio.wire.errors import Jr2Error
from jr2_trio.wire.runs import RunDetail
from jr2_trio.wire.work import WorktreeDiff

from .narrator import Narrator
from .project import INPUT, DemoProject, script
from .screen import Screen
from .served import open_served

_CALLS_BEFORE_THE_KILL = 2
_SLOW_START_SECONDS = 8
_PROGRAMS = {"claude-code": ClaudeCode, "codex": Codex}
_SCRIPTED = "anthropic/scripted"
_SCRIPTED_FOR_CODEX = "openai/gpt-5.5"  # it gives its patch tool only to a model that it knows
_NEXT = "Next: `jr2 init my-agents` makes an Instance of your own."


@dataclass(frozen=True, slots=True)
class _Cast:
    """The model, and what the Orchestrator needs to reach it."""

    model: str
    env: dict[str, str]
    after_the_kill: Callable[[], None] = lambda: None
    is_scripted: bool = False


async def tell_story(model: str | None, kind: ProgramKind | None) -> None:
    screen, no_isolation = Screen(), _isolation_problem()
    program = _installed(kind, no_isolation) if kind else None
    with ExitStack() as stack:
        cast = _real(model, program, no_isolation) if model is not None else stack.enter_context(_scripted(kind))
        # A Sandbox's programs end when their folder goes.
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="jr2-demo-", ignore_cleanup_errors=True))
        project = DemoProject(Path(folder))
        project.create(program, cast.model)

        screen.title("jr2 demo: an Agent fixes a repository, you approve, and a crash loses nothing")
        if program is not None:
            screen.note(f"The Agent is the real {title_of(program.spec)}. It has no key, and cannot push.", indent=0)
        if model is None:
            api = "OpenAI" if kind == "codex" else "Anthropic"
            screen.note(f"The model is scripted: a server on loopback that speaks the real {api} API.", indent=0)
            screen.note("All else is real. For a real model, pass --model anthropic/<id> or openai/<id>.", indent=0)
        if no_isolation:
            screen.note(f"Not isolated: the script's commands run as you, since {no_isolation}", "yellow", indent=0)
        await _play(screen, project, cast, ["--no-isolation"] if no_isolation else [])


async def _play(screen: Screen, project: DemoProject, cast: _Cast, flags: list[str]) -> None:
    env = {name: value for name, value in os.environ.items() if not name.startswith("JR2_")} | cast.env
    screen.step("A repository has a failing test")
    screen.note("bill.py splits 1000 cents three ways, and loses a cent.")

    screen.step("The task Workflow gives it to an Agent" + ("" if flags else ", in a Sandbox"))
    async with open_served(project.instance, flags, env) as first:
        run_id = (await first.client.start("task", dict(INPUT), key=None, labels={})).run_id
        screen.note(f"`jr2 serve` is process {first.process.pid}. It has started run {short_id(run_id)}.")
        narrator = Narrator(screen, run_id, with_notes=not cast.is_scripted)
        async with trio.open_nursery() as waiting:
            waiting.start_soon(_explain_a_slow_start, screen, narrator)
            run = await narrator.tell_until(first.client, lambda: narrator.calls >= _CALLS_BEFORE_THE_KILL)
            waiting.cancel_scope.cancel()
        _refuse_if_ended(run)

        screen.step("The Orchestrator is killed, in the middle of the run", "red")
        await first.kill()
        screen.note(f"kill -9 {first.process.pid}", "red")
        cast.after_the_kill()

    screen.step("A new one takes the run up where it was")
    async with open_served(project.instance, flags, env) as second:
        screen.note(f"`jr2 serve` is process {second.process.pid}. Nothing is asked or run twice.")
        run = _refuse_if_ended(await narrator.tell_until(second.client))

        screen.step("The run waits at a Gate, for a person")
        if not await _review(screen, second.client, run):
            await second.client.cancel(run_id, keep=False)
            screen.note("The run is cancelled, and nothing was pushed.", "")
            return
        gate = run.gates[0]
        await second.client.send(run_id, gate.gate, {"type": "approve"}, key=None, opening=gate.opening)

        screen.step("The branch is pushed", "green")
        run = _refuse_if_ended(await narrator.tell_until(second.client), unless="done")
    for line in project.history():
        screen.act("origin", line, "green")
    screen.gap()
    requests = f", after {run.usage.requests} model requests" if run.usage else ""
    screen.note(f"The run is done{requests} and one crash.", "bold green", indent=0)
    screen.note(_NEXT, "", indent=0)


async def _explain_a_slow_start(screen: Screen, narrator: Narrator) -> None:
    await trio.sleep(_SLOW_START_SECONDS)
    if not narrator.calls:
        screen.note("Waiting for the Agent. The first Sandbox after an install is slow, while Python compiles.")


async def _review(screen: Screen, client: Client, run: RunDetail) -> bool:
    changes = await client.read(WorktreeDiff, f"/runs/{run.run_id}/diff")
    meta = run.gates[0].meta or {}
    if "reason" in meta:
        raise Jr2Error(f"the Agent did not finish: {meta['reason']}")
    screen.note(f'The Agent says: "{meta.get("summary", "")}"', "")
    if meta.get("check") != "passed":
        screen.note("The tests still fail.", "yellow")
    screen.diff(changes.patch or "(nothing is committed)")
    if changes.uncommitted:
        screen.note("The Agent also left changes that it did not commit. They will not be pushed.", "yellow")
    if screen.can_ask:
        return await screen.confirm("Push this to the demo's repository?")
    screen.note("There is no terminal to ask on, so the demo approves.")
    return True


def _refuse_if_ended(run: RunDetail, *, unless: str = "active") -> RunDetail:
    if run.status != unless:
        why = (run.output or {}).get("reason") if run.status == "failed" else run.fault or run.reason
        raise Jr2Error(f"the run ended `{run.status}`: {why}")
    return run


def _installed(kind: ProgramKind, no_isolation: str | None) -> Acp:
    program = _PROGRAMS[kind]()
    if no_isolation:
        raise Jr2Error(f"{title_of(program.spec)} runs only in a Sandbox, and {no_isolation}")
    if problem := program_problem(program.spec):
        raise Jr2Error(problem)
    return program


@contextmanager
def _scripted(kind: ProgramKind | None) -> Iterator[_Cast]:
    lines, held = script(kind)
    with ScriptedModel(lines) as model:
        yield _Cast(_SCRIPTED_FOR_CODEX if kind == "codex" else _SCRIPTED, dict(model.env), held.release, True)


def _real(model: str, program: Acp | None, no_isolation: str | None) -> _Cast:
    if problem := model_problem(model):
        raise UsageError(f"--model: {problem}")
    providers = {provider.name: provider for provider in built_in_providers()}
    provider = providers.get(model.partition("/")[0])
    if provider is None:
        raise UsageError(
            f"--model: the demo's providers are {', '.join(providers)}. For another server, set OPENAI_BASE_URL "
            "and give openai/<id>."
        )
    if program and (problem := model_mismatch(program.spec, model, provider.api)):
        raise UsageError(f"--model: {problem}")
    if provider.key and not os.environ.get(provider.key):
        raise Jr2Error(f"{provider.key} is not set. Set it, or leave out --model to use the scripted model.")
    if no_isolation:
        raise Jr2Error(f"a real model runs only in a Sandbox, and {no_isolation}")
    return _Cast(model, {})


def _isolation_problem() -> str | None:
    problem = bubblewrap.isolation_problem()
    return problem and problem.removesuffix(bubblewrap.ALTERNATIVE).strip()  # which is a flag that the demo lacks
