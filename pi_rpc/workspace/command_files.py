"""Parses a command line to find the files that it names, and what it does to them.

This is evidence, never a guard: a program may do anything. Whatever is not plainly written in
the line counts as unknown.
"""

import glob
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

_CHANGE_NO_FILE = frozenset(
    {":", "basename", "break", "cat", "cmp", "continue", "cut", "date", "diff", "dirname", "du"}
    | {"echo", "exit", "false", "grep", "head", "ls", "mkdir", "printf", "pwd", "rg", "rmdir"}
    | {"seq", "set", "stat", "tail", "test", "tr", "true", "wc", "which"}
)
_PRINT_FILES = frozenset({"cat", "cut", "head", "sed", "tail"})
_DECIDE = frozenset({"cmp", "diff", "false", "grep", "rg", "test", "which"})
_WAIT = frozenset({"read", "sleep", "wait"})
_CHANGE_THEIR_OPERANDS = frozenset({"chmod", "rm", "sed", "tee", "touch", "truncate", "unlink"})
_HAVE_A_DESTINATION = frozenset({"cp", "ln", "mv"})
_COPY_MANY = frozenset({"cp", "rsync", "tar", "unzip", "zip"})
_WRITING_REDIRECTIONS = frozenset({">", ">>", ">|", "&>", "&>>", ">&"})
_OWN_DIRECTORY = frozenset({"subshell", "command_substitution", "process_substitution"})
_LITERALS = frozenset(
    {"word", "number", "raw_string", "string", "string_content", "concatenation", "command_name"}
)
_IN_PLACE = re.compile(r"--in-place|-[A-Za-z]*i")
_APPEND = re.compile(r"--append|-[A-Za-z]*a")
_NO_CLOBBER = re.compile(r"--no-clobber|-[A-Za-z]*n")
_PATH_LIKE = re.compile(r"[\w./@+-]+")
_MOST_NAMES = 2000


@dataclass
class NamedFiles:
    """The files that a tool call names. Each is an absolute path through no linked folder."""

    written: set[str] = field(default_factory=set)
    """Files and folders that it says it makes, changes or removes."""
    outputs: set[str] = field(default_factory=set)
    """Files that take the output of a program, and so may grow for as long as that runs."""
    background_outputs: set[str] = field(default_factory=set)
    conditional: set[str] = field(default_factory=set)
    """Those of `written` that it changes only if another program succeeds, or fails."""
    destinations: set[str] = field(default_factory=set)
    """Where it copies or moves things to."""
    copied: set[str] = field(default_factory=set)
    """What it copies, prints or puts into an archive."""
    moved: set[str] = field(default_factory=set)
    inputs: set[str] = field(default_factory=set)
    """What it gives to unknown programs."""
    removed_first: set[str] = field(default_factory=set)
    """What it removes before any unknown program could have made a copy."""
    overwritten: set[str] = field(default_factory=set)
    """Files whose contents it replaces before it has saved them anywhere."""
    mentioned: set[str] = field(default_factory=set)
    """Every word that could be a path, in a call that runs an unknown program."""
    operands: set[str] = field(default_factory=set)
    """Every operand of any program, such as a folder that it lists, searches or goes into."""
    changes_others: bool = False
    """Whether it may change files that it does not name."""
    may_move_others: bool = False
    waits: bool = False

    def covers(self, path: str, *, added: bool, removed: bool) -> bool:
        """Whether the call says that it makes this change."""
        if path in self.written or path in self.outputs or (added and path in self.mentioned):
            return True
        folders = self.destinations if added else self.written if removed else set()
        return not folders.isdisjoint(map(str, Path(path).parents))


def named_by_command(command: str, cwd: Path) -> NamedFiles:
    """Looks at the disk as the shell would, so call it just before the command runs."""
    from pi_rpc.workspace.shell.command_line import parse_bash

    reader = _Reader(cwd)
    root = parse_bash(command.encode(errors="replace"))
    try:
        reader.visit(root)
    except RecursionError:
        return named_by_text([command], cwd)
    if root.has_error:
        return replace(named_by_text([command], cwd), overwritten=reader.named.overwritten)
    if reader.runs_unknown_program:
        reader.named.mentioned = named_by_text([command], cwd).mentioned
    return reader.named


def named_by_text(texts: Iterable[str], cwd: Path) -> NamedFiles:
    """For a call of which nothing is known but the text of its arguments."""
    words = {word for text in texts for word in (text[:1024], *_PATH_LIKE.findall(text))}
    root = os.path.realpath(cwd)
    mentioned = {os.path.normpath(Path(root, word)) for word in islice(words, _MOST_NAMES)}
    return NamedFiles(mentioned=mentioned, changes_others=True, may_move_others=True)


class _Reader:
    """Walks a parsed command line in the order in which it runs."""

    def __init__(self, cwd: Path) -> None:
        self.named = NamedFiles()
        self.runs_unknown_program = False
        self._cwd: str | None = os.path.realpath(cwd)
        self._start = cwd
        self._in_background = False
        self._last_was_unknown = False
        self._depends = False
        """Whether an earlier part of this statement decides if the rest runs."""
        self._piped: set[str] = set()
        """The files that the current pipeline is given."""
        self._saved: set[str] = set()
        """The files whose contents may have gone into another file or a variable."""

    def visit(self, node: "Node") -> None:
        cwd, in_background = self._cwd, self._in_background
        is_job = node.next_sibling is not None and node.next_sibling.type == "&"
        self._in_background |= is_job
        if node.parent and node.parent.type == "program":
            self._depends = False
        self._depends |= node.type == "test_command"
        if node.type == "command":
            self._command(node)
        for child in node.named_children:
            self.visit(child)
        if node.type == "file_redirect":
            self._redirection(node)
        if node.type == "command_substitution":
            self._saved |= self._piped
        self._in_background = in_background
        if is_job or node.type in _OWN_DIRECTORY:
            self._cwd = cwd

    def _command(self, node: "Node") -> None:
        name = node.child_by_field_name("name")
        program = (name and _literal(name)) or ""
        arguments = node.children_by_field_name("argument")
        options = [text for each in arguments if (text := _source(each)).startswith("-")]
        operands = [self._paths(each) for each in arguments if not _source(each).startswith("-")]
        known = [path for paths in operands for path in paths or ()]
        self.named.operands.update(known)
        self._last_was_unknown = False
        self._note_reading(node, program, known)
        if program in ("sh", "bash") and any(each.endswith("c") for each in options):
            for script in filter(None, map(_literal, arguments)):
                inner = named_by_command(script, Path(self._cwd or self._start))
                self.named.overwritten |= inner.overwritten - self._saved
        if program == "cd":
            self._cwd = os.path.realpath(known[0]) if len(known) == 1 else None
        elif program in _WAIT:
            self.named.waits = True
        elif program in _CHANGE_NO_FILE or (
            program == "sed" and not any(map(_IN_PLACE.match, options))
        ):
            self.named.copied.update(
                filter(os.path.isfile, known if program in _PRINT_FILES else ())
            )
            self._depends |= program in _DECIDE
        elif program == "tee":
            self._output(known, streams=True)
            self._pour_into(known, appends=any(map(_APPEND.match, options)))
            self.named.changes_others |= None in operands
        elif program in _CHANGE_THEIR_OPERANDS:
            self._write(known)
            if program == "rm" and not self.runs_unknown_program:
                self.named.removed_first.update(known)
            self.named.changes_others |= None in operands
        elif program in _HAVE_A_DESTINATION and _is_plain_transfer(operands, options):
            self._transfer(program, known[:-1], known[-1], options)
        else:
            (self.named.copied if program in _COPY_MANY else self.named.inputs).update(known)
            self._depends = True
            self.named.changes_others = self.runs_unknown_program = self._last_was_unknown = True
            self.named.may_move_others |= program not in _COPY_MANY

    def _note_reading(self, node: "Node", program: str, operands: list[str]) -> None:
        if node.prev_sibling is None or node.prev_sibling.type != "|":
            self._piped = set()
        if program in _COPY_MANY or program == "mv":
            sources = operands[:-1] if program in _HAVE_A_DESTINATION else operands
            self._saved.update(map(os.path.realpath, sources))
        elif program not in ("tee", "echo", "printf"):
            self._piped.update(map(os.path.realpath, operands))

    def _pour_into(self, paths: list[str], *, appends: bool) -> None:
        files = {each for each in map(os.path.realpath, paths) if not each.startswith("/dev/")}
        if not appends:
            self.named.overwritten |= files - self._saved
        if files:
            self._saved |= self._piped

    def _transfer(
        self, program: str, sources: list[str], destination: str, options: list[str]
    ) -> None:
        into_folder = os.path.isdir(destination)  # noqa: PTH112
        inside = [str(Path(os.path.realpath(destination), Path(each).name)) for each in sources]
        self._write(inside if into_folder else [destination])
        spares = any(map(_NO_CLOBBER.match, options))
        self._pour_into(inside if into_folder else [destination], appends=spares)
        self.named.destinations.update(inside if into_folder else [destination])
        self.named.changes_others |= any(map(os.path.isdir, sources))
        if program == "mv":
            self._write(sources)
            self.named.moved.update(sources)
        elif program == "cp":
            self.named.copied.update(sources)

    def _redirection(self, node: "Node") -> None:
        destination = node.child_by_field_name("destination")
        operators = {child.type for child in node.children if not child.is_named}
        if destination is None or (">&" in operators and destination.type == "number"):
            return
        paths = self._paths(destination)
        appends = not operators.isdisjoint({">>", "&>>"})
        if operators.isdisjoint(_WRITING_REDIRECTIONS):
            self.named.copied.update(filter(os.path.isfile, paths or ()))
            self._piped.update(map(os.path.realpath, paths or ()))
        elif paths is None:
            self.named.changes_others = True
            if word := _literal(destination):  # An unknown `cd` often leads to where it began.
                self._pour_into([str(self._start / word)], appends=appends)
        else:
            self._output(paths, streams=self._last_was_unknown)
            self._pour_into(paths, appends=appends)

    def _output(self, paths: list[str], *, streams: bool) -> None:
        real = set(map(os.path.realpath, paths))
        (self.named.outputs if streams else self.named.written).update(real)
        self.named.conditional.update(real if self._depends and not streams else ())
        if self._in_background:
            self.named.background_outputs.update(real)

    def _write(self, paths: Iterable[str]) -> None:
        for path in paths:
            # Some programs change a link, and others the file behind it.
            self.named.written.update((path, os.path.realpath(path)))
            self.named.conditional.update((path, os.path.realpath(path)) if self._depends else ())
            self.named.changes_others |= os.path.isdir(path)  # noqa: PTH112

    def _paths(self, node: "Node") -> list[str] | None:
        """The paths that a word stands for, or `None` if that depends on what runs."""
        word = _literal(node)
        if word is None or self._cwd is None:
            return None
        if _source(node).startswith("~"):
            word = os.path.expanduser(word)  # noqa: PTH111
        is_pattern = glob.escape(word) != word and _source(node)[0] not in "'\""
        found = glob.iglob(word, root_dir=self._cwd) if is_pattern else [word]  # noqa: PTH207
        paths = [Path(self._cwd, each) for each in islice(found, _MOST_NAMES)]
        if not paths or len(paths) == _MOST_NAMES:
            return None
        return [os.path.normpath(Path(os.path.realpath(each.parent), each.name)) for each in paths]


def _is_plain_transfer(operands: list[list[str] | None], options: list[str]) -> bool:
    """Whether the last operand is the destination, and no backup is made beside it."""
    unusual = any(
        re.match(r"-[A-Za-z]*[tTb]|--(target|no-target|backup|parents)", o) for o in options
    )
    return len(operands) > 1 and None not in operands and not unusual


def _literal(node: "Node") -> str | None:
    """The text of a word without its quotes, or `None` if the shell would put more into it."""
    for each in _descendants(node):
        if each.type not in _LITERALS or (each.type == "word" and "{" in _source(each)):
            return None
    try:
        [word] = shlex.split(_source(node))
    except ValueError:
        return None
    return word if word and "\0" not in word else None


def _descendants(node: "Node") -> Iterator["Node"]:
    yield node
    for child in node.named_children:
        yield from _descendants(child)


def _source(node: "Node") -> str:
    return os.fsdecode(node.text or b"")
