"""Agents with limits and tools of their own. `who` picks one, or the pair that work at once."""

from pydantic import BaseModel

from jr2_trio import Agent, AgentFault, Event, Machine, current_effect, current_run, effect

MODEL = "anthropic/claude-haiku-4-5"


class Job(BaseModel):
    who: str
    model: str = MODEL
    fault: str = ""
    tokens: int = 0


class Ticket(BaseModel):
    id: int
    effect: str


class Finish(Event):
    """End the Turn."""


class Again(Event):
    pass


@effect()
async def fetch_ticket(number: int) -> Ticket:
    """Read a ticket."""
    if number < 0:
        raise LookupError("there is no such ticket")
    return Ticket(id=number, effect=current_effect().id)


AGENTS = [
    Agent("plain", model=MODEL, instructions="Work.", workspace="none", tools=[fetch_ticket]),
    Agent("hasty", model=MODEL, instructions="Work.", workspace="none", timeout="1s"),
    Agent("terse", model=MODEL, instructions="Work.", workspace="none", max_tokens=250),
    Agent("cheap", model=MODEL, instructions="Work.", workspace="none", max_usd=0.025),
    Agent("quiet", model=MODEL, instructions="Work.", workspace="none", nudges=0),
]

machine = Machine("limited", context=Job, input=Job, budget_usd=0.1)
choosing = machine.state("choosing")
paused = machine.state("paused")
paused.gate(meta=lambda job: {"fault": job.fault, "tokens": job.tokens})
paused.on(Again, to=choosing)


@machine.on(AgentFault, to=paused)
def keep_fault(job: Job, fault: AgentFault) -> None:
    job.fault = fault.reason


@paused.on_entry
def keep_usage(job: Job) -> None:
    job.tokens = current_run().usage.input + current_run().usage.output


def give_a_state(agent: Agent) -> None:
    state = machine.state(agent.name)
    state.turn(agent, prompt="Work.", model=lambda job: job.model, continues=agent.name == "cheap")
    state.on(Finish, to=paused)
    choosing.always(to=state, when=lambda job: job.who == agent.name)


for each in AGENTS:
    give_a_state(each)

pair = machine.parallel("pair")
choosing.always(to=pair)
for side in ("left", "right"):
    region = pair.state(side)
    region.turn(Agent(side, model=MODEL, instructions="Work.", workspace="none"), prompt=side)
    region.on(Finish, to=paused)
