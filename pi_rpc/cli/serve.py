"""`pi-rpc` with no command runs the server."""

import os
import sys
from typing import TYPE_CHECKING, NoReturn

from pi_rpc.cli.arguments import Arguments, server_argv
from pi_rpc.launch import make_sdk_imports_lazy
from pi_rpc.types.collector import allow_collector_tuning, collector_paused
from pi_rpc.types.timing import mark
from pi_rpc.workspace.sandbox.probe import start_probe

if TYPE_CHECKING:
    from pi_rpc.runtime.factory import SessionFactory
    from pi_rpc.runtime.open_sessions import Startup
    from pi_rpc.testing.transcripts.recorder import TranscriptRecorder

_HINT = (
    "pi-rpc is waiting for JSON-RPC on standard input; Ctrl+D leaves.\n"
    "To see it work, try `pi-rpc demo`, `pi-rpc run TEXT` or `pi-rpc --help`."
)
# What these name is either copied into a transcript or of no use to it.
_NOT_RECORDED = (
    "cwd",
    "agent_dir",
    "session_dir",
    "extensions",
    "approve",
    "no_approve",
    "scripted_model",
    "log_file",
    "record",
    "api_key",
)


def main(arguments: Arguments) -> NoReturn:
    if os.isatty(0):
        print(_HINT, file=sys.stderr)
    if arguments.sandbox != "off":
        start_probe()  # The first response names the mechanism, and must not wait for the trial.
    allow_collector_tuning()
    with collector_paused(for_imports=True):
        from pi_rpc.cli.session_setup import factory_for, start_logging, startup_for
        from pi_rpc.server.serve import serve
        from pi_rpc.server.server import load_dialect

        load_dialect(arguments.mode)
    make_sdk_imports_lazy()  # Only now, since it makes the standard library's lazy imports eager.
    mark("import the server")
    start_logging(arguments.log_file)
    startup = startup_for(arguments)
    with factory_for(arguments) as factory:
        if arguments.record:
            recorder = _recorder_for(arguments.record, arguments, factory, startup)
            serve(recorder.factory, startup, arguments.mode, recorder)
        serve(factory, startup, arguments.mode)


def _recorder_for(
    file: str, arguments: Arguments, factory: "SessionFactory", startup: "Startup"
) -> "TranscriptRecorder":
    from pi_rpc.testing.transcripts.recorder import TranscriptRecorder
    from pi_rpc.types.errors import InvalidParamsError
    from pi_rpc.workspace.locations import absolute

    if arguments.mode != "native":
        raise InvalidParamsError("--record", "records our own protocol only. Leave out --mode.")
    if startup.first_target:
        raise InvalidParamsError("--record", "cannot be combined with --fork or --session-id.")
    kept = {name: value for name, value in vars(arguments).items() if name not in _NOT_RECORDED}
    in_force = {"session": startup.session, "model": factory.model, "provider": factory.provider}
    return TranscriptRecorder(
        absolute(file), factory, startup, server_argv(Arguments(**kept | in_force))
    )
