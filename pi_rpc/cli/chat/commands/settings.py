"""These commands choose the model and what it may do."""

from collections.abc import Iterable
from typing import TypeVar

from pi_rpc.api.results import ListedModel
from pi_rpc.cli.chat.chat import Chat
from pi_rpc.cli.chat.commands.command import (
    Rows,
    SlashCommand,
    among,
    containing,
    ending_in,
    options_in,
)
from pi_rpc.client import Client
from pi_rpc.types.errors import InvalidParamsError
from pi_rpc.types.models import THINKING_LEVELS
from pi_rpc.types.state import Permissions, SandboxMode

_Name = TypeVar("_Name", bound=str)

_MOST_MODELS = 60
_PERMISSIONS: dict[Permissions, str] = {
    "ask": "ask before edits and commands",
    "acceptEdits": "edit freely, and ask before commands",
    "auto": "edit and run commands without asking",
    "readOnly": "refuse edits and commands",
}
_SANDBOXES: dict[SandboxMode, str] = {
    "workspace": "commands can change the project and temporary folders",
    "readOnly": "commands can change only temporary folders",
    "off": "commands can change all that you can",
}


async def _model(chat: Chat, argument: str) -> None:
    """[NAME [once]] search the models, or change to one and remember it"""
    name, once = ending_in(argument, "once")
    saves = bool(name) and chat.saves and not once
    if name:
        await chat.client.set_model(name, save_default=saves)
    current = (await chat.refresh()).model
    if not name and not chat.pick("/model"):
        models = [each for each in await chat.client.list_models() if each.available]
        for model in models[:_MOST_MODELS]:
            chat.screen.say(f"  {model.provider}/{model.id}")
        if more := models[_MOST_MODELS:]:
            chat.screen.say(f"  and {len(more)} more. A part of a name is enough to choose one.")
    using = f"Using {current.provider}/{current.id}" if current else "No model is chosen"
    chat.screen.say(f"{using}{', in new sessions too' * saves}.")
    if name:
        chat.say_model_problem()


async def _models(client: Client, typed: str) -> Rows:
    models = await client.list_models(typed.strip() or None)
    usable_first = sorted(models, key=lambda each: not each.available)[:_MOST_MODELS]
    return [(f"{each.provider}/{each.id}", _about(each)) for each in usable_first]


def _about(model: ListedModel) -> str:
    if not model.available:
        return f"needs /login {model.provider}"
    prices = f", ${model.cost.input:g} in, ${model.cost.output:g} out" if model.cost else ""
    return f"{model.context_window // 1000}k{prices}"


async def _thinking(chat: Chat, level: str) -> None:
    """[LEVEL] show or change how hard the model thinks"""
    if level:
        await chat.client.configure(thinking_level=_one_of(THINKING_LEVELS, level))
    state = await chat.refresh()
    levels = ", ".join(state.thinking_levels)
    chat.screen.tell(f"Thinking is {state.thinking_level}. This model has: {levels}.")
    if not level:
        chat.pick("/thinking")


async def _levels(client: Client, typed: str) -> Rows:
    return containing(typed, ((each, "") for each in (await client.state()).thinking_levels))


async def _permissions(chat: Chat, mode: str) -> None:
    """[MODE] show or change what needs your approval"""
    if mode:
        await chat.client.configure(permissions=_one_of(_PERMISSIONS, mode))
    state = await chat.refresh()
    chat.screen.tell(f"Permissions are {state.permissions}: {_PERMISSIONS[state.permissions]}.")
    rules = state.permission_rules.to_json() if state.permission_rules else {}
    for kind in (kind for kind in rules if rules[kind]):
        chat.screen.tell(f"  {kind}: {', '.join(rules[kind])}", "dim")
    if not mode:
        chat.pick("/permissions")


async def _sandbox(chat: Chat, mode: str) -> None:
    """[MODE] show or change what the model's commands can change"""
    if mode:
        await chat.client.configure(sandbox=_one_of(_SANDBOXES, mode))
    if not (sandbox := (await chat.refresh()).sandbox):
        return
    if sandbox.mechanism == "none" and sandbox.mode != "off":
        chat.screen.tell(f"The sandbox is {sandbox.mode}, but nothing here enforces it.", "yellow")
    else:
        chat.screen.tell(f"The sandbox is {sandbox.mode}: {_SANDBOXES[sandbox.mode]}.")
    for gap in sandbox.gaps or ():
        chat.screen.tell(gap, "dim")
    if not mode:
        chat.pick("/sandbox")


def _one_of(names: Iterable[_Name], typed: str) -> _Name:
    by_lower = {name.lower(): name for name in names}
    if typed.lower() not in by_lower:
        raise InvalidParamsError(typed, f"is none of {', '.join(by_lower.values())}.")
    return by_lower[typed.lower()]


async def _reload(chat: Chat, argument: str) -> None:
    """[trust] read the settings, instructions and extensions again; trust takes the project's"""
    await chat.client.reload(trust_project=bool(options_in(argument, "trust")))
    await chat.refresh()
    chat.screen.say("Reloaded.")
    chat.say_model_problem()


COMMANDS = {
    "/model": SlashCommand(_model, _models, switches=True),
    "/thinking": SlashCommand(_thinking, _levels),
    "/permissions": SlashCommand(_permissions, among(_PERMISSIONS.items()), switches=True),
    "/sandbox": SlashCommand(_sandbox, among(_SANDBOXES.items()), switches=True),
    "/reload": SlashCommand(_reload),
}
