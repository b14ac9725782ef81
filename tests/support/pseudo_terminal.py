import os
import pty
import subprocess
import sys
import termios
from contextlib import contextmanager

# Only a controlling terminal turns Ctrl+C into a signal, as a user's does.
LOG_IN = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


@contextmanager
def in_pseudo_terminal(command, *, cwd, env, rows, columns):
    """Gives the descriptor of the user's side, and the process, which is killed at the end."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (rows, columns))
    command = [sys.executable, "-c", LOG_IN, *command]
    env = env | {"TERM": "xterm-256color", "PYTHONUTF8": "1", "NO_COLOR": ""}
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(command, cwd=cwd, env=env, **streams) as process:
        try:
            yield ours, process
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
