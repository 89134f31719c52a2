"""docs/cli.md, from the commands' own help."""

import re

from jr2_trio.cli.main import NAMES, build_app


def cli():
    text = build_app(described=NAMES).generate_docs()
    # Cyclopts leaves the name of the running program in the usage line of a nested command.
    commands = re.sub(r" -m (tests\.references|pytest)", "", text[text.index("## jr2 ") :])
    # The flags that choose an Orchestrator are explained once, above the marker.
    shared = r"\*\*Which Orchestrator\*\*:\n\n(\* .*\n)+"
    yield re.sub(shared, "It takes the flags that [choose an Orchestrator](#which-orchestrator).\n", commands).strip()
