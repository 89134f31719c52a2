"""A project's own instructions and skills, for the system prompt. They come from the Workspace's base commit.

A commit never changes, so each Submission reads the same text again, and the provider's cache holds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from posixpath import dirname

from pydantic import BaseModel, Field

from jr2_harness.protocol import briefing
from jr2_harness.protocol.turns import JsonObject, ProjectSource, ToolSpec

from .reporter import Reporter
from .tools.shell import Shell, ToolReply
from .tools.tool import Output, Tool

_PATIENCE = 20
_MOST_SKILLS = 200
_SKILL_TOOL = ToolSpec(
    name="skill",
    description="Load one of the project's skills, which the system prompt lists, when its description fits your task.",
    input={"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]},
)


class _Skill(BaseModel):
    name: str
    description: str
    path: str


class _Description(ToolReply):
    instructions: dict[str, str] = Field(default_factory=dict)
    skills: list[_Skill] = Field(default_factory=list)


@dataclass(slots=True)
class Project:
    shell: Shell
    instructions: dict[str, str] = field(default_factory=dict)
    """By path in the Worktree, outermost first."""
    skills: dict[str, tuple[ProjectSource, _Skill]] = field(default_factory=dict)

    async def read(self, sources: Sequence[ProjectSource], report: Reporter) -> None:
        """What cannot be read is noted, and the Turn goes on without it."""
        for source in sources:
            arguments = {**self._commit(source), "folder": source.folder}
            found = await self.shell.ask("project", arguments, _Description, seconds=_PATIENCE, cwd="/")
            if found.error:
                report.noted(f"The instructions of {source.worktree} were not read: {found.text}", label="warning")
            self.instructions |= {f"{source.worktree}/{path}": text for path, text in found.instructions.items()}
            for skill in found.skills[:_MOST_SKILLS]:
                self.skills.setdefault(skill.name, (source, skill))

    def prompt(self) -> str:
        skills = {name: skill.description for name, (_, skill) in self.skills.items()}
        return briefing.project_block(self.instructions, skills)

    def tools(self) -> list[Tool]:
        """A skill is loaded by a tool, and not by `read`, since another Agent may have changed the Worktree's copy."""
        return [Tool(_SKILL_TOOL, self._load_skill)] if self.skills else []

    async def _load_skill(self, arguments: JsonObject, key: str) -> Output:
        if (name := str(arguments.get("name"))) not in self.skills:
            return Output(f"There is no skill {name}. The skills are: {', '.join(self.skills)}.", error=True)
        source, skill = self.skills[name]
        loaded = await self.shell.ask("skill", {**self._commit(source), "path": skill.path}, ToolReply, cwd="/")
        if loaded.error:
            return loaded.output()
        return Output(f"{loaded.text}\n\n[Paths in this skill are below {source.worktree}/{dirname(skill.path)}.]")

    def _commit(self, source: ProjectSource) -> JsonObject:
        return {"cache": f"{self.shell.confinement.repos}/{source.repo}", "commit": source.commit}
