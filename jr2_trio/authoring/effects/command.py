"""The Command slot: a program run in a Workspace."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import JsonValue

from jr2_harness.protocol.placeholders import names_in
from jr2_trio.authoring.durations import Duration
from jr2_trio.authoring.slots import OPEN, EffectNeeds, Open
from jr2_trio.outcomes import CommandOutcome, Exited

from .secrets import SecretRef, secret_name
from .slot import Arg, Effect, arg, input_fields, outcome_classes, resolved, schema_of_args

__all__ = ["Command", "arg"]

MAX_TAIL = 2**20
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class Command(Effect[Exited, CommandOutcome]):
    """Run a program in a Worktree, with no shell and empty stdin. It has the Agent's user, tools and environment.

    - `slot`: the Repo Slot whose Worktree is the working directory. It can be left out if there is only one.
    - `tail`: how many characters of the merged stdout and stderr the outcome keeps, up to 1,048,576. The outcome's
      `truncated` says that there were more.
    - `env`: maps a variable to `secret("NAME")`, or to `secret("NAME").path` for a file that holds the value.
    - `pin`: with `env`, run on the commit `sha` of the input, such as the one that a person approved.
    - `idempotent`: run it again if its process was lost. With `env`, that is on the same commit.

    A program that cannot be started gives code 127, with the cause in `tail`. Its process group is killed when it ends,
    so a background child cannot delay the outcome. If its state is left first, the group gets SIGKILL.

    With `env` it runs in the Sandbox's Effector, in a fresh checkout of one commit, without history. The outcome's
    `dirty` says that the Worktree had uncommitted changes, which the checkout left out. Its environment is `env`,
    `PATH`, `HOME`, `TMPDIR` and `LC_CTYPE`. Landlock lets it read the system's folders and write its own, and keeps it
    from the Worktree, `/tmp` and other secrets. The network is open. Every process that it started is dead before its
    outcome exists. If its state is left, it gets SIGTERM, and SIGKILL 5 seconds later.
    """

    kind = "command"
    outcomes = outcome_classes(CommandOutcome)
    parts = ("argv", "secret", "timeout")

    def __init__(
        self,
        name: str,
        argv: Sequence[str | Arg] | Open,
        *,
        slot: str | None = None,
        timeout: Duration = "10m",
        tail: int = 4096,
        env: Mapping[str, SecretRef] | None = None,
        pin: bool = False,
        idempotent: bool = False,
    ) -> None:
        super().__init__(name)
        self.argv = argv
        self.slot = slot
        self.timeout = self.duration(timeout)
        self.tail = tail
        self.env = dict(env or {})
        self.pin = pin
        self.idempotent = idempotent
        self.check()

    @property
    def needs(self) -> EffectNeeds:
        secrets = tuple(dict.fromkeys(ref.name for ref in self.env.values() if ref.name is not OPEN))
        return EffectNeeds(program="Effector" if self.env else "Harness", workspace=True, secrets=secrets)

    def check(self) -> None:
        if self.argv is not OPEN:
            self._check_argv(self.argv)
        if not isinstance(self.tail, int) or not 0 <= self.tail <= MAX_TAIL:
            raise self.refusal(f"tail is a number of characters from 0 to {MAX_TAIL}; got {self.tail!r}.")
        for variable, ref in self.env.items():
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", variable):
                raise self.refusal(f"{variable!r} is not the name of an environment variable.")
            if variable in ("PATH", "HOME", "TMPDIR"):
                raise self.refusal(f"jr2 sets {variable} itself. Leave it out of env.")
            if not isinstance(ref, SecretRef):
                raise self.refusal(
                    f'env["{variable}"] must be secret("NAME") or secret("NAME").path. For a plain value, '
                    f'start argv with "env", "{variable}=...".'
                )
        if self.pin and not self.env:
            raise self.refusal("pin needs env. A command without secrets runs in the Worktree as it is.")

    def _check_argv(self, argv: Sequence[str | Arg]) -> None:
        if isinstance(argv, str) or not isinstance(argv, Sequence) or not argv:
            raise self.refusal(
                f'argv is a list of the program and its arguments, such as ["make", "test"]; got {argv!r}. '
                'For a shell, write ["sh", "-c", "..."].'
            )
        for part in argv:
            if isinstance(part, SecretRef) or (isinstance(part, str) and names_in(part)):
                raise self.refusal("a secret cannot go in argv, which other processes can read. Use env.")
            if not isinstance(part, str | Arg) or "\0" in str(part):
                raise self.refusal(f"each entry of argv is text without NUL, or arg(...); got {part!r}.")

    def open_parts(self) -> tuple[str, ...]:
        is_open = {"argv": self.argv is OPEN, "secret": any(ref.name is OPEN for ref in self.env.values())}
        return tuple(part for part in is_open if is_open[part])

    def bind(self, part: str, value: Any) -> None:
        if part != "secret":
            super().bind(part, value)
        elif part in self.open_parts():
            name = secret_name(value)
            self.env = {key: replace(ref, name=name) if ref.name is OPEN else ref for key, ref in self.env.items()}
        else:
            raise self.refusal("it has no Open secret to bind.")

    def input_schema(self) -> dict[str, Any] | None:
        return schema_of_args([*(() if self.argv is OPEN else self.argv), *([Arg("sha")] if self.pin else [])])

    def encode_input(self, value: object) -> JsonValue:
        if self.argv is OPEN or self.open_parts():
            raise ValueError(f"its {self.open_parts()[0]} is still Open. Bind it with customize()")
        fields = input_fields(value)
        saved: dict[str, JsonValue] = {"argv": [resolved(part, fields) for part in self.argv]}
        if self.pin:
            saved["sha"] = sha = resolved(Arg("sha"), fields)
            if not _COMMIT.fullmatch(sha):
                raise ValueError(f"the input's sha must be a full commit id; got {sha[:80]!r}")
        return saved

    def doc(self) -> dict[str, JsonValue]:
        doc: dict[str, JsonValue] = {
            "kind": self.kind,
            "argv": [] if self.argv is OPEN else [str(part) for part in self.argv],
            "timeoutMs": round(self.timeout * 1000),
        }
        if self.slot is not None:
            doc["slot"] = self.slot
        if self.env:
            doc["secrets"] = list(self.needs.secrets)
        if self.pin:
            doc["pin"] = True
        return doc
