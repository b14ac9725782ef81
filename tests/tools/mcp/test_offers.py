from functools import reduce

import pytest

from pi_rpc.tools.mcp.names import tool_names
from pi_rpc.tools.mcp.schemas import read_offers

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
            {"properties": {"a": {"items": [{}]}}},
            "its schema is not valid JSON Schema 2020-12 at '$.properties.a.items'",
        ),
        ({"properties": {"$top": {}}}, "providers refuse the parameter name '$top'"),
        ({"oneOf": [{"properties": {"a b": {}}}]}, "providers refuse the parameter name 'a b'"),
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
    (offer,) = read_offers([{"name": "t", "inputSchema": schema}])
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
    assert read_offers([tool])[0].description == description
