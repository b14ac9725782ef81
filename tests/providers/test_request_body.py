import pytest

from tests.support.histories import accepted, user

HI = [user("hi")]
STRING, NUMBER = {"type": "string"}, {"type": "number"}


@pytest.mark.parametrize(
    ("schema", "sent"),
    [
        ({}, {"properties": {}}),
        (
            {
                "oneOf": [
                    {"properties": {"a": STRING, "b": STRING}, "required": ["a", "b"]},
                    {"properties": {"a": NUMBER}, "required": ["a"]},
                ]
            },
            {"properties": {"a": {"anyOf": [STRING, NUMBER]}, "b": STRING}, "required": ["a"]},
        ),
        (
            {"properties": {"a": STRING}, "anyOf": [{"required": ["a"]}, True]},
            {"properties": {"a": STRING}},
        ),
        (
            {"allOf": [{"$ref": "#/d"}, {"required": ["a"]}], "d": {"properties": {"a": STRING}}},
            {"properties": {"a": STRING}, "required": ["a"], "d": {"properties": {"a": STRING}}},
        ),
        (
            {"$ref": "#/a~1b%20c", "a/b c": {"properties": {"a": STRING}}},
            {"properties": {"a": STRING}, "a/b c": {"properties": {"a": STRING}}},
        ),
        ({"anyOf": [{"$ref": "#"}] * 9}, {"properties": {}}),
    ],
)
def test_a_tool_schema_is_sent_as_one_object(schema, sent):
    tool = {"name": "t", "description": "", "parameters": schema}
    (spec,) = accepted(HI, tools=[tool, tool])["tools"]
    assert spec["input_schema"] == {**sent, "type": "object"}
