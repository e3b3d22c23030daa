"""Errors that are the user's to fix, and so are shown without a traceback."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class TrackerError(Exception):
    """A problem with a file, a setting or the surroundings. The message names the cause."""


class Invalid(ValueError):
    """Raised by a config validator to point below the section that it checks.

    `path` holds the keys and list positions that lead from that section to the faulty value.
    """

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


class Conflict(Exception):
    """The evidence is impossible or absurd under the model. The engine keeps the last good belief."""


def suggest(word: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: its likely fix, or else the choices."""
    choices = {choice.casefold(): choice for choice in known}
    if close := get_close_matches(str(word)[:100].casefold(), choices, n=1):
        return f"did you mean {choices[close[0]]!r}?"
    shown = ", ".join(list(choices.values())[:20])
    return f"expected one of: {shown}{', …' if len(choices) > 20 else ''}"


def require_known(what: str, name: str, known: Collection[str], *path: str | int) -> None:
    """Raises `Invalid` at `path`, with a likely fix, unless `name` is among the `known` ones."""
    if name not in known:
        raise Invalid(f"unknown {what} {name[:100]!r}; {suggest(name, known)}", *path)


def excerpt(value: object, limit: int = 60) -> str:
    """A value's `repr`, short enough for a message."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 1] + "…"
