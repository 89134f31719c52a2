"""A coder and then a reviewer in one Workspace, with a look at the Worktree after each."""

from pydantic import BaseModel

from jr2_trio import Agent, AgentFault, Command, Event, Machine, WorkspaceHandles, WorkspaceLost, workspace
from jr2_trio.outcomes import CommandOutcome


class Job(BaseModel):
    repo: str


class Work(Job):
    workspace: WorkspaceHandles
    seen: list[str] = []


class Finish(Event):
    pass


coder = Agent("coder", model="anthropic/claude-haiku-4-5", instructions="Code.")
reviewer = Agent("reviewer", model="anthropic/claude-haiku-4-5", instructions="Review.", workspace="read")
look = Command("look", ["sh", "-c", "cat /proc/[0-9]*/comm | grep -c sleep; git status --short; git branch -a"])

body = Machine("crew", context=Work)
coding, after_coder = body.state("coding"), body.state("after_coder")
reviewing, after_reviewer = body.state("reviewing"), body.state("after_reviewer")
done, stuck = body.final("done", output=lambda work: work.seen), body.failure("stuck", reason="stuck")


def keep(work: Work, outcome: CommandOutcome) -> None:
    work.seen.append(getattr(outcome, "tail", ""))


coding.turn(coder, prompt="Code it.")
coding.on(Finish, to=after_coder)
coding.on(AgentFault, to=stuck)
after_coder.invoke(look).on_outcome(to=reviewing, do=keep)
reviewing.turn(reviewer, prompt="Review it.")
reviewing.on(Finish, to=after_reviewer)
reviewing.on(AgentFault, to=stuck)
after_reviewer.invoke(look).on_outcome(to=done, do=keep)
body.on(WorkspaceLost, to=stuck)

machine = workspace(body, input=Job, repos={"app": lambda job: job.repo})
