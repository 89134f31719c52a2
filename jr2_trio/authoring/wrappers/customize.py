"""`customize`: a Machine with other parts, and how Open parts get bound."""

from collections.abc import Mapping
from typing import Any, TypeVar

from jr2_trio.authoring.ask import Ask
from jr2_trio.authoring.machines.machine import Machine
from jr2_trio.authoring.origins import refusal
from jr2_trio.authoring.slots import EffectSlot, Slot

from .open_body import OpenBody

M = TypeVar("M", bound=Machine[Any, Any, Any])
Parts = Mapping[str, Mapping[str, Any]]

_BY_SLOT = {"agents": "Agent", "effects": "Effect", "actors": "child Machine"}
_OF_WORKSPACE = ("repos", "image", "user", "resources")


def customize(
    machine: M,
    *,
    agents: Parts | None = None,
    effects: Parts | None = None,
    actors: Parts | None = None,
    repos: Mapping[str, Any] | None = None,
    image: Any = None,
    user: Any = None,
    resources: Any = None,
) -> M:
    """A new Machine with the same states and other parts. The original stays as it is.

    `agents` and `effects` map a slot's name to the options to change: `{"coder": {"model": "openai/gpt-5"}}`.
    `actors` maps a child Machine's name to these same keywords. `workspace()` and `pool()` are looked
    through, and `repos`, `image`, `user` and `resources` go to the first `workspace()` on the way.
    """
    if not isinstance(machine, Machine):
        raise refusal(f"customize() takes a Machine; got {machine!r}.")
    by_slot = {"agents": agents, "effects": effects, "actors": actors}
    parts = by_slot | {"repos": repos, "image": image, "user": user, "resources": resources}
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
    _check(machine.id if is_machine else machine.name, slots, parts)
    changed = {name: _changed(name, slot, parts) for name, slot in slots.items()}
    return machine._with_slots(changed) if is_machine else changed[machine.name]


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


def _check(who: str, slots: Mapping[str, Any], parts: Mapping[str, Any]) -> None:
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
        if key not in _BY_SLOT:
            raise refusal(f"customize: {key!r} is not one of {', '.join((*_BY_SLOT, *_OF_WORKSPACE))}.")
        if not isinstance(given, Mapping) or not all(isinstance(each, Mapping) for each in given.values()):
            raise refusal(f'customize: {key} maps each name to its options, as in {{"<name>": {{...}}}}.')
        real = [name for name, slot in named if _key_of(slot) == key]
        for name in given:
            if name not in real:
                raise refusal(f"customize: {who} has no {_BY_SLOT[key]} {name!r}. It has: {', '.join(real) or 'none'}.")
