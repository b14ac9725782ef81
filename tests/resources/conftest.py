import pytest

from pi_rpc.resources.loader import ResourceLoader, ResourceScope
from pi_rpc.resources.settings_manager import SettingsManager


@pytest.fixture
def home(agent_dir):
    return agent_dir.parent.parent


@pytest.fixture
def load(project, agent_dir):
    def load(*, trusted=True, cwd=project, loader=None, **extra_paths):
        settings = SettingsManager(cwd, agent_dir)
        settings.reload(project_trusted=trusted)
        scope = ResourceScope(cwd, agent_dir, settings, trusted, **extra_paths)
        return (loader or ResourceLoader()).load(scope)

    return load
