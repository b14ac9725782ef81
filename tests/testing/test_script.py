import json

import pytest

from pi_rpc.testing import ScriptedModel, ScriptError
from pi_rpc.testing.script import Checks, RequestText, Script

PROMPT = RequestText(
    model="m", system="Be brief.", messages=["first", "last"], tools=["read", "bash"]
)


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        path = tmp_path / "script.json"
        path.write_text(text, encoding)
        return ScriptedModel.from_file(path)

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_editors_save_it(load, encoding):
    replies = ["a", {"text": ["\ud83d", "\ude00"]}, {"text": "c", "repeat": True}]
    script = {"version": 1, "model": "m", "contextWindow": 9, "replies": replies}
    model = load(json.dumps(script, indent=1).replace("\n", "\r\n"), encoding)
    assert (model.model, model.context_window, model.unused) == ("m", 9, 2)


def test_a_bare_list_is_a_script(load):
    model = load('["a"]')
    assert (model.model, model.context_window, model.unused) == ("scripted-model", None, 1)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('["a",\n ]', ", line 2, column 2: Expecting value."),
        ("", ", line 1, column 1: Expecting value."),
        pytest.param("[" * 100_000, ": maximum recursion depth", id="deep"),
        ("7", ": top level: Input should be an object."),
        ("{}", ": replies: Field required."),
        ('{"version": 2, "replies": []}', ": version: Input should be 1."),
        ('["a", {"txt": "b"}]', ": replies[1].txt: Unknown key."),
        ('[{"tool_calls": []}]', ": replies[0].tool_calls: Unknown key."),
        ('[{"text": 7}]', ": replies[0].text: Input should be a valid string."),
        ('[{"toolCalls": [{}]}]', ": replies[0].toolCalls[0].name: Field required."),
        ('[{"usage": {"inputTokens": 1}}]', ": replies[0].usage.inputTokens: Unknown key."),
        ('[{"chunkSize": 0}]', ": replies[0].chunkSize: Input should be greater than 0."),
        ('[{"repeat": "yes"}]', ": replies[0].repeat: Input should be a valid boolean."),
        ('[{"fault": "boom"}]', ": replies[0].fault: Input should be 'cut', "),
        ('[{"error": {"status": 200}}]', ": replies[0].error.status: Input should be greater"),
        ('[{"error": {"status": 500}, "text": "a"}]', ": replies[0]: `error` takes the place"),
        (
            '[{"error": {"status": 500, "headers": {"a": "b\\nc"}}}]',
            ": replies[0].error.headers.a: String should match",
        ),
    ],
)
def test_a_mistake_is_named_by_file_and_place(load, tmp_path, text, complaint):
    with pytest.raises(ScriptError) as error:
        load(text)
    assert str(error.value).startswith(f"{tmp_path / 'script.json'}{complaint}")


@pytest.mark.parametrize(
    ("name", "complaint"), [("gone", "no such file"), (".", "not an ordinary")]
)
def test_what_is_no_file_is_refused(tmp_path, name, complaint):
    with pytest.raises(ScriptError, match=complaint):
        ScriptedModel.from_file(tmp_path / name)


@pytest.mark.parametrize("reply", ["hello", {"text": "hello"}])
def test_a_lone_reply_is_not_taken_for_a_list(reply):
    with pytest.raises(ScriptError, match="takes a list"):
        ScriptedModel(reply)


@pytest.mark.parametrize(
    ("checks", "failures"),
    [
        ({}, []),
        ({"lastMessageContains": "last", "contains": ["first", "brief"], "lacks": "read"}, []),
        ({"systemContains": "brief", "tools": ["bash", "read"], "model": "m"}, []),
        ({"lastMessageContains": "first"}, ["the last message lacks 'first': it is 'last'"]),
        ({"contains": ["first", "x"]}, ["the request lacks 'x'"]),
        ({"lacks": "brief"}, ["the request contains 'brief'"]),
        ({"systemContains": "last"}, ["the system prompt lacks 'last'"]),
        ({"tools": []}, ["the tools are ['read', 'bash'], not []"]),
        ({"model": "n"}, ["the model is 'm', not 'n'"]),
    ],
)
def test_checks_say_what_failed(checks, failures):
    assert list(Checks.model_validate(checks).failures(PROMPT)) == failures


def test_the_schema_describes_every_field():
    schema = Script.model_json_schema()
    parts = [schema, *schema["$defs"].values()]
    fields = [field for part in parts for field in part["properties"].items()]
    assert {"replies", "gateAfterText", "input_tokens"} <= {name for name, _ in fields}
    assert [name for name, field in fields if "description" not in field] == []
