"""An Agent works on a repository, you review the result, and your approval pushes the branch.

jr2 run task --input '{"repo": "https://github.com/you/app", "prompt": "Fix the failing test."}'
"""

from pydantic import Field

from jr2_trio.machines.task import TaskInput, task


class Request(TaskInput):
    repo: str = Field(description="A git url, or an absolute path.")


machine = task(
    input=Request,
    repos={"app": lambda request: request.repo},
    model="anthropic/claude-sonnet-5-5",
    push=True,
)
