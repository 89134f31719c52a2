"""What every type of the HTTP API shares: snake_case in Python, camelCase on the wire.

It is here because the Harness reads some of those types.
"""

from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

T = TypeVar("T")

Maybe: TypeAlias = Annotated[T | None, Field(exclude_if=lambda value: value is None)]
"""An optional field: None in Python, and left out on the wire."""

Json: TypeAlias = Any
"""A user's own data, which is JSON already. It passes through without being checked or copied."""

Instant: TypeAlias = AwareDatetime


class Wire(BaseModel):
    # Unknown fields are ignored, so that a client goes on working with a newer Orchestrator.
    # Validators are built on first use, so that a command pays only for the types that it reads.
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        defer_build=True,
    )
