"""Text as evidence: its terms, and how often each was seen in each state."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from pydantic import Field

from tracker.base.documents import File, Section, require_keys
from tracker.errors import Invalid, excerpt
from tracker.numerics.types import Floats
from tracker.values import LARGEST, is_missing

MAX_TEXT = 100_000
MAX_NGRAM = 5

_TOKEN = re.compile(r"\w+|[^\w\s]")


def tokenise(text: str, ngrams: int = 1) -> list[str]:
    """Words and single marks without letter case, then each run of up to `ngrams`, joined by spaces."""
    tokens = _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold())
    terms = tokens.copy()
    for length in range(2, ngrams + 1):
        terms += map(" ".join, zip(*(tokens[i:] for i in range(length)), strict=False))
    return terms


class Text:
    """Parses text. Any string counts, even an empty one, or else the text before it would stand."""

    form = "text"

    def __call__(self, raw: object) -> str | None:
        if not isinstance(raw, str) and is_missing(raw):
            return None
        if not isinstance(raw, str | int | float):
            raise ValueError(f"{excerpt(raw)} is not text")
        if len(text := str(raw)) > MAX_TEXT:
            raise ValueError(f"the text has {len(text):,} characters, and the limit is {MAX_TEXT:,}")
        return text


class WordsConfig(Section):
    """A bag-of-words model of text."""

    vocabulary: File
    """A JSON file with `states`, and under `counts` each term's count in each state. With `documents`, the
    number of texts in each state, only a term's presence counts."""
    smoothing: float = Field(default=1.0, ge=1e-10, le=LARGEST)
    """Added to every count."""
    bias: dict[str, Annotated[float, Field(ge=-1e6, le=1e6)]] | None = None
    """State → what is added to every text's log-likelihood, to offset the tilt that smoothing gives it."""


_Count = Annotated[float, msgspec.Meta(ge=0, le=LARGEST)]


class _Stored(msgspec.Struct, forbid_unknown_fields=True):
    states: list[str]
    counts: dict[str, list[_Count]]
    documents: list[_Count] | None = None


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Counts of terms. It is stored as JSON, which loads far faster than YAML."""

    states: Sequence[str]
    terms: Mapping[str, int]
    """Each term's row in `counts`."""
    counts: Floats
    """Shape (terms, states)."""
    documents: Floats | None = None
    """Shape (states,): the number of texts. With it, `counts` are of texts that hold a term at all."""

    @cached_property
    def ngrams(self) -> int:
        return 1 + max(term.count(" ") for term in self.terms)

    @classmethod
    def read(cls, path: Path, states: Sequence[str]) -> "Vocabulary":
        """The file's counts, in the order of `states`. Raises `Invalid`."""
        try:
            stored = msgspec.json.decode(path.read_text("utf-8-sig"), type=_Stored)
        except (OSError, UnicodeError, msgspec.DecodeError) as error:
            raise Invalid(f"cannot be read as a vocabulary, which is JSON in UTF-8: {error}") from None
        require_keys(stored.states, states, "state")
        if not stored.counts:
            raise Invalid("there are no terms")
        rows = [("states", stored.states), ("documents", stored.documents or stored.states)]
        for name, row in chain(rows, stored.counts.items()):
            if len(row) != len(states):
                raise Invalid(f"{excerpt(name)} needs one entry for each of the {len(states)} states")
        order = [stored.states.index(state) for state in states]
        counts = np.fromiter(chain.from_iterable(stored.counts.values()), float).reshape(-1, len(states))
        documents = np.array(stored.documents)[order] if stored.documents else None
        terms = {term: row for row, term in enumerate(stored.counts)}
        vocabulary = cls(states, terms, counts.take(order, axis=1), documents)
        if documents is not None and (over := (vocabulary.counts > documents).any(axis=1)).any():
            raise Invalid(f"{excerpt(list(terms)[over.argmax()])} is in more documents than there are")
        if vocabulary.ngrams > MAX_NGRAM:
            raise Invalid(f"a term may have at most {MAX_NGRAM} words")
        return vocabulary

    def write(self, path: Path) -> None:
        path.write_text(self.to_json(), "utf-8")

    def to_json(self) -> str:
        """One term a line, in alphabetical order."""

        def encode(value: object) -> str:
            return msgspec.json.encode(value).decode()

        def numbers(row: Floats) -> str:
            return encode([int(count) if count.is_integer() else count for count in row.tolist()])

        documents = "" if self.documents is None else f' "documents": {numbers(self.documents)},'
        rows = (f"{encode(term)}: {numbers(self.counts[row])}" for term, row in sorted(self.terms.items()))
        head = f'{{"states": {encode(self.states)},{documents} "counts": {{\n'
        return head + ",\n".join(rows) + "\n}}\n"

    def log_weights(self, smoothing: float) -> tuple[Floats, Floats]:
        """The log-likelihood of a text with no terms, (states,), and what each term adds, (terms, states)."""
        seen = self.counts + smoothing
        if self.documents is None:
            return np.zeros(len(self.states)), np.log(seen / seen.sum(axis=0))
        unseen = self.documents - self.counts + smoothing
        return np.log(unseen / (seen + unseen)).sum(axis=0), np.log(seen / unseen)
