"""The Orchestrator's half of `jr2_harness.scripts.worktrees`: its requests and answers, for both back ends."""

import json
from collections.abc import Sequence
from typing import Any

from jr2_harness.protocol.worktrees import AttachRequest, CaptureOrder, CaptureRequest, DiffRequest
from jr2_trio.wire.errors import BadRequest, NotFound

from .port import Attached, Diff, SandboxError, SandboxSpec


def attach_request(
    spec: SandboxSpec,
    *,
    upload_pack: Sequence[str],
    custodian: str,
    work: str = "/work",
    repos: str = "/repos",
) -> AttachRequest:
    """`upload_pack` starts that program, and `custodian` is the address of the egress listener."""

    def fetch_url(cache: str, identity: str) -> str:
        words = [word.replace("%", "%%").replace(" ", "% ") for word in (*upload_pack, custodian, cache, identity)]
        return "ext::" + " ".join([*words[:-1], "%S", words[-1]])

    return {
        "work": work,
        "branch": spec.branch,
        "review_sha": spec.review_sha,
        "slots": [
            {
                "slot": binding.slot,
                "cache": f"{repos}/{binding.key}",
                "fetch_url": fetch_url(f"{repos}/{binding.key}", binding.identity),
                "push_url": binding.url,
                "ref": binding.ref,
            }
            for binding in spec.repos
        ],
    }


def diff_request(spec: SandboxSpec, attached: Attached, slot: str | None, *, work: str = "/work") -> DiffRequest:
    slots = [binding.slot for binding in spec.repos]
    if slot is None and len(slots) > 1:
        raise BadRequest(f"the Workspace has several Repo Slots; name one of: {', '.join(slots)}", slots=slots)
    slot = slot or slots[0]
    if slot not in slots:
        raise NotFound(f"the Workspace has no Repo Slot {slot!r}; it has: {', '.join(slots)}")
    return {"work": work, "slot": slot, "branch": spec.branch, "base": attached.bases.get(slot)}


def capture_input(
    order: CaptureOrder, ids: bytes, *, work: str = "/work", repos: str = "/repos", scratch: str | None = None
) -> bytes:
    request: CaptureRequest = {**order, "work": work, "repos": repos, "scratch": scratch}
    return json.dumps(request).encode() + b"\n" + ids


def read_attached(answer: bytes) -> Attached:
    return Attached.model_validate(_accepted(answer, "attach"))


def read_diff(answer: bytes) -> Diff:
    return Diff(**_accepted(answer, "read the diff"))


def _accepted(answer: bytes, doing: str) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(answer)
    if "error" in fields:
        raise SandboxError(f"cannot {doing}: {fields['error']}")
    return fields
