"""Every link between Markdown files, and every page that another file names, must exist."""

import functools
import itertools
import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.harness.manual import ROOT

README = ROOT / "README.md"
#: Folders of build products and of other programs' output.
SKIPPED = {"__pycache__", "build", "dist", "recordings", "shared", "wheelhouse"}
#: A path from the checkout's root to a file of the manual, with any anchor.
MENTION = re.compile(r"(?<![\w/])docs/[\w/-]+\.\w+(?:#[\w-]+)?")


def project_files():
    for folder, folders, names in os.walk(ROOT):
        hidden = {name for name in folders if name.startswith(".") and name != ".ci"}
        folders[:] = sorted(set(folders) - SKIPPED - hidden)
        yield from filter(Path.is_file, (Path(folder, name) for name in sorted(names)))


FILES = list(project_files())
PAGES = [file for file in FILES if file.suffix == ".md"]


@functools.cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def links(page):
    """The relative targets of the page's links and images."""
    inline = [child for token in tokens(page) for child in token.children or []]
    targets = [token.attrGet("href") or token.attrGet("src") for token in inline]
    return [unquote(target) for target in targets if target and not urlsplit(target).scheme]


def anchors(page):
    """The anchors of the page's headings, spelled as GitHub does."""
    for opening, heading in itertools.pairwise(tokens(page)):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            yield re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")


def exists(target, source):
    """Whether a link in `source` leads to a file, and to a heading if it has an anchor."""
    path, _, anchor = target.partition("#")
    file = source.parent / path if path else source
    return file.exists() and (not anchor or anchor in anchors(file))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    assert [target for target in links(page) if not exists(target, page)] == []


def test_pages_that_other_files_name_exist():
    mentions = [
        (file, target)
        for file in FILES
        for target in MENTION.findall(file.read_text(errors="replace"))
    ]
    assert any(file.suffix == ".py" for file, _ in mentions)
    assert [(file, target) for file, target in mentions if not exists(target, README)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / target.partition("#")[0] for target in links(README)}
    assert set((ROOT / "docs").rglob("*.md")) <= linked
