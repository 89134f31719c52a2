"""An Agent writes a Chart, reads the door's report if it is refused, and tries again."""

from typing import Any

from pydantic import BaseModel

from jr2_trio import Agent, AgentFault, ChartText, Event, Machine, OpenBody, effect


class Goal(BaseModel):
    goal: str


class Work(Goal):
    chart: ChartText = {}
    result: Any = None


class RunPlan(Event):
    """Run this Chart."""

    chart: ChartText


@effect
async def shout(text: str) -> str:
    """Put the text in capitals."""
    return text.upper()


planner = Agent("planner", model="anthropic/scripted", instructions="Plan the work.", workspace="none")
body = OpenBody("plan", effects=[shout], turns=1, wall_clock="10m", transitions=20, fan_out=1, size=8192)

machine = Machine("planner", context=Work, input=Goal)

planning = machine.state("planning")
thinking = planning.state("thinking")
running = planning.state("running")
done = machine.final("done", output=lambda work: work.result)

planning.turn(planner, prompt=lambda work: work.goal)
planning.on(AgentFault, to=machine.failure("stuck", reason="the planner gave no Chart"))


@thinking.on(RunPlan, to=running)
def keep_chart(work: Work, pick: RunPlan) -> None:
    work.chart = pick.chart


call = running.invoke(body, input=lambda work: {"chart": work.chart, "goal": work.goal})
call.on_outcome(to=thinking, when=lambda work, outcome: not outcome.ok)


@call.on_ok(to=done)
def keep_result(work: Work, output: Any) -> None:
    work.result = output
