import pytest

from pi_rpc.testing import ScriptedModel
from tests.support.fresh_python import printed_by

pytestmark = pytest.mark.slow

LAZILY = "from pi_rpc.providers.lazy_sdks import import_sdks_lazily; import_sdks_lazily()"
EACH_SDK = pytest.mark.parametrize(
    ("sdk", "api"), [("anthropic", "anthropic_messages"), ("openai", "openai_completions")]
)


@EACH_SDK
def test_our_client_needs_few_of_an_sdks_modules(sdk, api):
    count = f"""
        import sys, httpx2
        from pi_rpc.providers.{api} import client
        ours = next(each for name, each in vars(client).items() if name.endswith("sClient"))
        ours().connect(httpx2.AsyncClient())
        print(sum(name.startswith("{sdk}.") for name in sys.modules))
        """
    assert 10 < int(printed_by(LAZILY, count)) < 200


@EACH_SDK
def test_every_name_of_an_sdk_is_what_a_plain_import_gives(sdk, api):
    listing = f"""
        import {sdk}, {sdk}.types, {sdk}.types.beta
        for package in ({sdk}.types.beta, {sdk}.types, {sdk}):
            for name in NAMES[package.__name__]:
                value = getattr(package, name)
                print(package.__name__, name, type(value), getattr(value, "__qualname__", ""))
        """
    packages = f"({sdk}, {sdk}.types, {sdk}.types.beta)"
    public = "[name for name in dir(p) if name[0].isupper()]"
    names = f"import {sdk}.types.beta; NAMES = {{p.__name__: {public} for p in {packages}}}"
    known, expected = printed_by(names, "print(NAMES)", listing).split("\n", 1)
    assert expected.count("\n") > 500
    assert printed_by(LAZILY, f"NAMES = {known}", listing) == expected


def test_an_extension_can_use_the_whole_sdk():
    using = """
        import anthropic
        from anthropic import *
        client = Anthropic(base_url=URL, api_key="no-secret", max_retries=0)
        asking = dict(model="m", max_tokens=99, messages=[{"role": "user", "content": "Hi"}])
        with client.messages.stream(**asking) as stream:
            message = stream.get_final_message()
        print(isinstance(message, anthropic.types.Message), message.content[0].text)
        try:
            client.messages.create(**asking)
        except BadRequestError as error:
            print(error.status_code, anthropic.lib.bedrock.AnthropicBedrock.__name__)
        print(hasattr(anthropic, "no_such_name"), hasattr(anthropic.types, "__wrapped__"))
        """
    with ScriptedModel(["Hello.", {"error": {"status": 400}}]) as model:
        printed = printed_by(LAZILY, f"URL = {model.base_url!r}", using)
    assert printed == "True Hello.\n400 AnthropicBedrock\nFalse False"


@pytest.mark.parametrize(
    "use",
    [
        "import openai; openai.chat.__class__",
        "import openai; openai.lib.azure.AzureOpenAI",
        "import anthropic; anthropic.lib.bedrock.AnthropicBedrock",
        "from anthropic.lib.threads import ThreadParams",
    ],
)
def test_any_part_of_an_sdk_may_be_the_first_that_is_used(use, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "no-secret")
    printed_by(LAZILY, use)


def test_what_an_extension_sets_on_an_sdk_stays():
    setting = """
        import openai, threading
        openai.api_key = "first"
        print(openai.max_retries, openai.api_key)
        client = openai.AzureOpenAI, openai._ModuleClient
        other = threading.Thread(target=hasattr, args=(openai, "no_such_name"))
        other.start(), other.join()
        print(client == (openai.AzureOpenAI, openai._ModuleClient), openai.api_key)
        """
    assert printed_by(LAZILY, setting) == "2 first\nTrue first"


def test_a_refused_request_imports_no_more_of_the_sdk():
    asking = """
        import anyio, sys
        from pi_rpc.providers.model_runtime import ModelRuntime
        from pi_rpc.providers.reply import Reply
        from pi_rpc.providers.request import ModelRequest

        async def ask(models):
            model, loaded = models.environment_model(), []
            for _ in range(2):
                reply = Reply(model)
                await models.stream(ModelRequest(model=model, system_prompt="", messages=[]), reply)
                loaded.append({name for name in sys.modules if name.startswith("anthropic")})
            print(reply.failure.kind, loaded[1] - loaded[0])

        anyio.run(ask, ModelRuntime(environ=ENVIRON))
        """
    with ScriptedModel(["Hello.", {"error": {"status": 429}}]) as model:
        printed = printed_by(LAZILY, f"ENVIRON = {model.environment!r}", asking)
    assert printed == "rate_limit set()"
