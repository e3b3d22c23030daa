"""Fits how classifiers' scores count: how far each is trusted, and how much of the past is worth keeping.

Successive scores share most of their errors, so multiplying them all is overconfident, while the latest alone
wastes whatever is new in each. The search starts from the latest score as it is, and keeps only what helps.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from tracker.learning.changes import any_present, latest_rows
from tracker.learning.held_out import beats
from tracker.learning.labelled import Labelled
from tracker.learning.rates import MAX_STATES, fit_rates, rate_settings
from tracker.learning.rounding import duration, rounded
from tracker.numerics.forward_backward import log_filter
from tracker.numerics.types import Floats, Indices, Mask

_SEARCHED_CELLS = 100_000
"""Rows times states, beyond which the search takes a share of the groups."""
_WORTHWHILE = 0.99


@dataclass(frozen=True)
class Scored:
    """One input's scores at every row."""

    probs: Floats
    """(rows, states); NaN while it has none."""
    read: Mask
    """The rows at which the engine steps. The chain feels a score from one of them to the next."""
    expires: float = np.inf


@dataclass(frozen=True)
class _Settings:
    weights: Floats
    shift: Floats
    """Added to the logarithms of the base rates, to give each input's `trained_prior`."""
    correlation_time: float = np.inf
    rate_multiplier: float = 1.0


def fit_scores(
    data: Labelled, inputs: Mapping[str, Scored], dynamic: bool
) -> tuple[dict[str, Any], Indices, Floats]:
    """A model of these inputs; the labelled rows that have a score; and its beliefs there.

    It is an `hmm`, or a `naive_bayes` if it is not to be `dynamic` or the rows show no dynamics.
    """
    scored = any_present(each.probs[:, 0] for each in inputs.values())
    rows = np.flatnonzero(np.isin(data.groups, data.groups[scored]))
    whole = _Filter(data, inputs, rows, scored, _generator(data) if dynamic else None)
    stride = -(-len(rows) * len(data.states) // _SEARCHED_CELLS)
    plain = _Settings(np.full(len(inputs), 1 / len(inputs)), np.zeros(len(data.states)))
    corrected = whole.optimise(plain)
    settings = whole.better(corrected, plain)
    if whole.generator is not None:
        groups = np.unique(data.groups[rows], return_inverse=True)[1]
        part = whole.part(groups % stride == 0) if stride > 1 else whole
        settings = whole.better(part.search(corrected, data.typical_gap()), settings)
    return whole.config(settings), rows[whole.known], np.exp(whole.beliefs(settings))


def base_rates(data: Labelled) -> Floats:
    """Each state's share of the labels, which is never 0."""
    counts = np.bincount(data.labels[data.labels >= 0], minlength=len(data.states)) + 0.5
    return np.asarray(counts / counts.sum())


def _generator(data: Labelled) -> Floats | None:
    """The labels' rates. Where entities leave in one state and begin in another, a flow back is added, so
    that with no evidence the belief stays at the base rates, which the scores allow for already."""
    known, size = np.flatnonzero(data.labels >= 0), len(data.states)
    gaps = np.diff(data.times[known])
    pairs = (np.diff(data.entities[known]) == 0) & (gaps > 0)
    if data.table.times is None or size > MAX_STATES or not pairs.any():
        return None
    rates = fit_rates(data.labels[known[:-1][pairs]], data.labels[known[1:][pairs]], gaps[pairs], size)
    shares = base_rates(data)
    gains = shares @ rates
    rates += np.outer(gains.clip(min=0) / shares, (-gains).clip(min=0)) / max(gains.clip(min=0).sum(), 1e-300)
    return np.asarray(rates - np.diag(rates.sum(axis=1)))


class _Filter:
    """What the engine would believe on some rows."""

    def __init__(
        self,
        data: Labelled,
        inputs: Mapping[str, Scored],
        rows: Indices,
        scored: Mask,
        generator: Floats | None,
    ) -> None:
        self._data, self._inputs, self._rows, self._scored = data, inputs, rows, scored
        self._shares, self.generator = base_rates(data), generator
        labels = data.labels[data.labels >= 0]
        cases = np.count_nonzero(np.diff(labels) | np.diff(data.entities[data.labels >= 0]))
        self._outliers = float(f"{np.clip(1 / (cases + 10), 1e-4, 0.02):.2g}")
        """Having been right in so many separate cases, a score may still be wrong in the next."""
        self._take(rows)

    def _take(self, rows: Indices) -> None:
        data = self._data
        self.known = np.flatnonzero((data.labels[rows] >= 0) & self._scored[rows])
        self._truth = data.labels[rows][self.known]
        joined = (np.diff(data.entities[rows]) == 0) & (np.diff(rows) == 1)
        self._gaps = np.append(np.inf, np.where(joined, np.diff(data.times[rows]), np.inf))
        self._now, self._before = [], []
        for each in self._inputs.values():
            last = latest_rows(each.read, data.entities)[np.maximum(rows - 1, 0)]
            stands = (last >= 0) & (data.times[rows] - data.times[last] <= each.expires)
            self._now.append(each.probs[rows][self.known])
            self._before.append(np.where(stands[:, None], each.probs[last], np.nan))

    def part(self, rows: Mask) -> "_Filter":
        other = copy(self)
        other._take(self._rows[rows])
        return other

    def _evidence(self, scores: list[Floats], settings: _Settings) -> Floats:
        prior, outliers = softmax(np.log(self._shares) + settings.shift), self._outliers
        each = (
            np.nan_to_num(np.log((1 - outliers) * probs / prior + outliers), copy=False) for probs in scores
        )
        return np.asarray(sum(weight * logs for weight, logs in zip(settings.weights, each, strict=True)))

    def beliefs(self, settings: _Settings) -> Floats:
        """(labelled rows, states) logarithms."""
        chain = np.log(self._shares)
        if self.generator is not None and settings.correlation_time < np.inf:
            pulls = self._evidence(self._before, settings) / settings.correlation_time
            rates = self.generator * settings.rate_multiplier
            chain = log_filter(chain, rates, self._gaps, np.zeros_like(pulls), pulls)[self.known]
        return np.asarray(log_softmax(chain + self._evidence(self._now, settings), axis=1))

    def _losses(self, settings: _Settings) -> Floats:
        return -self.beliefs(settings)[np.arange(len(self._truth)), self._truth]

    def loss(self, settings: _Settings) -> float:
        return float(self._losses(settings).sum()) / max(1, len(self._truth))

    def better(self, tuned: _Settings, plainer: _Settings) -> _Settings:
        """Settings that were tuned on these rows lead by half a standard error or so from luck alone."""
        groups = self._data.groups[self._rows][self.known]
        return tuned if beats(self._losses(tuned), self._losses(plainer), groups, 1.0) else plainer

    def optimise(self, start: _Settings) -> _Settings:
        """The weights, any correlation time, and for two states the shift."""
        count, carried, two = len(start.weights), start.correlation_time < np.inf, len(start.shift) == 2

        def settings(x: Floats) -> _Settings:
            shift = np.array([0.0, x[count]]) if two else start.shift
            time = float(np.exp(x[-1])) if carried else np.inf
            return _Settings(x[:count], shift, time, start.rate_multiplier)

        first = [*start.weights, *start.shift[1:] * two][: count + two] + [
            np.log(start.correlation_time)
        ] * carried
        bounds = [(0.01, 10.0)] * count + [(-8.0, 8.0)] * two + [(first[-1] - 3, first[-1] + 3)] * carried
        scale = max(self.loss(start), 1e-9)
        options = {"maxfun": 30 * len(first), "ftol": 1e-4, "eps": 1e-5}
        return settings(
            minimize(lambda x: self.loss(settings(x)) / scale, first, bounds=bounds, options=options).x
        )

    def search(self, alone: _Settings, gap: float) -> _Settings:
        """From the best settings for the latest scores `alone`, which it returns if the past is no help."""
        best, lowest = alone, self.loss(alone)
        for multiplier in (1.0, 4.0, 16.0):
            tries = [
                replace(
                    alone,
                    weights=share * alone.weights,
                    correlation_time=gaps * gap,
                    rate_multiplier=multiplier,
                )
                for gaps in (0.5, 3, 20, 120)
                for share in (0.4, 0.85)
            ]
            start = min(tries, key=self.loss)
            if (
                self.loss(start) < 1.02 * lowest
                and (loss := self.loss(found := self.optimise(start))) < _WORTHWHILE * lowest
            ):
                best, lowest = found, loss
        return best

    def config(self, settings: _Settings) -> dict[str, Any]:
        data = self._data

        def by_state(shares: Floats) -> dict[str, float]:
            return dict(zip(data.states, map(rounded, shares), strict=True))

        config: dict[str, Any] = {"family": "naive_bayes" if self.generator is None else "hmm"}
        config |= {"variable": data.variable, "states": list(data.states), "prior": by_state(self._shares)}
        if self.generator is not None:
            config |= rate_settings(data.states, self.generator * settings.rate_multiplier)
        config["inputs"] = {}
        for (name, scored), weight in zip(self._inputs.items(), settings.weights, strict=True):
            own = {"evidence": "classifier", "weight": rounded(weight), "outliers": self._outliers}
            times = {"correlation_time": settings.correlation_time, "expires": scored.expires}
            own |= {key: duration(seconds) for key, seconds in times.items() if seconds < np.inf}
            prior = by_state(softmax(np.log(self._shares) + settings.shift))
            config["inputs"][name] = own | {"trained_prior": prior}
        return config
