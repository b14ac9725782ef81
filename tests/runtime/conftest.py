import pytest

from pi_rpc.testing import ScriptedModel


@pytest.fixture
def model(monkeypatch):
    """A scripted model that the environment names. With no script, it answers "Done."."""
    with ScriptedModel(fallback=lambda body: "Done.") as model:
        for name, value in model.environment.items():
            monkeypatch.setenv(name, value)
        yield model


@pytest.fixture
def elsewhere(project):
    directory = project.with_name("elsewhere")
    directory.mkdir()
    return directory
