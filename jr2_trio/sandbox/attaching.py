"""The Orchestrator's half of `jr2_harness.scripts.worktrees`: its requests and answers, for both back ends."""

import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal

import trio

from jr2_harness.protocol.backoff import pauses
from jr2_harness.protocol.contents import Contents, LargeFile, Wanted
from jr2_harness.protocol.worktrees import AttachRequest, FillRequest, WorkOrder

from .port import Attached, Binding, SandboxError, SandboxSpec

_FILL_PATIENCE = 25 * 60
Script = Callable[[Literal["attach", "fill"], object], Awaitable[bytes]]
"""Runs the script of that verb in the Sandbox, with this request."""


async def attach(
    spec: SandboxSpec,
    run: Script,
    fetch: Callable[[Binding, Wanted], Awaitable[object]],
    *,
    upload_pack: Sequence[str],
    custodian: str,
    work: str = "/work",
    repos: str = "/repos",
) -> Attached:
    """Make the Worktrees, then fill in those that have submodules or LFS files.

    `fetch` asks a cache for those, and may return before they are there. `upload_pack` starts that program, and
    `custodian` is the address of the egress listener.
    """

    def fetch_url(binding: Binding) -> str:
        plain = (*upload_pack, custodian, f"{repos}/{binding.key}", binding.identity)
        words = [word.replace("%", "%%").replace(" ", "% ") for word in plain]
        return "ext::" + " ".join([*words[:-1], "%S", words[-1]])

    async def fill(binding: Binding, worktree: str, wanted: Wanted) -> Contents:
        request: FillRequest = {
            "worktree": worktree,
            "branch": spec.branch,
            "cache": f"{repos}/{binding.key}",
            "listing": wanted.listed_at,
            "identity": binding.identity,
            "upload_pack": list(upload_pack),
            "custodian": custodian,
        }
        for pause in pauses(1, 10, patience=_FILL_PATIENCE):
            await fetch(binding, wanted)
            if listing := _accepted(await run("fill", request), f"attach: Repo Slot {binding.slot}"):
                return Contents.model_validate(listing)
            await trio.sleep(pause)
        raise SandboxError(
            f"Repo Slot {binding.slot}: its submodules and LFS files did not come in {_FILL_PATIENCE} s."
        )

    request: AttachRequest = {
        "work": work,
        "branch": spec.branch,
        "forked_branch": spec.forked_branch,
        "review_sha": spec.review_sha,
        "slots": [
            {
                "slot": binding.slot,
                "cache": f"{repos}/{binding.key}",
                "fetch_url": fetch_url(binding),
                "push_url": binding.url,
                "ref": binding.ref,
                "base": spec.bases.get(binding.slot),
            }
            for binding in spec.repos
        ],
    }
    answer = _accepted(await run("attach", request), "attach")
    unfilled, attached, contents = answer.pop("unfilled", {}), Attached.model_validate(answer), {}
    for binding in spec.repos:
        for worktree in (attached.repos[binding.slot], attached.review.get(binding.slot)):
            if worktree in unfilled and worktree is not None:
                filled = await fill(
                    binding, worktree, _wanted(binding, attached.bases[binding.slot], unfilled[worktree])
                )
                if worktree == attached.repos[binding.slot]:
                    contents[binding.slot] = filled
    return attached.model_copy(update={"contents": contents})


def wanted_again(binding: Binding, attached: Attached | None, file: LargeFile | None) -> list[Wanted]:
    """What a fetch from inside a Sandbox also asks of its cache: the submodules' news, or one large file."""
    contents = attached.contents.get(binding.slot) if attached else None
    return [_wanted(binding, contents.base, contents.members[0].commit, file)] if contents else []


def _wanted(binding: Binding, base: str, commit: str, file: LargeFile | None = None) -> Wanted:
    return Wanted(base=base, commit=commit, submodules=binding.submodules, lfs=binding.lfs, file=file)


def capture_input(
    order: WorkOrder, ids: bytes, *, work: str = "/work", repos: str = "/repos", scratch: str | None = None
) -> bytes:
    request = {**order, "work": work, "repos": repos, "scratch": scratch}
    return json.dumps(request).encode() + b"\n" + ids


def _accepted(answer: bytes, doing: str) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(answer)
    if "error" in fields:
        raise SandboxError(f"cannot {doing}: {fields['error']}")
    return fields
