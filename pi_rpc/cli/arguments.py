"""Parses the command line. It imports only the standard library, so `--help` is instant."""

import argparse
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from pi_rpc import __version__

TYPE_CHECKING = False  # Importing `typing` would slow `--help` down.
if TYPE_CHECKING:
    from typing import NoReturn

THINKING_LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
_MAX_ATTEMPTS = 20
_PERMISSIONS = ("auto", "acceptEdits", "ask", "readOnly")
_SANDBOXES = ("workspace", "readOnly", "off")


class Arguments(argparse.Namespace):
    """Holds the parsed command line. These are the values of flags that were not given."""

    command: str | None = None
    mode: str = "native"
    as_pi: bool = False
    cwd: str | None = None
    session: str | None = None
    session_id: str | None = None
    fork: str | None = None
    continue_latest: bool = False
    no_session: bool = False
    session_dir: str | None = None
    name: str | None = None
    agent_dir: str | None = None
    provider: str | None = None
    model: str | None = None
    models: Sequence[str] = ()
    thinking: str | None = None
    api_key: str | None = None
    tools: Sequence[str] | None = None
    exclude_tools: Sequence[str] = ()
    no_tools: bool = False
    no_builtin_tools: bool = False
    no_mcp: bool = False
    skills: list[str] | None = None
    no_skills: bool = False
    prompt_templates: list[str] | None = None
    no_prompt_templates: bool = False
    no_context_files: bool = False
    system_prompt: str | None = None
    append_system_prompt: str | None = None
    extensions: list[str] | None = None
    no_extensions: bool = False
    approve: bool = False
    no_approve: bool = False
    permissions: str | None = None
    allow: list[str] | None = None
    ask: list[str] | None = None
    deny: list[str] | None = None
    sandbox: str | None = None
    max_turns: int | None = None
    max_cost: float | None = None
    max_time: float | None = None
    scripted_model: str | None = None
    log_file: str | None = None
    record: str | None = None
    text: Sequence[str] = ()
    retry: bool = False
    output_schema: str | None = None
    attempts: int | None = None
    check: str | None = None
    check_time: float | None = None
    pick: str | None = None
    discard_losers: bool = False
    action: str = "list"
    ids: Sequence[str] = ()
    allow_protected: bool = False
    json: bool = False
    all: bool = False
    query: str | None = None
    paths: Sequence[str] = ()
    server: str | None = None
    junit: str | None = None
    jobs: int | None = None
    timeout: int | None = None
    update: bool = False
    login_provider: str | None = None
    browser: bool = False
    list_logins: bool = False


def parse_arguments(
    argv: Sequence[str], on_error: Callable[[str], None] | None = None
) -> Arguments:
    """Returns the arguments, or exits. `on_error` may first report a mistake in its own way."""

    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> "NoReturn":
            if on_error:
                on_error(message)
            super().error(message)

    parser = Parser(
        prog="pi-rpc",
        usage="%(prog)s [COMMAND] [FLAGS]",
        allow_abbrev=False,
        description="A coding agent. With no command it serves JSON-RPC on stdio.",
        epilog="With -p, --mode json or --mode rpc it takes pi's command line (pi-rpc -p -h).",
    )
    parser.add_argument("--version", action="version", version=f"pi-rpc {__version__}")
    parser.add_argument("--stdio", action="store_true", help="accepted, since editors pass it")
    parser.add_argument(
        "--mode",
        choices=("native", "acp", "rpc"),
        default="native",
        help="speak our own protocol, the Agent Client Protocol, or pi's line protocol",
    )
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    _add_server_flags(parser)

    def command(name: str, operands: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            prog=f"pi-rpc {name}",
            usage=f"%(prog)s {operands}",
            help=purpose,
            description=purpose,
            allow_abbrev=False,
        )

    command("demo", "", "show the whole job on a scratch project, with a scripted model and no key")
    chat = command(
        "chat", "[FLAGS]", "talk to the agent in the terminal; each piped line is a turn"
    )
    run = command("run", "[FLAGS] TEXT...", "send one prompt and print the answer")
    run.add_argument(
        "text",
        nargs="*",
        metavar="TEXT",
        help="the prompt; piped input follows it, or takes the place of -",
    )
    run.add_argument("--retry", action="store_true", help="go on with the last run, with no TEXT")
    run.add_argument(
        "--output-schema", metavar="FILE", help="print an answer that meets this JSON Schema"
    )
    run.add_argument(
        "--json", action="store_true", help="print each event on a line, then the result"
    )
    _add_attempts_flags(run)
    copies = command(
        "copies",
        "[FLAGS] [list | diff ID | apply ID | undo ID | discard ID...]",
        "show, apply or throw away the work that sessions did in private copies",
    )
    _add_copies_flags(copies)
    sessions = command("sessions", "[FLAGS] [QUERY]", "list stored sessions, the latest first")
    sessions.add_argument("query", nargs="?", metavar="QUERY", help="text to look for in them")
    sessions.add_argument("--all", action="store_true", help="of every directory")
    sessions.add_argument("--json", action="store_true", help="print JSON")
    models = command("models", "[FLAGS] [TEXT]", "list the models, and what unusable ones lack")
    models.add_argument("query", nargs="?", metavar="TEXT", help="search every provider for it")
    models.add_argument("--all", action="store_true", help="of providers without a key too")
    models.add_argument("--json", action="store_true", help="print JSON")
    login = command(
        "login",
        "[FLAGS] [PROVIDER]",
        "store an API key, typed or piped, or sign in to ChatGPT or mcp:NAME",
    )
    login.add_argument("--browser", action="store_true", help="sign in, and ask for no key")
    login.add_argument(
        "--list", dest="list_logins", action="store_true", help="list the providers and logins"
    )
    login.add_argument("--json", action="store_true", help="print that list as JSON")
    logout = command("logout", "[FLAGS] PROVIDER", "remove a stored key or sign-in")
    for each in (login, logout):
        each.add_argument("login_provider", nargs="?", metavar="PROVIDER", help="such as anthropic")
    doctor = command("doctor", "[FLAGS]", "explain the configuration, and fail if a prompt would")
    command("schema", "", "print the protocol's OpenRPC document")
    _add_conformance_flags(
        command("conformance", "[FLAGS] [PATH...]", "check a server against transcripts")
    )
    replay = command("replay", "FILE", "play the server's side of a transcript to a client")
    replay.add_argument("paths", nargs=1, metavar="FILE", help="or the name of a shipped one")
    # A client may add these to whatever command it is given.
    replay.add_argument("--stdio", action="store_true", help=argparse.SUPPRESS)
    _add_server_flags(replay)
    for each in (chat, run, copies, sessions, models, login, logout, doctor):
        _add_server_flags(each)
    arguments, extra = parser.parse_known_args(argv, Arguments())
    may_hold_key = extra or arguments.api_key is not None
    if may_hold_key and arguments.command in ("login", "logout"):
        parser.error(f"{arguments.command} takes a provider and its own flags, and never a key")
    if any(word.startswith("--api-key") for word in extra):
        parser.error(f"{arguments.command} takes no --api-key")
    if extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    if problem := _clash(arguments):
        parser.error(problem)
    if arguments.command == "run" and (problem := _run_problem(arguments)):
        run.error(problem)
    if arguments.command == "copies" and (problem := _copies_problem(arguments)):
        copies.error(problem)
    return arguments


def _clash(arguments: Arguments) -> str | None:
    """Returns the error for flags that exclude each other, if any were given.

    argparse's exclusive groups would miss one flag before the command and the other after it.
    """
    resumes = arguments.session or arguments.continue_latest
    if bool(arguments.session) + arguments.continue_latest + arguments.no_session > 1:
        return "give only one of --session, --continue and --no-session"
    if arguments.fork is not None and (resumes or arguments.no_session or not arguments.fork):
        return "--fork needs a session, and excludes --session, --continue and --no-session"
    if arguments.session_id is not None and resumes:
        return "--session-id excludes --session and --continue"
    if arguments.approve and arguments.no_approve:
        return "give only one of --approve and --no-approve"
    return None


def _run_problem(arguments: Arguments) -> str | None:
    if problem := _attempts_problem(arguments):
        return problem
    if not arguments.retry:
        return None if arguments.text else "the following arguments are required: TEXT"
    if arguments.text or arguments.output_schema:
        return "--retry goes on with the last prompt, so it takes no TEXT and no --output-schema"
    if not (arguments.session or arguments.continue_latest or arguments.session_id):
        return "--retry needs --continue or --session"
    return None


def _attempts_problem(arguments: Arguments) -> str | None:
    if arguments.check is None and (
        arguments.check_time or arguments.pick or arguments.discard_losers
    ):
        return "--check-time, --pick and --discard-losers need --check"
    if not arguments.attempts:
        return None if arguments.check is None else "--check needs --attempts"
    if arguments.attempts > _MAX_ATTEMPTS:
        return f"--attempts can be at most {_MAX_ATTEMPTS}"
    if arguments.retry or arguments.output_schema:
        return "--attempts excludes --retry and --output-schema"
    if arguments.no_session:
        return "--attempts keeps each attempt as a session, so it excludes --no-session"
    return None


def _copies_problem(arguments: Arguments) -> str | None:
    action, count = arguments.action, len(arguments.ids)
    if action == "discard":
        return None if bool(count) != arguments.all else "discard takes either ids or --all"
    if arguments.all:
        return "only discard takes --all"
    if action == "list":
        return "list takes no ID" if count else None
    return None if count == 1 else f"{action} takes the id of one session"


def command_line(arguments: Arguments, *words: str) -> str:
    """Returns a command for the user to type, which finds the same sessions as this one."""
    places = {
        "--cwd": arguments.cwd,
        "--agent-dir": arguments.agent_dir,
        "--session-dir": arguments.session_dir,
    }
    flags = (f"{flag}={value}" for flag, value in places.items() if value)
    return shlex.join(["pi-rpc", *words, *flags])


def server_argv(arguments: Arguments) -> list[str]:
    """Returns the flags that were given, spelt again for a server that this process spawns."""
    argv = []
    for action in server_flags():
        value = vars(arguments).get(action.dest)
        if value is True:
            argv.append(action.option_strings[0])
        elif action.dest in ("extensions", "allow", "ask", "deny", "skills", "prompt_templates"):
            argv += [f"{action.option_strings[0]}={each}" for each in value or ()]
        elif value is not None:
            spelt = value if isinstance(value, str | int | float) else ",".join(value)
            argv.append(f"{action.option_strings[0]}={spelt}")
    return argv


def server_flags() -> list[argparse.Action]:
    return _add_server_flags(argparse.ArgumentParser(add_help=False))


def _add_server_flags(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    # With no defaults, a command's parser cannot undo a flag that came before the command.
    parser.argument_default = argparse.SUPPRESS
    session = parser.add_argument_group("session").add_argument
    model = parser.add_argument_group("model").add_argument
    tools = parser.add_argument_group("tools and extensions").add_argument
    rule = partial(tools, metavar="RULE", action="append", type=_rule)
    resources = parser.add_argument_group("skills, templates and context files").add_argument
    path = partial(resources, metavar="PATH", action="append")
    limit = parser.add_argument_group("limits of each run").add_argument
    other = parser.add_argument
    return [
        session("--cwd", "--dir", metavar="DIR", help="the directory to work in"),
        session("--session", metavar="PATH|ID", help="resume this session"),
        session(
            "--continue",
            dest="continue_latest",
            action="store_true",
            help="resume the latest one here",
        ),
        session(
            "--session-id", metavar="ID", help="resume this one here, or start it with this id"
        ),
        session("--fork", metavar="PATH|ID", help="go on here in a copy of this session"),
        session("--no-session", action="store_true", help="store nothing"),
        session("--session-dir", metavar="DIR", help="where sessions are stored"),
        session("--name", metavar="TEXT", help="name the first session"),
        session("--agent-dir", metavar="DIR", help="in place of ~/.pi/agent"),
        model("--provider", metavar="NAME", help="the provider of --model"),
        model("--model", metavar="[PROVIDER/]ID", help="the model to use"),
        model("--models", metavar="A,B", type=_names, help="names or globs to cycle through"),
        model("--thinking", choices=THINKING_LEVELS, help="how hard the model thinks"),
        model(
            "--api-key", metavar="KEY", help="the key of that model's provider, for this process"
        ),
        model("--system-prompt", metavar="TEXT", help="in place of the default"),
        model("--append-system-prompt", metavar="TEXT", help="added to the system prompt"),
        model("--scripted-model", metavar="FILE", help="answer from a script, with no key"),
        tools("--tools", metavar="A,B", type=_names, help="offer only these"),
        tools("--exclude-tools", metavar="A,B", type=_names, help="never offer these"),
        tools("--no-tools", action="store_true", help="offer none"),
        tools("--no-builtin-tools", action="store_true", help="offer only extensions' and MCP's"),
        tools("--no-mcp", action="store_true", help="start none of the servers in mcp.json"),
        tools("--permissions", choices=_PERMISSIONS, help="which calls may run unasked"),
        rule("--allow", help="run such calls unasked, as in 'bash(pytest *)'; may be repeated"),
        rule("--ask", help="ask about such calls in every mode"),
        rule("--deny", help="never run such calls, as in 'read(.env)'"),
        tools("--sandbox", choices=_SANDBOXES, help="what commands and edits can change"),
        tools(
            "--extension",
            dest="extensions",
            metavar="FILE",
            action="append",
            help="load a Python extension; may be repeated",
        ),
        tools("--no-extensions", action="store_true", help="load only those named here"),
        tools(
            "--approve", action="store_true", help="trust the .pi folder of the starting directory"
        ),
        tools("--no-approve", action="store_true", help="ignore every .pi folder, trusted or not"),
        path("--skill", dest="skills", help="load a skill or a folder of them; may be repeated"),
        resources("--no-skills", action="store_true", help="load only those named here"),
        path("--prompt-template", dest="prompt_templates", help="likewise, for prompt templates"),
        resources("--no-prompt-templates", action="store_true", help="load only those named here"),
        resources("--no-context-files", action="store_true", help="read no AGENTS.md or CLAUDE.md"),
        limit("--max-turns", metavar="N", type=_positive, help="replies of the model"),
        limit("--max-cost", metavar="DOLLARS", type=_dollars, help="such as 2 or 0.50"),
        limit("--max-time", metavar="SECONDS", type=_seconds, help="such as 90, 10m or 1.5h"),
        other("--log-file", metavar="FILE", help="log here rather than to standard error"),
        other("--record", metavar="FILE", help="write a transcript of the connection"),
    ]


def _add_attempts_flags(parser: argparse.ArgumentParser) -> None:
    about = "The attempts take the --models in turn, and share --max-cost equally."
    add = parser.add_argument_group("attempts", about).add_argument
    add("--attempts", metavar="N", type=_positive, help="try N times at once, in private copies")
    add("--check", metavar="COMMAND", help="apply an attempt in whose copy this succeeds")
    add("--check-time", metavar="SECONDS", type=_seconds, help="for each check; by default 10m")
    add(
        "--pick",
        choices=("smallest", "first"),
        help="the smallest change that passes (the default), or the first, and stop the others",
    )
    add("--discard-losers", action="store_true", help="once one is applied, keep no other's work")


def _add_copies_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    actions = ("list", "diff", "apply", "undo", "discard")
    add("action", nargs="?", choices=actions, default="list", help="by default, list")
    add("ids", nargs="*", metavar="ID", help="a session's id, or a unique start of it")
    add("--all", action="store_true", help="discard every copy of this directory")
    add("--allow-protected", action="store_true", help="apply changes to .pi and git's hooks too")
    add("--json", action="store_true", help="print JSON")


def _add_conformance_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="files or folders; by default the shipped suite")
    add("--server", metavar="CMD", help="the command that starts the server; by default ours")
    add("--junit", metavar="FILE", help="write a JUnit report")
    add("--jobs", metavar="N", type=_positive, help="how many to run at once")
    add("--timeout", metavar="SECONDS", type=_positive, help="for each line; by default 20")
    add("--update", action="store_true", help="fill in the files' expectations from the server")


def _positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 10**9:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _dollars(text: str) -> float:
    return _amount(text.removeprefix("$"), 1, f"{text!r} is not an amount above 0, such as 0.50")


def _seconds(text: str) -> float:
    unit = {"s": 1, "m": 60, "h": 3600}.get(text[-1:])
    problem = f"{text!r} is not a time above 0, such as 90, 10m or 1.5h"
    return _amount(text[:-1] if unit else text, unit or 1, problem)


def _amount(number: str, unit: int, problem: str) -> float:
    with suppress(ValueError):
        if 0 < (amount := float(number) * unit) < float("inf"):
            return amount
    raise argparse.ArgumentTypeError(problem)


def _rule(text: str) -> str:
    from pi_rpc.types.permission_rules import parse_rule

    try:
        parse_rule(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!a} is not a rule: {error}") from None
    return text


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
