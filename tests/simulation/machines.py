"""Random Machines that say on their feed all that they take.

Each entry to a state gets a label that the run never uses again. An Effect is called with it, and an outcome or a
timer is emitted with it, so the checks rest on nothing that the runtime says of itself.
"""

from contextvars import ContextVar

import trio
from pydantic import BaseModel

from jr2_trio import Dispatch, Event, Machine, current_run, effect, emit

CALLS = ContextVar("calls")
LONGEST_CALL = 3


class Tally(BaseModel):
    tag: str
    entries: int = 0
    labels: dict[str, str] = {}
    due: dict[str, float] = {}


class Poke(Event):
    label: str


class Took(Event):
    what: str
    label: str
    early_by: float = 0


async def call(label):
    CALLS.get().append(label)
    try:
        await trio.sleep(sum(label.encode()) % (LONGEST_CALL + 1))
    except trio.Cancelled:
        with trio.CancelScope(shield=True):
            await trio.sleep(len(label) % 2)
        raise


@effect
async def charge(label: str) -> None:
    await call(f"charge {label}")


@effect(idempotent=True)
async def read(label: str) -> None:
    await call(f"read {label}")


errand = Machine("errand", context=Tally, input=Tally)
errand.state("working").after(1, to=errand.final("done"))
dispatches = [Dispatch("send", workflow="errand"), Dispatch("send_and_wait", workflow="errand", wait=True)]


def random_machine(random, depth=0):
    machine = Machine(f"depth{depth}", context=Tally, input=Tally)
    top = machine.parallel("top")
    finished = machine.final("finished")
    if not depth:
        top.gate()
        top.on(Poke, do=take_poke)
    child = random_machine(random, depth + 1) if depth < 2 and random.random() < 0.5 else None
    for number in range(random.randint(1, 2)):
        region = top.state(f"region{number}")
        states = {f"s{number}{index}": region.state(f"s{number}{index}") for index in range(random.randint(2, 3))}
        targets = [*states.values()] * (2 if depth else 6) + [finished]
        for name, state in states.items():
            fill(random, name, state, lambda targets=targets: {"to": random.choice(targets), "reenter": True}, child)
            if not depth and not number and random.random() < 0.6:
                state.on(Poke, do=take_poke, to=random.choice(targets), reenter=True)
    return machine


def take_poke(tally, poke):
    emit(Took(what="poke", label=poke.label))


def fill(random, name, state, onwards, child):
    """Whatever an outcome leads to, it then waits, so that no Machine spins with no time passing."""
    delay = random.randint(2, 12)

    def enter(tally):
        tally.entries += 1
        tally.labels[name] = f"{tally.tag}.{tally.entries}"
        tally.due[name] = current_run().now.timestamp() + delay

    def fired(tally):
        emit(Took(what="timer", label=tally.labels[name], early_by=tally.due[name] - current_run().now.timestamp()))

    def took(slot):
        return lambda tally, outcome: emit(Took(what=f"{slot.name} {outcome.outcome}", label=tally.labels[name]))

    state.on_entry(enter)
    state.after(delay, do=fired, **onwards())
    kind = random.choice(["charge", "charge", "read", "dispatch", "child", "nothing"])
    if kind == "child" and child is not None:
        state.invoke(child, id=name, input=lambda tally: {"tag": tally.labels[name]})
    elif kind == "dispatch":
        slot = random.choice(dispatches)
        state.invoke(slot, id=name, input=lambda tally: {"tag": tally.labels[name]}).on_outcome(do=took(slot))
    elif kind != "nothing":
        slot = read if kind == "read" else charge
        invocation = state.invoke(slot, id=name, input=lambda tally: tally.labels[name])
        routes_unknown = random.random() < 0.8
        invocation.on_outcome(
            do=took(slot),
            when=lambda tally, outcome: outcome.outcome == "returned" and tally.entries % 3 == 0,
            **onwards(),
        )
        invocation.on_outcome(do=took(slot), when=lambda _, outcome: routes_unknown or outcome.outcome == "returned")
