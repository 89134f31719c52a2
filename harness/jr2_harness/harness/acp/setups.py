"""How each kind of program is set up: it asks only the relay, hides no pick, and waits for one as long as it takes.

Its own reading of the project's instructions and settings is turned off. jr2 gives it the instructions of the base
commit, which no Agent can have changed.
"""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

from pydantic import JsonValue

from jr2_harness.protocol.turns import AgentProgram, JsonObject, ThinkingLevel
from jr2_harness.scripts import mcp_bridge

_LONGEST_WAIT_MS = 2_000_000_000  # about 23 days; JavaScript's timers overflow a little above it
_A_YEAR = 365 * 24 * 3600
_TOKEN = "JR2_TURN_TOKEN"


@dataclass(frozen=True, slots=True)
class Hookup:
    """What the Harness offers a program for one Submission."""

    url: str
    token: str
    servers: Sequence[str]
    """The names of the MCP servers at `url`."""
    model_id: str
    level: ThinkingLevel
    context_window: int | None
    """As the Provider states it."""
    state: Path
    cwd: Path

    def server_url(self, name: str) -> str:
        return f"{self.url}/mcp/{name}"

    def acp_servers(self, *, over_http: bool) -> list[JsonValue]:
        """The MCP servers, as `session/new` lists them. Only stdio is required of a program."""
        if over_http:
            headers: JsonValue = [{"name": "Authorization", "value": f"Bearer {self.token}"}]
            return [
                {"type": "http", "name": name, "url": self.server_url(name), "headers": headers}
                for name in self.servers
            ]
        return [
            {
                "name": name,
                "command": sys.executable,
                "args": ["-I", "-S", mcp_bridge.__file__, self.server_url(name)],
                "env": [{"name": _TOKEN, "value": self.token}],
            }
            for name in self.servers
        ]


@dataclass(frozen=True, slots=True)
class ProgramSetup:
    env: dict[str, str]
    files: Mapping[str, str] = field(default_factory=dict)
    """To be written in the state folder."""
    session_meta: JsonObject = field(default_factory=dict)
    has_servers: bool = False
    """Its files name the MCP servers, so the session need not."""
    cwd: str | None = None
    """How the session is to spell its working directory."""


def setup_for(program: AgentProgram, hookup: Hookup) -> ProgramSetup:
    setup = {"claude-code": _claude_code, "codex": _codex, "acp": _any_program}[program.kind](hookup)
    setup.env.update(JR2_MODEL=hookup.model_id, JR2_STATE=str(hookup.state))
    setup.env.update({name: Template(value).safe_substitute(setup.env) for name, value in program.env.items()})
    return setup


def _any_program(hookup: Hookup) -> ProgramSetup:
    return ProgramSetup(
        {
            "ANTHROPIC_BASE_URL": hookup.url,
            "ANTHROPIC_API_KEY": hookup.token,
            "OPENAI_BASE_URL": f"{hookup.url}/v1",
            "OPENAI_API_KEY": hookup.token,
        }
    )


def _claude_code(hookup: Hookup) -> ProgramSetup:
    switches = (
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
        "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK",
        "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
        "DISABLE_TELEMETRY",
        "DISABLE_AUTOUPDATER",
        "DISABLE_ERROR_REPORTING",
    )
    env = dict.fromkeys(switches, "1") | {
        "ANTHROPIC_BASE_URL": hookup.url,
        "ANTHROPIC_API_KEY": hookup.token,
        "ANTHROPIC_MODEL": hookup.model_id,
        "ANTHROPIC_DEFAULT_HAIKU_MODEL": hookup.model_id,
        "CLAUDE_CONFIG_DIR": str(hookup.state),
        "ENABLE_TOOL_SEARCH": "false",
        "API_TIMEOUT_MS": str(_LONGEST_WAIT_MS),
        "MCP_TOOL_TIMEOUT": str(_LONGEST_WAIT_MS),
        "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": "0",
        "CLAUDE_CODE_MCP_AUTO_BACKGROUND_MS": "0",
    }
    options: JsonObject = {
        "settingSources": [],
        "strictMcpConfig": True,
        "tools": ["Bash", "Read", "Edit", "Write", "Glob", "Grep"],
    }
    if hookup.level != "off":
        options["effort"] = "low" if hookup.level == "minimal" else hookup.level
    return ProgramSetup(env, session_meta={"claudeCode": {"options": options}})


def _codex(hookup: Hookup) -> ProgramSetup:
    config: JsonObject = {
        "model": hookup.model_id,
        "model_provider": "jr2",
        "model_providers.jr2.name": "jr2",
        "model_providers.jr2.base_url": f"{hookup.url}/v1",
        "model_providers.jr2.env_key": _TOKEN,
        "model_providers.jr2.wire_api": "responses",
        "model_providers.jr2.stream_idle_timeout_ms": _LONGEST_WAIT_MS,
        "check_for_update_on_startup": False,
        "web_search": "disabled",
        "project_doc_max_bytes": 0,
        "allow_login_shell": False,  # a login shell would replace the Sandbox's PATH
        "analytics.enabled": False,
        "feedback.enabled": False,
        # A shell snapshot would put the token on disk.
        **{f"features.{name}": False for name in ("plugins", "apps", "shell_snapshot", "multi_agent", "goals")},
    }
    if hookup.level != "off":
        config["model_reasoning_effort"] = hookup.level
    if hookup.context_window:
        config["model_context_window"] = hookup.context_window
    for name in hookup.servers:  # `session/new` can carry no timeout
        config |= {
            f"mcp_servers.{name}.url": hookup.server_url(name),
            f"mcp_servers.{name}.bearer_token_env_var": _TOKEN,
            f"mcp_servers.{name}.required": True,
            f"mcp_servers.{name}.tool_timeout_sec": _A_YEAR,
            f"mcp_servers.{name}.omit_tools_from": ["deferred", "code_mode"],
        }
    # In a folder that it trusts, Codex obeys `.codex/`, where one Agent could leave commands and orders for the next.
    # The adapter trusts the session's folder as it is spelt, and Codex looks up the plain path.
    plain = Path(os.path.normpath(hookup.cwd))
    for folder in (plain, *plain.parents, plain.resolve(), *plain.resolve().parents):
        config[f"projects.{json.dumps(str(folder), ensure_ascii=False)}.trust_level"] = "untrusted"
    # JSON's strings, numbers, booleans and lists are TOML's too.
    toml = "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in config.items())
    env = {
        "CODEX_HOME": str(hookup.state),
        "INITIAL_AGENT_MODE": "agent-full-access",  # its own sandbox cannot start inside ours
        "NO_BROWSER": "1",
        _TOKEN: hookup.token,
    }
    return ProgramSetup(env, {"config.toml": toml}, has_servers=True, cwd=f"{plain}/.")
