"""Matches one command against the pattern of a `bash(...)` rule, and proposes such patterns.

A lone `*` stands for any words, and one inside a word for any characters. A rule that allows is
read narrowly, and one that restricts is read widely.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from pi_rpc.tools.mcp.names import matches
from pi_rpc.workspace.shell.command_line import Command
from pi_rpc.workspace.shell.programs import expand
from pi_rpc.workspace.shell.words import Word

# These change how a program reports, and never which program runs.
_HARMLESS_VARIABLE = re.compile(
    "CI|COLUMNS|DEBUG|FORCE_COLOR|LANG|LC_(ALL|COLLATE)|NO_COLOR|NODE_ENV|RUST_(BACKTRACE|LOG)|TZ"
    "|PYTHON(DONTWRITEBYTECODE|HASHSEED|UNBUFFERED)"
)
# Each of these does one job whatever its arguments, so a proposed rule may allow any arguments.
_ONE_JOB = re.compile(
    r"(((uv|poetry|pdm) run |npx |(\.?venv/bin/)?(python[\d.]* -m )?)"
    r"(pytest|unittest|mypy|pyright|ruff (check|format)|black|eslint|prettier|tsc|jest|vitest)"
    r"|git (add|blame|commit|diff|log|show|status)|cargo (build|check|clippy|fmt|test)"
    r"|go (build|fmt|test|vet)|(npm|pnpm|yarn|bun) (test|run \w[\w:-]*)"
    r"|cat|echo|grep|head|ls|tail|wc) "
)
_INTERPRETER = re.compile(r"(python|pypy|node|deno|bun|ruby|perl|php|lua|psql|mysql|sqlite)[\d.]*")
_USUAL_OPTIONS = ("rm", "cp", "mv", "chmod", "chown", "git")
_SYNONYMS = (("-r", "-R", "--recursive"), ("-f", "--force"))
_LONGEST_PROPOSAL = 200


def allows(pattern: str, command: Command) -> bool:
    """Tells whether the pattern covers the command, and whatever variables are set for it."""
    wanted, words = shlex.split(pattern), command.words
    if command.variables and "=" in wanted[0]:
        return _covers(wanted, [*command.variables, *words])
    return has_harmless_variables(command) and _covers(wanted, words)


def allows_inner(pattern: str, command: Command) -> bool:
    """Tells whether a pattern that covers a command's wrapper has spelt that command out too."""
    wanted = shlex.split(pattern)
    is_named = bool(command.words) and command.words[0].text in wanted[1:]
    return "*" not in pattern or (is_named and has_harmless_variables(command))


def has_harmless_variables(command: Command) -> bool:
    def is_harmless(name: str) -> bool:
        is_local = not command.words and name.islower() and name != "path"  # zsh's PATH.
        return (is_local and name not in os.environ) or bool(_HARMLESS_VARIABLE.fullmatch(name))

    return all(is_harmless(each.assigns or "") for each in command.variables)


def _covers(wanted: Sequence[str], words: Sequence[Word]) -> bool:
    def fits(word: Word, part: str) -> bool:
        if "*" not in part:
            return word.is_literal and word.text == part
        climbs = ".." in word.text.split("/") and ".." not in part.split("/")
        return word.is_known and not climbs and matches(word.text, part)

    reached = {0}
    for number, part in enumerate(wanted, 1):
        if part == "*":
            reached = set(range(min(reached), len(words) + 1))
        elif number == len(wanted) > 1 and "*" in part:  # `rm build/*` may name several files.
            rests = (words[at:] for at in reached)
            return any(rest and all(fits(word, part) for word in rest) for rest in rests)
        else:
            reached = {at + 1 for at in reached if at < len(words) and fits(words[at], part)}
        if not reached:
            return False
    return len(words) in reached


def restricts(pattern: str, command: Command, *, possibly: bool) -> bool:
    """Tells whether the pattern matches, whatever the program's folder or the options' order.

    With `possibly`, it is enough that it would match for some value of the unknown words.
    """
    wanted = shlex.split(pattern)
    if wanted[-1].endswith(":*"):  # Other agents spell "any arguments" so.
        usual = [*wanted[:-1], *filter(None, [wanted[-1].removesuffix(":*")]), "*"]
        if restricts(shlex.join(usual), command, possibly=possibly):
            return True
    whole = [each.text for each in (*command.variables, *command.words)]
    if any(matches(" ".join(whole[at:]), " ".join(wanted)) for at in {0, len(command.variables)}):
        return True
    program = wanted[0].rpartition("/")[2]
    if not command.words or not matches(command.program.casefold(), program.casefold()):
        return False
    if program == "*" and wanted[0] != "*":
        return False  # It is about a folder, which the whole text would have shown.
    arguments = command.words[1:]
    options = [each for each in wanted[1:] if each.startswith("-")]
    operands = [each for each in wanted[1:] if not each.startswith("-")]
    operands += ["*"] * wanted[-1].endswith("*")
    if command.program in _USUAL_OPTIONS:
        arguments = [*arguments, *map(Word, _synonyms(each.text for each in arguments))]
    has_options = all(_has_option(each, arguments, possibly) for each in options)
    return has_options and _has_operands(operands, arguments, possibly)


def _synonyms(arguments: Iterable[str]) -> Iterator[str]:
    """Yields the other spellings of the options that force and recurse."""
    for text in arguments:
        given = {f"-{each}" for each in text[1:]} if re.fullmatch("-[a-zA-Z]+", text) else {text}
        for spellings in _SYNONYMS:
            yield from spellings if given.intersection(spellings) else ()


def _may_be(word: Word, part: str, possibly: bool) -> bool:
    if matches(word.text, part) or matches(os.path.normpath(word.text), _normal(part)):
        return True
    if not possibly or word.is_literal:
        return False
    return not word.is_known or "*" in part or fnmatchcase(part, word.glob or "")


def _normal(part: str) -> str:
    return os.path.normpath(os.path.expanduser(part))  # noqa: PTH111


def _has_option(option: str, arguments: Sequence[Word], possibly: bool) -> bool:
    texts = [each.text for each in arguments]
    if any(_may_be(each, option, possibly) for each in arguments):
        return True
    if option.startswith("--"):  # It may have a value, and most programs let it be shortened.
        names = (each.partition("=")[0] for each in texts if len(each) > len("--x"))
        return any(name == option or (possibly and option.startswith(name)) for name in names)
    letters = "".join(each for each in texts if re.fullmatch("-[a-zA-Z0-9]+", each))
    return bool(re.fullmatch("-[a-zA-Z]{1,3}", option)) and set(option) <= set(letters)


def _has_operands(wanted: Sequence[str], arguments: Sequence[Word], possibly: bool) -> bool:
    """Matches in order. Options are passed over, and so is a word that may be one's value."""

    def past_stars(places: set[int]) -> set[int]:
        for at, part in enumerate(wanted):
            places |= {at + 1} if at in places and part == "*" else set()
        return places

    reached, follows_option = past_stars({0}), False
    for word in arguments:
        if possibly and reached and not word.is_known:
            return True
        is_option = word.text.startswith("-")
        kept = {at for at in reached if is_option or follows_option or "*" in wanted[at : at + 1]}
        taken = {at + 1 for at in reached - {len(wanted)} if _may_be(word, wanted[at], possibly)}
        reached, follows_option = past_stars(kept | taken), is_option and "=" not in word.text
    return len(wanted) in reached


def propose(command: Command) -> str | None:
    """Returns a pattern for the command that is safe to keep, which is mostly the exact one."""
    words = command.words
    if not words or command.program in ("sudo", "doas") or not has_harmless_variables(command):
        return None
    spelt = " ".join(shlex.quote(each.text) if each.is_literal else "\0" for each in words)
    if found := _ONE_JOB.match(f"{spelt} "):
        return f"{found[0]}*"
    if re.search(r"[*\0-\x1f\ud800-\udfff]", spelt) or len(spelt) > _LONGEST_PROPOSAL:
        return None
    return None if _may_run_its_input(command) else spelt


def _may_run_its_input(command: Command) -> bool:
    """Tells whether the exact command, such as `python -`, would run whatever is piped to it."""
    if not any(_INTERPRETER.fullmatch(each.text.rpartition("/")[2]) for each in command.words):
        return False
    last = command.words[-1]
    scripts = (path for word in command.words[1:] for path in expand(word, command.folders))
    has_script = any(path and "/dev/" not in path and os.path.isfile(path) for path in scripts)  # noqa: PTH113
    return last.text == "-" or not has_script
