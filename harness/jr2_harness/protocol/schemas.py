"""Tool names and schemas in the form that every provider takes and that small models can fill in.

A schema comes out as one object with no `$ref`. A union of objects becomes one object whose tag is an `enum`
and whose other fields are optional. That is looser than the original, which still checks the call on its
arrival.
"""

import hashlib
import re
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from .turns import JsonObject

Json = dict[str, Any]

_LONGEST_NAME = 64
_MOST_EXPANSIONS = 200  # shared definitions can make the inlined form exponentially large
_DROPPED = ("$schema", "$id", "$defs", "definitions", "$comment", "title", "discriminator")
_HOLD_A_SCHEMA = ("items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else")
_HOLD_SCHEMAS = ("properties", "patternProperties", "dependentSchemas")
_TYPES = ("null", "boolean", "object", "array", "number", "string", "integer")
_KINDS: dict[str, type] = {
    **dict.fromkeys(_HOLD_SCHEMAS, dict),
    **dict.fromkeys(("allOf", "anyOf", "oneOf", "prefixItems", "required", "enum", "examples"), list),
    **dict.fromkeys(("$ref", "description", "format", "pattern"), str),
}
_NOT_AT_THE_TOP = ("anyOf", "enum", "not", "if", "then", "else", "description")


def tool_name(wanted: str) -> str:
    """`wanted` if providers take it; otherwise a name near it that no other `wanted` leads to."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", wanted)
    if plain == wanted and len(plain) <= _LONGEST_NAME:
        return plain
    return f"{plain[: _LONGEST_NAME - 7]}_{hashlib.sha256(wanted.encode()).hexdigest()[:6]}"


def flat(schema: JsonObject) -> JsonObject:
    top = _Flattener(schema).flatten(schema, ("#",))
    kept = {key: value for key, value in top.items() if key not in _NOT_AT_THE_TOP}
    return kept | {"type": "object", "properties": top.get("properties", {})}


def unquoted(arguments: JsonObject, schema: Json) -> JsonObject:
    """Many models write an object or a list as a string of JSON. Reads those, where a flat schema takes no string."""
    read = dict(arguments)
    for name, value in arguments.items():
        wanted = schema["properties"].get(name, {}).get("type")
        if isinstance(value, str) and wanted in ("object", "array"):
            with suppress(ValueError):
                if isinstance(inner := from_json(value, allow_inf_nan=False), dict if wanted == "object" else list):
                    read[name] = inner
    return read


class _Flattener:
    def __init__(self, root: Json) -> None:
        self._root = root
        self._expansions = 0

    def flatten(self, schema: object, within: tuple[str, ...], *, optional: bool = False) -> Json:
        if not isinstance(schema, dict):
            return {}
        own = _as_2020({key: value for key, value in schema.items() if key not in _DROPPED})
        base: Json = {}
        if reference := own.pop("$ref", None):
            base = self._expand(reference, within)
        for part in own.pop("allOf", ()):
            base = _both(base, self.flatten(part, within))
        if options := [*own.pop("anyOf", ()), *own.pop("oneOf", ())]:
            base = _both(base, _either([self.flatten(option, within) for option in options], optional))
        if "const" in own:
            own["enum"] = [own.pop("const")]
        if own.get("default", ...) is None:
            del own["default"]
        self._flatten_children(own, within)
        whole = _both(base, own)
        if whole.get("type") == "array":
            whole.setdefault("items", {})  # OpenAI refuses an array without it
        return whole

    def _flatten_children(self, own: Json, within: tuple[str, ...]) -> None:
        for key in _HOLD_A_SCHEMA:
            if isinstance(own.get(key), dict):
                own[key] = self.flatten(own[key], within)
        for key in _HOLD_SCHEMAS:
            if key in own:
                own[key] = {
                    name: self.flatten(field, within, optional=name not in own.get("required", ()))
                    for name, field in own[key].items()
                }
        if positions := own.pop("prefixItems", None):
            rest = [own["items"]] if isinstance(own.get("items"), dict) else []
            own["items"] = _either([*(self.flatten(position, within) for position in positions), *rest], False)

    def _expand(self, reference: str, within: tuple[str, ...]) -> Json:
        target: Any = self._root if reference.startswith("#") else {}
        for step in reference.split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            target = target.get(key, {}) if isinstance(target, dict) else {}
        self._expansions += 1
        if reference in within or self._expansions > _MOST_EXPANSIONS:
            kind = {"type": target["type"]} if isinstance(target, dict) and "type" in target else {}
            return kind | {"description": f"Another {reference.rpartition('/')[2].strip('#') or 'of the same'}."}
        return self.flatten(target, (*within, reference))


def _as_2020(own: Json) -> Json:
    """One level of a schema of any draft, or of OpenAPI 3.0, in JSON Schema 2020-12, the only one all providers take.

    A keyword whose value is of the wrong kind is left out.
    """
    rest = own.pop("additionalItems", True)
    if isinstance(own.get("items"), list):
        own["prefixItems"], own["items"] = own["items"], rest
    if isinstance(own.get("items"), bool) and not own.pop("items"):
        own.setdefault("maxItems", len(own.get("prefixItems") or ()))
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(own.get(exclusive), bool) and own.pop(exclusive) and bound in own:
            own[exclusive] = own.pop(bound)
    if isinstance(dependencies := own.pop("dependencies", None), dict):
        for name, needed in dependencies.items():
            key = "dependentRequired" if isinstance(needed, list) else "dependentSchemas"
            own[key] = {**own.get(key, {}), name: needed}
    types = own.pop("type", [])
    types = _distinct([kind for kind in (types if isinstance(types, list) else [types]) if kind in _TYPES])
    if own.pop("nullable", None) is True and types and "null" not in types:
        types.append("null")
    if types:
        own["type"] = types if len(types) > 1 else types[0]
    own = {
        key: value
        for key, value in own.items()
        if isinstance(value, _KINDS.get(key, object)) and (value is not None or key in ("const", "default"))
    }
    fields = own.get("properties", {}).items()
    marked = [name for name, field in fields if isinstance(field, dict) and field.get("required") is True]
    if marked or "required" in own:
        own["required"] = _distinct([name for name in own.get("required", ()) if isinstance(name, str)] + marked)
    return own


def _both(one: Json, other: Json) -> Json:
    whole = one | other
    if "properties" in one and "properties" in other:
        whole["properties"] = one["properties"] | other["properties"]
    if "required" in one and "required" in other:
        whole["required"] = _distinct(one["required"] + other["required"])
    return whole


def _either(options: list[Json], optional: bool) -> Json:
    options = _distinct([inner for option in options for inner in option.get("anyOf", [option])])
    if optional:  # leaving the field out is the plainer way to say None
        options = [option for option in options if option.get("type") != "null"] or options
    objects = [option for option in options if option.get("type") == "object" and "properties" in option]
    if len(objects) > 1:
        options = [_merged(objects), *(option for option in options if option not in objects)]
    if len(options) == 1:
        return options[0]
    if all("enum" in option and option.get("type") == options[0].get("type") for option in options):
        return options[0] | {"enum": _distinct([value for option in options for value in option["enum"]])}
    return {"anyOf": options}


def _merged(objects: list[Json]) -> Json:
    names = _distinct([name for option in objects for name in option["properties"]])
    properties = {}
    for name in names:
        forms = [option["properties"][name] for option in objects if name in option["properties"]]
        properties[name] = _either([_without_default(form) for form in forms], False)
    # A tag often has a default, and so is not listed as required. But only it tells the forms apart.
    tags = [name for name in names if all(len(o["properties"].get(name, {}).get("enum", ())) == 1 for o in objects)]
    required = [name for name in names if name in tags or all(name in o.get("required", ()) for o in objects)]
    forms_in_words = "; or ".join(_in_words(option, tags) for option in objects)
    return {
        "type": "object",
        "description": f"Give {forms_in_words}.",
        "properties": properties,
        "required": required,
    }


def _without_default(schema: Json) -> Json:
    return {key: value for key, value in schema.items() if key != "default"}


def _in_words(option: Json, tags: list[str]) -> str:
    fields = option["properties"]
    return ", ".join(f"{name}={fields[name]['enum'][0]}" if name in tags else name for name in fields) or "nothing"


def _distinct(values: list[Any]) -> list[Any]:
    return [value for index, value in enumerate(values) if value not in values[:index]]
