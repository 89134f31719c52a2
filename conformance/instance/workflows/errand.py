"""Runs a Chart inside a Workspace, lending it one Command."""

from typing import Any

from pydantic import BaseModel

from jr2_trio import ChartText, Command, Machine, OpenBody, WorkspaceLost, arg, workspace


class Errand(BaseModel):
    repo: str
    chart: ChartText


class Work(Errand):
    result: Any = None


read = Command("read", ["cat", "--", arg("file")])
plan = OpenBody("plan", effects=[read], turns=1, wall_clock="10m", transitions=10, fan_out=1, size=4096)

body = Machine("errand", context=Work)
call = body.state("running").invoke(plan, input=lambda work: {"chart": work.chart})
stopped = body.failure("stopped", reason="the Chart did not finish")
body.on(WorkspaceLost, to=stopped)


@call.on_ok(to=body.final("done", output=lambda work: work.result))
def keep_result(work: Work, output: Any) -> None:
    work.result = output


call.on_outcome(to=stopped)

machine = workspace(body, input=Errand, repos={"app": lambda errand: errand.repo})
