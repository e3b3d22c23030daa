"""A network file's bytes and text, the limits on their size, and a cursor that knows its line."""

import re
from pathlib import Path

from tracker.base.files import read_unzipped
from tracker.errors import TrackerError, excerpt

MAX_BYTES = 64 * 2**20
"""After unpacking."""
MAX_VARIABLES = 100_000
MAX_PARENTS = 30
"""Of a variable with a table. Noisy and regression nodes have no table, and no such limit."""
MAX_ENTRIES = 30_000_000
"""In all the tables of a network together."""

QUOTED = r'"(?:[^"\\]|\\[\s\S])*+"'


def read_bytes(path: Path) -> bytes:
    """The content of a network file, unpacked."""
    return read_unzipped(path, MAX_BYTES, f"a network file may hold at most {MAX_BYTES >> 20} MiB")


def refusal(kind: str, reason: str = "") -> str:
    """The message for a model of another kind."""
    return f"this is {kind}{f' ({reason})' if reason else ''}, not a Bayesian network"


def unquote(word: str) -> str:
    """A word without its double quotes and escapes, if it has any."""
    if not (len(word) > 1 and word[0] == word[-1] == '"'):
        return word
    return re.sub(r'\\(["\\])', r"\1", word[1:-1]) if "\\" in word else word[1:-1]


class Syntax:
    """A format's patterns, from regular expressions for a comment and a word."""

    def __init__(self, comment: str, word: str) -> None:
        self.token = re.compile(rf"\s*+(?:(?:{comment})\s*+)*+({QUOTED}|{word}|\S|\Z)")
        self.hidden = re.compile(rf"({QUOTED})|{comment}")
        self.runs = {
            end: re.compile(rf'(?:[^{{}};{end}"/%]+|{QUOTED}|{comment}|/(?!\*)|%)*+') for end in ";){}"
        }


class Scanner:
    """Reads a text of words, quoted strings and punctuation, skipping its comments."""

    def __init__(self, path: Path, data: bytes, syntax: Syntax) -> None:
        self.path = path
        try:
            self._text = data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise TrackerError(f"{path}:{line}: not text in UTF-8; save it in that encoding") from None
        self._token, self._hidden, self._runs = syntax.token, syntax.hidden, syntax.runs
        self._start = self._end = self._counted = 0
        self._line = 1

    @property
    def line(self) -> int:
        """The line of the token last read."""
        self._line += self._text.count("\n", self._counted, self._start)
        self._counted = self._start
        return self._line

    def error(self, message: str) -> TrackerError:
        return TrackerError(f"{self.path}:{self.line}: {message}")

    def unexpected(self, token: str, expected: str) -> TrackerError:
        return self.error(f"expected {expected}, not {excerpt(token) if token else 'the end of the file'}")

    def next(self) -> str:
        """The next token as written; empty at the end."""
        match = self._token.match(self._text, self._end)
        assert match
        self._start, self._end = match.span(1)
        return match[1]

    def take(self, token: str) -> bool:
        """Reads the next token only if it is this one."""
        before = self._start, self._end
        if self.next().lower() == token:
            return True
        self._start, self._end = before
        return False

    def expect(self, token: str) -> None:
        if (found := self.next()).lower() != token:
            raise self.unexpected(found, repr(token))

    def name(self, token: str | None = None) -> str:
        """The token, by default the next, as a name."""
        if (token := self.next() if token is None else token) in '{}()[]|,;="':
            raise self.unexpected(token, "a name")
        return unquote(token)

    def until(self, end: str) -> str:
        """The text before the character `end`, less its comments. It may not cross a brace."""
        match = self._runs[end].match(self._text, self._end)
        assert match
        text, stop = match[0], self._text[match.end() : match.end() + 1]
        if stop != end:
            raise self.unexpected(stop, f"{end!r} to end this")
        self._end = match.end() + 1
        return self._hidden.sub(r"\1 ", text) if "/" in text or "%" in text else text

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Reads what the pattern matches, from the start of the token last read, if it does."""
        if match := pattern.match(self._text, self._start):
            self._end = match.end()
        return match

    def skip(self, pattern: re.Pattern[str], expected: str) -> None:
        if not (match := pattern.match(self._text, self._end)):
            raise self.error(f"expected {expected}")
        self._end = match.end()
