"""`task`, done by a program that comes with the repository."""

from jr2_trio import Acp, customize
from jr2_trio.machines.task import TaskInput, task


class Job(TaskInput):
    repo: str


machine = customize(
    task(input=Job, repos={"app": lambda job: job.repo}, model="anthropic/claude-haiku-4-5", push=True),
    agents={"coder": {"program": Acp(["python3", "acp_agent.py"]), "max_tokens": 100_000}},
)
