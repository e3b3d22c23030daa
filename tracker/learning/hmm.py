"""Fits a hidden Markov model to a table whose rows carry the true state.

Rates and sensor models come from the labels. Taken at face value they are overconfident, since
real readings repeat their neighbours and each other. So how far each input is trusted is chosen
by the log loss of the filter on whole entities or days that were left out.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from tracker.errors import TrackerError
from tracker.estimators.fitting import Fitted, Request, table_section
from tracker.learning.changes import at_labels
from tracker.learning.held_out import score_folds
from tracker.learning.labelled import Labelled, label_table
from tracker.learning.rates import MAX_STATES, fit_rates, rate_settings
from tracker.learning.rounding import clock_settings, duration, rounded
from tracker.learning.sensors import SensorFit, SensorShape
from tracker.learning.unlabelled import fit_unlabelled
from tracker.numerics.forward_backward import log_filter
from tracker.numerics.markov_chain import stationary
from tracker.numerics.types import Floats, Mask
from tracker.tables import DataTable

_SCORED_ROWS = 40_000
"""Beyond about this many rows, settings are scored on a share of the left-out groups."""
_WORTHWHILE = 0.99
"""A setting changes only if the loss falls below this share, so that noise does not choose it."""
_OUTAGE = 0.05
"""The share of the loss that comes from running without the best input, so that the others stay usable."""


@dataclass(frozen=True)
class InputSettings:
    """How one input's readings count."""

    shape: SensorShape = SensorShape()  # noqa: RUF009 (it is frozen)
    correlation_gaps: float = 1.0
    """The correlation time, in the input's typical gaps."""
    weight: float = 0.0


@dataclass(frozen=True)
class Hyperparameters:
    """What cross-validation chooses, since the labels' likelihood cannot."""

    inputs: tuple[InputSettings, ...]
    rate_multiplier: float = 1.0
    """A factor on all rates. It limits how sure a long run of readings can make the filter."""

    def with_input(self, index: int, own: InputSettings) -> "Hyperparameters":
        return replace(self, inputs=(*self.inputs[:index], own, *self.inputs[index + 1 :]))


def fit_hmm(table: DataTable, request: Request) -> Fitted:
    """A model of the label's column or, with no label, of hidden states."""
    if request.label is None:
        return fit_unlabelled(table, request)
    request.refuse("an hmm fit with a label", "restarts")
    progress = request.progress
    data = label_table(table, request.label, request)
    if len(data.states) > MAX_STATES:
        raise TrackerError(
            f"{table.path}: {data.label!r} has {len(data.states)} states, and the limit is {MAX_STATES}"
        )
    whole = _Parameters(data, np.ones(len(data.labels), dtype=bool))
    progress(f"Fitting {len(data.labels):,} rows, leaving out whole {data.unit} in {data.fold_count} folds")
    validation = _Validation(data)
    settings = _search(validation, progress)
    notes = []
    if idle := [f.name for f, own in zip(data.features, settings.inputs, strict=True) if not own.weight]:
        notes.append(f"These inputs did not help, and have weight 0: {', '.join(map(repr, idle))}.")
    if settings.rate_multiplier != 1:
        notes.append(
            f"Rates are {settings.rate_multiplier:g} times those of the labels, which scored better."
        )
    scores, lines = validation.score(settings)
    return Fitted(_config(data, whole, settings), [*lines, *notes], scores, name=data.label)


class _Parameters:
    """What the labels of some rows say."""

    def __init__(self, data: Labelled, rows: Mask) -> None:
        labels = np.where(rows, data.labels, -1)
        known = np.flatnonzero(labels >= 0)
        gaps = np.diff(data.times[known])
        same_entity = np.diff(data.entities[known]) == 0
        unbroken = np.diff(np.cumsum(~rows)[known]) == 0
        pairs = same_entity & unbroken & (gaps > 0)
        if not pairs.any():
            raise TrackerError(
                f"{data.table.path}: too few labelled rows follow one another in time to learn rates from"
            )
        size = len(data.states)
        self.generator = fit_rates(labels[known[:-1][pairs]], labels[known[1:][pairs]], gaps[pairs], size)
        self.sensors = [
            SensorFit(feature, labels, data.states, at_labels(feature, data)) for feature in data.features
        ]
        prior = stationary(self.generator)
        assert prior is not None, "every fitted rate is positive"
        if data.unit == "entities":
            firsts = np.bincount(labels[known[np.append(True, ~same_entity)]], minlength=size)
            prior = (firsts + 2 * prior) / (firsts.sum() + 2)
        self.prior: Floats = prior


class _Validation:
    """Filters each fold with the parameters of the others."""

    def __init__(self, data: Labelled) -> None:
        self.data = data
        stride = -(-len(data.labels) // _SCORED_ROWS)
        scored = (data.groups // data.fold_count) % stride == 0
        self._folds = [
            (_Parameters(data, data.folds != fold), np.flatnonzero((data.folds == fold) & scored))
            for fold in range(data.fold_count)
        ]
        self._rows = np.concatenate([rows for _, rows in self._folds])
        self._ends = np.cumsum([len(rows) for _, rows in self._folds])[:-1]
        self._gaps = np.split(data.gaps()[self._rows], self._ends)
        self._ages = [data.gaps(feature)[self._rows] / data.typical_gap(feature) for feature in data.features]
        self._labelled = np.flatnonzero(data.labels[self._rows] >= 0)
        self._truth = data.labels[self._rows][self._labelled]
        self._evidence = lru_cache(2 * len(data.features))(self._weigh)
        self._log_likelihoods = lru_cache(4)(self._explain)

    def loss(self, settings: Hyperparameters) -> float:
        return -float(self._beliefs(settings)[self._labelled, self._truth].mean())

    def score(self, settings: Hyperparameters) -> tuple[dict[str, Any], list[str]]:
        probs = np.exp(self._beliefs(settings)[self._labelled])
        return score_folds(self.data, self._rows[self._labelled], probs)

    def _beliefs(self, settings: Hyperparameters) -> Floats:
        total = np.zeros((len(self._rows), len(self.data.states)))
        for index, own in enumerate(settings.inputs):
            if own.weight:
                total += self._evidence(index, own)
        folds = zip(self._folds, self._gaps, np.split(total, self._ends), strict=True)
        return np.concatenate(
            [
                log_filter(np.log(fit.prior), fit.generator * settings.rate_multiplier, gaps, evidence)
                for (fit, _), gaps, evidence in folds
            ]
        )

    def _weigh(self, index: int, own: InputSettings) -> Floats:
        weights: Floats = own.weight * np.minimum(1.0, self._ages[index] / own.correlation_gaps)
        return weights[:, None] * self._log_likelihoods(index, own.shape)

    def _explain(self, index: int, shape: SensorShape) -> Floats:
        return np.concatenate([fit.sensors[index].log_likelihoods(shape, rows) for fit, rows in self._folds])


def _search(validation: _Validation, progress: Callable[[str], None]) -> Hyperparameters:
    """Coordinate descent from a model that ignores every input, taking the most useful input first."""
    features = validation.data.features
    best = Hyperparameters((InputSettings(),) * len(features))
    alone = [
        min(validation.loss(best.with_input(i, t)) for t in _timings(InputSettings()))
        for i in range(len(features))
    ]
    order = sorted(range(len(features)), key=alone.__getitem__)

    def loss(settings: Hyperparameters) -> float:
        outage = validation.loss(settings.with_input(order[0], InputSettings()))
        return (1 - _OUTAGE) * validation.loss(settings) + _OUTAGE * outage

    lowest, blind = loss(best), validation.loss(best)

    def consider(candidates: list[Hyperparameters]) -> None:
        nonlocal best, lowest
        losses = [loss(candidate) for candidate in candidates]
        if losses and min(losses) < _WORTHWHILE * lowest:
            best, lowest = candidates[int(np.argmin(losses))], min(losses)

    for round_ in range(1, 5):
        before = best
        for index in order:
            numeric = features[index].sensor == "gaussian"
            for vary in (_timings, _components, _bandwidths, _outliers) if numeric else (_timings, _outliers):
                consider([best.with_input(index, own) for own in vary(best.inputs[index])])
        # Inputs too weak to be worthwhile one at a time may be so together.
        weak = {index for index in order if not best.inputs[index].weight and alone[index] < blind}
        consider(
            [
                replace(best, inputs=tuple(own if i in weak else kept for i, kept in enumerate(best.inputs)))
                for own in (_timings(InputSettings()) if len(weak) > 1 else ())
            ]
        )
        # Faster rates and faster evidence offset each other, so neither would move alone.
        timed = [best.with_input(order[0], own) for own in _timings(best.inputs[order[0]])]
        consider([replace(each, rate_multiplier=factor) for each in timed for factor in (1.0, 2.0, 4.0)])
        progress(f"Round {round_}: log loss {validation.loss(best):.4f}")
        if best == before:
            break
    return best


def _timings(own: InputSettings) -> Iterator[InputSettings]:
    for gaps in (1, 2, 4, 8, 15, 30, 60, 120, 240, 0.125):
        yield replace(own, correlation_gaps=gaps, weight=1.0)
    for weight in (0.5, 0.25, 0.0):
        yield replace(own, weight=weight)


def _components(own: InputSettings) -> Iterator[InputSettings]:
    # An ignored input is tried too, since its states may differ only in shape.
    for components in (1, 2, 3):
        yield replace(own, shape=replace(own.shape, components=components), weight=own.weight or 1.0)


def _bandwidths(own: InputSettings) -> Iterator[InputSettings]:
    for kernel_bandwidth in (0.02, 0.1, 0.25, 0.5) if own.weight else ():
        yield replace(own, shape=replace(own.shape, kernel_bandwidth=kernel_bandwidth))


def _outliers(own: InputSettings) -> Iterator[InputSettings]:
    for outliers in (0.01, 0.05, 0.2) if own.weight else ():
        yield replace(own, shape=replace(own.shape, outliers=outliers))


def _config(data: Labelled, fit: _Parameters, settings: Hyperparameters) -> dict[str, Any]:
    config: dict[str, Any] = {"family": "hmm", "variable": data.variable, "states": list(data.states)}
    if data.unit == "entities":
        config["prior"] = dict(zip(data.states, map(rounded, fit.prior), strict=True))
    config |= rate_settings(data.states, fit.generator * settings.rate_multiplier)
    config["inputs"] = {
        feature.name: {
            **({} if own.weight == 1 else {"weight": own.weight}),
            "correlation_time": duration(own.correlation_gaps * data.typical_gap(feature)),
            **sensor.describe(own.shape),
        }
        for feature, sensor, own in zip(data.features, fit.sensors, settings.inputs, strict=True)
    }
    table = table_section(data.table, {data.variable: data.label})
    return config | clock_settings(data.typical_gap()) | {"table": table}
