"""The steps of a Workspace's life, and how other actors find the Workspace that they are in."""

from collections.abc import Mapping
from dataclasses import dataclass

from jr2_trio.sandbox.port import Binding

from .host import Defect, Host


@dataclass(frozen=True, slots=True)
class Workspace:
    """An attached Workspace. `sandbox` is the name that the Sandbox port takes."""

    sandbox: str
    branch: str
    bindings: Mapping[str, Binding]
    worktrees: Mapping[str, str]
    """By slot, in declared order, as the Sandbox's programs see them."""
    bases: Mapping[str, str]
    """By slot, the commit that the branch was cut from."""

    def slot(self, name: str | None) -> str:
        """The Repo Slot that was named, or the only one. Raises `Defect`."""
        slots = ", ".join(self.worktrees)
        if name is None and len(self.worktrees) > 1:
            raise Defect(f"the Workspace has several Repo Slots, so one must be named: {slots}")
        if name is not None and name not in self.worktrees:
            raise Defect(f"the Workspace has no Repo Slot {name!r}; it has {slots}")
        return name or next(iter(self.worktrees))


def enclosing_workspace(host: Host) -> Workspace | None:
    """The nearest Workspace around this invocation, if there is one."""
    raise NotImplementedError
