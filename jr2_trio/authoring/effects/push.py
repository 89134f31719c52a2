"""The Push slot: the Workspace's branch goes to its remote."""

import re

from pydantic import JsonValue

from jr2_trio.authoring.durations import Duration
from jr2_trio.authoring.slots import EffectNeeds
from jr2_trio.outcomes import Pushed, PushOutcome

from .slot import Arg, Effect, input_fields, outcome_classes, resolved

_COMMIT = "^([0-9a-f]{40}|[0-9a-f]{64})$"


class Push(Effect[Pushed, PushOutcome]):
    """Push the branch of the Repo Slot `slot`, with a credential that no Agent sees.

    It pushes the branch's tip; or, with `pin`, the input's `sha`. `sign` publishes signed copies of the new
    commits, and `squash` one commit in their place, with the input's `message`.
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
