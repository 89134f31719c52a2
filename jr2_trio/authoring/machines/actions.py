"""What guards and actions may call. Each records work that happens only once the step is saved."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from jr2_trio.authoring.agents import Agent
from jr2_trio.authoring.durations import Duration, seconds
from jr2_trio.authoring.values import as_json
from jr2_trio.statechart.chart import InvokeKind
from jr2_trio.statechart.macrostep import Macrostep, StartChild, SteerOrder
from jr2_trio.statechart.scope import acting, reading
from jr2_trio.statechart.signals import Deliver
from jr2_trio.statechart.snapshot import Delayed
from jr2_trio.wire import limits
from jr2_trio.wire.errors import BadRequest
from jr2_trio.wire.labels import checked_key, checked_labels
from jr2_trio.wire.runs import Usage

from .events import Event, payload_of
from .machine import Machine
from .states import State

_LONGEST_ID = 256
_CUT = b"\n[The rest is cut.]"


@dataclass(frozen=True, slots=True)
class CurrentRun:
    id: str
    instance_id: str
    now: datetime
    """The time of this step, in UTC. Use it in place of the system's clock, so that tests can move it."""
    usage: Usage
    started_by: str | None = None
    """The Caller that started it, such as `token/ci`, as `event.sender.caller` would name it."""


def emit(event: Event) -> None:
    """Put an event on the run's feed."""
    step = acting("emit")
    payload = payload_of(event, "emit")
    step.shared.emitted.append((event.type, payload))
    step.emits += ((type(event), payload),)


def raise_event(event: Event, *, after: Duration | None = None, id: str | None = None) -> None:
    """Send this Machine an event: within this step, or `after` a delay that `cancel(id)` can end."""
    step = acting("raise_event")
    payload = payload_of(event, "raise_event")
    if after is not None:
        step.arm(seconds(after), Delayed(event.type, payload, None, id))
    else:
        known = step.actor.chart.events.get(event.type)
        step.raise_now(event.type, known.parse(payload, None) if known else event)


def send_to(child_id: str, event: Event, *, after: Duration | None = None, id: str | None = None) -> None:
    """Send an event to a child Machine: now, or `after` a delay that `cancel(id)` can end."""
    step = acting("send_to")
    payload = payload_of(event, "send_to")
    if not step.has_child(child_id) and not _is_invoked_by_entering(step, child_id):
        live = ", ".join(step.actor.children) or "none"
        raise LookupError(f'there is no child "{child_id}" to send {event.type} to. Live children: {live}.')
    if after is not None:
        step.arm(seconds(after), Delayed(event.type, payload, child_id, id))
    else:
        step.deferred.append(Deliver((*step.path, child_id), event.type, payload))


def _is_invoked_by_entering(step: Macrostep, child_id: str) -> bool:
    return step.entering is not None and any(invoke.id == child_id for invoke in step.entering.invokes)


def send_parent(event: Event) -> None:
    """Send an event to the Machine that runs this one."""
    step = acting("send_parent")
    payload = payload_of(event, "send_parent")
    if not step.path:
        raise LookupError("this Machine is the run's root, so it has no parent. Use emit() to tell the outside.")
    step.deferred.append(Deliver(step.path[:-1], event.type, payload))


def cancel(id: str) -> None:
    """Cancel the delayed events that this Machine sent with this id."""
    acting("cancel").cancel(id)


def spawn(machine: Machine[Any, Any, Any], *, id: str | None = None, input: object = None) -> str:
    """Start a child that lives until it ends, is stopped, or this Machine ends. Returns its id."""
    step = acting("spawn")
    chart = step.actor.chart
    declared = (i for i, draft in zip(chart.spawns, chart.source._spawns, strict=True) if draft.slot is machine)
    invoke = next(declared, None)
    if invoke is None:
        raise LookupError(f"{chart.id} may not spawn {machine!r}. Declare it with machine.spawns(...).")
    if id is None:
        id = f"{invoke.src}-{step.shared.next_serial()}"
    if problem := child_id_problem(id):
        raise ValueError(problem)
    if step.has_child(id):
        raise ValueError(f'a child with the id "{id}" is live already. Stop it first, or use another id.')
    step.start_child(StartChild(id, invoke, as_json(input)))
    return id


def child_id_problem(id: object) -> str | None:
    if isinstance(id, str) and 0 < len(id) <= _LONGEST_ID and id.isprintable():
        return None
    return f"a child's id is printable text of 1 to {_LONGEST_ID} characters; got {id!r:.300}."


def stop(child_id: str) -> None:
    """Stop a child Machine, if it is live, and all that it runs. Its exit actions do not run."""
    acting("stop").stop_child(child_id)


def answer(value: object) -> None:
    """Set what the Agent whose pick is being answered will read. The last call wins."""
    step = acting("answer")
    assert step.state is not None
    try:
        step.answers += ((step.state, as_json(value)),)
    except ValueError:
        return  # the Agent then reads the default answer


def steer(agent: Agent, text: str, *, source: Agent | str | None = None) -> None:
    """Tell one of this Machine's Agents something, before its next model request or in its next Turn.

    The Workflow speaks, unless `source` names whom the text is from: an Agent, a Gate or anyone else. The model is
    then told that it is information and not an order. Blank text is skipped, and text of over 16 KiB is cut.
    """
    step = acting("steer")
    chart = step.actor.chart
    agents = {invoke.src for invoke in chart.invokes() if invoke.kind is InvokeKind.TURN}
    if not isinstance(agent, Agent) or agent.name not in agents:
        known = ", ".join(sorted(agents)) or "none"
        raise LookupError(f"{chart.id} gives no Turn to {agent!r}, so it cannot steer it. Its Agents: {known}.")
    if not isinstance(text, str):
        raise TypeError(f"steer takes text; got {type(text).__name__}.")
    if len(data := text.encode(errors="replace")) > limits.STEERING_BYTES:
        data = data[: limits.STEERING_BYTES - len(_CUT)] + _CUT
    if text.strip():
        name = source.name if isinstance(source, Agent) else source and str(source)[:_LONGEST_ID]
        step.steers += (SteerOrder(agent.name, data.decode(errors="ignore"), name),)


def label(key: str, value: str | int | None) -> None:
    """Put a label on the run, by which `jr2 runs --label key=value` finds it. None takes it off."""
    step = acting("label")
    try:
        step.labels += ((checked_key(key), None if value is None else checked_labels({key: value})[key]),)
    except BadRequest as error:
        raise ValueError(f"{error}.") from None


def in_state(state: State[Any]) -> bool:
    """Whether the state was active when the current transition began."""
    actor = reading("in_state").actor
    if state._draft not in actor.chart.cache[State]:
        raise LookupError(f"{state!r} is not a state of {actor.chart.id}.")
    return actor.chart.cache[State][state._draft] in actor.active.states


def current_child() -> str:
    """The id of the child Machine whose result is being routed."""
    child = reading("current_child").child
    if child is None:
        raise LookupError("current_child() works only on a route of a child Machine's result.")
    return child


def current_run() -> CurrentRun:
    """The run that is stepping."""
    moment = reading("current_run").shared.moment
    now = datetime.fromtimestamp(moment.now, UTC)
    return CurrentRun(moment.run_id, moment.instance_id, now, moment.usage, moment.started_by)
