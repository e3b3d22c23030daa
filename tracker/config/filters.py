"""A route's topic, and subscriptions that deliver each message once (MQTT 5.0, sections 3.3.4 and 4.7)."""

import re
from collections.abc import Iterable
from itertools import zip_longest

from tracker.config.topics import is_publishable
from tracker.errors import excerpt

_PLACEHOLDER = re.compile(r"\{([A-Za-z_][A-Za-z0-9_]*)(\.\.\.)?\}")


class TopicPattern:
    """An MQTT filter in which `{name}` stands for one level and `{name...}` for one or more."""

    def __init__(self, text: object) -> None:
        if not isinstance(text, str) or not text:
            raise ValueError("expected a topic; put one that starts with { in quotes")
        if text.startswith("$share/"):
            raise ValueError("a shared subscription would give the tracker only some of the readings")
        self.text = str(text)
        self.names: list[str] = []
        levels, wanted, expression = text.split("/"), [], ""
        for position, level in enumerate(levels):
            slash = "/" if position else ""
            if match := _PLACEHOLDER.fullmatch(level):
                if match[1] in self.names:
                    raise ValueError(f"{level} appears twice")
                self.names.append(match[1])
                wanted.append("#" if match[2] else "+")
                expression += f"{slash}(?P<{match[1]}>{'.+' if match[2] else '[^/]+'})"
            elif level == "+" or (level == "#" and position == len(levels) - 1):
                wanted.append(level)
                expression += f"{slash}[^/]*" if level == "+" else f"(?:{slash}.*)?"
            elif "{" in level or "}" in level or not is_publishable(f"/{level}"):
                raise ValueError(
                    f"{excerpt(level)} is no level: write plain text, +, {{name}}, {{name...}} or a last #"
                )
            else:
                wanted.append(level)
                expression += slash + re.escape(level)
        if wanted.count("#") > 1:
            raise ValueError("only one part of a topic can stand for several levels")
        self.filter = "/".join(wanted[: wanted.index("#") + 1] if "#" in wanted else wanted)
        guard = r"(?!\$)" if wanted[0] in ("+", "#") else ""
        self.match = re.compile(guard + expression, re.DOTALL).fullmatch


def overlap(first: str, second: str) -> bool:
    """Whether some topic matches both filters."""
    if first.startswith("$") != second.startswith("$"):
        return False
    for a, b in zip_longest(first.split("/"), second.split("/")):
        if "#" in (a, b):
            return True
        if a is None or b is None or (a != b and "+" not in (a, b)):
            return False
    return True


def contains(outer: str, inner: str) -> bool:
    """Whether every topic that matches `inner` matches `outer`."""
    return overlap(outer, inner) and _join(outer, inner) == outer


def cover(filters: Iterable[str]) -> list[str]:
    """Filters that match all that the given ones do, and no topic twice.

    A broker may send a copy for each subscription that matches. Filters cannot exclude, so two that overlap
    give way to the narrowest one that holds both.
    """
    kept: list[str] = []
    for new in filters:
        while (other := next((old for old in kept if overlap(old, new)), None)) is not None:
            kept.remove(other)
            new = _join(other, new)
        kept.append(new)
    return kept


def _join(first: str, second: str) -> str:
    """For filters that overlap."""
    levels: list[str] = []
    for a, b in zip_longest(first.split("/"), second.split("/")):
        if "#" in (a, b):
            return "/".join([*levels, "#"])
        levels.append(a if a == b else "+")
    return "/".join(levels)
