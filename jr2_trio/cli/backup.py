"""`jr2 backup`. It takes no lock, so the Orchestrator never waits for it."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import trio
from cyclopts import Parameter

from jr2_harness.protocol.disk import sync
from jr2_trio.assembly.folder import AssemblyFolder
from jr2_trio.assembly.instance import STATE_MARKER, find_instance
from jr2_trio.cluster.state_copy import copy_state
from jr2_trio.sandbox.work.objects import copy_objects
from jr2_trio.store.database import STORE_FILE
from jr2_trio.store.offline import contents, copy_store
from jr2_trio.wire.errors import Jr2Error

from .address import live_address
from .terminal import UsageError, say
from .workspaces import Where

_TRIES = 3


def backup(
    folder: Path,
    /,
    *,
    state: Path | None = None,
    context: str | None = None,
    namespace: Annotated[str | None, Parameter(alias="-n")] = None,
) -> None:
    """Copy the Orchestrator's state, even while it runs.

    The copy has the store as it was at one instant, the code that its runs need, the kept Charts, and each run's
    work as of its last checkpoint. It has no tokens and no Sandboxes. It is itself a state folder: to restore,
    stop the Orchestrator, and put it in place of `.jr2`. Its runs and schedules then wait for `jr2 resume`.

    Parameters
    ----------
    folder
        The folder to make. It appears only once it is whole.
    state
        The folder that was given to `jr2 serve --state`, or the store file of a program that embeds jr2.
    context
        Copy the Orchestrator that is deployed to this kube context, and not the one on this machine.
    namespace
        Copy the one that is deployed to this namespace.
    """
    if state and (context or namespace):
        raise UsageError("--state is a folder on this machine, so it cannot go with --context or --namespace")
    if os.path.lexists(folder):
        raise Jr2Error(f"{folder} exists already. Name a new folder; a backup overwrites nothing")
    runs = _from_cluster(folder, context, namespace) if context or namespace else _from_here(folder, state)
    say(f"Copied {runs:,} {'run' if runs == 1 else 'runs'} to {folder}")


def _from_cluster(folder: Path, context: str | None, namespace: str | None) -> int:
    namespace = Where(context=context, namespace=namespace).cluster_namespace()
    with _partial(folder) as copy:
        trio.run(copy_state, namespace, context, copy, say)
        runs, _ = contents(copy / STORE_FILE)
        _put_in_place(copy, folder)
    return runs


def _from_here(folder: Path, state: Path | None) -> int:
    if state is None:
        root = find_instance()
        state = Path(address.state) if (address := live_address(root)) else root / ".jr2"
    store = state if state.is_file() else state / STORE_FILE
    if not store.is_file():
        raise Jr2Error(f"there is no store at {store}. Name a state folder with --state, or a deployment with -n")
    for tries_left in reversed(range(_TRIES)):
        with _partial(folder) as copy:
            (copy / STATE_MARKER).parent.mkdir()
            (copy / STATE_MARKER).touch()
            copy_store(store, copy / store.name)
            runs, held = contents(copy / store.name)
            if state.is_file():
                copy_objects(Path(f"{state}.state"), copy / f"{store.name}.state")
            else:
                copy_objects(state, copy)
            missing = set() if state.is_file() else _copy_code(state, copy, held)
            if missing and tries_left:  # a publish has collected one since the store was copied
                continue
            _put_in_place(copy, folder)
            break
    for hash in sorted(missing):
        say(f"warning: the Assembly {hash} is missing from {state}, so its runs would be restored as drifted")
    return runs


@contextmanager
def _partial(folder: Path) -> Iterator[Path]:
    """An empty, private folder on the same disk."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}.partial-", dir=folder.parent) as scratch:
        (copy := Path(scratch, "state")).mkdir(0o700)
        yield copy


def _copy_code(state: Path, copy: Path, held: set[str]) -> set[str]:
    """Returns the Assemblies that are not there."""
    source, target = AssemblyFolder(state), AssemblyFolder(copy)
    current, missing = source.current(), set()
    for hash in sorted({*held, *filter(None, [current])}, key=lambda hash: hash == current):
        try:
            shutil.copytree(source.tree(hash), target.tree(hash), symlinks=True)
        except OSError:
            if source.record(hash) is not None:
                raise
        # A record is deleted before its tree, so one that is still there means that the whole tree was.
        if (record := source.record(hash)) is None:
            missing.add(hash)
        else:
            target.make_current(record)
    for chart in state.glob("charts/*/[!.]*"):
        kept = copy / chart.relative_to(state)
        kept.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            shutil.copyfile(chart, kept)
    return missing


def _put_in_place(copy: Path, folder: Path) -> None:
    for path in (*copy.rglob("*"), copy):
        if not path.is_symlink():
            sync(path)
    copy.rename(folder)
    sync(folder.parent)
