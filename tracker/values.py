"""What a sensor's value means: a number, one of some named states, or nothing.

A parser returns None for a missing value and raises ValueError, with the cause, for a bad one.
"""

import math
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from tracker.errors import excerpt, suggest

MISSING = frozenset({"", "nan", "none", "null", "na", "n/a", "unavailable", "unknown"})
LARGEST = 1e15
"""No sensor reads more than this, and squares of such numbers stay far from overflow."""
SINGLE_PRECISION = 1e-7
"""The share by which a 32-bit float may differ from the number that it stands for."""
ABSENT = 1e99
"""Stands for a part that a reading lacks, since None has no order."""
TRUE = "true_"
"""Begins the name of a column of labels, where readings have their variable's own name."""

_TRUE = ("1", "true", "yes", "on")
_FALSE = ("0", "false", "no", "off")
_AFFIRMATIVE = frozenset({*_TRUE, "present", "positive"})


Value = Any
"""A parsed reading: a float, a string, or lists of them. Values of one input can be sorted."""


def for_display(value: Value) -> Value:
    """With None for each part that is `ABSENT`."""
    if isinstance(value, list):
        return list(map(for_display, value))
    return None if isinstance(value, float) and value == ABSENT else value


class Parser(Protocol):
    """Turns a value from a message into a `Value`, or None if it is missing; else raises ValueError."""

    @property
    def form(self) -> str:
        """What it returns, in words. Stored values fit a parser of the same form."""

    def __call__(self, raw: object, /) -> Value | None: ...


def is_missing(raw: object) -> bool:
    """Whether a device means "no value" by this. Zero and false are values."""
    if isinstance(raw, str):
        return raw.strip().casefold() in MISSING
    return raw is None or (isinstance(raw, float) and math.isnan(raw))


class Number:
    """Parses a number, or its text, that lies in a valid range."""

    __slots__ = ("high", "low")
    form = "number"

    def __init__(self, low: float | None = None, high: float | None = None) -> None:
        self.low = -LARGEST if low is None else low
        self.high = LARGEST if high is None else high

    def __call__(self, raw: object) -> float | None:
        if type(raw) is float and self.low <= raw <= self.high:
            return raw
        if type(raw) is not int and is_missing(raw):
            return None
        try:
            number = float(raw)  # type: ignore[arg-type]
        except (TypeError, ValueError, OverflowError):
            raise ValueError(f"{excerpt(raw)} is not a number") from None
        if not self.low <= number <= self.high:
            raise ValueError(f"{number:g} is outside the valid range, {self.low:g} to {self.high:g}")
        return number


def is_among(raw: object, codes: Sequence[float]) -> bool:
    """Whether a value is one of these numbers, or its text, or what single precision makes of it."""
    try:
        number = float(raw)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return False
    return any(math.isclose(number, code, rel_tol=SINGLE_PRECISION) for code in codes)


def skipping(codes: Sequence[float], parse: Callable[[object], Value]) -> Callable[[object], Value]:
    """A parser that takes these numbers for missing values."""
    return (lambda raw: None if is_among(raw, codes) else parse(raw)) if codes else parse


def fold(name: str) -> str:
    """What the spellings of one name share, whatever their letter case, width and spaces."""
    return " ".join(unicodedata.normalize("NFKC", name.replace("\u200b", "")).casefold().split())


def is_affirmative(state: str) -> bool:
    """Whether a state's name says that something is so."""
    return state.casefold() in _AFFIRMATIVE


def positive_state(states: Sequence[str]) -> str | None:
    """Of two states, the one that a single probability is about: the second, unless the first is affirmative.

    Stored scores are sums over this state, so a change to the rule would change what they mean.
    """
    if len(states) != 2:
        return None
    return states[0] if is_affirmative(states[0]) else states[1]


class UnknownState(ValueError):
    """Its text adds the likeliest fix to the `problem`. Among many states, that takes long to find."""

    def __init__(self, problem: str, word: str, states: Sequence[str]) -> None:
        super().__init__(problem, word, states)
        self.problem, self._word, self._states = problem, word, states

    def __str__(self) -> str:
        return f"{self.problem}; {suggest(self._word, self._states)}"


class Choice:
    """Parses one of some named states, and returns its name as the model spells it.

    Letter case and width are ignored, and 1, true, yes and on stand for each other, as do their opposites,
    wherever that leaves no doubt.
    """

    __slots__ = ("_exact", "_loose", "states")

    def __init__(self, states: Sequence[str]) -> None:
        self.states = tuple(states)
        self._exact = frozenset(states)
        meanings: dict[str, list[str]] = {}
        for state in states:
            folded = fold(state)
            for spelling in next((words for words in (_TRUE, _FALSE) if folded in words), (folded,)):
                meanings.setdefault(spelling, []).append(state)
        self._loose = {spelling: found[0] for spelling, found in meanings.items() if len(found) == 1}

    @property
    def form(self) -> str:
        return "one of " + ", ".join(sorted(self.states))

    def __call__(self, raw: object) -> str | None:
        if type(raw) is str and raw in self._exact:
            return raw
        if raw is None or (isinstance(raw, float) and math.isnan(raw)):
            return None
        text = str(raw).strip()
        for spelling in (text, text.removesuffix(".0")):
            if spelling in self._exact:
                return spelling
            if (state := self._loose.get(fold(spelling))) is not None:
                return state
        if is_missing(text):
            return None
        raise UnknownState(f"{excerpt(raw)} is not a known state", text, self.states)
