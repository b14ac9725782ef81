"""Laying out configuration for a test, and reading what came of it."""

import json

SAVED_FORMS = [
    ("utf-8-sig", "\n"),
    ("utf-8", "\r\n"),
    ("utf-8", "\r"),
    ("utf-16", "\r\n"),
    ("utf-16-be", "\n"),
    ("cp1252", "\r\n"),
]


def put(path, content="", encoding="utf-8", line_end="\n"):
    text = content if isinstance(content, str) else json.dumps(content)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.replace("\n", line_end).encode(encoding))
    return path


def put_skills(root, *folders):
    for folder in folders:
        put(root / folder / "SKILL.md", "---\ndescription: Helps.\n---\nSteps.\n")


def names(items):
    return [item.name for item in items]


def only_message(result):
    [diagnostic] = result.diagnostics
    return diagnostic.message
