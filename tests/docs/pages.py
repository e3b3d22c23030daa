"""The manual's pages, as fenced blocks, links and anchors. docs/contributing.md explains the fences."""

import re
from collections import Counter
from functools import cache
from typing import NamedTuple

from markdown_it import MarkdownIt

from docs._generate.reference import filled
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
def shown(page):
    """The page with its generated parts."""
    return filled(page.read_text(encoding="utf-8"))


@cache
def _parsed(text):
    return MarkdownIt("commonmark").enable("table").parse(text)


def _tokens(page):
    return _parsed(shown(page))


def blocks(page):
    for token in _parsed(page.read_text(encoding="utf-8")):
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
