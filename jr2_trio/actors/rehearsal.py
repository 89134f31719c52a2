"""Trying each Push of a new Workspace, so that one which could never succeed is known before a model is paid."""

import logging
import uuid

from jr2_harness.protocol.effects import RehearsalOrder
from jr2_harness.protocol.push import PushOrder
from jr2_trio.authoring.effects.push import Push
from jr2_trio.outcomes import Rejected
from jr2_trio.sandbox.port import Attached, SandboxSpec

from .host import Defect, Host
from .remote import OutOfReach, Place, open_job

_logger = logging.getLogger("jr2.sandbox")


async def rehearse(host: Host, push: Push, spec: SandboxSpec, attached: Attached) -> None:
    """Raises `Defect` or `SandboxError`. A remote that is out of reach for now stops nothing."""
    binding = next(each for each in spec.repos if push.slot in (None, each.slot))
    entry = host.services.config().git.credential_for(binding.identity)
    order = PushOrder(
        url=binding.url,
        credential=entry.match if entry else binding.identity,
        cache=binding.key,
        worktree=attached.repos[binding.slot],
        branch=spec.branch,
        sha=attached.bases.get(binding.slot),
        sign=push.sign,
        timeout=push.timeout,
    )
    host.waits_on(f"a trial of the push to {binding.url}")
    try:
        async with open_job(host.services, Place("Effector", spec.name), str(uuid.uuid4())) as job:
            await job.start(RehearsalOrder(push=order))
            outcome = await job.outcome() or {"reason": "the Effector was restarted"}
    except OutOfReach as error:
        outcome = {"reason": str(error)}
    if outcome.get("outcome") == "rejected":
        refusal = Rejected.model_validate(outcome)
        raise Defect(f"{push.name} could never push to {binding.url}: {refusal.reason}\n{refusal.detail or ''}".strip())
    if "reason" in outcome:
        _logger.warning("the push to %s could not be tried in advance: %s", binding.url, outcome["reason"])
