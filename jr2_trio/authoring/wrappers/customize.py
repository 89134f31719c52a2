"""`customize`: a Machine with other parts, and how Open parts get bound."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from jr2_trio.authoring.ask import Ask
from jr2_trio.authoring.machines.arguments import gate_policy
from jr2_trio.authoring.machines.machine import Machine
from jr2_trio.authoring.origins import refusal
from jr2_trio.authoring.slots import EffectSlot, Slot
from jr2_trio.statechart.chart import GatePolicy

from .open_body import OpenBody

M = TypeVar("M", bound=Machine[Any, Any, Any])
Parts = Mapping[str, Mapping[str, Any]]

_BY_NAME = {"agents": "Agent", "effects": "Effect", "actors": "child Machine", "gates": "Gate"}
_OF_WORKSPACE = ("repos", "image", "user", "resources", "egress")


def customize(
    machine: M,
    *,
    agents: Parts | None = None,
    effects: Parts | None = None,
    actors: Parts | None = None,
    gates: Parts | None = None,
    repos: Mapping[str, Any] | None = None,
    image: Any = None,
    user: Any = None,
    resources: Any = None,
    egress: Sequence[str] | None = None,
) -> M:
    """A new Machine with the same states and other parts. The original stays as it is.

    - `agents`: by an Agent's name, any of its options, as in `{"coder": {"max_usd": 2}}`.
    - `effects`: by an Effect's name, its parts: `argv`, `url`, `target`, `secret` or `timeout`. The Effect is then
      checked again.
    - `actors`: by a child Machine's id, a dict of these same keywords.
    - `gates`: by a Gate's state, its `by`, `not_starter` or `quiet`, as in `{"review": {"by": ["leads"]}}`.
    - `repos`, `image`, `user`, `resources`, `egress`: options of the first `workspace()` on the way. Slots can be added
      only to a map that is `OPEN`.

    `workspace()`, `pool()` and an Open body are looked through, so you never name `body` or `worker`. A name that is
    not there is refused, with the list of those that are.

    These may be `OPEN`: an Agent's model, a Command's argv, an Http call's url, a Dispatch's target, the name of one
    secret outside a url, a Repo Slot, and the whole map of Repos.
    """
    if not isinstance(machine, Machine):
        raise refusal(f"customize() takes a Machine; got {machine!r}.")
    by_name = {"agents": agents, "effects": effects, "actors": actors, "gates": gates}
    parts = by_name | {"repos": repos, "image": image, "user": user, "resources": resources, "egress": egress}
    changed: M = _customized(machine, {key: value for key, value in parts.items() if value is not None})
    return changed


def _customized(machine: Any, parts: Mapping[str, Any]) -> Any:
    if (wrapper := getattr(machine, "wrapper", None)) is not None:
        own = {key: value for key, value in parts.items() if key in wrapper.parts}
        rest = {key: value for key, value in parts.items() if key not in own}
        rebuilt = wrapper.rebuilt(_customized(wrapper.inner, rest) if rest else wrapper.inner, **own)
        rebuilt._rules = machine._rules
        return rebuilt
    is_machine = isinstance(machine, Machine)
    slots = machine._slots() if is_machine else {machine.name: machine}
    gates = list(machine._gates()) if is_machine else []
    _check(machine.id if is_machine else machine.name, slots, [name for name, _, _ in gates], parts)
    changed = {name: _changed(name, slot, parts) for name, slot in slots.items()}
    given = parts.get("gates", {})
    policies = {gate: _policy(policy, given[name]) for name, gate, policy in gates if name in given}
    return machine._with_parts(changed, policies) if is_machine else changed[machine.name]


def _policy(before: GatePolicy, options: Mapping[str, Any]) -> GatePolicy:
    kept: dict[str, Any] = {"by": before.by or None, "not_starter": before.not_starter, "quiet": before.quiet}
    if unknown := [key for key in options if key not in kept]:
        raise refusal(f"customize: a Gate has no option {unknown[0]!r}. It has: {', '.join(kept)}.")
    return gate_policy(**{**kept, **options})


def _key_of(slot: object) -> str | None:
    if isinstance(slot, Machine):
        return "agents" if isinstance(slot, Ask) else "actors"
    if isinstance(slot, EffectSlot):
        return None if isinstance(slot, OpenBody) else "effects"
    return "agents" if isinstance(slot, Slot) and slot.kind == "agent" else None


def _changed(name: str, slot: Any, parts: Mapping[str, Any]) -> Any:
    if isinstance(slot, OpenBody):
        return slot.lending(lambda lent: _changed(lent.id if isinstance(lent, Machine) else lent.name, lent, parts))
    options = parts.get(_key_of(slot) or "", {}).get(name)
    if options is None:
        return slot
    if isinstance(slot, Ask):
        return _customized(slot, {"agents": {slot.id: options}})
    return _customized(slot, options) if isinstance(slot, Machine) else slot.bound(dict(options))


def _check(who: str, slots: Mapping[str, Any], gates: list[str], parts: Mapping[str, Any]) -> None:
    named = list(slots.items())
    for body in slots.values():
        if isinstance(body, OpenBody):
            named += (body.agents | body.effects | body.machines).items()
    for key, given in parts.items():
        if key in _OF_WORKSPACE:
            raise refusal(
                f"customize: {key} is for a workspace(), and {who} is not one. For a child that is, write "
                f'actors={{"<child>": {{"{key}": ...}}}}.'
            )
        if key not in _BY_NAME:
            raise refusal(f"customize: {key!r} is not one of {', '.join((*_BY_NAME, *_OF_WORKSPACE))}.")
        if not isinstance(given, Mapping) or not all(isinstance(each, Mapping) for each in given.values()):
            raise refusal(f'customize: {key} maps each name to its options, as in {{"<name>": {{...}}}}.')
        real = gates if key == "gates" else [name for name, slot in named if _key_of(slot) == key]
        for name in given:
            if name not in real:
                raise refusal(f"customize: {who} has no {_BY_NAME[key]} {name!r}. It has: {', '.join(real) or 'none'}.")
