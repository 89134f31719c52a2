"""A Workspace body that runs whatever a test sends it."""

from pydantic import BaseModel

from jr2_trio import Command, Event, Machine, WorkspaceLost, arg, secret
from jr2_trio.outcomes import CommandOutcome


class Order(BaseModel):
    repo: str = ""


class Bench(BaseModel):
    script: str = ""
    said: list[str] = []
    loss: str = ""


class Run(Event):
    script: str


class RunWithSecret(Event):
    script: str


class Stop(Event):
    pass


def bench(name: str) -> Machine[Bench, object, object]:
    body: Machine[Bench, object, object] = Machine(name, context=Bench)
    idle = body.state("idle")
    idle.gate(meta=lambda bench: {"said": bench.said})
    idle.on(Stop, to=body.final("stopped"))
    body.on(WorkspaceLost, to=body.final("lost", output=lambda bench: {"loss": bench.loss}), do=keep_loss)

    argv = ("sh", "-c", arg("script"))
    commands: dict[type[Run | RunWithSecret], Command] = {
        Run: Command("plain", argv),
        RunWithSecret: Command("trusted", argv, env={"TOKEN": secret("DEPLOY_TOKEN")}),
    }
    for event, command in commands.items():
        running = body.state(command.name)
        idle.on(event, to=running, do=keep_script)
        running.invoke(command, input=lambda bench: {"script": bench.script}).on_outcome(to=idle, do=keep_outcome)
    return body


def keep_script(bench: Bench, order: Run | RunWithSecret) -> None:
    bench.script = order.script


def keep_outcome(bench: Bench, outcome: CommandOutcome) -> None:
    bench.said.append(f"{getattr(outcome, 'code', outcome.outcome)}: {getattr(outcome, 'tail', outcome)}".strip())


def keep_loss(bench: Bench, loss: WorkspaceLost) -> None:
    bench.loss = loss.reason or ""
