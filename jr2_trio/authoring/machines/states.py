"""States, their transitions, and what they run."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeAlias, TypeVar, overload

from pydantic import BaseModel

from jr2_trio.authoring.durations import Duration, seconds
from jr2_trio.authoring.origins import refusal
from jr2_trio.authoring.slots import EffectSlot, Slot
from jr2_trio.statechart.chart import InvokeKind, NodeKind, RouteKind
from jr2_trio.statechart.scope import acting
from jr2_trio.statechart.signals import Failure, Fault

from .arguments import actor_id, event_class, gate_policy, handler
from .drafts import InvokeDraft, RouteDraft, StateDraft
from .events import Event, FromEvent
from .keep import keeping
from .look import Look

if TYPE_CHECKING:
    from jr2_trio.authoring.agents import Agent
    from jr2_trio.authoring.attachments import Prompt


C = TypeVar("C")
E = TypeVar("E", bound=Event)
P = TypeVar("P")
R = TypeVar("R")
OkT = TypeVar("OkT")
OutcomeT = TypeVar("OutcomeT")
OutputT_co = TypeVar("OutputT_co", covariant=True)

Data: TypeAlias = BaseModel | Mapping[str, object] | Sequence[object] | float | None
Targets: TypeAlias = "State[C] | Sequence[State[C]] | None"
Guard: TypeAlias = Callable[[C], object] | None
Actions: TypeAlias = Callable[[C], object] | Sequence[Callable[[C], object]]
GuardOn: TypeAlias = Callable[[C, P], object] | None
ActionsOn: TypeAlias = Callable[[C, P], object] | Sequence[Callable[[C, P], object]]
Input: TypeAlias = FromEvent[C] | Callable[[C], object] | Data


class _Handle:
    def __init__(self, state: StateDraft, route: RouteDraft) -> None:
        self._state, self._route = state, route

    def _add(self, action: Callable[..., object]) -> None:
        self._state.check_unfrozen()
        self._route.actions.append(handler(action, "an action", self._route.route))


class Decorator(_Handle, Generic[C]):
    """A transition. Used as a decorator, it adds the function to the transition's actions."""

    def __call__(self, action: Callable[[C], R]) -> Callable[[C], R]:
        self._add(action)
        return action


class DecoratorOn(_Handle, Generic[C, P]):
    """A transition. Used as a decorator, it adds the function to the transition's actions."""

    def __call__(self, action: Callable[[C, P], R]) -> Callable[[C, P], R]:
        self._add(action)
        return action

    def keep(self, field: Callable[[C], object], value: Callable[[P], object] | None = None) -> Self:
        """Set a field of the context, named as in `lambda order: order.receipt`, when the transition is taken.

        It gets the event's field of the same name, or the whole result; or else what `value` makes of either.
        """
        route = self._route
        self._add(keeping(field, value, route.event if route.route is RouteKind.EVENT else None))
        return self


class ChildMachine(Protocol[OutputT_co]):
    """A Machine, as the state that runs it sees it."""

    @property
    def output_model(self) -> type[OutputT_co] | None: ...


class Invocation(Generic[C, OkT, OutcomeT]):
    """Routes the result of something that a state runs. Routes are tried in the order they are written."""

    def __init__(self, state: StateDraft, invoke: InvokeDraft) -> None:
        self._state, self._invoke = state, invoke

    def on_ok(
        self,
        *,
        to: Targets[C] = None,
        when: GuardOn[C, OkT] = None,
        do: ActionsOn[C, OkT] = (),
        reenter: bool | None = None,
        description: str | None = None,
    ) -> DecoratorOn[C, OkT]:
        """On success, with a function's return value, a child's output, or else the successful outcome."""
        return self._route(_route(RouteKind.OK, to, when, do, reenter, description))

    def on_outcome(
        self,
        *,
        to: Targets[C] = None,
        when: GuardOn[C, OutcomeT] = None,
        do: ActionsOn[C, OutcomeT] = (),
        reenter: bool | None = None,
        description: str | None = None,
    ) -> DecoratorOn[C, OutcomeT]:
        """On any outcome of an Effect, success included."""
        return self._route(_route(RouteKind.OUTCOME, to, when, do, reenter, description))

    def on_failure(
        self,
        *,
        to: Targets[C] = None,
        when: GuardOn[C, Failure] = None,
        do: ActionsOn[C, Failure] = (),
        reenter: bool | None = None,
        description: str | None = None,
    ) -> DecoratorOn[C, Failure]:
        """On a child's Failure."""
        return self._route(_route(RouteKind.FAILURE, to, when, do, reenter, description))

    def on_error(
        self,
        *,
        to: Targets[C] = None,
        when: GuardOn[C, Failure | Fault] = None,
        do: ActionsOn[C, Failure | Fault] = (),
        reenter: bool | None = None,
        description: str | None = None,
    ) -> DecoratorOn[C, Failure | Fault]:
        """On a Failure or a defect."""
        return self._route(_route(RouteKind.ERROR, to, when, do, reenter, description))

    def _route(self, route: RouteDraft) -> DecoratorOn[C, Any]:
        self._state.check_unfrozen()
        self._invoke.routes.append(route)
        return DecoratorOn(self._state, route)


class State(Generic[C]):
    """A state of a Machine whose context is `C`. Get one from `state`, `parallel`, `final` or the like.

    A transition takes `to` (a state, several in different regions, or nothing), `when` (a guard), `do` (an action or a
    list of them), `reenter` and `description`. It also works as a decorator on its action. Guards and actions receive
    the context, and for `on` the event too. A transition to its own state, or to one inside it, leaves that state only
    with `reenter=True`.

    A duration is seconds, a `timedelta`, or text such as "500ms", "30s", "5m", "2h" or "7d". A delay, an output, and
    the arguments of `gate`, `turn` and `invoke` may be a value or a function of the context.
    """

    def __init__(self, draft: StateDraft) -> None:
        self._draft = draft

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._draft.keys or self._draft.key}>"

    # Child states

    def state(
        self,
        key: str,
        *,
        initial: bool = False,
        description: str | None = None,
        tags: Iterable[str] = (),
        was: str | Sequence[str] = (),
    ) -> State[C]:
        """A child state. The first is initial unless one says `initial=True`. `was` is its former key."""
        return self._child(key, NodeKind.ATOMIC, initial, description, tags, was)

    def parallel(
        self,
        key: str,
        *,
        initial: bool = False,
        description: str | None = None,
        tags: Iterable[str] = (),
        was: str | Sequence[str] = (),
    ) -> State[C]:
        """A child state whose own children are regions, all active at once."""
        return self._child(key, NodeKind.PARALLEL, initial, description, tags, was)

    def final(
        self,
        key: str,
        *,
        output: Callable[[C], object] | Data = None,
        initial: bool = False,
        description: str | None = None,
        tags: Iterable[str] = (),
        was: str | Sequence[str] = (),
    ) -> State[C]:
        """A child state that completes this one. At the top level, `output` is the Machine's output."""
        child = self._child(key, NodeKind.FINAL, initial, description, tags, was)
        child._draft.output = _value(output, "output")
        return child

    def failure(
        self,
        key: str,
        *,
        reason: Callable[[C], str] | str,
        detail: Callable[[C], object] | Data = None,
        description: str | None = None,
        tags: Iterable[str] = (),
    ) -> State[C]:
        """A child state that ends the Machine with a Failure. Uncaught, that ends the run `failed`."""
        child = self._child(key, NodeKind.ATOMIC, False, description, tags, ())
        child._run(InvokeDraft(InvokeKind.FAIL, "fail", arguments=_arguments(reason=reason, detail=detail)))
        child._draft.is_failure = True
        return child

    def history(
        self,
        key: str,
        *,
        deep: bool = False,
        default: Targets[C] = None,
        initial: bool = False,
        was: str | Sequence[str] = (),
    ) -> State[C]:
        """A target that returns to where this state was last left; the first time, to `default`."""
        child = self._child(key, NodeKind.HISTORY, initial, None, (), was)
        child._draft.deep, child._draft.default = deep, _targets(default)
        return child

    def _child(
        self,
        key: str,
        kind: NodeKind,
        initial: bool,
        description: str | None,
        tags: Iterable[str],
        was: str | Sequence[str],
    ) -> State[C]:
        parent = self._editable("child states")
        if not isinstance(key, str) or not re.fullmatch(r"[\w-]+", key):
            raise refusal(f"{key!r} cannot be a state's key. Use letters, digits, _ and -.")
        if sibling := parent.children.get(key):
            raise refusal(f'"{parent.key}" has a state "{key}" already, from {sibling.origin}. Rename one.')
        if initial and (rival := next((each for each in parent.children.values() if each.initial), None)):
            raise refusal(f'"{rival.key}" and "{key}" both say initial=True. Keep one.')
        child = StateDraft(key, kind, parent, initial=initial, description=description)
        child.tags, child.was = _words(tags), _words(was)
        parent.children[key] = child
        return State(child)

    # Transitions

    def on(
        self,
        event: type[E],
        *,
        to: Targets[C] = None,
        when: GuardOn[C, E] = None,
        do: ActionsOn[C, E] = (),
        reenter: bool | None = None,
        description: str | None = None,
    ) -> DecoratorOn[C, E]:
        """On an event of this class. `Event` itself matches any."""
        route = _route(RouteKind.EVENT, to, when, do, reenter, description)
        route.event = event_class(event, "on")
        return DecoratorOn(self._draft, self._add_route(route))

    def after(
        self,
        delay: Callable[[C], Duration] | Duration,
        *,
        to: Targets[C] = None,
        when: Guard[C] = None,
        do: Actions[C] = (),
        reenter: bool | None = None,
        description: str | None = None,
    ) -> Decorator[C]:
        """Once this state has been active for `delay`, restarts included."""
        route = _route(RouteKind.AFTER, to, when, do, reenter, description)
        try:
            route.delay = handler(delay, "a delay") if callable(delay) else seconds(delay)
        except ValueError as error:
            raise refusal(str(error)) from None
        return Decorator(self._draft, self._add_route(route))

    def always(
        self,
        *,
        to: Targets[C] = None,
        when: Guard[C] = None,
        do: Actions[C] = (),
        reenter: bool | None = None,
        description: str | None = None,
    ) -> Decorator[C]:
        """As soon as the guard holds, with no event."""
        return Decorator(self._draft, self._add_route(_route(RouteKind.ALWAYS, to, when, do, reenter, description)))

    def on_done(
        self,
        *,
        to: Targets[C] = None,
        when: Guard[C] = None,
        do: Actions[C] = (),
        reenter: bool | None = None,
        description: str | None = None,
    ) -> Decorator[C]:
        """When a child of this state reaches a final state, or all its regions do."""
        return Decorator(self._draft, self._add_route(_route(RouteKind.DONE, to, when, do, reenter, description)))

    def on_entry(self, action: Callable[[C], R]) -> Callable[[C], R]:
        """Run the action whenever this state is entered."""
        self._draft.check_unfrozen()
        self._draft.entry.append(handler(action, "an action"))
        return action

    def on_exit(self, action: Callable[[C], R]) -> Callable[[C], R]:
        """Run the action whenever this state is left."""
        self._draft.check_unfrozen()
        self._draft.exit.append(handler(action, "an action"))
        return action

    def _add_route(self, route: RouteDraft) -> RouteDraft:
        self._editable("transitions").routes.append(route)
        return route

    # What a state runs

    def gate(
        self,
        *,
        id: Callable[[C], str] | str | None = None,
        meta: Callable[[C], Mapping[str, object] | BaseModel] | Mapping[str, object] | BaseModel | None = None,
        accepts: Callable[[C], Sequence[type[Event]]] | Sequence[type[Event]] | None = None,
        look: Look[C] | None = None,
        by: Sequence[str] | None = None,
        not_starter: bool = False,
        quiet: bool = False,
    ) -> None:
        """Let people and other systems send events while this state is active. `meta` is shown to them.

        Its default `id` joins the child ids and the state's keys, as in `T-1.body.review`. `accepts` replaces the set
        of events that it would take from the transitions in its reach.

        With `look`, the Gate also asks for itself whether what it waits for has happened.

        `by` narrows who may answer to some Callers or groups, such as `["ana", "leads", "hook/github"]`, and
        `not_starter` refuses whoever started the run. Neither binds the Instance token. A `quiet` Gate waits for a
        system: it sends no notice, and is left out of what needs attention.
        """
        policy = gate_policy(by=by, not_starter=not_starter, quiet=quiet)
        if isinstance(accepts, type):
            raise refusal(f"accepts takes a list: accepts=[{accepts.__name__}].")
        if not isinstance(look, Look | None):
            raise refusal(f"look takes Look(read, ...); got {look!r}.")
        arguments = _arguments(gate=id, meta=meta, accepts=accepts)
        self._run(InvokeDraft(InvokeKind.GATE, "gate", arguments=arguments, policy=policy))
        if look is not None:
            read = look.read
            self._run(InvokeDraft(InvokeKind.EFFECT, read.name, read, input=look.input, looks_every=look.every))
            if look.wake is not None:
                self.on(look.wake, do=_look_again)

    def turn(
        self,
        agent: Agent,
        *,
        prompt: Callable[[C], Prompt] | Prompt,
        cwd: Callable[[C], str | None] | str | None = None,
        continues: Callable[[C], bool] | bool = False,
        model: Callable[[C], str | None] | str | None = None,
        thinking_level: Callable[[C], str | None] | str | None = None,
    ) -> None:
        """Give the Agent a Turn, in which it picks from the events that this state handles."""
        if not isinstance(agent, Slot) or agent.kind != "agent":
            raise refusal(f'turn() takes an Agent("name", ...); got {agent!r}. Effects and Machines use invoke().')
        arguments = _arguments(prompt=prompt, cwd=cwd, model=model, thinkingLevel=thinking_level)
        arguments |= _arguments(**{"continue": continues or None})
        self._run(InvokeDraft(InvokeKind.TURN, agent.name, agent, arguments=arguments))

    @overload
    def invoke(
        self, slot: EffectSlot[OkT, OutcomeT], *, input: Input[C] = None, id: str | None = None
    ) -> Invocation[C, OkT, OutcomeT]: ...
    @overload
    def invoke(
        self, slot: ChildMachine[OkT], *, input: Input[C] = None, id: str | None = None
    ) -> Invocation[C, OkT, OkT]: ...
    @overload
    def invoke(self, slot: Slot, *, input: Input[C] = None, id: str | None = None) -> Invocation[C, Any, Any]: ...
    def invoke(self, slot: object, *, input: Input[C] = None, id: str | None = None) -> Invocation[C, Any, Any]:
        """Run an Effect, a child Machine or an Open body until it ends or this state is left.

        `input=from_event(EventClass, f)` makes the input from the event that entered the state, as `f(context, event)`.
        """
        if id is not None:
            actor_id(id)
        if isinstance(slot, State) and slot._draft.parent is None:
            kind, src = InvokeKind.MACHINE, id or slot._draft.key
        elif isinstance(slot, Slot) and slot.kind != "agent":
            kind = InvokeKind.EFFECT if isinstance(slot, EffectSlot) else InvokeKind.SERVICE
            kind, src = InvokeKind.MACHINE if slot.kind == "body" else kind, slot.name
        else:
            hint = "An Agent uses turn()." if isinstance(slot, Slot) else "Decorate a function with @effect."
            raise refusal(f"invoke() takes an Effect, a Machine or an Open body; got {slot!r}. {hint}")
        return Invocation(self._draft, self._run(InvokeDraft(kind, src, slot, id, _value(input, "input"))))

    def _run(self, invoke: InvokeDraft) -> InvokeDraft:
        self._editable("Gates, Turns or invokes").invokes.append(invoke)
        return invoke

    def _editable(self, part: str) -> StateDraft:
        draft = self._draft
        draft.check_unfrozen()
        if draft.is_failure or draft.kind in (NodeKind.FINAL, NodeKind.HISTORY):
            kind = "failure" if draft.is_failure else draft.kind
            raise refusal(f'"{draft.key}" is a {kind} state, so it can have no {part}. Make it with state().')
        return draft


def _route(
    route: RouteKind, to: Targets[Any], when: Any, do: Any, reenter: bool | None, description: str | None
) -> RouteDraft:
    actions = [handler(action, "an action", route) for action in (do if isinstance(do, list | tuple) else [do])]
    guard = None if when is None else handler(when, "a guard", route)
    return RouteDraft(route, _targets(to), guard, actions, reenter, description)


def _look_again(context: object, wake: Event) -> None:
    acting("Look").look_again()


def _targets(to: Targets[Any]) -> tuple[StateDraft, ...]:
    states = () if to is None else to if isinstance(to, list | tuple) else (to,)
    drafts = tuple(state._draft for state in states if isinstance(state, State))
    if len(drafts) != len(states):
        raise refusal(f"a target is a state object, as `machine.state(...)` returns, and not its name; got {to!r}.")
    return drafts


def _value(value: P, role: str) -> P:
    return handler(value, role) if callable(value) and not isinstance(value, FromEvent) else value


def _arguments(**given: object) -> dict[str, object]:
    return {name: _value(value, name) for name, value in given.items() if value is not None}


def _words(words: Iterable[str]) -> tuple[str, ...]:
    return (words,) if isinstance(words, str) else tuple(words)
