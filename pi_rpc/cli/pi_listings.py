"""pi's `--list-models` and `--export` each do one thing and exit."""

import os

import anyio

from pi_rpc.cli.arguments import Arguments
from pi_rpc.cli.session_setup import directory_for, factory_for
from pi_rpc.cli.terminal import complain, one_line
from pi_rpc.session.export.save import export_session
from pi_rpc.store.manager import SessionManager
from pi_rpc.store.reserve import read_whole_session
from pi_rpc.types.errors import ConflictError, InvalidSessionError
from pi_rpc.workspace.locations import absolute, default_agent_dir

_HEADINGS = ("provider", "model", "context", "max-out", "thinking", "images")


def print_models(arguments: Arguments) -> int:
    """Prints the usable models in pi's columns, which front ends split at spaces."""
    with factory_for(arguments) as factory:
        runtime = anyio.run(factory.create_services, directory_for(arguments)).model_runtime
    for diagnostic in runtime.diagnostics:
        complain(diagnostic.message)
    models = runtime.available()
    if not models:
        print("No models available. Run `pi-rpc login`, or set a provider's API key.")
        return 0
    if arguments.query:
        wanted = {model.key for model in runtime.search(arguments.query)}
        models = [model for model in models if model.key in wanted]
    if not models:
        print(one_line(f'No models matching "{arguments.query}"'))
        return 0
    rows = [
        (
            *(one_line(info.provider), one_line(info.id)),
            *(_tokens(info.context_window), _tokens(info.max_tokens)),
            *("yes" if able else "no" for able in (info.reasoning, "image" in info.input)),
        )
        for info in sorted((model.info for model in models), key=lambda it: (it.provider, it.id))
    ]
    widths = [max(map(len, column)) for column in zip(_HEADINGS, *rows, strict=True)]
    for row in (_HEADINGS, *rows):
        print("  ".join(map(str.ljust, row, widths)))
    return 0


def _tokens(count: int) -> str:
    for size, unit in ((1_000_000, "M"), (1000, "K")):
        if count >= size:
            return f"{count / size:.1f}{unit}" if count % size else f"{count // size}{unit}"
    return str(count)


def export(arguments: Arguments) -> int:
    source, *outputs = map(absolute, arguments.paths)
    output = outputs[0] if outputs else absolute(f"pi-session-{source.stem}.html")
    if os.path.realpath(output) == os.path.realpath(source):
        raise ConflictError(f"{output} is the session's own file. Choose another path.", output)
    found = read_whole_session(source, absolute(arguments.agent_dir or default_agent_dir()))
    if found.header is None:
        raise InvalidSessionError(source, "It is empty, so there is nothing to export.")
    manager = SessionManager(found.header, absolute(found.header["cwd"]), found.tree)
    export_session(manager, output, "html", overwrite=True)
    print(one_line(f"Exported to: {output}"))
    return 0
