"""The events of `pull_request`, besides those that it shares with `task`."""

from jr2_trio import Delivery, Event
from jr2_trio.machines.coding import Text

# What Agents pick


class Propose(Event):
    """Put your plan before a person."""

    plan: Text


class Accept(Event):
    """The change does what was asked, and does it well."""


class SendBack(Event):
    """The change needs more work. Say what is wrong, and where."""

    notes: Text


# What people and webhooks send


class TryAgain(Event):
    """The cause has been dealt with. Go on."""


class GiveUp(Event):
    """End the run. A branch and a pull request stay as they are."""


class Wake(Event):
    """Look at the pull request now."""


def wake_on_webhook(delivery: Delivery) -> None:
    """A Webhook's function for GitHub and Gitea. It only makes runs look sooner, so it trusts nothing in the body."""
    repository = delivery.payload.get("repository")
    if isinstance(repository, dict) and isinstance(name := repository.get("full_name"), str):
        delivery.send(Wake(), meta={"repo": name})


# What the Gate `following` finds on the forge


class NeedsWork(Event):
    """Comments, failed checks, a conflict, or a commit that nobody has approved here."""

    feedback: tuple[str, ...] = ()
    """For the coder."""
    seen: tuple[str, ...] = ()
    """The ids of the comments and checks in `feedback`."""
    merge_base: str | None = None
    """The base branch, if it has to be merged in."""


class Mergeable(Event):
    """The approved commit is the head, its checks have passed, and no reviewer objects."""

    standing: str
    """A digest of its reviews and checks. A merge that the forge refuses is not tried again until this changes."""


class Ended(Event):
    """The pull request was merged or closed."""

    merged: bool
    commit: str


class Hindered(Event):
    """The pull request cannot be followed until a person has acted."""

    reason: str
