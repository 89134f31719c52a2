"""Coding agents that can drive an Agent's Turns in place of jr2's own loop."""

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from jr2_harness.protocol.agent_programs import KNOWN_PROGRAMS
from jr2_harness.protocol.turns import AgentProgram, ProgramKind

from .durations import Duration, seconds
from .origins import refusal


class Acp:
    """Any program that speaks the Agent Client Protocol on stdio, as in `Acp(["opencode", "acp"])`.

    It runs in the Sandbox, once for each prompt. It finds its model through `ANTHROPIC_BASE_URL` and
    `ANTHROPIC_API_KEY`, or `OPENAI_BASE_URL` and `OPENAI_API_KEY`. The key is a token that ends with the prompt.
    `JR2_MODEL` is the model's id, and `JR2_STATE` a folder that is kept for this conversation alone. `env` adds
    variables, whose values may name those as `$JR2_STATE`. It is no place for a secret.

    A program that runs no tool, waits for nothing and says nothing for `idle_timeout` is taken to hang.
    """

    _kind: ClassVar[ProgramKind] = "acp"

    def __init__(
        self, command: Sequence[str], *, env: Mapping[str, str] | None = None, idle_timeout: Duration = "5m"
    ) -> None:
        who, env = type(self).__name__, {} if env is None else env
        if not isinstance(command, list | tuple) or not all(map(_is_text, command)) or not (command and command[0]):
            raise refusal(f'{who}: command is a list of strings, such as ["opencode", "acp"]; got {command!r}.')
        if not isinstance(env, Mapping) or not all(_is_variable(name) and _is_text(env[name]) for name in env):
            raise refusal(f'{who}: env maps the names of variables to strings, as in {{"DEBUG": "1"}}.')
        try:
            limit = seconds(idle_timeout)
        except ValueError as error:
            raise refusal(f"{who}: idle_timeout: {error}") from None
        if not limit:
            raise refusal(f"{who}: idle_timeout must be more than 0.")
        self.spec = AgentProgram(kind=self._kind, command=tuple(command), env=dict(env), idle_timeout=limit)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.spec.command[0]}>"


class ClaudeCode(Acp):
    """Claude Code, through its ACP adapter. The Agent's provider must speak Anthropic's API."""

    _kind = "claude-code"

    def __init__(
        self,
        command: Sequence[str] = (KNOWN_PROGRAMS["claude-code"].command,),
        *,
        env: Mapping[str, str] | None = None,
        idle_timeout: Duration = "5m",
    ) -> None:
        super().__init__(command, env=env, idle_timeout=idle_timeout)


class Codex(Acp):
    """Codex, through its ACP adapter. The Agent's provider must serve OpenAI's Responses API."""

    _kind = "codex"

    def __init__(
        self,
        command: Sequence[str] = (KNOWN_PROGRAMS["codex"].command,),
        *,
        env: Mapping[str, str] | None = None,
        idle_timeout: Duration = "5m",
    ) -> None:
        super().__init__(command, env=env, idle_timeout=idle_timeout)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value


def _is_variable(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) is not None
