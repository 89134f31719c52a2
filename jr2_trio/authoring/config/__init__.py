"""An Instance's Config, one module for each section.

A Config holds no secret. It names the environment variables that do, and they are read where the value is
used, so nothing that prints, publishes or stores a Config can leak one.
"""

from jr2_harness.protocol.models import Prices

from .cluster import Cluster
from .deliveries import Delivery
from .git import Git, GitCredential, GitIdentity, GitPush, GitSigning
from .instance import Config
from .operations import RunLimit, Schedule, Webhook
from .providers import Provider
from .sandbox import Sandbox
from .secrets import Secret
from .team import Caller, Group, Issuer, Notify

__all__ = [
    "Caller",
    "Cluster",
    "Config",
    "Delivery",
    "Git",
    "GitCredential",
    "GitIdentity",
    "GitPush",
    "GitSigning",
    "Group",
    "Issuer",
    "Notify",
    "Prices",
    "Provider",
    "RunLimit",
    "Sandbox",
    "Schedule",
    "Secret",
    "Webhook",
]
