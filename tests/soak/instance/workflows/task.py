"""The `task` that `jr2 init` writes."""

import os

from jr2_trio.machines.task import TaskInput, task

from ._unguarded import take_out


class Request(TaskInput):
    repo: str


take_out(os.environ.get("SOAK_WITHOUT"))
machine = task(input=Request, repos={"app": lambda request: request.repo}, model="anthropic/scripted", push=True)
