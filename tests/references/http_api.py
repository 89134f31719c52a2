"""docs/http-api.md, from the table of routes."""

from jr2_trio.server.openapi import openapi_document
from jr2_trio.server.routes import Band
from jr2_trio.server.table import ROUTES

from .markdown import table


def http_api():
    document = openapi_document(ROUTES, "")
    for band in Band:
        yield f"## {band.value}"
        for route in (route for route in ROUTES if route.band is band):
            operation = document["paths"][route.path][route.method.lower()]
            yield from (f"### `{route.method} {route.path}`", route.about, "\n".join(facts_of(route, operation)))
    yield "## Types"
    yield "A field marked `?` is left out when it has no value."
    for name, schema in document["components"]["schemas"].items():
        fields = [
            [f"`{field}{'' if field in schema.get('required', ()) else '?'}`", shape(each)]
            for field, each in schema["properties"].items()
        ]
        yield from (f"### {name}", schema.get("description", ""), table(["Field", "Type"], fields))


def facts_of(route, operation):
    for parameter in operation["parameters"]:
        if parameter["in"] != "path":
            yield f"- {parameter['in'].capitalize()} `{parameter['name']}`: {parameter['description']}"
    if body := operation.get("requestBody"):
        yield f"- Body: {content_of(body)}, of at most {route.limit:,} bytes."
    for status, answer in operation["responses"].items():
        if int(status) < 400:
            about = "" if answer["description"] == "Success." else f": {answer['description']}"
            yield f"- {status}: {content_of(answer)}{about}."
    if refusals := [status for status in operation["responses"] if status >= "400" and status not in ("401", "403")]:
        yield f"- Refusals: {', '.join(refusals)}."


def content_of(message):
    for media, content in message.get("content", {}).items():
        return shape(content["schema"]) if "schema" in content else f"`{media}`"
    return "no body"


def shape(schema):
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if forms := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(map(shape, forms))
    if "const" in schema or "enum" in schema:
        words = schema.get("enum") or [schema["const"]]
        return ", ".join(f"`{'true' if word is True else word}`" for word in words)
    if schema.get("type") == "array":
        return f"list of {shape(schema['items'])}"
    return "time" if schema.get("format") == "date-time" else schema.get("type", "any JSON")
