import json
import re
import subprocess
import sys

import pytest

from pi_rpc.providers.catalogue import built_in_providers
from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.types.errors import InvalidParamsError, NotFoundError

KEY = {"ANTHROPIC_API_KEY": "k"}
REDIRECTED = {**KEY, "ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}


def provider(*models, **more):
    listed = [{"id": model} if isinstance(model, str) else model for model in models]
    address = {"baseUrl": "http://127.0.0.1:1", "api": "anthropic-messages"}
    return {**address, "apiKey": "k", "models": listed, **more}


GATEWAY = {"gate": provider("claude-opus-5", "meta/llama", "anthropic/claude-sonnet-5")}


def test_models_are_listed_without_a_key_and_usable_with_one(runtime):
    assert runtime().available() == []
    assert runtime(KEY).available() == runtime().models()
    assert runtime(KEY).available()[0].key == "anthropic/claude-opus-5-5"


def test_the_catalogue_needs_no_sdk_until_it_is_preloaded():
    code = (
        "import sys; from pi_rpc.providers.model_runtime import ModelRuntime;"
        "ModelRuntime().available();"
        "print({'anthropic', 'openai', 'httpx2', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("environ", "name", "options", "key"),
    [
        (KEY, "claude-opus-5", {}, "anthropic/claude-opus-5"),
        ({}, "claude-opus-5", {}, "gate/claude-opus-5"),
        ({}, "anthropic/claude-opus-5", {}, "anthropic/claude-opus-5"),
        (KEY, "claude-opus-5", {"provider": "gate"}, "gate/claude-opus-5"),
        (KEY, "meta/llama", {}, "gate/meta/llama"),
        (KEY, "llama", {}, "gate/meta/llama"),
        (KEY, "gate/meta/llama", {}, "gate/meta/llama"),
        (KEY, "anthropic/claude-sonnet-5", {}, "anthropic/claude-sonnet-5"),
        ({}, "anthropic/claude-sonnet-5", {}, "gate/anthropic/claude-sonnet-5"),
        (KEY, "gate/new/one", {}, "gate/new/one"),
        (KEY, "new", {"provider": "gate"}, "gate/new"),
        (KEY, "some/new", {"allow_unknown": True}, "anthropic/some/new"),
    ],
)
def test_a_name_resolves_to_the_model_that_is_meant(runtime, environ, name, options, key):
    assert runtime(environ, GATEWAY).resolve(name, **options).key == key


@pytest.mark.parametrize(
    ("name", "options", "advice"),
    [
        ("claude-opsu-5-5", {}, "Did you mean anthropic/claude-opus-5-5"),
        ("llama", {"exact": True}, "Did you mean gate/meta/llama"),
        ("x", {"provider": "nope"}, "The providers are: anthropic, gate"),
        (" ", {"allow_unknown": True}, "name it as provider/id"),
    ],
)
def test_an_unknown_name_gets_advice(runtime, name, options, advice):
    with pytest.raises(NotFoundError, match=advice):
        runtime(KEY, GATEWAY).resolve(name, **options)


def test_an_unlisted_model_of_a_provider_is_usable_but_not_known(runtime):
    models = runtime({}, GATEWAY)
    assert models.unavailable_reason(models.resolve("gate/new")) is None
    assert models.find("gate", "new") is None


def test_patterns_pick_models_once_each_in_their_order(runtime):
    picked = runtime(KEY, GATEWAY).match(["meta/llama", "*SONNET-5-?", "gate/m*", "nothing"])
    assert [model.id for model in picked] == [
        "meta/llama",
        "claude-sonnet-5-5",
        "claude-sonnet-5-6",
    ]


@pytest.mark.parametrize(
    ("environ", "model_id", "key"),
    [
        (KEY, "never-heard-of", "anthropic/never-heard-of"),
        (KEY, "anthropic/claude-opus-5", "anthropic/claude-opus-5"),
        (KEY, "meta/llama", "gate/meta/llama"),
        (REDIRECTED, "meta/llama", "anthropic/meta/llama"),
        (REDIRECTED, "anthropic/claude-opus-5", "anthropic/anthropic/claude-opus-5"),
        (REDIRECTED, "gate/meta/llama", "gate/meta/llama"),
    ],
)
def test_model_id_names_a_known_model(runtime, environ, model_id, key):
    models = runtime({**environ, "MODEL_ID": model_id}, GATEWAY)
    model = models.environment_model()
    assert model.key == key
    assert models.find(model.provider, model.id) == models.available()[0] == model


def test_a_model_of_another_api_is_listed_with_the_reason(runtime):
    models = runtime({}, {"g": provider("gemini", api="google-interactions")})
    assert models.available() == []
    assert "its api is google-interactions" in models.unavailable_reason(models.resolve("gemini"))


@pytest.mark.parametrize(
    ("name", "variable", "address"),
    [
        ("openai", "OPENAI_API_KEY", "https://api.openai.com/v1"),
        ("openrouter", "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1"),
        ("deepseek", "DEEPSEEK_API_KEY", "https://api.deepseek.com"),
    ],
)
def test_a_built_in_service_needs_only_a_key(runtime, name, variable, address):
    models = runtime({variable: "service-key-0001"})
    model = models.resolve(f"{name}/some/id")
    api = "openai-responses" if name == "openai" else "openai-completions"
    assert (model.api, models.address_of(model)) == (api, address)
    assert (model.cost, models.unavailable_reason(model)) == (None, None)
    assert model.sees_images is (name == "openai")
    assert (models.secrets, models.secret_variables) == ({"service-key-0001"}, {variable})
    assert models.recall(name, "some/id") == model
    assert f"Set {variable}" in runtime().unavailable_reason(model)
    assert runtime(auth={name: {"type": "api_key", "key": "k"}}).unavailable_reason(model) is None


def test_pis_keys_for_a_chat_model_load_as_they_are(runtime):
    own = {"id": "m", "compat": {"supportsStore": True}, "samplingParams": {"top_k": 5}}
    shared = {"supportsStore": False, "supportsDeveloperRole": False, "promptCacheKeyMode": "auto"}
    models = runtime({}, {"openrouter": {"apiKey": "k", "compat": shared, "models": [own]}})
    model = models.available()[0]
    built_in = built_in_providers()["openrouter"].compat[model.api]
    assert model.compat == built_in | shared | own["compat"]
    assert model.sampling_params == {"top_k": 5}
    assert models.diagnostics == []


def test_a_count_may_be_written_with_a_point(runtime):
    override = {"contextWindow": 5e4, "maxTokens": 2048.0}
    models = runtime(KEY, {"anthropic": {"modelOverrides": {"claude-opus-5-5": override}}})
    model = models.resolve("claude-opus-5-5")
    assert (model.context_window, model.max_tokens, models.diagnostics) == (50_000, 2048, [])


def test_overrides_change_only_what_they_name(runtime):
    override = {"contextWindow": 50_000, "cost": {"input": 1}, "thinkingLevelMap": {"low": None}}
    models = runtime(KEY, {"anthropic": {"modelOverrides": {"claude-opus-5-5": override}}})
    model = models.resolve("claude-opus-5-5")
    assert (model.context_window, model.max_tokens) == (50_000, 128_000)
    assert (model.cost.input, model.cost.output) == (1, 20)
    assert model.thinking_levels == ["medium", "high", "xhigh", "max"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_models_json_loads_as_people_save_it(agent_dir, encoding):
    text = f'// mine\r\n{{"providers": {{"p": {json.dumps(provider("é"))},}}}}\r\n'
    (agent_dir / "models.json").write_bytes(text.encode(encoding))
    models = ModelRuntime(environ={})
    assert ([model.key for model in models.available()], models.diagnostics) == (["p/é"], [])


@pytest.mark.parametrize(
    ("bad", "key", "loaded"),
    [
        ({"id": "bad", "contextWindow": "big"}, "models[0].contextWindow", ["bad", "good"]),
        ({"id": "bad", "maxTokens": 0}, "models[0].maxTokens", ["bad", "good"]),
        ({"id": "bad", "input": "text"}, "models[0].input", ["bad", "good"]),
        ({"id": "bad", "headers": {"id": 1}}, "models[0].headers.id", ["bad", "good"]),
        (
            {"id": "bad", "cost": {"tiers": [{}]}},
            "models[0].cost.tiers[0].inputTokensAbove",
            ["bad", "good"],
        ),
        (
            {"id": "bad", "compat": {"thinkingFormat": "odd", "unknown": 1}},
            "models[0].compat.thinkingFormat",
            ["bad", "good"],
        ),
        ({"name": "no id"}, "models[0].id", ["good"]),
        ({"id": 7}, "models[0].id", ["good"]),
        (7, "models[0]", ["good"]),
    ],
)
def test_one_bad_value_is_named_and_the_rest_loads(runtime, agent_dir, bad, key, loaded):
    models = runtime({}, {"p": provider(bad, "good")})
    (diagnostic,) = models.diagnostics
    assert diagnostic.message.startswith(f"providers.p.{key} in {agent_dir / 'models.json'} was")
    assert [model.id for model in models.available()] == loaded
    assert all(model.headers == {} for model in models.available())


@pytest.mark.parametrize("name", ["models.json", "auth.json"])
@pytest.mark.parametrize("content", ["{", "[]", '{"providers": 3}'])
def test_an_unusable_file_leaves_the_built_in_models(agent_dir, name, content):
    (agent_dir / name).write_text(content)
    models = ModelRuntime(environ=KEY)
    assert [diagnostic.path for diagnostic in models.diagnostics] == [str(agent_dir / name)]
    assert models.available()


def test_a_bad_value_under_a_key_that_is_not_unicode_is_reported(runtime):
    models = runtime(KEY, {"half an emoji \ud83d": {"baseUrl": 1}})
    assert re.match(r"providers.half an emoji .*baseUrl in", models.diagnostics[0].message)
    assert models.available()


def test_a_registered_provider_survives_a_reload_until_it_is_unregistered(runtime):
    models = runtime({}, {"p": provider("from-file")})
    models.register_provider("p", {"models": [{"id": "registered"}]})
    models.reload()
    assert [model.id for model in models.available()] == ["registered"]
    models.unregister_provider("p")
    assert [model.id for model in models.available()] == ["from-file"]


@pytest.mark.parametrize(
    ("name", "config", "field"),
    [
        ("a/b", provider("m"), "name"),
        ("p", "text", "p"),
        ("p", provider({"id": "m", "maxTokens": -1}), "p.models.0.maxTokens"),
        ("p", provider("m", baseUrl=None), "p.baseUrl"),
    ],
)
def test_a_bad_provider_is_refused_whole(runtime, name, config, field):
    models = runtime()
    with pytest.raises(InvalidParamsError) as refusal:
        models.register_provider(name, config)
    assert refusal.value.data == {"field": field}
    assert models.available() == []
