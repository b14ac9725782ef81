from dataclasses import replace

import pytest

from pi_rpc.providers.request import ModelRequest
from pi_rpc.types.usage import no_usage
from tests.support.histories import CLAUDE, PLAIN
from tests.support.models import guess_model


@pytest.mark.parametrize(
    ("id", "levels"),
    [
        ("claude-haiku-4-5", "off minimal low medium high"),
        ("claude-opus-4-6", "off minimal low medium high max"),
        ("claude-opus-5", "off minimal low medium high xhigh max"),
        ("claude-fable-5-2", "minimal low medium high xhigh max"),
        ("claude-haiku-5-5", "off low medium high xhigh max"),
        ("claude-opus-5-5", "low medium high xhigh max"),
        ("claude-next", "low medium high xhigh max"),
        ("claude-sonnet-4-20250514", "off minimal low medium high"),
        ("claude-3-5-haiku-latest", "off"),
        ("qwen3-coder", "off"),
    ],
)
def test_each_model_offers_its_own_thinking_levels(id, levels):
    assert (CLAUDE.get(id) or guess_model(id)).thinking_levels == levels.split()


@pytest.mark.parametrize(
    ("model", "asked", "given"),
    [
        (CLAUDE["claude-opus-5-5"], "off", "low"),
        (CLAUDE["claude-opus-4-6"], "xhigh", "max"),
        (CLAUDE["claude-haiku-4-5"], "max", "high"),
        (CLAUDE["claude-haiku-4-5"], "low", "low"),
        (PLAIN, "high", "off"),
    ],
)
def test_a_level_is_clamped_up_if_it_can_be_and_else_down(model, asked, given):
    assert model.clamp(asked) == given


@pytest.mark.parametrize(
    ("id", "counts", "dollars"),
    [
        ("claude-opus-5-5", {"input": 1000, "output": 1000}, 0.024),
        ("claude-opus-5-5", {"cacheRead": 1_000_000, "cacheWrite": 1000}, 0.205),
        ("claude-opus-5-5", {"cacheWrite": 2000, "cacheWrite1h": 1000}, 0.013),
        ("claude-haiku-5-5", {"input": 100_000}, 0.01),
        ("claude-haiku-5-5", {"input": 100_000, "cacheRead": 20_000}, 0.051),
        ("claude-mythos-5", {"input": 1000}, 0),
    ],
)
def test_cost_follows_the_prices_and_their_tiers(id, counts, dollars):
    assert CLAUDE[id].price(no_usage() | counts)["total"] == pytest.approx(dollars)


def test_a_model_without_known_prices_states_none():
    assert CLAUDE["claude-mythos-5-2"].info.to_json() == {
        "provider": "anthropic",
        "id": "claude-mythos-5-2",
        "name": "Claude Mythos 5.2",
        "api": "anthropic-messages",
        "reasoning": True,
        "input": ["text", "image"],
        "contextWindow": 1_000_000,
        "maxTokens": 128_000,
    }


def test_address_and_headers_are_never_shown():
    model = replace(PLAIN, base_url="https://private.invalid", headers={"x-team": "private"})
    assert "private" not in repr(model) + repr(model.info)


@pytest.mark.parametrize(
    ("window", "used", "room"),
    [
        (200_000, 0, 64_000),
        (200_000, 130_000, 50_500),
        (200_000, 160_000, 32_768),
        (200_000, 190_000, 5904),
        (200_000, 250_000, 1),
        (4096, 2000, 1584),
    ],
)
def test_output_is_limited_to_the_room_in_the_window(window, used, room):
    model = replace(CLAUDE["claude-haiku-4-5"], context_window=window)
    request = ModelRequest(model=model, system_prompt="", messages=[], context_tokens=used)
    assert request.max_tokens == room
