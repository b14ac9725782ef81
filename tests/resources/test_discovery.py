import os

import pytest

from pi_rpc.resources import folders
from tests.support.resource_files import names, only_message, put, put_skills


def test_skills_come_in_order_of_precedence(load, project, agent_dir, home):
    cwd = project / "sub"
    put(project / ".git", "gitdir: elsewhere")
    put(cwd / ".pi/settings.json", {"skills": ["listed"]})
    put(agent_dir / "settings.json", {"skills": ["~/listed"], "packages": ["~/package"]})
    roots = [
        *(cwd / ".pi/listed", cwd / ".pi/skills", cwd / ".agents/skills"),
        *(project / ".agents/skills", home / "listed", agent_dir / "skills"),
        *(home / ".agents/skills", home / "package/skills", cwd / "extra"),
    ]
    for number, root in enumerate(roots):
        put_skills(root, f"s{number}", "same")
    put_skills(project.parent / ".agents/skills", "above-the-repository")
    resources = load(cwd=cwd, extra_skill_paths=["extra"])
    assert names(resources.skills) == ["s0", "same", *(f"s{n}" for n in range(1, len(roots)))]
    assert [note.path for note in resources.diagnostics] == [
        str(root / "same/SKILL.md") for root in roots[1:]
    ]


def test_a_search_goes_deep_but_not_into_skills_or_hidden_folders(load, agent_dir):
    put_skills(agent_dir / "skills", "a", "a/inner", "group/deep/b", ".git/c", "node_modules/d")
    assert names(load().skills) == ["a", "b"]


def test_loose_files_count_at_the_top_of_pis_folder_and_below_the_shared_ones(load, home):
    for root, owner in ((".pi/agent/skills", "pi"), (".agents/skills", "shared")):
        put(home / root / "README.md", "About these.")
        put(home / root / "a.md", f"---\nname: {owner}-top\ndescription: d\n---\n")
        put(home / root / "group/a.md", f"---\nname: {owner}-below\ndescription: d\n---\n")
    resources = load()
    assert (names(resources.skills), resources.diagnostics) == (["pi-top", "shared-below"], [])


def test_the_nearest_ignore_file_decides(load, agent_dir):
    root = agent_dir / "skills"
    put_skills(root, "a", "b", "old-c", "group/a", "group/d", "group/old-e")
    put(root / ".gitignore", "# mine\n!\n[z-a]\nbad\\\nold-*/\n/a\n", "utf-16", "\r\n")
    put(root / "group/.ignore", "!old-e/\nd/SKILL.md")
    found = [str(skill.path.parent.relative_to(root)) for skill in load().skills]
    assert found == ["b", "group/a", "group/old-e"]


@pytest.mark.parametrize(
    ("entries", "kept"),
    [
        (["!a*"], ["b"]),
        (["+skills/a2", "!a*"], ["a2", "b"]),
        (["-skills/a1/SKILL.md", "+skills/a1"], ["a2", "b"]),
        (["!skills/*1"], ["a2", "b"]),
        (["!**/group/**"], ["a1", "a2"]),
        (["~/[more]", "!a*", "!**/y"], ["x", "b"]),
        (["../../[more]/x/SKILL.md", "!skills/**"], ["x"]),
        (["~/[more]/y*", "!skills/**"], ["y"]),
    ],
)
def test_a_list_adds_and_turns_off(load, agent_dir, home, entries, kept):
    put_skills(agent_dir / "skills", "a1", "a2", "group/b")
    put_skills(home / "[more]", "x", "y")
    put(agent_dir / "settings.json", {"skills": entries})
    resources = load()
    assert (names(resources.skills), resources.diagnostics) == (kept, [])


@pytest.mark.parametrize("entry", ["missing", "x" * 5000], ids=["missing", "too long"])
def test_a_listed_path_that_does_not_exist_is_reported(load, agent_dir, entry):
    put(agent_dir / "settings.json", {"prompts": [entry]})
    assert "does not exist" in only_message(load())


def test_links_are_followed_and_each_file_is_found_once(load, agent_dir, home):
    root = agent_dir / "skills"
    put_skills(root, "a")
    put_skills(home / ".agents/skills", "b")
    (root / "b").symlink_to(home / ".agents/skills/b")
    (root / "loop").symlink_to(root)
    (root / "loop-2").symlink_to(root)
    resources = load()
    assert (names(resources.skills), resources.diagnostics) == (["a", "b"], [])


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to(path)])
@pytest.mark.parametrize(
    "name", ["skills/odd/SKILL.md", "prompts/a.md", "extensions/a.py", "AGENTS.md", "SYSTEM.md"]
)
def test_a_pipe_or_a_link_to_itself_is_reported_and_the_rest_loads(load, agent_dir, make, name):
    put_skills(agent_dir / "skills", "good")
    (agent_dir / name).parent.mkdir(exist_ok=True)
    make(agent_dir / name)
    resources = load()
    assert names(resources.skills) == ["good"]
    assert only_message(resources).startswith(str(agent_dir / name))


def test_a_closed_folder_is_reported_and_the_rest_loads(load, agent_dir, monkeypatch):
    put_skills(agent_dir / "skills", "closed", "good")
    scandir = os.scandir

    def refuse(path):  # Modes do not stop root.
        if path.name == "closed":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse)
    resources = load()
    assert names(resources.skills) == ["good"]
    assert "closed was not searched: Permission denied" in only_message(resources)


def test_a_huge_tree_is_cut_short_without_hiding_its_siblings(load, agent_dir, monkeypatch):
    monkeypatch.setattr(folders, "MAX_FOLDERS", 10)
    put_skills(agent_dir / "skills", "a/" * 20 + "too-deep", "z")
    resources = load()
    assert names(resources.skills) == ["z"]
    assert "searched only in part" in only_message(resources)
