"""Runs a shell script as a Command, and fails if it does."""

from pydantic import BaseModel

from jr2_trio import Command, Machine, WorkspaceHandles, WorkspaceLost, arg, workspace


class Job(BaseModel):
    repo: str
    script: str


class Work(Job):
    workspace: WorkspaceHandles


body = Machine("build", context=Work)
made = body.state("making").invoke(
    Command("make", ["sh", "-c", arg("script")]), input=lambda work: {"script": work.script}
)
broken = body.failure("broken", reason="the build failed")
made.on_ok(to=body.final("built"))
made.on_outcome(to=broken)
body.on(WorkspaceLost, to=broken)

machine = workspace(body, input=Job, repos={"app": lambda job: job.repo})
