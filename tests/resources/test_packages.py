import pytest

from tests.support.resource_files import names, only_message, put, put_skills


@pytest.fixture
def package(home):
    put_skills(home / "package/skills", "a", "b")
    put(home / "package/prompts/p.md")
    return home / "package"


@pytest.mark.parametrize(
    ("source", "place"),
    [
        ("npm:tools", "npm/node_modules/tools"),
        ("npm:@scope/tools@1.0.0", "npm/node_modules/@scope/tools"),
        ("git:example.com/me/tools@v1", "git/example.com/me/tools"),
        ("git:git@example.com:me/tools.git", "git/example.com/me/tools"),
        ("https://example.com/me/tools.git", "git/example.com/me/tools"),
        ("ssh://git@example.com:22/me/tools@feature/x", "git/example.com/me/tools"),
        ("./tools", "tools"),
    ],
)
def test_a_package_is_used_where_pi_installed_it(load, agent_dir, source, place):
    put(agent_dir / "settings.json", {"packages": [source]})
    assert f"not at {agent_dir / place}. Install it" in only_message(load())
    put_skills(agent_dir / place / "skills", "a")
    assert names(load().skills) == ["a"]


def test_a_manifest_replaces_the_usual_folders(load, agent_dir, package):
    put(package / "package.json", {"pi": {"prompts": ["./more/*.md", "!r.md"]}})
    for name in ("q.md", "r.md", "deep/s.md"):
        put(package / "more" / name)
    put(agent_dir / "settings.json", {"packages": [str(package)]})
    resources = load()
    assert (resources.skills, names(resources.templates)) == ([], ["q"])


@pytest.mark.parametrize("manifest", ["{oops", {"pi": {"skills": 5}}])
def test_a_bad_manifest_is_reported_and_the_usual_folders_load(load, agent_dir, package, manifest):
    put(package / "package.json", manifest)
    put(agent_dir / "settings.json", {"packages": [str(package)]})
    resources = load()
    assert names(resources.skills) == ["a", "b"]
    assert "package.json" in only_message(resources)


@pytest.mark.parametrize(
    ("user", "in_project", "kept"),
    [
        ({}, None, ["a", "b", "p"]),
        ({"skills": []}, None, ["p"]),
        ({"skills": ["skills/b"], "prompts": ["!*"]}, None, ["b"]),
        ({"skills": []}, {"skills": ["a"]}, ["a", "p"]),
        ({}, {"autoload": False, "skills": ["-skills/a"]}, ["b", "p"]),
        ({"skills": []}, {"autoload": False, "skills": ["+skills/a"]}, ["a", "p"]),
        ({"prompts": []}, {"autoload": False, "skills": []}, ["a", "b"]),
    ],
)
def test_settings_narrow_a_package(load, agent_dir, project, package, user, in_project, kept):
    for folder, entry in ((agent_dir, user), (project / ".pi", in_project)):
        if entry is not None:
            put(folder / "settings.json", {"packages": [{"source": str(package), **entry}]})
    resources = load()
    assert names([*resources.skills, *resources.templates]) == kept


@pytest.mark.parametrize("source", ["tool/index.ts", "tool"])
def test_a_package_that_is_one_typescript_extension_is_reported(load, agent_dir, source):
    put(agent_dir / "tool/index.ts")
    put(agent_dir / "settings.json", {"packages": [source]})
    assert "TypeScript" in only_message(load())
