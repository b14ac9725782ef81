import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from pi_rpc.store.manager import SessionManager
from pi_rpc.types.errors import SessionLockedError, StorageFailedError
from tests.support.session_files import header, talk, transcript

HOLDER = """
import sys
from pi_rpc.store.manager import SessionManager
from pi_rpc.types.messages import user_message

manager = SessionManager.open(sys.argv[1])
manager.append_message(user_message("announced"))
print(flush=True)
sys.stdin.read()
"""


def test_a_second_process_is_refused_until_the_holder_is_killed(write):
    path, pipe = write(header()), subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", HOLDER, path], stdin=pipe, stdout=pipe) as holder:
        holder.stdout.readline()
        with pytest.raises(SessionLockedError) as caught:
            SessionManager.open(path)
        holder.kill()
    assert caught.value.data == {"path": str(path), "pid": holder.pid}
    with SessionManager.open(path) as manager:
        assert transcript(manager) == ["announced"]


def test_a_new_session_is_locked_under_every_name(manager, tmp_path):
    talk(manager, "q", "a")
    (tmp_path / "link").symlink_to(manager.session_file)
    with pytest.raises(SessionLockedError) as caught:
        SessionManager.open(tmp_path / "link")
    assert caught.value.data["pid"] == os.getpid()


def test_lock_files_do_not_pile_up_whichever_thread_lets_go(write, agent_dir):
    locks = agent_dir / "pi-rpc" / "locks"
    locks.mkdir(parents=True)
    (locks / "killed.lock").write_text("1")
    with ThreadPoolExecutor() as pool:
        manager = pool.submit(SessionManager.open, write(header())).result()
    assert len(list(locks.iterdir())) == 1
    manager.close()
    assert list(locks.iterdir()) == []


def test_a_lock_folder_that_cannot_be_made_is_named(write, agent_dir):
    (agent_dir / "pi-rpc").write_text("in the way")
    with pytest.raises(StorageFailedError, match="locks"):
        SessionManager.open(write(header()))
