"""An Agent with a pick of every kind, in a conversation that it continues. A fault goes to a person."""

from pydantic import BaseModel, Field

from jr2_trio import Agent, AgentFault, Event, Machine, answer, effect, in_state


class Desk(BaseModel):
    prompt: str = "Work."
    model: str = "anthropic/claude-haiku-4-5"
    notes: list[str] = []
    fault: str = ""


class Note(Event):
    """Write something down. Blank text is not taken."""

    text: str = Field(max_length=20)


class Focus(Event):
    """Enter a mode."""


class Relax(Event):
    """Leave the mode."""


class Ask(Event):
    """Ask a person."""


class Consult(Event):
    """Ask another Agent."""


class Opine(Event):
    """Give an opinion."""

    opinion: str


class Measure(Event):
    """Run an Effect."""


class Recall(Event):
    """Run a Machine that ends at once."""


class Count(Event):
    """Have the Machine count the notes."""


class Bounce(Event):
    """Enter a state that leaves at once."""


class Lock(Event):
    """Enter a mode in which no pick is allowed."""


class Crash(Event):
    """Run a Machine that fails."""


class Finish(Event):
    """End the Turn."""


class Sign(Event):
    """End the second kind of Turn."""

    name: str


class Tell(Event):
    text: str


class Dismiss(Event):
    """The person's reply, which ends the Agent's Turn."""


class Unlock(Event, audience="external"):
    pass


class Interrupt(Event, audience="external"):
    pass


class Again(Event):
    prompt: str = "Again."


class Wrap(Event):
    pass


@effect(idempotent=True)
async def measure() -> int:
    return 42


worker = Agent("worker", model="anthropic/claude-haiku-4-5", instructions="Work.", workspace="none")
expert = Agent("expert", model="anthropic/claude-haiku-4-5", instructions="Opine.", workspace="none")

memory = Machine("memory")
memory.final("known", output={"year": 1987})

wreck = Machine("wreck")
wreck.failure("wrecked", reason="a private reason")

machine = Machine("seat", context=Desk, input=Desk)
working = machine.state("working")
idle = working.state("idle")
focused = working.state("focused")
asking = working.state("asking")
consulting = working.state("consulting")
measuring = working.state("measuring")
recalling = working.state("recalling")
bouncing = working.state("bouncing")
locked = working.state("locked")
crashing = working.state("crashing")
paused = machine.state("paused")
signing = machine.state("signing")

working.turn(worker, prompt=lambda desk: desk.prompt, model=lambda desk: desk.model, continues=True)
working.gate(accepts=[Unlock, Interrupt])
working.on(Finish, to=paused, when=lambda desk, finish: not in_state(locked))
working.on(Interrupt, to=paused)
working.on(Unlock, to=idle)
idle.on(Lock, to=locked)
idle.on(Crash, to=crashing)
crashing.invoke(wreck).on_error(to=idle)
idle.on(Note, when=lambda desk, note: note.text != " ", do=lambda desk, note: desk.notes.append(note.text))
idle.on(Count, do=lambda desk, count: answer(len(desk.notes)))
idle.on(Focus, to=focused)
idle.on(Ask, to=asking)
idle.on(Consult, to=consulting)
idle.on(Measure, to=measuring)
idle.on(Recall, to=recalling)
idle.on(Bounce, to=bouncing)
focused.on(Relax, to=idle)
asking.gate(accepts=[Tell, Dismiss])
asking.on(Tell, to=idle)
asking.on(Dismiss, to=paused)
consulting.turn(expert, prompt="What do you think?")
consulting.on(Opine, to=idle)
measuring.invoke(measure).on_outcome(to=idle)
recalling.invoke(memory).on_ok(to=idle)
bouncing.always(to=idle)


@machine.on(AgentFault, to=paused)
def keep_fault(desk: Desk, fault: AgentFault) -> None:
    desk.fault = fault.reason


@paused.on(Again, to=working)
def start_again(desk: Desk, again: Again) -> None:
    desk.prompt, desk.fault = again.prompt, ""


paused.gate(meta=lambda desk: {"fault": desk.fault, "notes": desk.notes})
paused.on(Wrap, to=signing)
signing.turn(worker, prompt="Sign it.")
signing.on(Sign, to=machine.final("done"))
signing.on(AgentFault, to=paused, do=keep_fault)
