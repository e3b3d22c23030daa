"""Markdown that the generators share."""

import re
from collections.abc import Iterable, Sequence


class Undescribed(Exception):
    """Something that the reference must list has no description in the source."""


def described(text: str | None, what: str) -> str:
    """`text` on one line. A reference with a gap is not built."""
    if not text:
        raise Undescribed(f"{what} has no description")
    return " ".join(text.split())


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table whose cells may hold `|`, and `<` outside code."""
    lines = [head, ["---"] * len(head), *([_escaped(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def code(words: Iterable[object], joint: str = ", ") -> str:
    return joint.join(f"`{word}`" for word in words)


def anchor(heading: str) -> str:
    """As GitHub and the site make it."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def _escaped(cell: str) -> str:
    return re.sub(r"`[^`]*`|[|<*]", lambda m: {"|": r"\|", "<": "&lt;", "*": r"\*"}.get(m[0], m[0]), cell)
