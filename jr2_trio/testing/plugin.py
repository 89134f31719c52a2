"""The pytest plugin. pytest loads it in every project that has jr2 installed, so it imports jr2 only on use."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from jr2_trio.authoring.machines.machine import Machine
    from jr2_trio.embed import Embedded

    from .model import ScriptedModel


@pytest.fixture
def jr2_store(tmp_path: Path) -> Path:
    """The path of this test's own store."""
    return tmp_path / "jr2.db"


@pytest.fixture
def open_jr2(jr2_store: Path) -> Callable[..., AbstractAsyncContextManager[Embedded]]:
    """`open_orchestrator` on this test's store, for some Machines: `async with open_jr2(machine) as jr2`.

    A Machine's id names its Workflow, unless they come as a dict. Opening it again is a restart.
    """
    from jr2_trio.embed import open_orchestrator

    def open_jr2(
        *machines: Machine[Any, Any, Any] | Mapping[str, Machine[Any, Any, Any]], **options: Any
    ) -> AbstractAsyncContextManager[Embedded]:
        workflows: dict[str, Machine[Any, Any, Any]] = {}
        for each in machines:
            workflows |= each if isinstance(each, Mapping) else {each.id.lower().replace("_", "-"): each}
        return open_orchestrator(workflows, store=jr2_store, **options)

    return open_jr2


@pytest.fixture
def scripted_model(monkeypatch: pytest.MonkeyPatch) -> Iterator[ScriptedModel]:
    """A `ScriptedModel` that stands in for every provider. Give it its lines with `add`."""
    from .model import ScriptedModel

    with ScriptedModel() as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        yield model
