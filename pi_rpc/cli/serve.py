"""`pi-rpc` with no command: the server."""

import gc
import os
import sys
from typing import NoReturn

from pi_rpc.cli.arguments import Arguments
from pi_rpc.types.collector import promote_objects
from pi_rpc.types.timing import mark

_HINT = (
    "pi-rpc is waiting for JSON-RPC on standard input; Ctrl+D leaves.\n"
    "To see it work, try `pi-rpc demo`, `pi-rpc run TEXT` or `pi-rpc --help`."
)


def main(arguments: Arguments) -> NoReturn:
    if os.isatty(0):
        print(_HINT, file=sys.stderr)
    gc.disable()  # Imports make many objects and no garbage.
    from pi_rpc.cli.setup import factory_for, start_logging, startup_for
    from pi_rpc.providers.lazy_sdks import import_sdks_lazily
    from pi_rpc.server.dialects import load_dialect
    from pi_rpc.server.lazy_lsp_types import import_lsp_types_lazily
    from pi_rpc.server.serve import serve

    import_sdks_lazily()
    if arguments.mode != "rpc":  # pi's line protocol uses nothing of LSP.
        import_lsp_types_lazily()
    load_dialect(arguments.mode)
    promote_objects()
    gc.enable()
    mark("import the server")
    start_logging(arguments.log_file)
    startup = startup_for(arguments)
    with factory_for(arguments) as factory:
        if arguments.record:
            from pi_rpc.cli.record import recorder_for

            recorder = recorder_for(arguments.record, arguments, factory, startup)
            serve(recorder.factory, startup, arguments.mode, recorder)
        serve(factory, startup, arguments.mode)
