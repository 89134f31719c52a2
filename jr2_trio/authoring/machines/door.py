"""A Workflow's door: the model that a run's input must fit."""

from typing import Any

from jr2_trio.authoring.values import as_json, parsed
from jr2_trio.wire.errors import BadRequest

from .context import INSTANCE_ID
from .machine import Machine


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
    except ValueError as error:
        raise BadRequest(f"the input does not fit {machine.id}: {error}") from None
    return {**fields, INSTANCE_ID: instance_id}
