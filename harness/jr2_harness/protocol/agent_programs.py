"""The coding agents that jr2 knows by name, and what both ends say of one that is missing."""

from dataclasses import dataclass

from .known_providers import SUGGESTED_MODEL
from .models import Api
from .turns import AgentProgram, ProgramKind

LEAST_NODE = 22
EFFECT_SERVER = "jr2_tools"
"""The MCP server on which a program finds an Agent's `tools`. No `Mcp` can have this name."""


@dataclass(frozen=True, slots=True)
class KnownProgram:
    title: str
    command: str
    package: str
    """On npm, at the version that jr2 is tested with. Many of the settings that it is given are no part of ACP."""
    api: Api
    example_model: str


KNOWN_PROGRAMS: dict[ProgramKind, KnownProgram] = {
    "claude-code": KnownProgram(
        title="Claude Code",
        command="claude-agent-acp",
        package="@agentclientprotocol/claude-agent-acp@0.117.1",
        api="anthropic-messages",
        example_model=SUGGESTED_MODEL,
    ),
    "codex": KnownProgram(
        title="Codex",
        command="codex-acp",
        package="@agentclientprotocol/codex-acp@2.13.0",
        api="openai-responses",
        example_model="openai/gpt-5.5",
    ),
}


def title_of(program: AgentProgram) -> str:
    known = KNOWN_PROGRAMS.get(program.kind)
    return known.title if known else f"the program {program.command[0]}"


def install_advice(program: AgentProgram) -> str:
    if known := KNOWN_PROGRAMS.get(program.kind):
        how = f"With Node {LEAST_NODE} or newer, run `npm install --global {known.package}`."
    else:
        how = "Put it on the Orchestrator's PATH, or its folder in Sandbox(read_only=[...])."
    return f"{how} On a cluster it must be in the Sandbox Image."


def served_apis(provider_api: Api) -> tuple[Api, ...]:
    """The wires on which a program may ask a provider. OpenAI's two share a base URL."""
    return (provider_api,) if provider_api == "anthropic-messages" else ("openai-responses", "openai-completions")


def model_mismatch(program: AgentProgram, model: str, provider_api: Api) -> str | None:
    """Why this program cannot use this model, if it cannot."""
    known = KNOWN_PROGRAMS.get(program.kind)
    if known is None or known.api in served_apis(provider_api):
        return None
    return (
        f"{known.title} speaks {known.api}, and the provider of {model} speaks {provider_api}. "
        f'Use a model such as "{known.example_model}".'
    )
