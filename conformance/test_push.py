"""A Push in a real run: through a killed Orchestrator, with the sync back, and refused."""

import pytest

from tests.git_servers import git, make_origin, make_ssh_key

from .orchestrators import eventually

pytestmark = pytest.mark.long

CONFIG = """
from jr2_trio import Config, Git, GitCredential, GitSigning

sign = GitSigning(name="Bot", email="bot@example.com", ssh_key="{root}/key")
credentials = [GitCredential(match="{root}/signed", sign=sign), GitCredential(match="{root}/plain")]
config = Config(name="pushes", git=Git(credentials=credentials))
"""
WORKFLOW = """
from pydantic import BaseModel

from jr2_trio import Command, Machine, Push, WorkspaceLost, workspace

class Input(BaseModel):
    repo: str

class Log(BaseModel):
    outcomes: list[dict] = []

MERGING = '"$(git rev-parse --git-path MERGE_HEAD)"'
publish = Push("publish", sign=True)
steps = [
    Command("first", ["sh", "-c", f"git commit -q --allow-empty -m One && git rev-parse HEAD > {MERGING}"]),
    publish,
    Command("second", ["sh", "-c", f"rm {MERGING} && git commit -q --allow-empty -m Two"]),
    publish,
    Command("tip", ["git", "rev-parse", "HEAD"]),
]
body = Machine("pushes", context=Log)
states = [body.state(f"step{number}") for number in range(len(steps))]
states.append(body.final("done", output=lambda log: {"outcomes": log.outcomes}))
for state, slot, following in zip(states, steps, states[1:]):
    state.invoke(slot).on_outcome(to=following, do=lambda log, outcome: log.outcomes.append(outcome.wire()))

body.on(WorkspaceLost, to=body.failure("lost", reason="lost"))
machine = workspace(body, input=Input, repos={"app": lambda input: input.repo}, branch="work")
"""
HOOK = "#!/bin/sh\necho push >> pushes\nuntil test -e go; do sleep 0.05; done\n"


@pytest.mark.local
def test_a_signed_push_outlives_its_orchestrator_and_the_branch_follows_it(serve, tmp_path):
    make_ssh_key(tmp_path / "key")
    origin, plain = (make_origin(tmp_path / f"{name}.git", {"README": "hello"}) for name in ("signed", "plain"))
    (origin / "hooks/pre-receive").write_text(HOOK)
    (origin / "hooks/pre-receive").chmod(0o755)
    jr2 = serve({"jr2_config.py": CONFIG.format(root=tmp_path), "workflows/pushes.py": WORKFLOW})

    refused = jr2.wait_ended(jr2.start_run("pushes", {"repo": str(plain)}))
    assert (refused["status"], "needs sign=GitSigning" in refused["fault"]) == ("error", True)

    run = jr2.start_run("pushes", {"repo": str(origin)})
    eventually((origin / "pushes").exists, lambda: jr2.status(run))
    jr2.kill()
    (origin / "go").touch()
    jr2.start()

    _, first, _, second, tip = jr2.wait_ended(run)["output"]["outcomes"]
    assert (first["sync"], first["syncReason"]) == ("busy", "a merge is under way")
    assert (second["via"], second["sync"], second["previous"]) == ("ancestry", "synced", first["published"])
    assert tip["tail"].strip() == second["published"] == git(origin, "rev-parse", "work")
    assert git(origin, "log", "--format=%s by %cn", "main..work").splitlines() == ["Two by Bot", "One by Bot"]
    assert (origin / "pushes").read_text() == "push\n" * 2
