import json

import pytest

from pi_rpc.resources.trust import Trust, decide_trust, remember_trust
from tests.support.resource_files import SAVED_FORMS, only_message, put, put_skills


@pytest.fixture
def decide(project, agent_dir):
    def decide(cwd=project, override=None, default="ask"):
        return decide_trust(cwd, agent_dir, override=override, default=default)

    return decide


@pytest.mark.parametrize(
    ("override", "own", "parents", "default", "trusted"),
    [
        (None, None, None, "ask", False),
        (None, None, None, "never", False),
        (None, None, None, "always", True),
        (None, None, True, "never", True),
        (None, False, True, "always", False),
        (None, True, False, "never", True),
        (True, False, False, "never", True),
        (False, True, True, "always", False),
    ],
)
def test_the_flag_beats_the_nearest_choice_which_beats_the_default(
    decide, project, agent_dir, override, own, parents, default, trusted
):
    put(agent_dir / "trust.json", {str(project): own, str(project.parent): parents})
    assert decide(override=override, default=default).trusted is trusted


@pytest.mark.parametrize(
    "guarded", [".pi/settings.json", ".pi/extensions", ".pi/SYSTEM.md", ".agents/skills"]
)
def test_the_diagnostic_says_what_was_skipped_and_how_to_trust_it(decide, project, guarded):
    (project / guarded).mkdir(parents=True)
    assert all(part in only_message(decide()) for part in (guarded, "--approve", "trustProject"))
    assert not decide(override=True).diagnostics


def test_a_bare_project_is_neither_trusted_nor_remarked_on(decide, project):
    (project / ".pi").mkdir()
    assert decide() == Trust(False, [])


def test_the_users_own_files_need_no_trust_at_home(decide, home, agent_dir):
    put(agent_dir / "settings.json", {})
    put_skills(home / ".agents/skills", "mine")
    put(home / "notes/a.txt")
    assert decide(home).diagnostics == decide(home / "notes").diagnostics == []


def test_a_pi_folder_that_is_the_agent_directory_needs_no_trust(project):
    put(project / ".pi/settings.json", {})
    assert not decide_trust(project, project / ".pi", override=None, default="ask").diagnostics


def test_a_choice_is_remembered_by_real_path_beside_the_others(decide, project, agent_dir):
    put(agent_dir / "trust.json", {"/other": False})
    link = project.with_name("link")
    link.symlink_to(project)
    assert remember_trust(link, agent_dir, True) is None
    saved = json.loads((agent_dir / "trust.json").read_text())
    assert saved == {"/other": False, str(project): True}
    assert decide(link).trusted
    assert not decide(project.with_name("project-2")).trusted


def test_trusting_home_warns_that_it_covers_every_project(decide, home, agent_dir):
    assert "every project" in remember_trust(home, agent_dir, True).message
    assert decide(home).trusted
    assert remember_trust(home, agent_dir, False) is None


@pytest.mark.parametrize(("encoding", "line_end"), SAVED_FORMS)
def test_choices_load_however_they_were_saved(decide, project, agent_dir, encoding, line_end):
    put(agent_dir / "trust.json", f'{{\n"{project}": true, // mine\n}}', encoding, line_end)
    assert decide() == Trust(True, [])


@pytest.mark.parametrize("text", ["{oops", '{"/": "false"}'])
def test_a_choice_that_cannot_be_read_counts_as_a_refusal(decide, agent_dir, text):
    put(agent_dir / "trust.json", text)
    trust = decide(default="always")
    assert not trust.trusted
    assert "trust.json" in only_message(trust)


def test_a_broken_file_is_not_overwritten(project, agent_dir):
    path = put(agent_dir / "trust.json", "{oops")
    assert remember_trust(project, agent_dir, True).path == str(path)
    assert path.read_text() == "{oops"
