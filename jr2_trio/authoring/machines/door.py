"""A Workflow's door: the model that a run's input must fit."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from jr2_trio.authoring.repo_urls import holds_credential
from jr2_trio.authoring.values import as_json, parsed
from jr2_trio.statechart.chart import Chart
from jr2_trio.wire.bodies import misfit_refusal

from .compile import compiled
from .context import INSTANCE_ID
from .machine import Machine

_URL = re.compile(r"\s*(https?|ssh|git|git\+ssh)://\S{1,2048}\s*", re.IGNORECASE)


def root_input(machine: Machine[Any, Any, Any], input: object, instance_id: str) -> dict[str, Any]:
    """The root Machine's input: the parsed one, and the run's `instanceId`. Raises `BadRequest`."""
    try:
        fields = as_json({} if input is None else input)
        if not isinstance(fields, dict):
            raise ValueError(f"it must be an object, not {type(fields).__name__}")
        fields.pop(INSTANCE_ID, None)
        if (model := machine.input_model) is not None:
            own = {"instance_id": instance_id} if "instance_id" in model.model_fields else {}
            fields = as_json(parsed(model, fields | own))
        _refuse_credentials(machine, fields)
    except ValueError as error:
        raise misfit_refusal(f"the input does not fit {machine.id}", error) from None
    return {**fields, INSTANCE_ID: instance_id}


def unread_fields(machine: Machine[Any, Any, Any], input: Mapping[str, Any], kept: Mapping[str, Any]) -> list[str]:
    """The fields of `input`, at any depth, that its model dropped. `kept` is what `root_input` made of it."""
    if machine.input_model is None or not input:
        return []
    try:
        machine.input_model.model_validate_json(to_json(input), extra="forbid", by_alias=True, by_name=True)
    except ValidationError as error:
        extras = (each["loc"] for each in error.errors() if each["type"] == "extra_forbidden")
        return [".".join(map(str, path))[:200] for path in extras if _has(input, path) and not _has(kept, path)][:100]
    return []


def _has(value: Any, path: Sequence[str | int]) -> bool:
    try:
        reduce(getitem, path, value)
    except (LookupError, TypeError):
        return False
    return True


def _refuse_credentials(machine: Machine[Any, Any, Any], fields: dict[str, Any]) -> None:
    """A Workspace would refuse such a url too, but only once the input had been stored.

    Which field names a Repo is known only to the Workflow's own functions, so any that is one url counts.
    """
    urls = (text for text in _texts(fields) if _URL.fullmatch(text) and ("@" in text or ".git?" in text))
    if any(map(holds_credential, urls)) and any(map(_takes_a_repo, compiled(machine).family())):
        raise ValueError("a url in it holds a password or a token, which would be stored. Name it in git.credentials")


def _takes_a_repo(chart: Chart) -> bool:
    slots = getattr(getattr(chart.source, "wrapper", None), "slots", {})
    return any(map(callable, slots.values()))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
