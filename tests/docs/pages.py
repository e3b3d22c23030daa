"""The manual's pages, as fenced blocks, links and anchors. docs/contributing.md explains the fences."""

import re
from collections import Counter
from functools import cache
from typing import NamedTuple

from markdown_it import MarkdownIt

from tests.conftest import ROOT

PAGES = sorted(
    path
    for pattern in ("*.md", "docs/**/*.md", "scenarios/*/*.md", "deploy/**/*.md")
    for path in ROOT.glob(pattern)
)


class Block(NamedTuple):
    language: str
    marks: dict[str, str]
    text: str
    place: str


def name(page):
    return str(page.relative_to(ROOT))


@cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    for token in _tokens(page):
        if token.type == "fence" and token.info:
            language, *marks = token.info.split()
            marks = dict(mark.partition("=")[::2] for mark in marks)
            yield Block(language, marks, token.content, f"{name(page)}:{token.map[0] + 1}")


def links(page):
    children = (child for token in _tokens(page) for child in token.children or ())
    return [target for child in children if (target := child.attrGet("href") or child.attrGet("src"))]


def anchors(page):
    """As GitHub makes them from headings."""
    tokens, seen = _tokens(page), Counter()
    for position, token in enumerate(tokens):
        if token.type == "heading_open":
            text = "".join(child.content for child in tokens[position + 1].children)
            slug = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1
