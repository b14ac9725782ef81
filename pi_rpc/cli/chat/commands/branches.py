"""These commands go back in the conversation, and put files back."""

from functools import partial

from pi_rpc.cli.chat.chat import Chat, User
from pi_rpc.cli.chat.commands.command import (
    VETOED,
    Rows,
    SlashCommand,
    containing,
    number_in,
    options_in,
)
from pi_rpc.cli.chat.questions import UnclearAnswerError, meaning_of
from pi_rpc.cli.terminal import counted, one_line, prompt_tree
from pi_rpc.client import Client
from pi_rpc.store.tree import TreeNode
from pi_rpc.types.errors import InvalidParamsError
from pi_rpc.types.state import RestoreFile

_EFFECTS = {"added": "bring back", "modified": "put back", "deleted": "delete"}


async def _tree(chat: Chat, _: str) -> None:
    """show the prompts of every branch, numbered"""
    tree = await chat.client.tree()
    numbers = {node.id: number for number, node in enumerate(_prompts(tree.nodes), 1)}
    for lines, node in prompt_tree(tree.nodes, tree.leaf_id):
        what = f"{numbers[node.id]}. {node.preview}" if node.id in numbers else "(summary)"
        if node.id == tree.leaf_id:
            what = "(you are here)" if node.id not in numbers else f"{what} (you are here)"
        chat.screen.say(lines + one_line(what)[:100])


async def _branch(chat: Chat, argument: str) -> None:
    """N [summarize] [restore] [force] go back to before prompt N; restore puts files back"""
    number, _, rest = argument.partition(" ")
    options = options_in(rest, "summarize", "restore", "force")
    entry_id, left = await prompt_id(chat.client, number), (await chat.refresh()).leaf_id
    restores, force, paths = "restore" in options, "force" in options, None
    if restores and chat.user:
        planned = await chat.client.branch(entry_id, position="before", dry_run=True)
        chosen = await _choose_files(chat, chat.user, number, planned.files or [], force=force)
        if chosen is None:
            chat.screen.say("Nothing was changed.")
            return
        restores, paths = bool(chosen), [file.path for file in chosen] or None
        force = any(file.action == "conflict" for file in chosen)
    moved = await chat.client.branch(
        entry_id,
        position="before",
        summarize="summarize" in options,
        restore_files=restores,
        paths=paths,
        force=force,
    )
    chat.screen.say(VETOED if moved.vetoed else f"Back before prompt {number}.")
    _say_restored(chat, moved.restored, moved.not_restored)
    if moved.restored:
        chat.after_restore = left, moved.leaf_id
        aside = "set the line aside with Ctrl+S and " * bool(chat.user)
        chat.screen.say(f"To take that back, {aside}send /undo.", "dim")
    if moved.editor_text and not chat.user:
        chat.screen.say(moved.editor_text)


async def _restore(chat: Chat, number: str) -> None:
    """[N] go back to before the last prompt, or prompt N, and put the files back too"""
    if not number:
        tree = await chat.client.tree()
        numbers = {node.id: str(index) for index, node in enumerate(_prompts(tree.nodes), 1)}
        parents, at = {node.id: node.parent_id for node in tree.nodes}, tree.leaf_id
        while at and at not in numbers:
            at = parents[at]
        if not at:
            raise InvalidParamsError("/restore", "this branch has no prompt.")
        number = numbers[at]
    await _branch(chat, f"{number} restore")


async def _choose_files(
    chat: Chat, user: User, number: str, files: list[RestoreFile], *, force: bool
) -> list[RestoreFile] | None:
    """Returns the files to restore, or `None` if the user would rather not go back."""
    possible = [file for file in files if file.action != "skip"]
    chosen = {n for n, file in enumerate(possible, 1) if force or file.action == "restore"}
    for file in (file for file in files if file.action == "skip"):
        chat.screen.say(f"Cannot be restored: {file.path}. {file.reason or ''}", "yellow")
    while True:
        for index, file in enumerate(possible, 1):
            mark, why = "x" if index in chosen else " ", f"  {file.reason}" * bool(file.reason)
            row = f"{index:>3}. [{mark}] {_EFFECTS[file.status]} {file.path}{why}"
            chat.screen.say(row, "yellow" if why else "")
        lines = [
            f"Go back to before prompt {number}, and restore {counted(len(chosen), 'file')}?",
            "  y  yes    n  no"
            + "    numbers  leave those files out, or put them in" * bool(possible),
        ]
        answer = await user.questions.ask_own(lines, partial(_read_choice, len(possible)))
        if not isinstance(answer, set):
            return [possible[index - 1] for index in sorted(chosen)] if answer else None
        chosen ^= answer


def _read_choice(count: int, line: str) -> bool | set[int]:
    if (meaning := meaning_of(line)) in ("yes", "no"):
        return meaning == "yes"
    numbers = {number_in(word, count) or 0 for word in line.replace(",", " ").split()}
    if not numbers or 0 in numbers:
        raise UnclearAnswerError("Answer y or n, or with the numbers of files.")
    return numbers


async def _undo(chat: Chat, argument: str) -> None:
    """[force] undo the last restore, or the last attempt that was applied"""
    undone = await chat.client.undo_restore(force=bool(options_in(argument, "force")))
    chat.screen.say("The last restore is undone.")
    _say_restored(chat, undone.restored, undone.not_restored)
    move, chat.after_restore = chat.after_restore, None
    if move and move[1] == (await chat.refresh()).leaf_id:  # Nothing was said since.
        if (await chat.client.branch(move[0])).vetoed:
            chat.screen.say(VETOED)
            return
        chat.screen.say("The conversation is back where it was.")
        if chat.user:
            chat.user.draft.drop_rewound()


def _say_restored(chat: Chat, restored: list[str] | None, left: list[str] | None) -> None:
    for label, paths in (("Restored", restored), ("Not restored", left)):
        if paths:
            chat.screen.say(f"{label}: {', '.join(paths)}")


async def prompt_id(client: Client, number: str) -> str:
    prompts = _prompts((await client.tree()).nodes)
    if not (chosen := number_in(number, len(prompts))):
        raise InvalidParamsError(number or "N", "must be a prompt's number. /tree shows them.")
    return prompts[chosen - 1].id


async def prompt_choices(client: Client, typed: str) -> Rows:
    prompts = enumerate(_prompts((await client.tree()).nodes), 1)
    return containing(typed, [(str(number), node.preview) for number, node in prompts][::-1])


def _prompts(nodes: list[TreeNode]) -> list[TreeNode]:
    """Returns the prompts in the order in which they were sent, so that each keeps its number."""
    return [node for node in nodes if node.role == "user"]


COMMANDS = {
    "/tree": SlashCommand(_tree),
    "/branch": SlashCommand(_branch, prompt_choices, switches=True),
    "/restore": SlashCommand(_restore, prompt_choices, switches=True),
    "/undo": SlashCommand(_undo),
}
