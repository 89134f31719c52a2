"""GitHub and Gitea behind one seam: issues, pull requests, comments, checks and merges."""

from .api import ForgeBusy, ForgeError
from .forge import Forge, HostedRepo
from .gitea import Gitea
from .github import GitHub
from .records import CheckRun, Comment, Issue, MergeMethod, Pull, Review

__all__ = [
    "CheckRun",
    "Comment",
    "Forge",
    "ForgeBusy",
    "ForgeError",
    "GitHub",
    "Gitea",
    "HostedRepo",
    "Issue",
    "MergeMethod",
    "Pull",
    "Review",
]
