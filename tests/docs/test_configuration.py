"""The page names all that there is to configure, and its examples load."""

import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from pi_rpc import ModelRuntime, SettingsManager
from pi_rpc.cli.arguments import parse_arguments
from pi_rpc.providers.provider_config import ModelConfig, ProviderConfig
from pi_rpc.resources.settings import Settings

PAGE = (Path(__file__).parents[2] / "docs/configuration.md").read_text(encoding="utf-8")


def keys_of(record, prefix=""):
    for field in record.model_fields.values():
        if isinstance(field.default, BaseModel):
            yield from keys_of(type(field.default), f"{prefix}{field.alias}.")
        else:
            yield prefix + field.alias


@pytest.mark.parametrize("record", [Settings, ProviderConfig, ModelConfig])
def test_every_key_is_named(record):
    record.model_rebuild()
    assert [key for key in keys_of(record) if not re.search(f'[`"]{key}[`"]', PAGE)] == []


def test_every_flag_is_named(capsys):
    with pytest.raises(SystemExit):
        parse_arguments(["--help"])
    flag = re.compile(r"--[a-z][a-z-]+")
    assert set(flag.findall(capsys.readouterr().out)) - set(flag.findall(PAGE)) == set()


def test_the_models_without_prices_are_named():
    [sentence] = re.findall(r"A model without prices.*", PAGE)
    unpriced = {model.id for model in ModelRuntime().models() if model.cost is None}
    assert set(re.findall(r"`(.*?)`", sentence)) == unpriced


def test_the_example_files_give_usable_models(project, agent_dir):
    examples = re.findall(r"^```json\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    for name, example in zip(["settings.json", "models.json", "auth.json"], examples, strict=True):
        (agent_dir / name).write_text(example)
    runtime = ModelRuntime(environ={"MY_KEY": "secret"})
    assert runtime.diagnostics == []
    assert {model.provider for model in runtime.available()} == {"anthropic", "local"}
    manager = SettingsManager(project, agent_dir)
    assert (manager.diagnostics, manager.user.retry.max_retries) == ([], 5)
