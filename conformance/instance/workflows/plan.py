"""Runs a Chart from its input, lending it Gates alone."""

from pydantic import BaseModel

from jr2_trio import Machine, OpenBody
from jr2_trio.authoring.wrappers.open_body import ChartText


class Plan(BaseModel):
    chart: ChartText


body = OpenBody("body", gate=True, turns=1, wall_clock="1h", transitions=100, fan_out=2, size=8192)

machine = Machine("plan", context=Plan, input=Plan)

running = machine.state("running").invoke(body, input=lambda plan: plan)
running.on_ok(to=machine.final("done"))
running.on_outcome(to=machine.failure("stopped", reason="the Chart did not finish"))
