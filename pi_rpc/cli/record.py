"""`--record`: the server's flags, as a transcript needs them."""

from pi_rpc.cli.arguments import Arguments, server_argv
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.open_sessions import Startup
from pi_rpc.testing.transcripts.recording.recorder import Recorder
from pi_rpc.types.errors import InvalidParamsError
from pi_rpc.workspace.locations import absolute

# What these name is either copied into the transcript or of no use to it.
_LOCAL = (
    "cwd",
    "agent_dir",
    "session_dir",
    "extensions",
    "approve",
    "no_approve",
    "scripted_model",
    "log_file",
    "record",
)


def recorder_for(
    file: str, arguments: Arguments, factory: SessionFactory, startup: Startup
) -> Recorder:
    if arguments.mode != "native":
        raise InvalidParamsError("--record", "records our own protocol only. Leave out --mode.")
    kept = {name: value for name, value in vars(arguments).items() if name not in _LOCAL}
    in_force = {"session": startup.session, "model": factory.model, "provider": factory.provider}
    return Recorder(absolute(file), factory, startup, server_argv(Arguments(**kept | in_force)))
