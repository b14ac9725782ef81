import pytest

from pi_rpc.store.manager import SessionManager
from tests.support.session_files import jsonl


@pytest.fixture
def manager(project):
    with SessionManager.create(project) as manager:
        yield manager


@pytest.fixture
def reopen():
    def reopen(manager):
        manager.close()
        with SessionManager.open(manager.session_file) as reopened:
            return reopened

    return reopen


@pytest.fixture
def write(tmp_path):
    def write(*records):
        path = tmp_path / "session.jsonl"
        path.write_bytes(jsonl(*records))
        return path

    return write
