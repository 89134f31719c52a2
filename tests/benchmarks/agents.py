"""jr2's Agent, through `open_orchestrator`, with every default. It uses only what release 1c81094 has too."""

import subprocess

import trio
from pydantic import BaseModel

from jr2_trio import Agent, AgentFault, Event, Machine, WorkspaceLost, open_orchestrator, workspace

from . import agent_trials, trials


class Job(BaseModel):
    prompt: str


class Finish(Event):
    """End the Turn."""


def one_turn(access):
    options = {"model": f"anthropic/{agent_trials.MODEL}", "instructions": agent_trials.INSTRUCTIONS}
    machine = Machine(f"turn_{access}", context=Job, **({"input": Job} if access == "none" else {}))
    working, failed = machine.state("working"), machine.failure("failed", reason="the Turn did not finish")
    working.turn(Agent("worker", workspace=access, max_steps=10_000, **options), prompt=lambda job: job.prompt)
    working.on(Finish, to=machine.final("done"))
    working.on(AgentFault, to=failed)
    if access != "none":
        machine.on(WorkspaceLost, to=failed)
    return machine


def in_a_workspace(trial):
    origin = agent_trials.write_files(trial.path("origin"))
    git = ["git", "-C", origin, "-c", "user.name=Bench", "-c", "user.email=bench@jr2.invalid"]
    for arguments in (["init", "--initial-branch=main"], ["add", "--all"], ["commit", "--message=Start"]):
        subprocess.run([*git, *arguments], check=True)
    return workspace(one_turn("write"), input=Job, repos={"app": str(origin)})


def measured(measure, trial, machine):
    async def turns(jr2, prompt, count):
        async def one():
            ended = await (await jr2.start("turn", {"prompt": prompt})).wait()
            assert ended.status == "done", ended

        async with trio.open_nursery() as nursery:
            for _ in range(count):
                nursery.start_soon(one)

    async def main():
        async with open_orchestrator({"turn": machine}, store=trial.path("runs.db")) as jr2:
            return await trio.to_thread.run_sync(
                measure, trial, model, lambda prompt, count=1: trio.from_thread.run(turns, jr2, prompt, count)
            )

    model = agent_trials.Model()
    return trio.run(main)


def steps(trial):
    return measured(agent_trials.steps, trial, in_a_workspace(trial))


def long_turn(trial):
    return measured(agent_trials.long_turn, trial, in_a_workspace(trial))


def first_request(trial):
    return measured(agent_trials.first_request, trial, in_a_workspace(trial))


def many_turns(trial):
    return measured(agent_trials.many_turns, trial, one_turn("none"))


if __name__ == "__main__":
    trials.run(globals())
