from contextlib import ExitStack, closing

import pytest

from pi_rpc.testing import ScriptedModel
from tests.reliability.servers import warm_servers
from tests.support.commands import Lifeline


@pytest.fixture(scope="session")
def servers():
    with warm_servers() as servers:
        yield servers


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def start(servers, project, model):
    """Starts a real server in the project. It is killed when the test ends."""
    with ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(
            servers.start(project, model.environment, *flags, **options)
        )


@pytest.fixture
def lifeline(tmp_path):
    with closing(Lifeline(tmp_path / "lifeline")) as lifeline:
        yield lifeline
