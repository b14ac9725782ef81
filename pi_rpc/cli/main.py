"""This is the entry point. Each command imports only what it needs."""

import io
import os
import sys

from pi_rpc.launch import protect_imports

TYPE_CHECKING = False  # Even `typing` must wait for `protect_imports`.
if TYPE_CHECKING:
    from typing import NoReturn

_INTERRUPTED = 130
_BROKEN_PIPE = 141
_COMMANDS = {
    None: "serve:main",
    "chat": "chat.start:main",
    "conformance": "conformance:main",
    "copies": "copies:main",
    "demo": "demo:main",
    "doctor": "doctor:main",
    "login": "login:log_in",
    "logout": "login:log_out",
    "models": "listings:print_models",
    "pi-export": "pi_listings:export",
    "pi-models": "pi_listings:print_models",
    "pi-print": "pi_print:main",
    "replay": "replay:main",
    "run": "run:main",
    "schema": "listings:print_schema",
    "sessions": "listings:print_sessions",
}


def main() -> "NoReturn":
    _run(as_pi=False)


def main_as_pi() -> "NoReturn":
    """Runs `pi-rpc-pi`, which takes pi's command line under any name."""
    _run(as_pi=True)


def _run(*, as_pi: bool) -> "NoReturn":
    protect_imports()
    from pkgutil import resolve_name

    from pi_rpc.cli.arguments import parse_arguments
    from pi_rpc.cli.pi_arguments import parse_pi_arguments, speaks_pi
    from pi_rpc.types.stack import call_with_roomy_stack
    from pi_rpc.types.timing import mark

    argv = sys.argv[1:]
    is_pis = as_pi or speaks_pi(argv)
    arguments = parse_pi_arguments(argv, as_pi=as_pi) if is_pis else parse_arguments(argv)
    mark("read the command line")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A narrow locale must not cost the answer.
    try:
        command = f"pi_rpc.cli.{_COMMANDS[arguments.command]}"
        status = call_with_roomy_stack(lambda: resolve_name(command)(arguments))
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except BrokenPipeError:
        os._exit(_BROKEN_PIPE)  # An ordinary exit would flush, fail again and complain.
    except Exception as error:
        from pi_rpc.cli.terminal import complain
        from pi_rpc.types.errors import PiRpcError

        if not isinstance(error, PiRpcError):
            raise
        complain(error.message)
        status = 1
    sys.exit(status)
