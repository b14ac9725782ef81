"""The services that need only a key. We list none of their models, and know no prices."""

from typing import NamedTuple

OPENAI_API = "openai-completions"


class Service(NamedTuple):
    base_url: str
    key_variable: str


HOSTED = {
    "openai": Service("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "openrouter": Service("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "deepseek": Service("https://api.deepseek.com", "DEEPSEEK_API_KEY"),
}
