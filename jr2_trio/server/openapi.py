"""The OpenAPI document, made from the routes and the wire types."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue
from pydantic_core import core_schema

from jr2_trio.wire.errors import BadRequest, Forbidden, NotFound, RequestError, TooLarge, Unauthorized
from jr2_trio.wire.requests import Refusal

from .routes import Band, RawBody, Route

Document = dict[str, Any]

_SCHEMES = {
    **{band: ["instanceToken", "callerToken"] for band in Band if band.scopes or band is Band.CALLER},
    Band.AUTHENTICATED: ["instanceToken", "sandboxToken"],
    Band.METRICS: ["instanceToken", "metricsToken"],
    Band.INSTANCE: ["instanceToken"],
    Band.PUBLISH: ["publishToken"],
}


def openapi_document(routes: Sequence[Route], version: str) -> Document:
    schemas = _Schemas(routes)
    paths: Document = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    bearers = {name: {"type": "http", "scheme": "bearer"} for names in _SCHEMES.values() for name in names}
    return {
        "openapi": "3.1.0",
        "info": {"title": "jr2 Orchestrator", "version": version},
        "paths": paths,
        "components": {"schemas": schemas.named, "securitySchemes": bearers},
    }


def refusals_of(route: Route) -> list[type[RequestError]]:
    """Those that the route declares, and those that follow from its band, path, query and body."""
    refusals = set(route.refusals)
    if route.band is not Band.PUBLIC:
        refusals |= {Unauthorized, Forbidden}
    if route.band.scopes and "runId" in route.parameters:
        refusals.add(NotFound)
    if route.body is not None:
        refusals |= {BadRequest, TooLarge}
    if route.query:
        refusals.add(BadRequest)
    return sorted(refusals, key=lambda refusal: refusal.status)


def _operation(route: Route, schemas: "_Schemas") -> Document:
    text = {"type": "string", "minLength": 1}
    parameters = [{"name": name, "in": "path", "required": True, "schema": text} for name in route.parameters]
    for place, fields in (("query", route.query), ("header", route.headers)):
        parameters += [
            {
                "name": field.name,
                "in": place,
                "required": field.required,
                "description": field.about,
                "schema": schemas.of(field.type, "validation"),
            }
            for field in fields
        ]
    responses = {
        str(status): {"description": getattr(kind, "about", "") or "Success.", **schemas.content(kind)}
        for status, kind in route.answers.items()
    }
    for refusal in refusals_of(route):
        responses[str(refusal.status)] = {"description": refusal.__doc__, **schemas.content(Refusal)}
    operation: Document = {
        "operationId": route.handler.__name__,
        "description": route.about,
        "tags": [route.band.value],
        "security": [{scheme: []} for scheme in _SCHEMES.get(route.band, ())] + [{}] * (route.band is Band.OPEN),
        "parameters": parameters,
        "responses": responses,
    }
    if route.body is not None:
        limit = f"At most {route.limit:,} bytes."
        operation["requestBody"] = {"description": limit, **schemas.content(route.body, "validation")}
    return operation


class _Schemas:
    """The JSON Schema of every type that the routes name, with one shared set of definitions."""

    def __init__(self, routes: Sequence[Route]) -> None:
        uses = {(Refusal, "serialization"), *(use for route in routes for use in _uses(route))}
        self._by_use, definitions = TypeAdapter.json_schemas(
            [(kind, mode, TypeAdapter(kind)) for kind, mode in sorted(uses, key=repr)],
            ref_template="#/components/schemas/{model}",
            schema_generator=_AsSent,
        )
        self.named: Document = definitions.get("$defs", {})

    def of(self, kind: object, mode: JsonSchemaMode) -> Document:
        return self._by_use[kind, mode]

    def content(self, kind: object, mode: JsonSchemaMode = "serialization") -> Document:
        if kind is None:
            return {}
        if isinstance(kind, RawBody):
            return {"content": {kind.type: {}}}
        return {"content": {"application/json": {"schema": self.of(kind, mode)}}}


def _uses(route: Route) -> Iterator[tuple[Any, JsonSchemaMode]]:
    taken = [route.body, *(field.type for field in (*route.query, *route.headers))]
    for kinds, mode in ((taken, "validation"), (route.answers.values(), "serialization")):
        yield from ((kind, mode) for kind in kinds if kind is not None and not isinstance(kind, RawBody))  # type: ignore[misc]


class _AsSent(GenerateJsonSchema):
    """Describes an answer as it is sent: a `Maybe` field is absent, never null, and any other is present."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def field_is_required(self, field: Any, total: bool) -> bool:
        if self.mode == "serialization":
            return "serialization_exclude_if" not in field
        return super().field_is_required(field, total)

    def model_field_schema(self, schema: core_schema.ModelField) -> JsonSchemaValue:
        described = super().model_field_schema(schema)
        if "serialization_exclude_if" not in schema:
            return described
        forms = [form for form in described.get("anyOf", [{}]) if form != {"type": "null"}]
        return forms[0] if len(forms) == 1 else {"anyOf": forms}
