"""MkDocs hooks that turn pages written for a repository browser into pages of the site."""

import html
import re
from pathlib import Path

from latex2mathml.converter import convert
from pymdownx.slugs import slugify

from docs._generate.reference import filled

FENCE = re.compile(r"^( *)```(\w*)(.*)\n((?:.*\n)*?) *```$", re.MULTILINE)
LINK = re.compile(r"\[([^\[\]]+)\]\((\.\./[^)#]*)[^)]*\)")
EQUATION = re.compile(r'(<(span|div) class="arithmatex">)\\[(\[](.*?)\\[)\]](</\2>)', re.DOTALL)


def on_config(config):
    """Gives headings the anchors that GitHub gives them, so that a link works in both places."""
    config.mdx_configs["toc"]["slugify"] = slugify(case="lower")


def on_page_markdown(markdown, page, config, files):
    """Fills in the reference, drops the fences' test marks, and unlinks files outside docs/."""

    def plain_fence(match):
        indent, language, marks, body = match.groups()
        name = re.search(r"file=(\S+)", marks)
        title = f' title="{name[1]}"' if name else ""
        return f"{indent}```{language}{title}\n{body}{indent}```"

    def within_site(match):
        target = (Path(config.docs_dir) / page.file.src_uri).parent / match[2]
        return match[0] if target.resolve().is_relative_to(Path(config.docs_dir).resolve()) else match[1]

    return LINK.sub(within_site, FENCE.sub(plain_fence, filled(markdown)))


def on_page_content(content, page, config, files):
    """Renders equations as MathML, which browsers draw without a script."""

    def mathml(match):
        opening, tag, latex, closing = match.groups()
        return (
            opening + convert(html.unescape(latex), display="block" if tag == "div" else "inline") + closing
        )

    return EQUATION.sub(mathml, content)
