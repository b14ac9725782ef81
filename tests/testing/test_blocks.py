"""What a recorded reply needs of a script: blocks in any order, and gates at any point."""

import anthropic
import pytest

from pi_rpc.testing import ScriptedModel, ScriptError

ASKED = {"model": "scripted-model", "max_tokens": 100}
HI = {"role": "user", "content": "Hi"}


def client(model):
    return anthropic.AsyncAnthropic(base_url=model.base_url, api_key="any", max_retries=0)


async def test_blocks_come_in_their_order_and_wait_at_each_gate():
    blocks = [
        {"type": "text", "deltas": ["One", {"gate": "inside"}, " two"]},
        {"gate": "between"},
        {"type": "toolCall", "id": "call_1", "name": "read", "deltas": ['{"a"', ":1}"]},
        {"type": "text", "deltas": ["Three"]},
    ]
    with ScriptedModel([{"blocks": blocks}]) as model:
        async with client(model) as sdk, sdk.messages.stream(**ASKED, messages=[HI]) as stream:
            texts = aiter(stream.text_stream)
            for gate, text in (("inside", "One"), ("between", " two")):
                assert await anext(texts) == text
                await model.reached(gate)
                model.open(gate)
            message = await stream.get_final_message()
    first, call, last = message.content
    assert (first.text, call.input, last.text) == ("One two", {"a": 1}, "Three")
    assert message.stop_reason == "tool_use"


def test_blocks_do_not_mix_with_the_short_form():
    with pytest.raises(ScriptError, match="`blocks` takes the place of"):
        ScriptedModel([{"text": "Hi", "blocks": [{"type": "text"}]}])


async def test_any_signature_takes_another_models_thinking():
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "EqQBCgIYAhIM"}
    reply = {"role": "assistant", "content": [thinking, {"type": "text", "text": "Hello"}]}
    with ScriptedModel(["Fine."], any_signature=True) as model:
        async with client(model) as sdk:
            message = await sdk.messages.create(**ASKED, messages=[HI, reply, HI])
    assert message.content[0].text == "Fine."
