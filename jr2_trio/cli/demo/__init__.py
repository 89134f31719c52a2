"""`jr2 demo`: the main job from end to end, on real processes, in a folder that is then removed."""

from typing import Literal

from .story import tell_story


async def demo(*, model: str | None = None, program: Literal["claude-code", "codex"] | None = None) -> None:
    """Watch an Agent fix a repository, through a crash.

    It makes a small repository with a failing test, runs the task Workflow on it, kills the Orchestrator partway
    and starts it again, shows the diff, and pushes on approval. It asks on a terminal, and otherwise approves.
    All of it is in a temporary folder.

    Parameters
    ----------
    model
        A real model, as anthropic/<id> or openai/<id>, with its key in the environment. Without this the model is
        scripted, and no key or network is needed.
    program
        The Agent is this coding agent, which must be installed. Without this it is jr2's own loop.
    """
    await tell_story(model, program)
