"""Every relative link in the manual leads to a file, and to a heading if it names one."""

import itertools
import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
MARKDOWN = MarkdownIt("commonmark").enable("table")


def links(page):
    inline = (each for token in MARKDOWN.parse(page.read_text()) for each in token.children or ())
    return [target for each in inline if (target := each.attrGet("href") or each.attrGet("src"))]


def anchors(page):
    """Yields the anchor that GitHub gives each heading."""
    seen = Counter()
    for token, title in itertools.pairwise(MARKDOWN.parse(page.read_text())):
        if token.type == "heading_open":
            text = "".join(each.content for each in title.children).lower()
            slug = re.sub(r"[^\w -]", "", text).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def resolves(page, link):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    return target.exists() and (not url.fragment or unquote(url.fragment) in anchors(target))


def broken_links(page):
    return [link for link in links(page) if not resolves(page, link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_resolves(page):
    assert broken_links(page) == []


def test_missing_files_and_headings_are_found(tmp_path):
    (tmp_path / "a.md").write_text("# 4. `@gang`, again\n# Twice\n# Twice\n```sh\n# code\n```\n")
    (tmp_path / "b.md").write_text(
        "# Here\n[x](#here) [x](a.md#4-gang-again) [x](a.md#twice-1) [x](https://example.com/c.md)\n"
        "`[x](quoted.md)` [two\nlines](c.md) ![x](c.png) [x](#there)\n\n"
        "| Table |\n|---|\n| [x](a.md#code) |\n"
    )
    assert broken_links(tmp_path / "b.md") == ["c.md", "c.png", "#there", "a.md#code"]
