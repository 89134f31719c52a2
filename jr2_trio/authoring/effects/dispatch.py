"""The Dispatch slot: a run that starts another run."""

import re
from typing import Any, Literal, TypedDict, overload
from urllib.parse import urlsplit

from pydantic import BaseModel, JsonValue, TypeAdapter

from jr2_harness.protocol.effector_settings import origin_of
from jr2_trio.authoring.durations import Duration
from jr2_trio.authoring.slots import OPEN, EffectNeeds, OkT, Open
from jr2_trio.outcomes import DispatchOutcome, Settled, Started

from .secrets import SecretRef
from .slot import Effect, fitted, input_fields, outcome_classes

_WORKFLOW = re.compile(r"[a-z0-9][a-z0-9-]*(/[a-z0-9][a-z0-9-]*)?")


class DispatchTarget(TypedDict):
    """Another Orchestrator: its origin, and the secret that holds its Instance token."""

    url: str
    token: SecretRef


class Dispatch(Effect[OkT, DispatchOutcome]):
    """Start a run of `workflow` with the invoke's input, here or at `target`; with `wait`, wait for its end.

    However often the start is sent, it makes one run. Neither run's end or cancel touches the other.

    - `input`: a model that the invoke's input must fit.
    - `wait`: the outcome is then `Settled`, whose `status` is `live` if the timeout came first.
    - `timeout`: 30 seconds, or 10 minutes with `wait`. It counts from the first intent, so a restart does not extend
      it. A start on this Orchestrator outlasts it if the store cannot be written, and is never `Unknown`.
    - `target`: another Orchestrator's origin as `url`, and as `token` the secret that holds its Instance token. A start
      that gets a 5xx or no answer is sent again until the timeout, and is then `Unknown`. A wait asks every 5 seconds,
      and outlasts that Orchestrator's restart.

    A Workflow may dispatch itself, and there is no limit on depth.
    """

    kind = "dispatch"
    outcomes = outcome_classes(DispatchOutcome)
    parts = ("target", "timeout")
    idempotent = True

    @overload
    def __init__(
        self: "Dispatch[Settled]",
        name: str,
        *,
        workflow: str,
        input: type[BaseModel] | None = None,
        wait: Literal[True],
        timeout: Duration | None = None,
        target: DispatchTarget | Open | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self: "Dispatch[Started]",
        name: str,
        *,
        workflow: str,
        input: type[BaseModel] | None = None,
        wait: Literal[False] = False,
        timeout: Duration | None = None,
        target: DispatchTarget | Open | None = None,
    ) -> None: ...

    def __init__(
        self,
        name: str,
        *,
        workflow: str,
        input: type[BaseModel] | None = None,
        wait: bool = False,
        timeout: Duration | None = None,
        target: DispatchTarget | Open | None = None,
    ) -> None:
        super().__init__(name)
        self.workflow = workflow
        self.wait = wait
        self.timeout = self.duration(("10m" if wait else "30s") if timeout is None else timeout)
        self.target = target
        self._input = None if input is None else TypeAdapter(input)
        self.check()

    @property
    def needs(self) -> EffectNeeds:
        if self.target is None:
            return EffectNeeds(workflow=self.workflow)
        if self.target is OPEN:
            return EffectNeeds(program="Effector")
        token, origin = str(self.target["token"].name), origin_of(self.target["url"])
        return EffectNeeds(program="Effector", secrets=(token,), origin=origin, workflow=self.workflow)

    def check(self) -> None:
        if not isinstance(self.workflow, str) or not _WORKFLOW.fullmatch(self.workflow):
            raise self.refusal(
                "workflow is a Workflow's name, or wrapper/name for a Chart, in lower-case letters, digits "
                f"and hyphens; got {self.workflow!r}."
            )
        if self.target is not None and self.target is not OPEN:
            self._check_target(self.target)

    def _check_target(self, target: DispatchTarget) -> None:
        if not isinstance(target, dict) or target.keys() != {"url", "token"}:
            raise self.refusal('target is {"url": "https://host", "token": secret("NAME")}.')
        token = target["token"]
        if not isinstance(token, SecretRef) or token.name is OPEN or token.as_path:
            raise self.refusal('the target\'s token is secret("NAME"). Only a whole target can be OPEN.')
        try:
            origin_of(target["url"])
        except ValueError as error:
            raise self.refusal(f"the target's url {error}.") from None
        parts = urlsplit(target["url"])
        if parts.path.strip("/") or parts.query or parts.fragment:
            raise self.refusal(f"the target's url is an origin alone, such as {origin_of(target['url'])}.")

    def open_parts(self) -> tuple[str, ...]:
        return ("target",) if self.target is OPEN else ()

    def input_schema(self) -> dict[str, Any] | None:
        return None if self._input is None else self._input.json_schema()

    def encode_input(self, value: object) -> JsonValue:
        if self.target is OPEN:
            raise ValueError("its target is still Open. Bind it with customize()")
        return input_fields(fitted(self._input, value))

    def doc(self) -> dict[str, JsonValue]:
        doc: dict[str, JsonValue] = {
            "kind": self.kind,
            "workflow": self.workflow,
            "wait": self.wait,
            "timeoutMs": round(self.timeout * 1000),
        }
        if origin := self.needs.origin:
            doc["target"] = origin
        return doc
