"""`pull_request`: from an issue or a prompt to a pull request, which it follows until that is merged or closed.

It uses only jr2's public API. `machine.py` has the states, and `forge_effects.py` all that they ask of the forge.
"""

from jr2_trio.forges import Gitea, GitHub
from jr2_trio.machines.coding import Approve, Finish, RequestChanges

from .events import Accept, GiveUp, Propose, SendBack, TryAgain, Wake, wake_on_webhook
from .labelled import labelled_issues
from .machine import PullRequestInput, PullRequestOutput, pull_request

__all__ = [
    "Accept",
    "Approve",
    "Finish",
    "GitHub",
    "Gitea",
    "GiveUp",
    "Propose",
    "PullRequestInput",
    "PullRequestOutput",
    "RequestChanges",
    "SendBack",
    "TryAgain",
    "Wake",
    "labelled_issues",
    "pull_request",
    "wake_on_webhook",
]
