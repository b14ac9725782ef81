"""Which calls a rule matches, and which rules are proposed. No command here is run."""

import pytest

from pi_rpc.session.rules.command_patterns import propose
from pi_rpc.session.rules.matching import JudgedCall
from pi_rpc.types.permission_rules import parse_rule
from pi_rpc.workspace.shell.command_line import read_command_line
from tests.support.resource_files import put

COMMIT = "git commit -m \"$(cat <<'EOF'\nDon't push (yet)\n\nrm is `not` run\nEOF\n)\""

VERDICTS = {
    "bash(git push *)": {
        "denied": [
            *(
                "git push",
                "ls; git  push -f",
                "/usr/bin/git push",
                "'git' \"push\"",
                "g\\it pu''sh",
            ),
            *("A=1 git push", "env -i A=1 git push", "sudo -u x timeout -s KILL 5 git push"),
            *("sh -c 'git push'", "bash -euo pipefail -c 'eval git push'", "xargs -n1 git push"),
            *("echo $(git push)", "echo `git push`", "cat <(git push)", "git -C . push"),
            *("find . -exec git push \\;", "time git push", "trap 'git push' EXIT", "git >x push"),
            *(
                "cat <<E\n`git push`\nE",
                "f() { git push; }",
                "uv run -q git push",
                "ls && git push &",
            ),
            *("command git push", "strace -f git push", "git push; 'open"),
        ],
        "unsure": [
            *("$x push", "git $x", "git pus[h]", "echo git push | sh", 'eval "$x"', "git {push,x}"),
            *("xargs git", 'sh -c "$x"', "ls 'open", "$'\\x67it' push", "env -S 'git push'"),
            *("git -c alias.p=push p", "source <(echo x)", "echo ${x@P}", "let 'a[$(git push)]'"),
        ],
        "free": [
            *("git status", "git stash push", "echo git push", "git commit -m 'git push'", COMMIT),
            *("cat <<'E' > a\n$(git push)\nE", "git add *.py $x", "command -v git", "sh build.sh"),
            *("for i in 1 2; do echo $((i + 1)) ${i%.*}; done", "[[ -f a && $x == b* ]] || ls"),
            *(
                "python - <<EOF\nprint(1)\nEOF",
                "export A=$B:c; . .venv/bin/activate",
                "ls # git push",
            ),
            *("cat > a <<EOF && ls\nx\nEOF\nls", "npm test 2>&1 | tail -5", "ls \\\n  -l", ""),
        ],
    },
    "bash(rm -rf *)": {
        "denied": [
            "rm -rf a",
            "rm -fr a",
            "rm -r -f a",
            "rm a -rfv",
            "rm -Rf a",
            "rm --recursive --force a",
        ],
        "unsure": ["rm $x a"],
        "free": ["rm a", "rm -f *.pyc"],
    },
    "bash(git push --force*)": {
        "denied": ["git push origin main --force", "git push --force-with-lease"],
        "free": ["git push origin main"],
    },
    "bash(curl:*)": {"denied": ["curl x"], "free": ["ls"]},
    "bash(npm run 'deploy:*')": {"denied": ["npm run deploy:prod"], "free": ["npm run test"]},
    "read(.env)": {
        "denied": [
            *("cat .env", "cat < .env", "cat link", "cat .e*", "cd src && head ../.env", ". .env"),
            *("grep KEY ./src/../.env", "cp .env x", "sudo cat .env", "tool --env-file=.env"),
        ],
        "unsure": ["cat $x", "grep -r KEY .", "grep -rn KEY", "ls | xargs cat", "rg -uu KEY"],
        "free": [
            *(
                "cat src/a.py",
                "echo .env >> .gitignore",
                "ls -a .env",
                "grep .env src/a.py",
                COMMIT,
            ),
            *("grep -r KEY src", "grep -r --include=*.py KEY .", "grep -r --exclude=.env KEY ."),
            *("rg KEY", "git add .", "pytest $x"),
        ],
    },
    "edit(src/**)": {
        "denied": [
            *("echo > src/b", "cd src && ls >> b", "(ls) &> src/b", "ls | tee src/b", "rm -rf src"),
            *("find src -delete", "git rm -q src/b", "git mv src other"),
            *("sh -c 'ls > src/b'", "sed -i s/a/b/ src/a.py", "cp x src", "mv src x", "ls > to/b"),
        ],
        "unsure": ["ls > $x", "cd $x && ls > b", "rm -rf ."],
        "free": ["cat src/a.py > b 2>/dev/null", "cp src/a.py b", "(cd src); ls > b", "ls 2>&1"],
    },
    "edit": {"denied": ["ls > a"], "free": ["ls 2>/dev/null"]},
}


@pytest.fixture
def root(project):
    put(project / ".env", "KEY=1")
    put(project / "src" / "a.py", "")
    (project / "link").symlink_to(".env")
    (project / "to").symlink_to("src")
    return project


@pytest.mark.parametrize("rule", VERDICTS)
def test_a_rule_that_restricts_holds_as_far_as_can_be_known(root, rule):
    def verdict(command):
        match = JudgedCall("bash", root, command).restricted_by([rule])
        return "free" if match is None else "unsure" if match.doubt else "denied"

    wanted = {command: name for name, commands in VERDICTS[rule].items() for command in commands}
    assert {c: verdict(c) for c in wanted if verdict(c) != wanted[c]} == {}


def is_covered(root, command, *rules):
    needs = JudgedCall("bash", root, command).needs(rules, is_confined=False)
    return bool(needs and not needs.commands and not needs.files)


def test_rules_allow_a_line_only_if_they_cover_every_part(root):
    rules = ["git status *", "git commit *", "cat", "find *", "rm build/*", "sudo apt update"]
    rules = [f"bash({each})" for each in (*rules, "A=1 make", "uv run *")]
    covered = ["git status", "git status -s 2>/dev/null && timeout 5 git status $x", COMMIT]
    covered += [
        "CI=1 git status",
        "rm build/a build/*.o",
        "sudo apt update",
        "A=1 make",
        "uv run x",
    ]
    left = [
        "git status; ls",
        "git status | sh",
        "git status $(ls)",
        "git status > a",
        "git statusx",
    ]
    left += ["./git status", "PATH=. git status", "sudo git status", "git -c a=b status", "cat a"]
    left += ["find . -exec rm {} +", "rm build/a src", "rm build/../src", "rm build/$x", "A=2 make"]
    left += ["git status\n\\ls", "git status <<E\n`ls`\nE", "git status 'open", "git $x"]
    assert [each for each in covered if not is_covered(root, each, *rules)] == []
    assert [each for each in left if is_covered(root, each, *rules)] == []


@pytest.mark.parametrize(
    ("pattern", "path", "restricts", "allows"),
    [
        ("src/**", "src/deep/b.py", True, True),
        ("src/**", "to/a.py", True, True),
        ("src/**", "other/src/a.py", False, False),
        ("src/**", "SRC/a.py", True, False),
        ("to/**", "src/a.py", True, False),
        ("src/*.py", "src/a.txt", False, False),
        ("*.md", "docs/a.md", True, True),
        ("*.md", "../a.md", True, False),
        ("link", ".env", True, False),
        ("./a.md", "docs/a.md", False, False),
        ("../other/**", "../other/a", True, True),
        ("/src/**", "src/a.py", True, False),
        ("**", "../a", True, False),
    ],
)
def test_paths_are_judged_after_links_are_resolved(root, pattern, path, restricts, allows):
    path, rules = f"{root}/{path}", [f"edit({pattern})"]
    call = JudgedCall("write", root, changed=[path])
    assert (bool(call.restricted_by(rules)), call.has_pattern_for(path, rules)) == (
        restricts,
        allows,
    )


@pytest.mark.parametrize("rule", ["mcp__my_hub__list", "mcp__my-hub__*", "mcp__my_hub", "*"])
def test_a_rule_names_the_tools_of_an_mcp_server(root, rule):
    assert JudgedCall("mcp__my_hub__list", root).restricted_by([rule])
    assert bool(JudgedCall("mcp__my_hubs__a", root).restricted_by([rule])) == (rule == "*")


@pytest.mark.parametrize(
    ("command", "pattern"),
    [
        ("git status -s", "git status *"),
        ("python -m pytest -k $x", "python -m pytest *"),
        ("npm run build -- -w", "npm run build *"),
        ("python src/a.py 'b c'", "python src/a.py 'b c'"),
        ("git push origin main", "git push origin main"),
        ("rm -rf build", "rm -rf build"),
        *(
            (each, None)
            for each in ("python", "uv run python -", "rm *", "rm '*'", "sudo ls", "x $y")
        ),
    ],
)
def test_a_proposal_is_narrow_and_covers_its_command(root, command, pattern):
    assert propose(read_command_line(command, str(root)).commands[0]) == pattern
    assert pattern is None or is_covered(root, command, f"bash({pattern})")


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("bash(rm *", "write a tool's name"),
        ("", "write a tool's name"),
        ("bash()", "empty"),
        ("Bash(rm *)", "spelt bash"),
        ("grep(.env)", "only these tools"),
        ("bash(curl * | sh)", "one command"),
        ("bash(echo 'a)", "left open"),
        ("read(*.{pem,key})", "braces"),
        ("read(!a)", "negated"),
        ("read($HOME/a)", "only ~/"),
        ("read([z-a])", "malformed"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(rule, cause):
    with pytest.raises(ValueError, match=cause):
        parse_rule(rule)


@pytest.mark.parametrize("blank", ["\xa0", "\u202f", "\u3000", "\u200b "])
def test_a_pasted_blank_that_parts_no_words_is_refused_unless_quoted(blank):
    with pytest.raises(ValueError, match=f"U\\+{ord(blank[0]):04X}"):
        parse_rule(f"bash(git{blank}push *)")
    assert parse_rule(f"bash(cat 'a{blank}b')").pattern == f"cat 'a{blank}b'"
