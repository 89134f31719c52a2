"""GitHub's own OpenAPI description, as the judge of each request and answer."""

import json
import re
from dataclasses import dataclass

from jsonschema import Draft4Validator, validators

from tests.needs import ROOT, missing

FILE = ROOT / ".cache/forge/github/node_modules/@octokit/openapi/generated/api.github.com.json"

# GitHub documents these for its whole API, and lists them under only some operations.
_EVERYWHERE = {
    301: "moved_permanently",
    304: "not_modified",
    307: "moved_permanently",
    401: "requires_authentication",
    403: "forbidden",
    404: "not_found",
}
_EMPTY = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": []}


def _nullable_type(validator, types, instance, schema):
    if not (instance is None and schema.get("nullable")):
        yield from Draft4Validator.VALIDATORS["type"](validator, types, instance, schema)


def _nullable_enum(validator, values, instance, schema):
    if not (instance is None and schema.get("nullable")):
        yield from Draft4Validator.VALIDATORS["enum"](validator, values, instance, schema)


_Validator = validators.extend(Draft4Validator, {"type": _nullable_type, "enum": _nullable_enum})


@dataclass
class Call:
    operation: dict
    arguments: dict
    """Those of the path, the query and the body."""


class Description:
    def __init__(self):
        if not FILE.exists():
            missing("needs GitHub's OpenAPI description, which `make test-forge` installs")
        self.whole = json.loads(FILE.read_text("utf-8"))
        self.validator = _Validator({"components": self.whole["components"]})
        paths = [path for path in self.whole["paths"] if path.startswith("/repos/")]
        self.patterns = {
            path: re.compile(re.sub(r"\{(\w+)[^}]*\}", r"(?P<\1>[^/]+)", path))
            for path in sorted(paths, key=lambda path: path.count("{"))
        }

    def resolved(self, part):
        while "$ref" in part:
            _, *keys = part["$ref"].split("/")
            part = self.whole
            for key in keys:
                part = part[key]
        return part

    def validate(self, schema, value):
        self.validator.evolve(schema=schema).validate(value)

    def read(self, method, path, query, body):
        """Raises unless the description has this operation, with these parameters and this body."""
        template, match = next((name, m) for name, each in self.patterns.items() if (m := each.fullmatch(path)))
        operation = self.whole["paths"][template][method.lower()]
        assert not operation.get("deprecated")
        declared = {each["name"]: each for each in map(self.resolved, operation.get("parameters", ()))}
        arguments = {}
        for place, given in (("path", match.groupdict()), ("query", query)):
            for name, text in given.items():
                assert declared[name]["in"] == place
                schema = self.resolved(declared[name]["schema"])
                arguments[name] = int(text) if schema.get("type") == "integer" else text
                self.validate(schema, arguments[name])
        assert all(name in arguments for name, each in declared.items() if each.get("required"))
        if body:
            schema, fields = operation["requestBody"]["content"]["application/json"]["schema"], json.loads(body)
            self.validate(schema, fields)
            assert fields.keys() <= schema["properties"].keys()
            arguments |= fields
        return Call(operation, arguments)

    def answer(self, operation, status, given):
        """The body, with blanks for what is required and was not given. Raises if the description rules it out."""
        declared = operation["responses"].get(str(status)) or self.whole["components"]["responses"][_EVERYWHERE[status]]
        if given is None:
            assert "content" not in self.resolved(declared)
            return b""
        schema = self.resolved(declared)["content"]["application/json"]["schema"]
        self.validate(schema, value := self._filled(schema, given))
        return json.dumps(value).encode()

    def _filled(self, schema, given):
        schema = self.resolved(schema)
        if choices := schema.get("oneOf") or schema.get("anyOf"):
            objects = [each for each in choices if "properties" in self.resolved(each)]
            return self._filled((objects or choices)[0], given)
        if isinstance(given, list):
            return [self._filled(schema["items"], each) for each in given]
        if given is ... and schema.get("nullable"):
            return None
        if isinstance(given, dict) or (given is ... and schema.get("type") == "object"):
            fields = dict.fromkeys(schema.get("required", ()), ...) | ({} if given is ... else given)
            return {name: self._filled(schema["properties"][name], value) for name, value in fields.items()}
        return given if given is not ... else schema["enum"][0] if "enum" in schema else _EMPTY[schema["type"]]
