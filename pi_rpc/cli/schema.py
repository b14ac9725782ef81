"""`pi-rpc schema`."""

import json

from pi_rpc.api.schema.openrpc import openrpc_document
from pi_rpc.api.table import METHODS
from pi_rpc.cli.arguments import Arguments


def main(arguments: Arguments) -> int:
    print(json.dumps(openrpc_document(METHODS).to_json(), indent=2))
    return 0
