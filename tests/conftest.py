"""Every test gets a scratch home and project, and none of the user's credentials."""

import gc
import os
import socket
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import HealthCheck, settings

from pi_rpc.workspace.hosts import is_this_machine
from pi_rpc.workspace.sandbox.probe import probe

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

CLEARED_PREFIXES = ("ANTHROPIC_", "DEEPSEEK_", "OPENAI_", "OPENROUTER_", "PI_")
CLEARED_PREFIXES += ("AWS_", "AZURE_", "CLOUD", "GCE_", "GCLOUD_", "GOOGLE_", "K_SERVICE")
NO_METADATA_SERVICE = "AWS_EC2_METADATA_DISABLED"
os.environ[NO_METADATA_SERVICE] = "true"  # Between tests too, for a thread that one left behind.


def pytest_addoption(parser):
    parser.addoption(
        "--fail-on-skip", action="store_true", help="for CI, which installs everything"
    )
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_sessionstart():
    gc.disable()  # Until the tests are collected, since imports leave little garbage.


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_collection_finish():
    """The SDKs' many objects would otherwise be searched for cycles again and again."""
    probe()  # A process probes once, and that must not be in a test that has changed PATH.
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    excused = ("model_not_downloaded", True) in item.user_properties
    if report.skipped and not excused and item.config.getoption("--fail-on-skip"):
        report.outcome, report.longrepr = "failed", f"Not allowed to skip: {report.longrepr}"
    return report


def scratch_folder(tmp_path_factory):
    """pytest's own `mktemp` lists all the earlier folders, which come to thousands."""
    return Path(mkdtemp(dir=tmp_path_factory.getbasetemp()))


@pytest.fixture
def tmp_path(tmp_path_factory):
    return scratch_folder(tmp_path_factory)


@pytest.fixture(autouse=True)
def no_wait_for_the_disk(monkeypatch):
    """Only a power cut could tell the difference. Servers in other processes still sync."""

    def check_open(file):
        os.fstat(file if isinstance(file, int) else file.fileno())

    monkeypatch.setattr(os, "fsync", check_open)


@pytest.fixture(autouse=True)
def agent_dir(tmp_path_factory, monkeypatch):
    home = scratch_folder(tmp_path_factory)
    for name in os.environ.keys() - {NO_METADATA_SERVICE}:
        if name.startswith(CLEARED_PREFIXES) or name.endswith(("_API_KEY", "HF_TOKEN", "MODEL_ID")):
            monkeypatch.delenv(name)
    directory = home / ".pi" / "agent"
    directory.mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PI_CODING_AGENT_DIR", str(directory))
    monkeypatch.setenv("PI_RPC_ACCEPT_NO_SANDBOX", "1")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return directory


@pytest.fixture(scope="session")
def stray_addresses():
    """Refuses another machine, and a port that no test can have opened.

    This holds until the process ends, since a test may leave a thread behind.
    """
    connect, strays = socket.socket.connect, []

    def guarded(self, address):
        if isinstance(address, tuple) and not (is_this_machine(address[0]) and address[1] > 1023):
            strays.append(address)
            raise ConnectionRefusedError(f"No test has set up {address}.")
        return connect(self, address)

    socket.socket.connect = guarded
    return strays


@pytest.fixture(autouse=True)
def only_own_servers(stray_addresses):
    """Fails a test during or before which an address was refused."""
    yield
    refused, stray_addresses[:] = list(stray_addresses), []
    assert refused == []


@pytest.fixture
def project(tmp_path):
    directory = tmp_path.resolve() / "project"
    directory.mkdir()
    return directory
