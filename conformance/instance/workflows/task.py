"""The `task` that `jr2 init` writes."""

from jr2_trio.machines.task import TaskInput, task


class Request(TaskInput):
    repo: str


machine = task(input=Request, repos={"app": lambda request: request.repo}, model="anthropic/scripted", push=True)
