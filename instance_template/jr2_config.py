"""This file marks the root of the Instance. It names secrets; their values go in .env."""

from jr2_trio import Config, Git, GitCredential, Secret

config = Config(
    name="my-instance",
    git=Git(
        # A run may name only a repository that one of these matches. Narrow it: "github.com/<you>".
        # For a repository on this machine, add GitCredential(match="/path/to/it").
        credentials=[GitCredential(match="github.com", token="GITHUB_TOKEN")],
    ),
    # For GitHub's API, which workflows/pull_request.py calls. If you delete that file, delete this too.
    secrets=[Secret(name="GITHUB_TOKEN")],
    # The hosts that an Agent's code may reach, such as your package index. It can reach no others.
    egress=[],
    # Keep what Agents' commands printed, for `jr2 logs --conversation`. jr2 scrubs the secrets that it knows;
    # any other that an Agent prints is stored with the run.
    keep_tool_results=True,
)
