"""Finding the Orchestrator that a verb talks to, and the run that it means."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

from jr2_trio.client import Client, open_client
from jr2_trio.wire import limits
from jr2_trio.wire.errors import Jr2Error, NotFound, Unauthorized

from .address import live_address
from .environment import enclosing_instance
from .terminal import UsageError, say

_FULL_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_NOT_RUNNING = "no Orchestrator is running for this Instance. Start one with `jr2 serve`."


@Parameter(name="*", group=Group("Which Orchestrator", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class Target:
    url: str | None = None
    """Its URL; also JR2_URL. The token is read from JR2_TOKEN."""
    context: str | None = None
    """The kube context that it is deployed to."""
    namespace: Annotated[str | None, Parameter(alias="-n")] = None
    """Its namespace; by default, the Instance's name."""


ANYWHERE = Target()


@dataclass(frozen=True)
class Found:
    """An Orchestrator, and in `how` the way that it was chosen."""

    url: str
    token: str | None = field(repr=False)
    how: str
    namespace: str | None = None


@asynccontextmanager
async def find_orchestrator(target: Target) -> AsyncIterator[Found]:
    """Try a URL, then a named cluster, then this Instance's `jr2 serve`, then the current kube context."""
    if url := target.url or os.environ.get("JR2_URL"):
        yield Found(url, os.environ.get("JR2_TOKEN"), url)
        return
    root = enclosing_instance()
    named = target.context or target.namespace
    if not named and root and (address := live_address(root)):
        yield Found(address.url, _callers_token() or address.token, f"{address.url} (local)")
        return
    if not named and root and not _has_kubeconfig():
        raise Jr2Error(_NOT_RUNNING)

    from jr2_trio.assembly.loading import read_config
    from jr2_trio.cluster.deployed import open_deployed
    from jr2_trio.cluster.errors import ClusterUnreachable, NotDeployed, OrchestratorAway

    if target.namespace:
        namespace = target.namespace
    elif root:
        namespace = read_config(root).name
    else:
        raise Jr2Error(
            "there is no jr2_config.py here or above. Go to an Instance's folder, make one with `jr2 init`, "
            "or name an Orchestrator with --url or --namespace"
        )
    async with AsyncExitStack() as stack:
        try:
            deployed = await stack.enter_async_context(open_deployed(namespace, context=target.context))
        except (ClusterUnreachable, NotDeployed) as error:
            if named or isinstance(error, OrchestratorAway):
                raise
            raise Jr2Error(f"{_NOT_RUNNING}\n  (Kubernetes was tried too: {error})") from None
        how = f"context {deployed.context}, namespace {namespace}"
        yield Found(deployed.url, _callers_token() or deployed.token, how, namespace)


def _callers_token() -> str | None:
    """Whoever has set one means to act as that Caller, even where the Instance token is at hand."""
    token = os.environ.get("JR2_TOKEN", "").strip()
    return token if token.startswith("jr2c_") or (token.startswith("eyJ") and token.count(".") == 2) else None


def _has_kubeconfig() -> bool:
    return bool(os.environ.get("KUBECONFIG")) or Path("~/.kube/config").expanduser().exists()


@asynccontextmanager
async def open_target(target: Target) -> AsyncIterator[Client]:
    """A client of the Orchestrator that the flags mean. Says on stderr which that is."""
    async with find_orchestrator(target) as found, open_found(found) as client:
        say(f"orchestrator: {found.how}")
        yield client


@asynccontextmanager
async def open_found(found: Found) -> AsyncIterator[Client]:
    async with open_client(found.url, found.token) as client:
        try:
            yield client
        except Unauthorized as refusal:
            cause = "does not know this token, which may have been revoked" if found.token else "needs a token"
            why = "" if str(refusal) == "unauthorized" else f" ({refusal})"
            raise Unauthorized(f"{found.url} {cause}{why}; set JR2_TOKEN to its Instance token or a Caller's") from None


def flags_of(target: Target) -> list[str]:
    """The flags that make another command reach the same Orchestrator."""
    flags = {"--url": target.url, "--context": target.context, "--namespace": target.namespace}
    return [word for flag, value in flags.items() if value for word in (flag, value)]


async def full_run_id(client: Client, given: str) -> str:
    """The one run whose id starts with `given`. No write is ever addressed by a prefix."""
    prefix = given.lower()
    if _FULL_ID.fullmatch(prefix):
        return prefix
    if not re.fullmatch(f"[0-9a-f-]{{{limits.PREFIX_LENGTH},35}}", prefix):
        raise UsageError(
            f"{given!r} is not a run id. Give at least its first {limits.PREFIX_LENGTH} characters; "
            "`jr2 runs --all` lists them"
        )
    found = await client.resolve(prefix)
    if not found.run_ids:
        raise NotFound(f"no run's id starts with {prefix}; `jr2 runs --all` lists them")
    if len(found.run_ids) > 1:
        candidates = "\n  ".join([*found.run_ids, *(["..."] if found.truncated else [])])
        raise Jr2Error(f"{prefix} is ambiguous. Give more of the id:\n  {candidates}")
    return found.run_ids[0]
