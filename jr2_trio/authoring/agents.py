"""Agents: a model, its instructions, and what it may use and spend."""

import math
import re
from collections.abc import Sequence
from typing import Any, Protocol, Self, get_args, runtime_checkable
from urllib.parse import urlsplit

from jr2_harness.protocol.known_providers import SUGGESTED_MODEL
from jr2_harness.protocol.turns import Access, Definition, McpServer, ThinkingLevel, ToolSpec

from .durations import Duration, seconds
from .origins import refusal
from .programs import Acp
from .slots import OPEN, Open, Slot

_WORKING_TOOLS = ("read", "write", "edit", "bash", "grep", "glob")
_LONGEST_TOOL_NAME = 64  # OpenAI's limit, the lowest


@runtime_checkable
class EffectTool(Protocol):
    """What an Agent needs of an `@effect` function."""

    name: str

    def tool_spec(self) -> ToolSpec: ...


class Mcp:
    """An MCP server whose tools an Agent may call, as `mcp__<name>__<tool>`.

    Give `command` for a server on stdio, which runs confined as the Agent's other tools do, or `url` for one
    on HTTP. `secret` names a held secret to send to that URL as a bearer. `tools` keeps only the tools named.
    `timeout` bounds the start and each call.

    The list of tools is fixed at a conversation's first Turn, and a tool's schema may be of any draft. The model gets a
    result's text, images and `structuredContent`, cut at 64 KiB. An Agent with `workspace="none"` can use neither
    `command` nor `secret`.

    A server is connected for each prompt, so it keeps no session between Turns. One that does not start is an
    `AgentFault`. One that dies later fails that call and is started again at the next, and one that forgets its session
    gets a new one.
    """

    def __init__(
        self,
        name: str,
        *,
        command: Sequence[str] | None = None,
        url: str | None = None,
        secret: str | None = None,
        tools: Sequence[str] | None = None,
        timeout: Duration = 60,
    ) -> None:
        who = f"Mcp {name!r}"
        if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9-]*", name) or name == "jr2":
            raise refusal(f'{who}: a name is lower-case letters, digits and -, from a letter, and not "jr2".')
        if (command is None) == (url is None):
            raise refusal(f"{who}: give either command=[...] or url=.")
        if url is not None and not _is_http(url):
            raise refusal(f"{who}: url must be http:// or https:// and a host, with no password in it.")
        if secret is not None and (url is None or not isinstance(secret, str)):
            raise refusal(f"{who}: secret= is the name of a held secret, and goes with url=.")
        self.name = name
        self.server = McpServer(
            name=name,
            command=None if command is None else _words(who, "command", command),
            url=url,
            secret=secret,
            tools=None if tools is None else _words(who, "tools", tools),
            timeout=_time_limit(who, timeout),
        )

    def __repr__(self) -> str:
        return f"<Mcp {self.name}>"


class Agent(Slot):
    """A model with instructions and tools, which a state can give a Turn to.

    - `model`: `<provider>/<id>`, or `OPEN` for `customize` to bind.
    - `instructions`: the start of the system prompt.
    - `fallback`: models that take over the same conversation when one stays overloaded or is out of credit.
    - `program`: a coding agent, such as `ClaudeCode()`, that works in place of jr2's own loop.
    - `workspace`: with `"write"` or `"read"` it works in the enclosing Workspace. With `"none"` it needs no Workspace
      and has no Working tools.
    - `thinking_level`: `off`, `minimal`, `low`, `medium`, `high` or `xhigh`.
    - `tools`, `mcp`: `@effect` functions, and `Mcp` servers.
    - `nudges`: how often one Turn is prompted again after the model stops without ending it.
    - `max_steps`: the most tool calls that one prompt may lead to.
    - `timeout`, `max_tokens`, `max_usd`: limits on each Turn, which then ends with an `AgentFault`.
    - `steerable`: with `False`, only its own Machine may steer it, and only a cancel of the run stops a Turn.
    - `description`: for people. The model never sees it.

    The Working tools run confined in the Sandbox. With `"read"` access there is no `write` or `edit`.

    - `read` gives up to 2,000 lines or 50 KB at a time, and shows PNG, JPEG, GIF and WebP files of up to 3.75 MB.
    - `write` replaces a file and makes its folders. `edit` replaces pieces that each occur once, all or none.
    - `bash` gives the last 2,000 lines or 50 KB, and leaves the first 64 MB in a temporary file. A command is killed
      after 2 minutes, or after a timeout of up to an hour that the model gives. Other tools get 60 seconds.
    - `grep` takes a Python regular expression, and `glob` takes `*`, `**`, `?`, `[ab]` and `{a,b}`. Each gives up to
      200 matches, skips what git ignores, and names what it could not read or decode.

    In a path, `~` and a leading `$VARIABLE` mean what they do in a shell. The model sees no byte-order mark, and sees
    each line end as a newline; `write` and `edit` put the mark and each line's own end back, in files of up to 32 MB. A
    file is UTF-8 unless its mark or the model says otherwise. A byte that is not text is shown as `⟦E9⟧` and written
    back as that byte, and a new letter is never written in a guessed encoding.

    The project's instructions are one file from each folder between the Worktree's root and `cwd`: the first of
    `AGENTS.override.md`, `AGENTS.md`, `AGENTS.MD`, `CLAUDE.md` and `CLAUDE.MD`. A `cwd` above several Worktrees gets
    the root file of each. If they are over 256 KiB or take over 20 seconds to read, the Turn goes on without them, with
    a note in its conversation. Up to 200 skills are listed by `name` and `description`, but for those over 256 KiB or
    marked `disable-model-invocation: true`. The model loads one with the `skill` tool, and runs its scripts from the
    Worktree.
    """

    kind = "agent"

    def __init__(
        self,
        name: str,
        *,
        model: str | Open,
        instructions: str,
        fallback: Sequence[str] = (),
        program: Acp | None = None,
        workspace: Access = "write",
        thinking_level: ThinkingLevel = "off",
        description: str | None = None,
        tools: Sequence[EffectTool] = (),
        mcp: Sequence[Mcp] = (),
        nudges: int = 2,
        max_steps: int = 256,
        timeout: Duration | None = None,
        max_tokens: int | None = None,
        max_usd: float | None = None,
        steerable: bool = True,
    ) -> None:
        super().__init__(name)
        who = f"Agent {name}"
        if model is not OPEN and (problem := model_problem(model)):
            raise refusal(f"{who}: {problem}")
        if not isinstance(fallback, list | tuple):
            raise refusal(f'{who}: fallback is a list of models, such as ["{SUGGESTED_MODEL}"]; got {fallback!r}.')
        if problem := next(filter(None, map(model_problem, fallback)), None):
            raise refusal(f"{who}: fallback: {problem}")
        if fallback and program is not None:
            raise refusal(f"{who}: a program keeps its own conversation, so no fallback can take it over. Drop one.")
        if not isinstance(instructions, str):
            raise refusal(f"{who}: instructions must be text; got {type(instructions).__name__}.")
        _check_choice(who, "workspace", workspace, get_args(Access))
        _check_choice(who, "thinking_level", thinking_level, get_args(ThinkingLevel))
        _check_count(who, "nudges", nudges, least=0)
        _check_count(who, "max_steps", max_steps, least=1)
        if max_tokens is not None:
            _check_count(who, "max_tokens", max_tokens, least=1)
        if max_usd is not None and not (type(max_usd) in (int, float) and 0 < max_usd < math.inf):
            raise refusal(f"{who}: max_usd must be a number of US dollars above 0; got {max_usd!r}.")
        self.model = model
        self.fallback = tuple(fallback)
        self.program = _checked_program(who, program, workspace)
        self.instructions = instructions
        self.workspace = workspace
        self.thinking_level = thinking_level
        self.description = description
        self.tools = _checked_tools(who, tools, workspace)
        self.mcp = _checked_servers(who, mcp, workspace)
        self.nudges = nudges
        self.max_steps = max_steps
        self.timeout = None if timeout is None else _time_limit(who, timeout)
        self.max_tokens = max_tokens
        self.max_usd = max_usd
        self.steerable = steerable

    @property
    def models(self) -> tuple[str, ...]:
        """Every model that it names."""
        return (self.model, *self.fallback) if isinstance(self.model, str) else self.fallback

    def open_parts(self) -> tuple[str, ...]:
        return ("model",) if self.model is OPEN else ()

    def bound(self, parts: dict[str, Any]) -> Self:
        present = {key: value for key, value in vars(self).items() if key not in ("name", "origin")}
        if unknown := [key for key in parts if key not in present]:
            raise refusal(f"Agent {self.name} has no part {unknown[0]!r}. Its parts: {', '.join(present)}.")
        return type(self)(self.name, **(present | parts))

    def definition(self, *, model: str | None = None, thinking_level: ThinkingLevel | None = None) -> Definition:
        """What the Harness is sent for one Turn. Raises `ValueError` if that Turn's Dials are not usable."""
        chosen = self.model if model is None else model
        if chosen is OPEN:
            raise ValueError(f"Agent {self.name}: its model is OPEN. Bind it with customize(agents=...).")
        if problem := model_problem(chosen):
            raise ValueError(f"Agent {self.name}: {problem}")
        if thinking_level not in (None, *get_args(ThinkingLevel)):
            levels = ", ".join(get_args(ThinkingLevel))
            raise ValueError(f"Agent {self.name}: thinking_level is one of {levels}; got {thinking_level!r}.")
        return Definition(
            name=self.name,
            model=chosen,
            fallback=self.fallback,
            instructions=self.instructions,
            workspace=self.workspace,
            thinking_level=thinking_level or self.thinking_level,
            tools=tuple(tool.tool_spec() for tool in self.tools),
            mcp=tuple(server.server for server in self.mcp),
            max_steps=self.max_steps,
            program=self.program.spec if self.program else None,
        )


class ModelOf:
    """Marks the field of a Workflow's input that chooses the model of these Agents, as in
    `model: Annotated[str, ModelOf("coder")]`. The Turn still takes it by `model=`.

    A start is then refused if the provider is unknown or has no key, if an Agent's program cannot speak to it, or if a
    cost limit needs a price that is not known. Only the provider can tell whether it has a model of that id.
    """

    def __init__(self, agent: str, *others: str) -> None:
        self.agents = (agent, *others)


def model_problem(model: object) -> str | None:
    """Why `model` cannot name a model, if it cannot."""
    if isinstance(model, str) and re.fullmatch(r"[^/\s]+/\S+", model):
        return None
    return f'a model is "<provider>/<id>", such as "{SUGGESTED_MODEL}"; got {model!r}.'


def _checked_program(who: str, program: Acp | None, access: Access) -> Acp | None:
    if not isinstance(program, Acp | None):
        raise refusal(f"{who}: program is ClaudeCode(), Codex() or Acp([...]); got {program!r}.")
    if program is not None and access == "none":
        raise refusal(f'{who}: a program runs only in a Workspace. Give the Agent workspace="write" or "read".')
    return program


def _checked_tools(who: str, tools: Sequence[EffectTool], access: Access) -> tuple[EffectTool, ...]:
    if not isinstance(tools, list | tuple):
        raise refusal(f"{who}: tools is a list of @effect functions.")
    taken = set() if access == "none" else set(_WORKING_TOOLS)
    for tool in tools:
        if not isinstance(tool, EffectTool):
            raise refusal(f"{who}: {tool!r} cannot be a tool. Write a function and put @effect on it.")
        if tool.name in taken or tool.name.startswith("mcp__"):
            raise refusal(f"{who}: the tool name {tool.name} is taken. Rename the function.")
        if len(tool.name) > _LONGEST_TOOL_NAME:
            raise refusal(f"{who}: the tool name {tool.name} is over {_LONGEST_TOOL_NAME} characters.")
        taken.add(tool.name)
    return tuple(tools)


def _checked_servers(who: str, servers: Sequence[Mcp], access: Access) -> tuple[Mcp, ...]:
    if not isinstance(servers, list | tuple) or not all(isinstance(server, Mcp) for server in servers):
        raise refusal(f'{who}: mcp is a list such as [Mcp("docs", url="https://...")].')
    if len({server.name for server in servers}) < len(servers):
        raise refusal(f"{who}: two of its MCP servers have one name.")
    if access == "none" and any(each.server.command for each in servers):
        raise refusal(
            f'{who}: with workspace="none", an MCP server\'s command has no Workspace to run in. Give the server '
            'a url, or the Agent workspace="read".'
        )
    if access == "none" and any(each.server.secret for each in servers):
        raise refusal(
            f'{who}: an MCP server\'s secret is held by a Workspace, and workspace="none" has none. Give the Agent '
            'workspace="read", inside workspace(..., secrets=[...]).'
        )
    return tuple(servers)


def _check_choice(who: str, key: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise refusal(f"{who}: {key} is one of {', '.join(choices)}; got {value!r}.")


def _check_count(who: str, key: str, value: object, *, least: int) -> None:
    if type(value) is not int or value < least:
        raise refusal(f"{who}: {key} must be a whole number of at least {least}; got {value!r}.")


def _time_limit(who: str, timeout: Duration) -> float:
    try:
        limit = seconds(timeout)
    except ValueError as error:
        raise refusal(f"{who}: timeout: {error}") from None
    if not limit:
        raise refusal(f"{who}: timeout must be more than 0.")
    return limit


def _words(who: str, key: str, words: Sequence[str]) -> tuple[str, ...]:
    if not isinstance(words, list | tuple) or not words or not all(isinstance(word, str) for word in words):
        raise refusal(f"{who}: {key} is a list of one or more strings; got {words!r}.")
    return tuple(words)


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(str(url))
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.password is None
