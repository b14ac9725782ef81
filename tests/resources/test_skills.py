import pytest

from pi_rpc.resources.skills import Skill
from pi_rpc.types.errors import NotFoundError
from tests.support.resource_files import SAVED_FORMS, names, only_message, put, put_skills


@pytest.fixture
def path(agent_dir):
    return agent_dir / "skills/folder/SKILL.md"


@pytest.mark.parametrize(("encoding", "line_end"), SAVED_FORMS)
def test_a_skill_loads_and_expands_however_it_was_saved(load, path, encoding, line_end):
    put(path, "---\nname: pdf\ndescription: Café\n---\n\nOne\n$1\n", encoding, line_end)
    resources = load()
    assert (resources.skills, resources.diagnostics) == ([Skill("pdf", "Café", path, True)], [])
    assert resources.expand('/skill:pdf\n"a"  b ') == (
        f'<skill name="pdf" location="{path}">\n'
        f'Relative paths in this skill start at {path.parent}.\n\nOne\n$1\n</skill>\n\n"a"  b'
    )


def test_a_skill_that_is_not_offered_can_still_be_typed(load, path, agent_dir):
    put(path, "---\ndescription: d\ndisable-model-invocation: true\n---\nSteps.")
    put(agent_dir / "settings.json", {"enableSkillCommands": False})
    resources = load()
    assert resources.skills == [Skill("folder", "d", path, listed=False)]
    assert resources.expand("/skill:folder").endswith("Steps.\n</skill>")


@pytest.mark.parametrize("text", ["", "Steps.", "---\nname: a\n---\n", "---\ndescription: d\n"])
def test_a_skill_without_a_description_is_reported_and_the_rest_load(load, path, text):
    put(path, text)
    put_skills(path.parent.parent, "good")
    resources = load()
    assert names(resources.skills) == ["good"]
    assert only_message(resources).startswith(f"{path} was not loaded")


@pytest.mark.parametrize(
    ("name", "description"), [("Big_Name", "d"), ("a--b", "d"), ("a" * 65, "d"), ("a", "d" * 1025)]
)
def test_other_breaches_of_the_format_only_warn(load, path, name, description):
    put(path, f"---\nname: {name}\ndescription: {description}\n---\n")
    resources = load()
    assert names(resources.skills) == [name]
    assert str(path) in only_message(resources)


def test_a_skill_is_read_when_it_is_used(load, path):
    put_skills(path.parent.parent, "folder")
    resources = load()
    put(path, "Edited.")
    assert "Edited." in resources.expand("/skill:folder")
    path.unlink()
    with pytest.raises(NotFoundError, match="reload"):
        resources.expand("/skill:folder")
    path.mkdir()
    with pytest.raises(NotFoundError, match="not an ordinary file"):
        resources.expand("/skill:folder")
