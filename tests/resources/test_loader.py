import subprocess
import sys

import pytest

from pi_rpc.resources.context_files import ContextFile
from pi_rpc.resources.loader import ResourceLoader, ResourceScope
from pi_rpc.resources.settings_manager import SettingsManager
from tests.support.resource_files import SAVED_FORMS, names, only_message, put, put_skills


def test_context_files_run_from_the_user_down_to_cwd_one_to_a_folder(load, agent_dir, project):
    expected = [
        put(agent_dir / "AGENTS.md", "user"),
        put(project / "CLAUDE.md", "project"),
        put(project / "a/AGENTS.override.md", "a"),
        put(project / "a/b/AGENTS.md", "b"),
    ]
    for passed_over in ("a/AGENTS.md", "a/b/CLAUDE.md", "a/b/c/AGENTS.md"):
        put(project / passed_over, "no")
    assert [file.path for file in load(cwd=project / "a/b").context_files] == expected


def test_a_context_file_reached_twice_is_given_once(load, agent_dir):
    put(agent_dir / "AGENTS.md", "user")
    assert len(load(cwd=agent_dir).context_files) == 1


@pytest.mark.parametrize(("encoding", "line_end"), SAVED_FORMS)
def test_a_context_file_loads_however_it_was_saved(load, project, encoding, line_end):
    path = put(project / "AGENTS.md", "# Café\n“Be brief.”\n", encoding, line_end)
    assert load().context_files == [ContextFile(path, "# Café\n“Be brief.”\n")]


def test_options_displace_the_projects_prompts_which_displace_the_users(load, agent_dir, project):
    for folder, owner in ((agent_dir, "user"), (project / ".pi", "project")):
        put(folder / "SYSTEM.md", f"{owner}\n")
        put(folder / "APPEND_SYSTEM.md", f"{owner}+\n")
    loader = ResourceLoader(system_prompt="option", append_system_prompt="option+")
    results = [load(loader=loader), load(), load(trusted=False)]
    assert [(result.system_prompt, result.append_system_prompt) for result in results] == [
        ("option", "option+"),
        ("project", "project+"),
        ("user", "user+"),
    ]


def test_an_untrusted_project_gives_only_its_context_file(load, project, agent_dir):
    put(project / "AGENTS.md", "Rules.")
    put(project / ".pi/settings.json", {"extensions": ["listed.py"]})
    for name in ("listed.py", "extensions/a.py", "prompts/a.md"):
        put(project / ".pi" / name)
    put_skills(project, ".pi/skills/a", ".agents/skills/b")
    trusted = load()
    assert [len(trusted.extension_paths), len(trusted.templates), len(trusted.skills)] == [2, 1, 2]
    settings = SettingsManager(project)
    settings.reload(project_trusted=True)  # The scope has the last word.
    resources = ResourceLoader().load(ResourceScope(project, agent_dir, settings, False))
    assert [*resources.extension_paths, *resources.templates, *resources.skills] == []
    assert [file.text for file in resources.context_files] == ["Rules."]


@pytest.mark.parametrize("trusted", [True, False])
def test_at_home_the_users_skills_load_once(load, home, trusted):
    put_skills(home, ".pi/agent/skills/a", ".agents/skills/b")
    resources = load(cwd=home, trusted=trusted)
    assert (names(resources.skills), resources.diagnostics) == (["a", "b"], [])


def test_extensions_come_from_the_option_the_project_and_the_user(load, agent_dir, project, home):
    option = put(home / "option.py")
    expected = [
        option,
        put(project / ".pi/extensions/mine.py"),
        put(home / "listed/__init__.py").parent,
        put(agent_dir / "extensions/a/__init__.py").parent,
        put(agent_dir / "extensions/b.py"),
    ]
    for passed_over in ("a/part.py", "_shared.py", "data/c.py", "README.md", ".#b.py"):
        put(agent_dir / "extensions" / passed_over)
    put(agent_dir / "settings.json", {"extensions": ["~/listed", "~/option.py", "-builtin:mcp"]})
    resources = load(loader=ResourceLoader(extensions=[option]))
    assert (resources.extension_paths, resources.diagnostics) == (expected, [])


def test_a_relative_extension_is_not_looked_up_in_the_project(load, project, home, monkeypatch):
    put(project / "mine.py")
    monkeypatch.chdir(home)
    resources = load(trusted=False, loader=ResourceLoader(extensions=["mine.py"]))
    assert resources.extension_paths == []
    assert only_message(resources).startswith(f"{home}/mine.py")


@pytest.mark.parametrize("name", ["a.ts", "a.js", "a/index.ts", "a/package.json"])
def test_a_typescript_extension_is_reported_and_the_rest_load(load, agent_dir, name):
    put(agent_dir / "extensions" / name)
    good = put(agent_dir / "extensions/b.py")
    resources = load()
    assert resources.extension_paths == [good]
    assert "TypeScript" in only_message(resources)


def test_with_no_resources_neither_yaml_nor_pathspec_is_imported(project):
    program = """
import sys
from pathlib import Path
from pi_rpc.resources.loader import ResourceLoader, ResourceScope
from pi_rpc.resources.settings_manager import SettingsManager
ResourceLoader().load(ResourceScope(Path.cwd(), Path.home(), SettingsManager("."), True))
print({"yaml", "pathspec"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=project) == b"set()\n"
