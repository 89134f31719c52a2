"""Users' models, as the tool schemas that providers are sent."""

import json
from enum import Enum
from typing import Annotated, Literal

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field, RootModel

from jr2_harness.protocol.schemas import flat, tool_name


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    name: str
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    name: str
    colour: Colour


class Tree(BaseModel):
    title: str
    children: list["Tree"] = []


class Order(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    either: list[Cat | Dog | int]
    tree: Tree
    pair: tuple[int, str]
    by_name: dict[str, Dog]
    needed: str | None
    note: str | None = Field(None, description="Anything else.")


SCHEMA = flat(Order.model_json_schema())


def test_a_union_of_models_becomes_one_object_with_an_enum_for_its_tag():
    pet = SCHEMA["properties"]["pet"]
    assert pet["properties"]["kind"] == {"enum": ["cat", "dog"], "type": "string"}
    assert pet["required"] == ["kind", "name"]
    assert pet["description"] == "Give kind=cat, name, lives; or kind=dog, name, colour."
    assert flat(RootModel[Cat | Dog].model_json_schema())["properties"] == pet["properties"]


@pytest.mark.parametrize("word", ["$ref", "$defs", "oneOf", "allOf", "const", "prefixItems", "discriminator"])
def test_what_some_providers_refuse_is_gone(word):
    assert word not in json.dumps(SCHEMA)


def test_an_optional_field_has_one_type_and_a_field_named_title_stays():
    assert SCHEMA["properties"]["note"] == {"type": "string", "description": "Anything else."}
    assert list(SCHEMA["properties"]["tree"]["properties"]) == ["title", "children"]


pets = st.builds(Cat) | st.builds(Dog)
trees = st.recursive(st.builds(Tree), lambda inner: st.builds(Tree, children=st.lists(inner)), max_leaves=4)


@settings(max_examples=25)
@given(st.builds(Order, pet=pets, tree=trees))
def test_every_valid_value_still_fits(order):
    jsonschema.Draft202012Validator(SCHEMA).validate(
        order.model_dump(mode="json", exclude={"note"} if order.note is None else None)
    )


def test_definitions_that_share_much_do_not_blow_up():
    def pair(n):
        return {"type": "object", "properties": {name: {"$ref": f"#/$defs/d{n + 1}"} for name in "ab"}}

    assert len(json.dumps(flat(pair(0) | {"$defs": {f"d{n}": pair(n) for n in range(1, 60)}}))) < 50_000


def test_a_name_that_providers_refuse_gets_one_of_its_own():
    names = [tool_name(name) for name in ("a_b", "a.b", "a/b", "x" * 70, "x" * 71)]
    assert names[0] == "a_b"
    assert len(set(names)) == 5
    assert all(len(name) <= 64 and name.isidentifier() for name in names)


@pytest.mark.parametrize(
    ("field", "sent"),
    [
        (
            {"type": "array", "items": [{"type": "number"}, {"type": "string"}], "additionalItems": False},
            {"type": "array", "items": {"anyOf": [{"type": "number"}, {"type": "string"}]}, "maxItems": 2},
        ),
        ({"minimum": 1, "exclusiveMinimum": True, "exclusiveMaximum": False}, {"exclusiveMinimum": 1}),
        ({"type": "string", "nullable": True, "required": True}, {"type": ["string", "null"]}),
        (
            {"dependencies": {"a": ["b"], "c": {"items": [{}]}}},
            {"dependentRequired": {"a": ["b"]}, "dependentSchemas": {"c": {"items": {}}}},
        ),
        ({"type": "any", "description": None, "properties": [], "enum": "a", "anyOf": None}, {}),
    ],
)
def test_a_schema_of_an_older_draft_is_sent_as_2020_12(field, sent):
    schema = flat({"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"field": field}})
    Draft202012Validator.check_schema(schema)
    assert schema["properties"]["field"] == sent
    assert schema.get("required") == (["field"] if field.get("required") else None)
