"""The Push slot: the Workspace's branch goes to its remote."""

import re

from pydantic import JsonValue

from jr2_trio.authoring.durations import Duration
from jr2_trio.authoring.slots import EffectNeeds
from jr2_trio.outcomes import Pushed, PushOutcome

from .slot import Arg, Effect, input_fields, outcome_classes, resolved

_COMMIT = "^([0-9a-f]{40}|[0-9a-f]{64})$"


class Push(Effect[Pushed, PushOutcome]):
    """Push the Workspace's branch, with a credential that no Agent sees. Tags are not pushed.

    - `slot`: the Repo Slot. It can be left out if there is only one.
    - `pin`: push the commit `sha` of the invoke's input, a full id. If that commit is gone, no other is used.
    - `force`: replace the remote branch, unless it has a commit that this Workspace never had.
    - `sign`: publish signed copies of the new commits.
    - `squash`: publish one commit in place of the new ones, with the input's `message`.
    - `timeout`: copying the commits out of the Workspace may take 2 minutes of it.

    A copy has its source's tree, author and date, and the credential's committer. No commit is signed twice. A squash
    covers only what is new since the last push, and is a merge if the new commits merged in another published branch.
    `Pushed.via` says how the push found what is new, from the tip of the remote branch:

    - `ancestry`: it is an ancestor of the commit.
    - `pair`: it is the copy that an earlier push of this Workspace made of an ancestor.
    - `cherry`: it is alike to an ancestor in tree, author, date and, unless squashing, message.

    If none holds, the outcome is `Diverged`, even with `force`. That happens when somebody else pushed, or when a
    pushed commit was amended or rebased.

    After a copy is published, the Agent's branch is moved onto it, with any later commits on top. Files, index and
    stash are not touched. `Pushed.sync` says how that went, and never changes the outcome:

    - `skipped`: the commit itself was published.
    - `synced`, `already`: the branch was moved, or was there.
    - `busy`: a rebase, a merge or the like is under way. It is tried again before the next push.
    - `not-synced`: see `sync_reason`. It is tried again before the next push.

    New Git LFS objects are uploaded before the branch moves, to the server that was found at the base. A new commit of
    a submodule is pushed first, to a branch of the same name in its own remote, with the credential that matches its
    url. It is neither signed nor squashed, since the link names it by its id. It is never forced: if that branch has
    moved, the commit gets the branch `<branch>-<id>`. These stay if the push of the branch itself then fails. In a
    cluster, a submodule is pushed only if it matches the same credential as a Repo that the Workspace pushes.
    """

    kind = "push"
    outcomes = outcome_classes(PushOutcome)
    parts = ("timeout",)

    def __init__(
        self,
        name: str,
        *,
        slot: str | None = None,
        pin: bool = False,
        sign: bool = False,
        squash: bool = False,
        force: bool = False,
        timeout: Duration = "5m",
    ) -> None:
        super().__init__(name)
        for option, value in {"pin": pin, "sign": sign, "squash": squash, "force": force}.items():
            if not isinstance(value, bool):
                raise self.refusal(f"{option} is True or False; got {value!r}. Data goes in the invoke's input.")
        self.slot = slot
        self.pin = pin
        self.sign = sign
        self.squash = squash
        self.force = force
        self.timeout = self.duration(timeout)

    @property
    def needs(self) -> EffectNeeds:
        return EffectNeeds(program="Effector", workspace=True, pushes=True, repo_slot=self.slot)

    def input_schema(self) -> dict[str, JsonValue] | None:
        fields: dict[str, JsonValue] = {}
        if self.pin:
            fields["sha"] = {"type": "string", "pattern": _COMMIT}
        if self.squash:
            fields["message"] = {"type": "string", "pattern": r"\S"}
        return {"type": "object", "properties": fields, "required": [*fields]} if fields else None

    def encode_input(self, value: object) -> JsonValue:
        fields = input_fields(value)
        saved: dict[str, JsonValue] = {}
        if self.pin:
            saved["sha"] = sha = resolved(Arg("sha"), fields)
            if not re.fullmatch(_COMMIT, sha):
                raise ValueError(f"the input's sha must be a full commit id; got {sha[:80]!r}")
        if self.squash:
            saved["message"] = message = resolved(Arg("message"), fields)
            if not message.strip():
                raise ValueError("the input's message is blank, and a squashed commit needs one")
        return saved

    def doc(self) -> dict[str, JsonValue]:
        return {
            "kind": self.kind,
            "sign": self.sign,
            "squash": self.squash,
            "force": self.force,
            "pin": self.pin,
            "timeoutMs": round(self.timeout * 1000),
            **({} if self.slot is None else {"slot": self.slot}),
        }
