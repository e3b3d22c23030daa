"""Counts the terms of labelled texts, and keeps those that tell the states apart."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from tracker.errors import TrackerError
from tracker.estimators.fitting import Request
from tracker.learning.labelled import Labelled
from tracker.models.words import Vocabulary, tokenise
from tracker.numerics.types import Floats, Indices, Mask

MAX_TERMS = 10_000
_SMOOTHINGS = (1.0, 0.3, 0.1, 0.03)


class TextModel(NamedTuple):
    """How texts are counted and smoothed, which cross-validation chooses."""

    ngrams: int
    once: bool
    """Whether a term counts once in a text, and its absence counts too."""
    smoothing: float

    def __str__(self) -> str:
        events = "Bernoulli" if self.once else "multinomial"
        return f"{events} {self.ngrams}-grams, smoothing {self.smoothing:g}"


class Corpus:
    """One column's texts as a sparse (rows, terms) table of counts."""

    def __init__(self, texts: Sequence[str], data: Labelled, request: Request) -> None:
        self._data, self._request = data, request
        self._ngrams = (request.ngrams,) if request.ngrams else (1, 2)
        index: dict[str, int] = {}
        found = [[index.setdefault(t, len(index)) for t in tokenise(x, self._ngrams[-1])] for x in texts]
        rows = np.repeat(np.arange(len(texts)), list(map(len, found)))
        columns = np.array([column for own in found for column in own], dtype=np.intp)
        counts = csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(texts), len(index)))
        self._tables = {False: counts, True: counts.sign()}
        self._terms = list(index)
        self._lengths = np.array([term.count(" ") + 1 for term in index])
        self._present = np.array(list(map(bool, texts)))

    def left_out_evidence(self) -> Iterator[tuple[TextModel, Floats]]:
        """Log-likelihoods (rows, states) for each text model. Even the terms are chosen without the row."""
        data = self._data
        for ngrams, once in product(self._ngrams, (False, True)):
            evidence = np.zeros((len(_SMOOTHINGS), len(data.labels), len(data.states)))
            for fold in range(data.fold_count):
                rows = np.flatnonzero((data.folds == fold) & self._present)
                kept, counts, documents = self._count(data.folds != fold, ngrams, once)
                vocabulary = Vocabulary(data.states, {}, counts, documents)
                texts = self._tables[once][rows][:, kept]
                for own, smoothing in zip(evidence, _SMOOTHINGS, strict=True):
                    empty, weights = vocabulary.log_weights(smoothing)
                    own[rows] = empty + texts @ weights
            for own, smoothing in zip(evidence, _SMOOTHINGS, strict=True):
                yield TextModel(ngrams, once, smoothing), own

    def vocabulary(self, model: TextModel) -> Vocabulary:
        kept, counts, documents = self._count(self._present, model.ngrams, model.once)
        if not len(kept):
            raise TrackerError(f"{self._data.table.path}: no term is in enough texts; lower --min-count")
        terms = {self._terms[term]: row for row, term in enumerate(kept.tolist())}
        return Vocabulary(self._data.states, terms, counts, documents)

    def telling(self, vocabulary: Vocabulary, model: TextModel, count: int) -> Iterator[str]:
        """For each state, the terms that bring the most evidence for it over all its texts."""
        weights, terms = vocabulary.log_weights(model.smoothing)[1], list(vocabulary.terms)
        for index, state in enumerate(vocabulary.states):
            lead = weights[:, index] - np.delete(weights, index, axis=1).max(axis=1)
            worth = lead * np.log1p(vocabulary.counts[:, index])
            best = [terms[row] for row in np.argsort(-worth, kind="stable")[:count] if worth[row] > 0]
            yield f"Most telling terms for {state}: {', '.join(map(repr, best)) or 'none'}."

    def _count(self, rows: Mask, ngrams: int, once: bool) -> tuple[Indices, Floats, Floats | None]:
        """The terms kept, ranked by χ² (Yang and Pedersen 1997), their counts, and each state's texts."""
        labels = np.where(rows & self._present, self._data.labels, -1)
        member = (labels[:, None] == np.arange(len(self._data.states))).astype(np.float64)
        holding, documents = self._tables[True].T @ member, member.sum(axis=0)
        total = holding.sum(axis=1)
        kept = np.flatnonzero((total >= (self._request.min_count or 1)) & (self._lengths <= ngrams))
        expected = np.outer(total[kept], (documents + 0.5) / (documents + 0.5).sum())
        surprise = (np.square(holding[kept] - expected) / expected).sum(axis=1)
        kept = kept[np.argsort(-surprise, kind="stable")[: self._request.max_terms or MAX_TERMS]]
        if once:
            return kept, holding[kept], documents
        return kept, (self._tables[False].T @ member)[kept], None
