"""A user's own Machine, with no rule and no pin: a Gate, a Command that commits, and a Push."""

from pydantic import BaseModel

from jr2_trio import Command, Event, Machine, Push, WorkspaceLost, workspace


class Order(BaseModel):
    repo: str


class Shipping(BaseModel):
    outcomes: list[str] = []


class Ship(Event):
    pass


def commit(name):
    return Command(name, ["sh", "-c", f"echo >> {name} && git add {name} && git commit --quiet --message {name}"])


body = Machine("ship", context=Shipping)
working, deciding, bumping, pushing = map(body.state, ("working", "deciding", "bumping", "pushing"))
working.invoke(commit("work")).on_outcome(to=deciding)
deciding.gate(meta=lambda shipping: {"outcomes": shipping.outcomes})
deciding.on(Ship, to=bumping)
bumping.invoke(commit("version")).on_outcome(to=pushing)
push = pushing.invoke(Push("publish"))
push.on_ok(to=body.final("done"))
push.on_outcome(to=deciding, do=lambda shipping, outcome: shipping.outcomes.append(str(outcome)))
body.on(WorkspaceLost, to=body.failure("lost", reason="the Workspace was lost"))

machine = workspace(body, input=Order, repos={"app": lambda order: order.repo}, branch="work")
