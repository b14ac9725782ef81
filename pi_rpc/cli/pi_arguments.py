"""Reads pi's command line, by spelling it again as ours. It imports only the standard library."""

import argparse
import os
import sys
from collections import deque
from collections.abc import Sequence
from itertools import pairwise, takewhile
from pathlib import Path
from typing import NoReturn

from pi_rpc.cli.arguments import THINKING_LEVELS, Arguments, parse_arguments, server_flags

PI_VERSION = "1.10.0"
"""This is the version of pi whose protocol and command line we speak."""

_MODES = ("text", "json", "rpc")
_SHORT = {
    "-a": "--approve",
    "-c": "--continue",
    "-e": "--extension",
    "-h": "--help",
    "-n": "--name",
    "-na": "--no-approve",
    "-nbt": "--no-builtin-tools",
    "-nc": "--no-context-files",
    "-ne": "--no-extensions",
    "-np": "--no-prompt-templates",
    "-ns": "--no-skills",
    "-nt": "--no-tools",
    "-p": "--print",
    "-r": "--resume",
    "-t": "--tools",
    "-v": "--version",
    "-xt": "--exclude-tools",
}
# We have no themes and no terminal interface of pi's, and reach the network only when told to.
_WITHOUT_EFFECT = ("--no-themes", "--offline", "--verbose", "--stdio")
_WITHOUT_EFFECT_AND_WITH_VALUE = ("--theme", "--use-theme", "--tui-mode")
_ONLY_PIS = ("--print", "--help", "--version", "--resume")
_ONLY_PIS_WITH_VALUE = ("--mode", "--export")
# As a first word these are commands of pi's, and must not reach the model as a prompt.
_PI_COMMANDS = {
    **dict.fromkeys(
        ("install", "remove", "uninstall", "update", "list", "config"),
        "Manage packages with pi itself. Their skills and templates are then found here.",
    ),
    "auth": "Use `pi-rpc login` and `pi-rpc logout`.",
    "mcp": "Edit mcp.json, and check it with `pi-rpc doctor`.",
}
_HELP = f"""\
usage: %(prog)s [FLAGS] [--] [@FILE...] [MESSAGE...]

pi-rpc with the command line of pi {PI_VERSION}, for programs that were written for pi.

  --mode rpc               serve pi's line protocol on standard input and output
  -p, --print              send the messages and print the last reply
  --mode json              send the messages and print each event on a line
  --list-models [TEXT]     list the models that can be used
  --export FILE [OUTPUT]   write a session as HTML
  -v, --version            print the version of pi that is spoken

In a terminal and with none of these, it starts `pi-rpc chat`.
Every flag of `pi-rpc --help` works here, and so do pi's short ones:
{" ".join(_SHORT)}
"""


def speaks_pi(argv: Sequence[str]) -> bool:
    """Tells whether a command line of `pi-rpc` asks for one of pi's modes."""
    flags = list(takewhile(lambda word: word != "--", argv))
    if not flags or not flags[0].startswith("-"):
        return False
    pairs = {*pairwise(flags), *(tuple(word.split("=", 1)) for word in flags)}
    return any(("--mode", mode) in pairs for mode in _MODES) or bool({"-p", "--print"} & {*flags})


def parse_pi_arguments(argv: Sequence[str], *, as_pi: bool) -> Arguments:
    """Returns the arguments, or exits. With `as_pi`, the version and exit statuses are pi's."""
    parser = _Parser(prog="pi-rpc-pi" if as_pi else "pi-rpc", status=1 if as_pi else 2)
    line = _CommandLine(argv, parser)
    if line.has("--version"):
        if not as_pi:
            parse_arguments(["--version"])
        print(PI_VERSION)
        parser.exit()
    if line.has("--help"):
        print(_HELP % {"prog": parser.prog}, end="")
        parser.exit()
    if line.has("--resume"):
        parser.error("--resume needs pi's terminal interface. Pass --session or --continue.")
    arguments = parse_arguments(line.as_ours(), on_error=parser.error)
    arguments.as_pi = as_pi
    _choose_command(arguments, line, parser)
    return arguments


class _Parser(argparse.ArgumentParser):
    def __init__(self, *, prog: str, status: int) -> None:
        super().__init__(prog=prog, add_help=False)
        self._status = status

    def error(self, message: str) -> NoReturn:
        self.exit(self._status, f"{self.prog}: error: {message}\n")

    def warn(self, message: str) -> None:
        print(f"{self.prog}: warning: {message}", file=sys.stderr)


class _CommandLine:
    """Splits the words as pi does, where a flag's value may itself begin with a dash."""

    def __init__(self, argv: Sequence[str], parser: _Parser) -> None:
        self.flags: dict[str, list[str]] = {}
        """This maps each flag that was given, in its long form, to its values."""
        self.operands: list[str] = []
        self._parser = parser
        if argv and argv[0] in _PI_COMMANDS:
            parser.error(f"pi's command {argv[0]} is not supported. {_PI_COMMANDS[argv[0]]}")
        takes_value = {
            name: each.nargs != 0 for each in server_flags() for name in each.option_strings
        }
        takes_value |= dict.fromkeys((*_WITHOUT_EFFECT, *_ONLY_PIS, "--list-models"), False)
        takes_value |= dict.fromkeys((*_WITHOUT_EFFECT_AND_WITH_VALUE, *_ONLY_PIS_WITH_VALUE), True)
        words = deque(argv)
        while words:
            word = words.popleft()
            if word == "--":
                self.operands += words
                break
            if not word.startswith("-") or word.startswith("---"):  # Front matter begins so.
                self.operands.append(word)
                continue
            name, equals, value = word.partition("=")
            flag = _SHORT.get(name, name)
            if flag not in takes_value:
                parser.error(f"unknown option {name}")
            values = self.flags.setdefault(flag, [])
            if flag == "--list-models" and words and not words[0].startswith(("-", "@")):
                values.append(words.popleft())
            elif takes_value[flag] and not (equals or words):
                parser.error(f"{name} needs a value")
            elif takes_value[flag]:
                values.append(value if equals else words.popleft())
            elif equals:
                parser.error(f"{name} takes no value")

    def has(self, flag: str) -> bool:
        return flag in self.flags

    def last(self, flag: str) -> str | None:
        return next(reversed(self.flags.get(flag, ())), None)

    def as_ours(self) -> list[str]:
        """Returns the flags that shape a session, as `parse_arguments` takes them."""
        known = {name for action in server_flags() for name in action.option_strings}
        flags = {flag: values for flag, values in self.flags.items() if flag in known}
        self._respell_model(flags)
        self._respell_prompts(flags)
        _respell_tools(flags)
        if self.has("--no-session"):  # pi takes the first of these three, and we refuse a clash.
            flags.pop("--session", None)
        if self.has("--no-session") or self.has("--session"):
            flags.pop("--continue", None)
        if self.has("--no-approve"):
            flags.pop("--approve", None)
        spelt = (
            [f"{flag}={value}" for value in values] or [flag] for flag, values in flags.items()
        )
        return [word for words in spelt for word in words]

    def _respell_model(self, flags: dict[str, list[str]]) -> None:
        if self.last("--thinking") not in (None, *THINKING_LEVELS):
            self._parser.warn(f"--thinking is ignored: it takes {', '.join(THINKING_LEVELS)}")
            del flags["--thinking"]
        model, _, level = (self.last("--model") or "").rpartition(":")
        if model and level in THINKING_LEVELS:
            flags["--model"] = [model]
            flags.setdefault("--thinking", [level])

    def _respell_prompts(self, flags: dict[str, list[str]]) -> None:
        if values := flags.get("--system-prompt"):
            flags["--system-prompt"] = [self._text_or_file(values[-1])]
        if values := flags.get("--append-system-prompt"):
            flags["--append-system-prompt"] = ["\n\n".join(map(self._text_or_file, values))]

    def _text_or_file(self, value: str) -> str:
        if not os.path.isfile(value):  # noqa: PTH113 - it takes text that no path could be.
            return value
        from pi_rpc.workspace.config_files import ConfigFileError, read_config_text

        try:
            return read_config_text(Path(value)) or ""
        except ConfigFileError as error:
            self._parser.error(f"{value}: {error.problem}")


def _respell_tools(flags: dict[str, list[str]]) -> None:
    extensions = flags.pop("--extension", [])
    if files := [each for each in extensions if not each.startswith("builtin:")]:
        flags["--extension"] = files
    if "--no-extensions" in flags and "builtin:mcp" not in extensions:
        flags["--no-mcp"] = []  # In pi, MCP is a built-in extension.
    if excluded := flags.get("--exclude-tools"):
        flags["--exclude-tools"] = [",".join(excluded)]


def _choose_command(arguments: Arguments, line: _CommandLine, parser: _Parser) -> None:
    mode = line.last("--mode")
    if mode not in (None, *_MODES):
        parser.error(f"--mode takes {', '.join(_MODES)}, and not {mode!r}")
    arguments.mode = "rpc"
    files = [word[1:] for word in line.operands if word.startswith("@")]
    messages = [word for word in line.operands if not word.startswith("@")]
    if session := line.last("--export"):
        arguments.command, arguments.paths = "pi-export", [session, *messages[:1]]
    elif line.has("--list-models"):
        arguments.command, arguments.query = "pi-models", line.last("--list-models")
    elif mode == "rpc":
        if files:
            parser.error("--mode rpc takes no @FILE")
        if messages:
            parser.warn("--mode rpc ignores messages on the command line")
    elif mode == "json" or line.has("--print") or not (os.isatty(0) and os.isatty(1)):
        arguments.command, arguments.json = "pi-print", mode == "json"
        arguments.text, arguments.paths = messages, files
    elif line.operands:
        parser.error("add -p to send a message, or give none to start a chat")
    else:
        arguments.command, arguments.mode = "chat", "native"
