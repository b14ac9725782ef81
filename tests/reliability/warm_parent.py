"""Imports the server once and forks it on request, since importing takes seconds each time.

Standard input is a socket. An order with a server's two pipe ends is answered with its process
id, and a process id with its exit status. Each child runs the real entry point.
"""

import gc
import json
import os
import socket
import sys
from importlib import import_module

from pi_rpc.cli.main import main
from pi_rpc.providers.transport import tls_context

SLOW_IMPORTS = ("pi_rpc.cli.setup", "pi_rpc.server.serve", "filelock", "anthropic")


def become_server(order, input, output):
    os.dup2(input, 0)
    os.dup2(output, 1)
    os.close(input)
    os.close(output)
    os.chdir(order["cwd"])
    os.umask(order["umask"])
    os.environ.clear()
    os.environ.update(order["environment"])
    sys.argv = ["pi-rpc", *order["flags"]]
    main()


def take_orders(control):
    while True:
        data, descriptors, *_ = socket.recv_fds(control, 1 << 20, 2)
        if not data:
            return
        while not data.endswith(b"\n"):
            data += control.recv(1 << 20)
        order = json.loads(data)
        if not descriptors:
            answer = os.waitstatus_to_exitcode(os.waitpid(order, 0)[1])
        elif not (answer := os.fork()):
            control.detach()
            become_server(order, *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        control.sendall(b"%d\n" % answer)


if __name__ == "__main__":
    gc.disable()
    for name in SLOW_IMPORTS:
        import_module(name)
    tls_context()
    gc.freeze()
    take_orders(socket.socket(fileno=0))
