"""Fits `naive_bayes` and `bayes` models to labelled rows.

Inputs are never truly independent, so the plain product of their likelihoods is overconfident. Each
text, and the other inputs together, get the weight that has the lowest log loss on left-out rows.
Smoothing thousands of terms also shifts every text towards some states, which its `bias` offsets.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from tracker.errors import TrackerError
from tracker.estimators.fitting import Fitted, Request, table_section
from tracker.learning.changes import at_labels, held, reports_changes
from tracker.learning.held_out import score_folds
from tracker.learning.labelled import Feature, Labelled, label_table
from tracker.learning.rounding import rounded
from tracker.learning.sensors import SensorFit, SensorShape
from tracker.learning.terms import Corpus
from tracker.numerics.types import Floats, Indices, Mask
from tracker.tables import DataTable

_TELLING = 10
_SHAPES = [
    SensorShape(kernel_bandwidth=bandwidth, outliers=outliers, smoothing=smoothing, binomial_counts=counts)
    for bandwidth in (0.02, 0.25)
    for outliers, smoothing, counts in ((0.001, 0.1, 50), (0.02, 0.5, 0), (0.1, 0.5, 0))
]


def fit_naive_bayes(table: DataTable, request: Request) -> Fitted:
    """Each row is a case. An entity's empty cell keeps its last value, as a held input does."""
    return _fit(table, request, "naive_bayes")


def fit_bayes(table: DataTable, request: Request) -> Fitted:
    """Each entity has one state, and its rows add up. With no entities, each row is one."""
    return _fit(table, request, "bayes")


def _fit(table: DataTable, request: Request, family: str) -> Fitted:
    data = label_table(table, request.need_label(family), request, cases=True)
    quiet = {each.name for each in data.features if reports_changes(each, data.times, data.entities)}
    paired = (held(f, data.entities) if f.name in quiet else at_labels(f, data) for f in data.features)
    data = replace(data, features=tuple(paired))
    request.progress(f"Fitting {len(data.labels):,} rows, leaving out {data.unit} in {data.fold_count} folds")
    validation = _CrossValidation(data, accumulates=family == "bayes", quiet=quiet)
    plain = [feature for feature in data.features if not feature.texts]
    sections: dict[str, dict[str, Any]] = {}
    files, notes, parts, texts = {}, [], [], {}
    if plain:
        shape, evidence, alone = _plain_evidence(validation, plain)
        parts.append((plain, evidence))
        for feature in plain:
            sections[feature.name] = SensorFit(feature, data.labels, data.states).describe(shape)
        ranked = sorted(alone, key=alone.__getitem__, reverse=True)[:_TELLING]
        gains = ", ".join(f"{name} {alone[name]:.3f}" for name in ranked)
        notes.append(f"Most telling inputs, by the log loss that each saves alone: {gains}.")
    for number, feature in enumerate(each for each in data.features if each.texts):
        corpus, trials = Corpus(feature.texts, data, request), []
        present = ~np.isnan(feature.values)
        texts[feature.name] = validation.carried(present[:, None].astype(np.float64), present)[:, 0]
        for text_model, raw in corpus.left_out_evidence():
            evidence = validation.carried(raw, present)
            trials.append((validation.weigh([evidence], [texts[feature.name]]).loss, text_model, evidence))
        loss, text_model, evidence = min(trials, key=lambda trial: trial[0])
        request.progress(f"{feature.name}: log loss {loss:.4f} with {text_model}")
        vocabulary = corpus.vocabulary(text_model)
        file = f"vocabulary-{number + 1}.json" if number else "vocabulary.json"
        files[file] = vocabulary.to_json()
        sections[feature.name] = {"words": {"vocabulary": file, "smoothing": text_model.smoothing}}
        parts.append(([feature], evidence))
        notes += corpus.telling(vocabulary, text_model, _TELLING)
    _, weights, biases, beliefs = validation.weigh([evidence for _, evidence in parts], list(texts.values()))
    for name, offset, weight in zip(texts, biases, weights[bool(plain) :], strict=True):
        bias = map(rounded, (offset - offset[0]) / rounded(weight))
        sections[name]["words"]["bias"] = dict(zip(data.states, bias, strict=True))
    for (features, _), weight in zip(parts, map(rounded, weights), strict=True):
        for feature in features if weight != 1 else ():
            sections[feature.name] = {"weight": weight} | sections[feature.name]
    for name in quiet if family == "bayes" else ():
        sections[name] = {"kind": "held"} | sections[name]
    config = {
        "family": family,
        "variable": data.variable,
        "states": list(data.states),
        "prior": dict(zip(data.states, map(rounded, validation.prior(data.labels >= 0)), strict=True)),
        "inputs": {feature.name: sections[feature.name] for feature in data.features},
        "table": table_section(table, {data.variable: data.label}),
    }
    scores, lines = score_folds(data, validation.known, np.exp(beliefs))
    return Fitted(config, [*lines, *notes], scores, files, data.label)


class _Weights(NamedTuple):
    loss: float
    weights: Floats
    biases: Floats
    """(text inputs, states), added to the log-belief for each text."""
    beliefs: Floats
    """(labelled rows, states) log-probabilities."""


class _CrossValidation:
    """Scores evidence that was computed, for each row, from the other folds."""

    def __init__(self, data: Labelled, accumulates: bool, quiet: set[str]) -> None:
        """The `quiet` inputs report only changes, so their readings never add up."""
        self.data, self._accumulates, self._quiet = data, accumulates, quiet
        self.known: Indices = np.flatnonzero(data.labels >= 0)
        rows = np.arange(len(data.labels))
        self._starts: Indices = np.maximum.accumulate(rows * (np.diff(data.entities, prepend=-1) != 0))
        self._counted = data.labels >= 0
        if accumulates:
            again = np.diff(data.entities[self.known]) == 0
            if (again & (np.diff(data.labels[self.known]) != 0)).any():
                raise TrackerError(
                    f"{data.table.path}: {data.label!r} changes within an entity, and a bayes model's state "
                    "never does; use --family hmm or naive_bayes"
                )
            self._counted[self.known[1:][again]] = False
        priors = np.log([self.prior(data.folds != fold) for fold in range(data.fold_count)])
        self._priors: Floats = priors[data.folds[self.known]]
        self._truth = np.eye(len(data.states))[data.labels[self.known]]

    def prior(self, rows: Mask) -> Floats:
        counts = np.bincount(self.data.labels[rows & self._counted], minlength=len(self.data.states)) + 0.5
        return np.asarray(counts / counts.sum())

    def carried(self, evidence: Floats, present: Mask, name: str = "") -> Floats:
        """What one input's readings so far say at each labelled row."""
        if self._accumulates and name not in self._quiet:
            total = np.cumsum(evidence, axis=0)
            return np.asarray((total - (total - evidence)[self._starts])[self.known])
        latest = np.maximum.accumulate(np.arange(len(present)) * present)
        return np.asarray(evidence[np.maximum(latest, self._starts)][self.known])

    def loss(self, evidence: Floats | float) -> tuple[float, Floats]:
        beliefs = log_softmax(self._priors + evidence, axis=1)
        return -float((beliefs * self._truth).sum()) / len(beliefs), beliefs

    def weigh(self, parts: Sequence[Floats], texts: Sequence[Floats] = ()) -> _Weights:
        """The best weights and biases. `texts` has, for each text input, how many count at each row."""
        stack, count, size = np.array(parts), len(parts), len(self.data.states)
        counted = np.array(texts).reshape(len(texts), len(self.known))

        def weighing(x: Floats) -> _Weights:
            biases = x[count:].reshape(len(texts), size)
            loss, beliefs = self.loss(np.tensordot(x[:count], stack, 1) + counted.T @ biases)
            return _Weights(loss, x[:count], biases, beliefs)

        def cost(x: Floats) -> tuple[float, Floats]:
            loss, _, _, beliefs = weighing(x)
            errors = (np.exp(beliefs) - self._truth) / len(beliefs)
            return loss, np.append(np.tensordot(stack, errors), counted @ errors)

        bounds = [(0.001, 1.0)] * count + [(-5.0, 5.0)] * (size * len(texts))
        return weighing(
            minimize(cost, np.repeat([0.5, 0.0], [count, size * len(texts)]), jac=True, bounds=bounds).x
        )


def _plain_evidence(
    validation: _CrossValidation, features: Sequence[Feature]
) -> tuple[SensorShape, Floats, dict[str, float]]:
    """The best shape, all inputs' summed evidence in it, and the log loss that each saves alone."""
    data = validation.data
    totals = np.zeros((len(_SHAPES), len(validation.known), len(data.states)))
    alone = {}
    for feature in features:
        evidence = np.zeros((len(_SHAPES), len(data.labels), len(data.states)))
        for fold in range(data.fold_count):
            rows = data.folds == fold
            sensor = SensorFit(feature, np.where(rows, -1, data.labels), data.states)
            for own, shape in zip(evidence, _SHAPES, strict=True):
                own[rows] = sensor.log_likelihoods(shape, rows)
        carried = [validation.carried(own, ~np.isnan(feature.values), feature.name) for own in evidence]
        totals += carried
        alone[feature.name] = validation.loss(0.0)[0] - validation.weigh(carried[1:2]).loss
    best = int(np.argmin([validation.weigh([total]).loss for total in totals]))
    return _SHAPES[best], totals[best], alone
