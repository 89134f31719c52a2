"""What the steps between two snapshots imply: which actors to start and stop, and which Machines to save.

It is a difference, not a log, so an invocation that was entered and left between the two never starts.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from .signals import Path
from .snapshot import Actor, LiveInvoke, Timer

Child = Actor | LiveInvoke | Timer


@dataclass(slots=True)
class Commands:
    stop: list[tuple[Path, Child]] = field(default_factory=list)
    """A stopped Machine is listed under its own path, and all that it ran is listed too."""
    start: list[tuple[Path, Child]] = field(default_factory=list)
    save: list[tuple[Path, Actor]] = field(default_factory=list)


def commands_between(before: Actor | None, after: Actor | None, touched: Iterable[Path]) -> Commands:
    """`touched` has the path of every Machine that stepped, started or was stopped itself."""
    commands = Commands()
    stopped: set[Path] = set()
    for path in sorted(touched):
        old = before and before.find(path)
        new = after and after.find(path)
        if old is not None and (new is None or new.serial != old.serial):
            if path not in stopped:
                for below, actor in old.walk(path):
                    stopped.add(below)
                    commands.stop += [(below, child) for child in (*_leaves(actor), actor)]
            old = None
        if new is None:
            continue
        commands.save.append((path, new))
        if old is None:
            commands.start += [(path, child) for child in (new, *_leaves(new))]
            continue
        if old.invocations is not new.invocations:
            _compare(commands, path, old.invocations, new.invocations)
        if old.timers is not new.timers:
            _compare(commands, path, old.timers, new.timers)
    return commands


def _compare(commands: Commands, path: Path, old: Mapping[int, Child], new: Mapping[int, Child]) -> None:
    for serial in old:
        if serial not in new:
            commands.stop.append((path, old[serial]))
    for serial in new:
        if serial not in old:
            commands.start.append((path, new[serial]))


def _leaves(actor: Actor) -> tuple[LiveInvoke | Timer, ...]:
    return (*actor.invocations.values(), *actor.timers.values())
