"""Fits a hidden Markov model to a table whose rows carry the true state.

Rates and sensor models come from the labels. Taken at face value they are overconfident, since
real readings repeat their neighbours and each other. So how far each input is trusted is chosen
by the log loss of the filter on whole entities or days that were left out.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from tracker.errors import TrackerError
from tracker.estimators.config import ModelConfig
from tracker.estimators.emissions import Floats, SensorConfig, build_emission
from tracker.estimators.hmm.chain import stationary
from tracker.estimators.hmm.sequences import forward
from tracker.learning.fitted import Fitted, Scores
from tracker.learning.labelled import Labelled, Mask, label_table
from tracker.learning.rates import fit_rates
from tracker.learning.sensors import SensorFit, Shape, rounded
from tracker.tables import Table
from tracker.times import DAY, HOUR, MINUTE

MAX_STATES = 16
_SCORED_ROWS = 40_000
"""Beyond about this many rows, settings are scored on a share of the left-out groups."""
_WORTHWHILE = 0.99
"""A setting changes only if the loss falls below this share, so that noise does not choose it."""
_OUTAGE = 0.05
"""The share of the loss that comes from running without the best input, so that the others stay usable."""


@dataclass(frozen=True)
class Trust:
    """How one input's readings count."""

    shape: Shape = Shape()  # noqa: RUF009 (it is frozen)
    readings: float = 1.0
    """The correlation time, in the input's typical gaps."""
    weight: float = 0.0


@dataclass(frozen=True)
class Settings:
    inputs: tuple[Trust, ...]
    haste: float = 1.0
    """A factor on all rates. It limits how sure a long run of readings can make the filter."""

    def with_input(self, index: int, trust: Trust) -> "Settings":
        return replace(self, inputs=(*self.inputs[:index], trust, *self.inputs[index + 1 :]))


def fit_hmm(
    table: Table,
    label: str,
    *,
    variable: str | None = None,
    states: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    progress: Callable[[str], None] = lambda message: None,
) -> Fitted:
    """A model of the column `label`. The other arguments are those of `label_table`."""
    data = label_table(table, label, variable=variable, states=states, inputs=inputs, notify=progress)
    if len(data.states) > MAX_STATES:
        raise TrackerError(
            f"{table.path}: {data.label!r} has {len(data.states)} states, and the limit is {MAX_STATES}"
        )
    whole = _Parameters(data, np.ones(len(data.labels), dtype=bool))
    progress(f"Fitting {len(data.labels):,} rows, leaving out whole {data.unit} in {data.fold_count} folds")
    validation = _Validation(data)
    settings = _search(validation, progress)
    notes = []
    if idle := [f.name for f, trust in zip(data.features, settings.inputs, strict=True) if not trust.weight]:
        notes.append(f"These inputs did not help, and have weight 0: {', '.join(map(repr, idle))}.")
    if settings.haste != 1:
        notes.append(f"Rates are {settings.haste:g} times those of the labels, which scored better.")
    return Fitted(data, _config(data, whole, settings), validation.scores(settings), tuple(notes))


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
        self.sensors = [SensorFit(feature, labels, data.states) for feature in data.features]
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

    def loss(self, settings: Settings) -> float:
        return -float(self._beliefs(settings)[self._labelled, self._truth].mean())

    def scores(self, settings: Settings) -> Scores:
        return Scores.of(self._beliefs(settings)[self._labelled], self._truth)

    def _beliefs(self, settings: Settings) -> Floats:
        total = np.zeros((len(self._rows), len(self.data.states)))
        for index, trust in enumerate(settings.inputs):
            if trust.weight:
                total += self._evidence(index, trust)
        folds = zip(self._folds, self._gaps, np.split(total, self._ends), strict=True)
        return np.concatenate(
            [
                forward(np.log(fit.prior), fit.generator * settings.haste, gaps, evidence)
                for (fit, _), gaps, evidence in folds
            ]
        )

    def _weigh(self, index: int, trust: Trust) -> Floats:
        weights: Floats = trust.weight * np.minimum(1.0, self._ages[index] / trust.readings)
        return weights[:, None] * self._log_likelihoods(index, trust.shape)

    def _explain(self, index: int, shape: Shape) -> Floats:
        feature, parts = self.data.features[index], []
        for fit, rows in self._folds:
            config = SensorConfig.model_validate(fit.sensors[index].describe(shape))
            parts.append(
                build_emission(feature.name, config, self.data.states).log_likelihoods(feature.values[rows])
            )
        return np.concatenate(parts)


def _search(validation: _Validation, progress: Callable[[str], None]) -> Settings:
    """Coordinate descent from a model that ignores every input, taking the most useful input first."""
    features = validation.data.features
    best = Settings((Trust(),) * len(features))
    alone = [
        min(validation.loss(best.with_input(i, t)) for t in _timings(Trust())) for i in range(len(features))
    ]
    order = sorted(range(len(features)), key=alone.__getitem__)

    def loss(settings: Settings) -> float:
        outage = validation.loss(settings.with_input(order[0], Trust()))
        return (1 - _OUTAGE) * validation.loss(settings) + _OUTAGE * outage

    lowest = loss(best)

    def consider(candidates: list[Settings]) -> None:
        nonlocal best, lowest
        losses = [loss(candidate) for candidate in candidates]
        if losses and min(losses) < _WORTHWHILE * lowest:
            best, lowest = candidates[int(np.argmin(losses))], min(losses)

    for round_ in range(1, 5):
        before = best
        for index in order:
            numeric = not features[index].choices
            for vary in (_timings, _components, _blurs, _outliers) if numeric else (_timings, _outliers):
                consider([best.with_input(index, trust) for trust in vary(best.inputs[index])])
        # Faster rates and faster evidence offset each other, so neither would move alone.
        timed = [best.with_input(order[0], trust) for trust in _timings(best.inputs[order[0]])]
        consider([replace(settings, haste=haste) for settings in timed for haste in (1.0, 2.0, 4.0)])
        progress(f"Round {round_}: log loss {validation.loss(best):.4f}")
        if best == before:
            break
    return best


def _timings(trust: Trust) -> Iterator[Trust]:
    for readings in (1, 2, 4, 8, 15, 30, 60, 120, 240, 0.125):
        yield replace(trust, readings=readings, weight=1.0)
    for weight in (0.5, 0.25, 0.0):
        yield replace(trust, weight=weight)


def _components(trust: Trust) -> Iterator[Trust]:
    # An ignored input is tried too, since its states may differ only in shape.
    for components in (1, 2, 3):
        yield replace(trust, shape=replace(trust.shape, components=components), weight=trust.weight or 1.0)


def _blurs(trust: Trust) -> Iterator[Trust]:
    for blur in (0.02, 0.1, 0.25, 0.5) if trust.weight else ():
        yield replace(trust, shape=replace(trust.shape, blur=blur))


def _outliers(trust: Trust) -> Iterator[Trust]:
    for outliers in (0.01, 0.05, 0.2) if trust.weight else ():
        yield replace(trust, shape=replace(trust.shape, outliers=outliers))


def _config(data: Labelled, fit: _Parameters, settings: Settings) -> dict[str, Any]:
    generator = fit.generator * settings.haste
    units = (("1s", 1.0), ("1min", MINUTE), ("1h", HOUR), ("1d", DAY))
    unit, seconds = next((pair for pair in units if generator.max() * pair[1] >= 0.1), units[-1])
    config: dict[str, Any] = {"family": "hmm", "variable": data.variable, "states": list(data.states)}
    if data.unit == "entities":
        config["prior"] = dict(zip(data.states, map(rounded, fit.prior), strict=True))
    config["rates"] = {
        source: {
            target: rounded(rate * seconds) for target, rate in zip(data.states, row, strict=True) if rate > 0
        }
        for source, row in zip(data.states, generator, strict=True)
    }
    config["rates_per"] = unit
    config["inputs"] = {
        feature.name: {
            **({} if trust.weight == 1 else {"weight": trust.weight}),
            "correlation_time": _duration(trust.readings * data.typical_gap(feature)),
            **sensor.describe(trust.shape),
        }
        for feature, sensor, trust in zip(data.features, fit.sensors, settings.inputs, strict=True)
    }
    if 3 * data.typical_gap() > ModelConfig.model_fields["stale_after"].default:
        config["stale_after"] = _duration(3 * data.typical_gap())
    return config


def _duration(seconds: float) -> str:
    unit, size = next(
        ((u, s) for u, s in (("d", DAY), ("h", HOUR), ("min", MINUTE)) if seconds >= s), ("s", 1)
    )
    return f"{rounded(seconds / size):g}{unit}"
