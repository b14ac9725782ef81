from functools import reduce

import pytest
from jsonschema import Draft3Validator, Draft4Validator, Draft7Validator, Draft202012Validator

from pi_rpc.tools.arguments import coerce
from pi_rpc.tools.mcp.names import tool_names
from pi_rpc.tools.mcp.schemas import read_tools

DEEP = reduce(lambda inner, _: {"not": inner}, range(400), {})


@pytest.mark.parametrize(
    ("tools", "names"),
    [
        (["a.b", "é"], ["mcp__my_srv__a_b", "mcp__my_srv___"]),
        (["a.b", "a-b"], ["mcp__my_srv__a_b_8a08da04", "mcp__my_srv__a_b_8ac80e4f"]),
        (["x" * 80], [f"mcp__my_srv__{'x' * 42}_abc52fe7"]),
    ],
)
def test_tools_have_the_names_that_pi_gives_them(tools, names):
    assert list(tool_names("my-srv", tools).values()) == names


@pytest.mark.parametrize(
    ("schema", "defect"),
    [
        (None, None),
        ({"properties": {"a": {"type": "string", "pattern": r"^\p{L}+$"}}}, None),
        ({"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}, None),
        (
            {"properties": {"a": {"$ref": "#/definitions/a"}}, "definitions": {"a": {"$ref": "#"}}},
            None,
        ),
        ({"anyOf": [{"required": ["a"]}, True], "properties": {"a": {"const": {"$ref": 1}}}}, None),
        ("text", "its schema is not an object"),
        ({"type": "array"}, "its schema does not describe an object"),
        (
            {"properties": {"a": {"type": "int"}}},
            "its schema is not valid JSON Schema 2020-12 at '$.properties.a.type'",
        ),
        (
            {"$ref": "#/$defs/gone"},
            "its schema refers to '#/$defs/gone', which is no schema inside it",
        ),
        ({"$ref": "#/type"}, "its schema refers to '#/type', which is no schema inside it"),
        (
            {"not": {"$ref": "other.json"}},
            "its schema refers to 'other.json', which is no schema inside it",
        ),
        ({"description": "x" * 70_000}, "its schema is larger than 64 KB"),
        (DEEP, "its schema is nested too deeply, or has a malformed reference"),
    ],
)
def test_a_schema_that_a_provider_would_refuse_is_found(schema, defect):
    (offer,) = read_tools([{"name": "t", "inputSchema": schema}])
    assert offer.defect == defect


@pytest.mark.parametrize(
    ("tool", "description"),
    [
        ({"name": " "}, ""),
        ({"name": "t", "description": 5}, "t"),
        ({"name": "t", "description": " ", "title": "Title"}, "Title"),
        ({"name": "t", "description": "\ud83d" + "x" * 5000}, "\ufffd" + "x" * 4095),
    ],
    ids=range(4),
)
def test_a_description_is_text_of_bounded_size(tool, description):
    assert read_tools([tool])[0].description == description


@pytest.mark.parametrize(
    "schema", [{"properties": {"$top": {}}}, {"oneOf": [{"properties": {"a b": {}}}]}]
)
def test_a_parameter_name_that_providers_refuse_is_never_declared(schema):
    (offer,) = read_tools([{"name": "t", "inputSchema": schema}])
    assert (offer.defect, offer.is_declarable) == (None, False)


@pytest.mark.parametrize(("support", "is_offered"), [("required", False), ("optional", True)])
def test_a_tool_that_runs_only_as_a_task_is_not_offered(support, is_offered):
    (offer,) = read_tools([{"name": "t", "execution": {"taskSupport": support}}])
    assert (offer.defect is None) == is_offered


NUMBER, TEXT = {"type": "number"}, {"type": "string"}
SAMPLES = [0, 1, "a", [], [1], ["a"], [1, "a"], [1, 1], [1, "a", 2], [1, "a", "b"]]
SAMPLES += [{}, {"x": 1}, {"x": 1, "y": 2}, {"y": "a"}, {"items": [1]}, {"items": "a"}]


@pytest.mark.parametrize(
    ("draft", "old"),
    [
        (Draft7Validator, {"items": [NUMBER, TEXT]}),
        (Draft7Validator, {"items": [NUMBER, TEXT], "additionalItems": False}),
        (Draft7Validator, {"items": [NUMBER], "additionalItems": TEXT}),
        (Draft7Validator, {"items": [NUMBER, {"$ref": "#/properties/a/items/0"}]}),
        (Draft7Validator, {"anyOf": [{"type": "array", "items": [TEXT]}, NUMBER]}),
        (Draft7Validator, {"dependencies": {"x": ["y"], "y": {"properties": {"y": NUMBER}}}}),
        (Draft7Validator, {"properties": {"items": {"type": "array", "items": [TEXT]}}}),
        (Draft7Validator, {"items": [{"$id": "#n", **NUMBER}, {"$ref": "#n"}]}),
        (Draft4Validator, {"minimum": 0, "exclusiveMinimum": True}),
        (Draft4Validator, {"maximum": 0, "exclusiveMaximum": False}),
        (Draft3Validator, {"properties": {"x": {"required": True}, "y": {"required": False}}}),
    ],
)
def test_an_older_draft_is_converted_and_means_the_same(draft, old):
    schema = {"$schema": draft.META_SCHEMA["$schema"], "properties": {"a": old}}
    (offer,) = read_tools([{"name": "t", "inputSchema": schema}])
    assert offer.defect is None
    assert "$schema" not in offer.parameters
    verdicts = [draft(schema).is_valid({"a": each}) for each in SAMPLES]
    assert set(verdicts) == {True, False}
    assert [Draft202012Validator(offer.parameters).is_valid({"a": s}) for s in SAMPLES] == verdicts


def test_each_place_of_a_tuple_is_corrected_by_its_own_schema():
    pair = {"type": "array", "items": [NUMBER], "additionalItems": TEXT}
    (offer,) = read_tools([{"name": "t", "inputSchema": {"properties": {"a": pair}}}])
    assert coerce({"a": ["1", 2]}, offer.parameters) == {"a": [1, "2"]}
