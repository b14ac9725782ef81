import copy
import urllib.request

import pytest

from pi_rpc.tools.arguments import check_arguments
from pi_rpc.tools.tool import Tool, ToolError

SCHEMA = {
    "type": "object",
    "properties": {
        "count": {"type": "integer", "minimum": 1},
        "ratio": {"type": ["number", "null"]},
        "flag": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        "either": {"type": ["string", "integer"]},
        "mode": {"enum": ["a", 2]},
        "points": {"type": "array", "items": {"$ref": "#/$defs/point"}},
        "anything": True,
    },
    "additionalProperties": False,
    "$defs": {
        "point": {"type": "object", "properties": {"x": {"type": "number"}}, "required": ["x"]}
    },
}


def tool_with(schema, **options):
    return Tool(name="t", description="", parameters=schema, execute=None, **options)


@pytest.mark.parametrize(
    ("given", "checked"),
    [
        (
            {"count": "5", "ratio": "0.5", "flag": "false"},
            {"count": 5, "ratio": 0.5, "flag": False},
        ),
        ({"count": None, "mode": None, "ratio": None}, {"ratio": None}),
        (
            {"either": "5", "anything": "5", "mode": "2"},
            {"either": "5", "anything": "5", "mode": 2},
        ),
        ({"points": [{"x": "1"}]}, {"points": [{"x": 1}]}),
        ({"points": '[{"x": "1"}]'}, {"points": [{"x": 1}]}),
    ],
)
def test_obvious_slips_are_mended_in_a_copy(given, checked):
    original = copy.deepcopy(given)
    assert check_arguments(tool_with(SCHEMA), given) == checked
    assert given == original


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"count": "five"}, "count: 'five' is not of type 'integer'"),
        ({"count": "1.5"}, "count: '1.5' is not of type 'integer'"),
        ({"count": "0"}, "count: 0 is less than the minimum of 1"),
        ({"ratio": "NaN"}, "ratio: 'NaN' is not of type"),
        ({"points": [{"x": 1}, {"x": None}]}, "points[1].x: None is not of type 'number'"),
        ({"points": [{}]}, "points[0]: 'x' is a required property"),
        ({"other": 1}, "'other' was unexpected"),
        ({"count": "x" * 100_000}, "x' is not of type 'integer'"),
    ],
)
def test_a_refusal_is_short_and_names_the_field(given, problem):
    with pytest.raises(ToolError) as raised:
        check_arguments(tool_with(SCHEMA), given)
    assert problem in str(raised.value)
    assert len(str(raised.value)) < 400


@pytest.mark.parametrize(
    "field", [{"$ref": "http://127.0.0.1/schema"}, {"$ref": "#/properties/a"}, {"type": "str"}]
)
def test_a_faulty_schema_is_a_tool_error_and_nothing_is_fetched(field, monkeypatch):
    fetched = []
    monkeypatch.setattr(urllib.request, "urlopen", fetched.append)
    with pytest.raises(ToolError, match="its schema is faulty"):
        check_arguments(tool_with({"properties": {"a": field}}), {"a": 1})
    assert fetched == []


def test_a_tools_own_checker_cannot_change_the_stored_arguments():
    def check(arguments):
        arguments["list"].append(2)
        return arguments

    given = {"list": [1]}
    assert check_arguments(tool_with(SCHEMA, check_arguments=check), given) == {"list": [1, 2]}
    assert given == {"list": [1]}


@pytest.mark.parametrize("pointer", ["#/properties/a~1b/anyOf/0", "#/properties/a~1b"])
def test_a_value_is_corrected_through_any_pointer(pointer):
    properties = {"a/b": {"anyOf": [{"type": "integer"}]}, "c": {"$ref": pointer}}
    assert check_arguments(tool_with({"properties": properties}), {"c": "5"}) == {"c": 5}
