"""`pi-rpc run TEXT` sends one prompt through a real server."""

import signal
from contextlib import suppress
from pathlib import Path

import anyio

from pi_rpc.cli import piped_input
from pi_rpc.cli.arguments import Arguments
from pi_rpc.cli.prompt_run import PromptRun
from pi_rpc.cli.session_setup import directory_for
from pi_rpc.types.errors import InvalidParamsError, PiRpcError
from pi_rpc.types.jsonio import JsonSchema, decode_json
from pi_rpc.workspace.config_files import ConfigFileError, config_text, read_config_json


def main(arguments: Arguments) -> int:
    run = _run_for(arguments)
    try:
        text = " ".join(piped_input.read_all() if word == "-" else word for word in arguments.text)
        schema = None if arguments.output_schema is None else _read_schema(arguments.output_schema)
        directory_for(arguments)  # Or the server would complain of a bad one as well.
        anyio.run(run.send, text, schema)
    except PiRpcError as error:
        run.note_failure(error)
    except KeyboardInterrupt:
        run.stopped_by = signal.SIGINT
    return run.conclude()


def _run_for(arguments: Arguments) -> PromptRun:
    if not arguments.attempts:
        return PromptRun(arguments)
    from pi_rpc.cli.attempts_run import AttemptsRun

    return AttemptsRun(arguments)


def _read_schema(name: str) -> JsonSchema:
    path = Path(name)
    try:
        text = config_text(path.read_bytes())  # It may be a pipe, as in `<(command)`.
        if not text.strip():
            raise ConfigFileError(path, "it is empty.")
        with suppress(ValueError):
            if isinstance(schema := decode_json(text), dict | bool):
                return schema
        if not path.is_file():
            raise ConfigFileError(path, "it must hold a JSON object.")
        values = read_config_json(path).values  # This takes comments, and says where a fault is.
        if not values:
            raise ConfigFileError(path, "it holds no schema.")
    except OSError as error:
        raise InvalidParamsError("--output-schema", f"{name}: {error.strerror}.") from None
    except ConfigFileError as error:
        raise InvalidParamsError("--output-schema", f"{name}: {error.problem}") from None
    return values
