"""What an Agent is told on the Turns when it may write a Chart."""

from jr2_trio.authoring.wrappers.open_body import OpenBody

_HOW_CHARTS_RUN = """\
A Chart is a statechart written as one JSON object. It starts in the state that "initial" names, and is done \
when it reaches a top-level state of type "final".

- A state's "invoke" runs one thing until the state is left. Its "src" and "input" are listed in the schema.
- An Effect or a Machine finishes by itself: say where to go in its "onDone", and in "onError" if it may \
fail. "onDone" fires for every outcome of an Effect, good or bad; the outcome is event.output.
- An Agent does not finish by itself, and has no "onDone". It ends its Turn by picking one of the events \
in its state's "on". A Gate waits in the same way for a person to send one.
- Declare each such event under "events", with a JSON Schema for its payload, and handle each one you declare.
- A target is a sibling's key, or ".child". A list of transitions is tried in order.
- {{context.a.b}}, {{event.field}} and {{input.key}} insert data into a string; {"$ref": "context.a"} stands \
for a whole value. There are no expressions and no comparisons: a condition is one of the named guards.
- event.* can be read only by a transition's own guard and actions. To use it later, as in a prompt, copy it \
there with {"type": "set", "path": "name", "from": {"$ref": "event.field"}}, then read context.name.

If the Chart is refused, nothing has run, and you get one line for each fault, starting with where it is. \
Mend them all and send the whole Chart again."""


def briefing(body: OpenBody) -> str:
    ceilings = body.ceilings
    rules = "".join(
        f'\n\nIt is refused unless, on every path, {rule}: an event named "{rule.event}", handled in a state that '
        f"invokes gate. No Agent may run between the two, and each start of {rule.slot} needs its own {rule.event}."
        for rule in body.rules
    )
    return (
        f"{_HOW_CHARTS_RUN}\n\nIt is stopped past {ceilings.turns} Agent Turns, {ceilings.transitions} "
        f"transitions, {ceilings.fan_out} invokes at once or {ceilings.wall_clock:g} seconds, and may be at "
        f"most {ceilings.size} bytes.{rules}"
    )
