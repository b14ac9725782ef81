"""Every relative link in the manual leads to a file, and to a heading in it if it names one."""

import re
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = ["*.md", "docs/**/*.md", "protocol/*.md", "clients/*/README.md"]


@cache
def prose(page):
    text = page.read_text(encoding="utf-8")
    return re.sub(r"^```.*?^```", "", text, flags=re.MULTILINE | re.DOTALL)


@cache
def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = (page.parent / path).resolve() if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_no_link_is_broken():
    links = [
        (page, link)
        for pattern in PAGES
        for page in ROOT.glob(pattern)
        for link in re.findall(r"\]\(([^):]+)\)", prose(page))
    ]
    assert links
    assert [f"{page}: {link}" for page, link in links if not leads_somewhere(page, link)] == []
