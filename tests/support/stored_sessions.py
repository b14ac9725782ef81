"""Sessions on disk, and the traces that opening one leaves."""

from pi_rpc import SessionManager
from tests.support.session_files import talk


def store_session(cwd, *texts, session_dir=None):
    """A closed session of these prompts and replies. Gives its manager."""
    with SessionManager.create(cwd, session_dir) as manager:
        talk(manager, *(texts or ("Hello", "Hi")))
    return manager


def traces(agent_dir):
    """Every session file with its bytes, and every lock."""
    files = {path: path.read_bytes() for path in agent_dir.glob("sessions/*/*")}
    return files, sorted(agent_dir.glob("pi-rpc/locks/*"))
