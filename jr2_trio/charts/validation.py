"""Checking a value against a JSON Schema, with faults in plain words.

jsonschema is imported on first use: it is slow to import, and most Instances have no Chart.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .text import ReportLine, Where, choices, shown

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

Schema = dict[str, Any]

_TYPES = {
    "object": "an object",
    "array": "a list",
    "string": "a string",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
}


def plain_validator(schema: Schema) -> Validator:
    from jsonschema import Draft202012Validator

    return Draft202012Validator(schema)


def validator_of(schema: Schema, patterns: Mapping[str, str]) -> Validator:
    """A validator that, among several forms, checks only the one that was meant.

    That keeps the cost linear in the text, and each fault about the one key that is wrong. `patterns` says in words
    what each of the schema's patterns means.
    """
    from jsonschema import Draft202012Validator, ValidationError
    from jsonschema.validators import extend

    def any_of(validator: Any, forms: list[Schema], value: object, holder: Schema) -> Iterator[ValidationError]:
        if typed := [form for form in forms if validator.is_type(value, form["type"])]:
            meant = next((form for form in typed if _is_meant(form, value)), typed[0])
            if len(meant) > 1:  # it says more than its type
                yield from validator.descend(value, meant)
        else:
            types = dict.fromkeys(_TYPES[form["type"]] for form in forms)
            yield ValidationError(f"must be {' or '.join(types)}; got {shown(value)}")

    def pattern(validator: Any, pattern: str, value: object, holder: Schema) -> Iterator[ValidationError]:
        if isinstance(value, str) and not re.fullmatch(pattern, value):  # `$` alone would let a newline by
            yield ValidationError(f"{shown(value)} is not {patterns[pattern]}")

    keywords = {"anyOf": any_of, "pattern": pattern}
    validator: Validator = extend(Draft202012Validator, keywords)(_linked(schema))  # type: ignore[no-untyped-call]
    return validator


def _linked(schema: Schema) -> Schema:
    """With each `$ref` replaced by its definition, and nested forms flattened: each hop would cost a validator."""
    definitions: dict[str, Schema] = {name: {} for name in schema["$defs"]}
    unions: list[list[Schema]] = []

    def link(value: Any) -> Any:
        if isinstance(value, list):
            return [link(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "$ref" in value:
            return definitions[value["$ref"].rpartition("/")[2]]
        linked = {key: link(item) for key, item in value.items() if key != "$defs"}
        if "anyOf" in linked:
            unions.append(linked["anyOf"])
        return linked

    def flattened(forms: Sequence[Schema]) -> Iterator[Schema]:
        for form in forms:
            yield from flattened(form["anyOf"]) if "anyOf" in form else [form]

    for name, definition in schema["$defs"].items():
        definitions[name].update(link(definition))
    root: Schema = link(schema)
    for forms in unions:
        forms[:] = list(flattened(forms))
    return root


def _is_meant(form: Schema, value: object) -> bool:
    """An object's form is told by its first required key, and by that key's value where the form fixes it."""
    if not isinstance(value, dict) or not form.get("required"):
        return True
    key = form["required"][0]
    return key in value and form["properties"][key].get("const", value[key]) == value[key]


def schema_faults(validator: Validator, value: Any, at: Where) -> Iterator[ReportLine]:
    """In plain words, which never repeat more of the value than `shown` does."""
    for error in validator.iter_errors(value):
        where = (*at, *error.absolute_path)
        found: Any = error.instance
        rule: Any = error.validator_value
        schema: Any = error.schema
        match str(error.validator):
            case "additionalProperties":
                known = schema.get("properties", {})
                for key in (key for key in found if key not in known):
                    yield ReportLine((*where, key), f"is not a key here. The keys are: {choices(known)}")
            case "required":
                yield ReportLine(where, f"needs {choices(key for key in rule if key not in found)}")
            case "type":
                types = [rule] if isinstance(rule, str) else rule
                yield ReportLine(where, f"must be {' or '.join(_TYPES.get(t, t) for t in types)}; got {shown(found)}")
            case "enum" | "const":
                allowed = rule if error.validator == "enum" else [rule]
                yield ReportLine(where, f"must be one of {', '.join(map(shown, allowed[:40]))}; got {shown(found)}")
            case "anyOf" | "pattern":
                yield ReportLine(where, error.message)
            case keyword:
                yield ReportLine(where, f"{shown(found)} breaks the rule {keyword}: {shown(rule)}")
