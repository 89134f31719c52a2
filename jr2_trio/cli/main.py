"""The `jr2` command: its verbs, and the one place where an error becomes a line and an exit code.

A verb is a function, plain or async, in its own module, which is imported only when that verb runs. It may
return an exit code, and reports a failure by raising a Jr2Error.
"""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING

from jr2_harness.protocol import collector
from jr2_trio.wire.errors import Jr2Error, LoadError

from .environment import load_dotenv
from .terminal import UsageError, say

if TYPE_CHECKING:
    from cyclopts import App

ABOUT = "A durable orchestrator for LLM agents. `jr2 COMMAND --help` says more about each command."

VERBS = {
    "Instance": (
        ("init", "init:init", "Make a new Instance."),
        ("check", "check:check", "Check the Instance's types and Machines; write nothing."),
        ("serve", "serve:serve", "Run the Instance's Orchestrator on this machine."),
        ("backup", "backup:backup", "Copy the Orchestrator's state, even while it runs."),
        ("demo", "demo:demo", "Watch an Agent fix a repository, through a crash."),
        ("draw", "draw:draw", "Draw a Workflow's Machine, as SVG or Mermaid."),
        ("chart", "chart:app", "Check, keep and remove Charts."),
    ),
    "Runs": (
        ("run", "run:run", "Start a run and follow it to its end."),
        ("runs", "runs:runs", "List runs."),
        ("gates", "fleet:gates", "List the Gates that wait for you."),
        ("status", "status:status", "Show one run, or the Instance's Repos."),
        ("logs", "logs:logs", "Show what a run is doing, or what its Agents said."),
        ("console", "console:console", "Open the Console in a browser."),
        ("history", "history:history", "Show each step that a run took."),
        ("diff", "work:diff", "Show what a run's push would send, or compare runs."),
        ("export", "work:export", "Make a git clone of a run's work."),
        ("send", "send:send", "Answer a Gate, or cancel a run."),
        ("steer", "steer:steer", "Tell a run's Agent something, or stop its Turn."),
        ("resume", "resume:resume", "Continue a stopped run, or move one to the current code."),
        ("fork", "fork:fork", "Start a new run from a checkpoint of another."),
        ("cancel", "fleet:cancel", "Cancel runs, by id or by filter."),
    ),
    "Team": (
        ("whoami", "callers:whoami", "Show which Caller you are, and your scopes."),
        ("caller", "callers:app", "Make, replace and end Callers' tokens, with the Instance token."),
        ("audit", "callers:audit", "List who did what."),
        ("usage", "fleet:usage", "Add up what model requests have used."),
    ),
    "Workspaces": (
        ("ls", "workspaces:ls", "List Workspaces."),
        ("ssh", "workspaces:ssh", "Open a shell in a Workspace."),
        ("rm", "workspaces:rm", "Delete a Workspace."),
        ("gc", "workspaces:gc", "Delete what nothing uses any more."),
    ),
    "Kubernetes": (
        ("up", "up:up", "Deploy the Instance, or publish its code."),
        ("down", "down:down", "Remove the Instance from the cluster."),
        ("build", "build:build", "Build the images and write the manifests; apply nothing."),
        ("kit", "kit:app", "Build the Kit image for others to use."),
    ),
    "Other": (
        ("version", "version:version", "Show the versions here and on the Orchestrator."),
        ("completion", "completion:completion", "Print a shell's completion script."),
    ),
}
NAMES = [name for verbs in VERBS.values() for name, _, _ in verbs]

# A new Instance owes nothing to the one above it, and `version` reports a broken `.env` as a line.
_WITHOUT_DOTENV = ("init", "version", "completion")
# These print their result as JSON anyway, and take `--json` so that a script need not know which do.
_ALWAYS_JSON = ("run", "resume", "fork", "steer", "cancel", "audit", "chart", "build", "kit")


def build_app(described: Collection[str] = ()) -> App:
    """The verbs in `described` get their whole docstring as help; the rest, a line that imports nothing."""
    from cyclopts import App, Group, Parameter

    app = App(
        name="jr2", help=ABOUT, help_format="markdown", version_flags=(), default_parameter=Parameter(negative=())
    )
    app["--help"].show = False
    for position, (title, verbs) in enumerate(VERBS.items()):
        group = Group(title, sort_key=position)
        for place, (name, home, summary) in enumerate(verbs):
            line = None if name in described else summary
            app.command(f"jr2_trio.cli.{home}", name=name, help=line, group=group, sort_key=place)
    return app


def _overview() -> str:
    """Written here, since importing cyclopts would take most of the time of `jr2 --help`."""
    groups = (
        "\n".join([f"{title}:", *(f"  {name}: {summary}" for name, _, summary in verbs)])
        for title, verbs in VERBS.items()
    )
    return "\n\n".join(["Usage: jr2 COMMAND", ABOUT, *groups])


def main(arguments: Sequence[str] | None = None) -> int:
    tokens = list(sys.argv[1:] if arguments is None else arguments)
    if arguments is None:  # the process is ours
        gc.set_threshold(*collector.THRESHOLDS)
        gc.disable()  # until the verb is imported, since imports make much and free little
        atexit.register(gc.freeze)  # or Python would walk every object once more before it ends
        _write_utf8()
    # Importing httpx also imports its own command line, with click and pygments: a tenth of `jr2 status`.
    sys.modules.setdefault("httpx._main", ModuleType("httpx._main"))
    code = 0
    try:
        code = _run(["version", "--local"] if tokens == ["--version"] else tokens)
    except* UsageError as group:
        for error in _leaves(group):
            say(f"error: {error}")
        say(f"See `{' '.join(['jr2', *_verb(tokens), '--help'])}`.")
        code = 2
    except* BrokenPipeError:
        # The reader has what it wanted, as in `jr2 runs | head`. Python would flush once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 141
    except* (Jr2Error, OSError) as group:
        for error in _leaves(group):
            _report(error)
        code = 1
    except* KeyboardInterrupt:
        code = 130
    return code


def _write_utf8() -> None:
    """Whatever the locale says, since JSON is UTF-8 and a run's text may be in any script."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def _run(tokens: list[str]) -> int:
    if not tokens or tokens[0] in ("--help", "-h"):
        print(_overview(), flush=True)
        return 0
    if not _verb(tokens):
        import difflib

        # Cyclopts would import every verb to make its own guess.
        guesses = difflib.get_close_matches(tokens[0], NAMES, n=1)
        hint = f" Did you mean {guesses[0]!r}?" if guesses else " The command comes first, then its flags."
        raise UsageError(f"there is no command {tokens[0]!r}.{hint}")
    return _run_verb(tokens)


def _run_verb(tokens: list[str]) -> int:
    import inspect

    from cyclopts import CycloptsError, UnknownOptionError, UnusedCliTokensError

    app = build_app(described=_verb(tokens))
    try:
        verb, bound, _ = app.parse_args(tokens, exit_on_error=False, print_error=False)
    except UnusedCliTokensError as error:
        extra = " ".join(error.unused_tokens or ())
        hint = " JSON goes after --input." if extra.startswith("{") and tokens[0] in ("run", "send") else ""
        raise UsageError(f"{extra!r} is more than this command takes.{hint}") from None
    except CycloptsError as error:
        unknown = (error.token.keyword or error.token.value) if isinstance(error, UnknownOptionError) else None
        if unknown == "--json" and unknown in tokens and tokens[0] in _ALWAYS_JSON:
            return _run_verb([token for token in tokens if token != "--json"])
        raise UsageError(str(error)) from None
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
    if verb != app.help_print and tokens[0] not in _WITHOUT_DOTENV:
        load_dotenv()
    if inspect.iscoroutinefunction(verb):
        import trio

        code = trio.run(lambda: verb(*bound.args, **bound.kwargs))
    else:
        code = verb(*bound.args, **bound.kwargs)
    sys.stdout.flush()
    return int(code or 0)


def _verb(tokens: list[str]) -> list[str]:
    return [name for name in tokens[:1] if name in NAMES]


def _report(error: BaseException) -> None:
    if isinstance(error, LoadError):
        for problem in error.problems:
            say(f"refusing: {problem}")
        return
    say(f"error: {error}")
    report = getattr(error, "details", {}).get("report", ())
    for line in [report] if isinstance(report, str) else report:
        say(f"  {line}")


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error


if __name__ == "__main__":
    sys.exit(main())
