"""Scores a model's numbers by the likelihood of the readings, and by how well its beliefs meet any labels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tracker.errors import TrackerError
from tracker.estimators.protocol import Variable
from tracker.estimators.tuning import FilterTrace, Tuning
from tracker.learning.continuous.runs import EntityRun
from tracker.learning.continuous.space import Space
from tracker.numerics.types import Floats

_NUDGE, _WIDE_NUDGE = 1e-5, 0.1


class Terms(NamedTuple):
    """The parts of a score, side by side: a step's readings make one, and so does each label."""

    scores: Floats
    weights: Floats
    errors: Floats
    sds: Floats
    """Where a term is about one number, that number's error and sd. Otherwise the error is NaN."""
    squares: Floats
    """The mean squared error in standard deviations, or 0 if that is unknown."""
    gates: Floats
    """The squared error beyond which the score falls only by its logarithm, where that is known."""

    @property
    def total(self) -> float:
        total = float(self.scores @ self.weights)
        return total if math.isfinite(total) else -math.inf


@dataclass(frozen=True)
class Emphasis:
    """How much each reading and each label counts."""

    readings: float = 1.0
    labels: float = 1.0
    gate: float = 2.0
    """A label so many standard deviations off is an outlier."""


class Objective:
    """The readings of `restarts` do not count, since they are those of `runs` again. Their labels do."""

    def __init__(
        self,
        tuning: Tuning[Any],
        space: Space,
        runs: Sequence[EntityRun],
        variables: Mapping[str, Variable],
        restarts: Sequence[EntityRun] = (),
        emphasis: Emphasis | None = None,
        *,
        plain: bool = True,
    ) -> None:
        """`plain` says that a step's score is the log density of its readings and nothing more."""
        self.tuning, self.space, self.runs, self._plain = tuning, space, [*runs, *restarts], plain
        self._variables, self._whole, self._emphasis = variables, len(runs), emphasis or Emphasis()
        self._prepared = [tuning.prepare(run.steps) for run in self.runs]
        self._counts = np.array([len(step.fresh) for run in runs for step in run.steps])
        self.readings = int(self._counts.sum())
        self._read = np.flatnonzero(self._counts)

    def traces(self, x: Floats) -> list[FilterTrace]:
        """Raises if the model refuses these numbers."""
        with np.errstate(all="ignore"):
            return self.tuning.trace(self.space.numbers(x), self._prepared, list(self.runs[0].labels))

    def terms(self, x: Floats) -> Terms | None:
        try:
            traces = self.traces(x)
        except (ValueError, ArithmeticError, TrackerError):
            return None
        with np.errstate(all="ignore"):
            parts = [self._of_readings(traces[: self._whole]), *self.of_labels(traces).values()]
        terms = Terms(*map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]
        return terms if terms.total > -math.inf else None

    def total(self, x: Floats) -> float:
        return terms.total if (terms := self.terms(x)) else -math.inf

    def _of_readings(self, traces: Sequence[FilterTrace]) -> Terms:
        read = self._read
        scores = np.concatenate([trace.log_likelihood for trace in traces])[read]
        errors = np.hstack([trace.errors for trace in traces]).take(read, axis=1)
        sds = np.hstack([trace.sds for trace in traces]).take(read, axis=1)
        known = ~np.isnan(errors)
        squares = np.where(known, np.square(errors / sds), 0.0).sum(axis=0) / self._counts[read]
        alone = (self._counts[read] == 1) & known.any(axis=0) & self._plain
        error = np.where(alone, np.where(known, errors, 0.0).sum(axis=0), np.nan)
        sd = np.where(known, sds, 0.0).sum(axis=0)
        # A score well above the normal's shows that the filter took the reading for an outlier.
        outlier = alone & (scores > 2 - squares / 2 - np.log(sd))
        weights = np.full(len(read), self._emphasis.readings)
        return Terms(scores, weights, error, sd, squares, np.where(outlier, 2.0, np.inf))

    def of_labels(self, traces: Sequence[FilterTrace]) -> dict[str, Terms]:
        found, gate = {}, self._emphasis.gate**2
        for name in self.runs[0].labels:
            variable, truth = self._variables[name], np.concatenate([run.labels[name] for run in self.runs])
            known = np.flatnonzero(~np.isnan(truth))
            truth = variable.axis.point(truth[known])
            beliefs = np.hstack([trace.beliefs[name] for trace in traces])[:, known]
            ones = np.ones(len(known))
            if variable.states:
                scores = np.log(beliefs[truth.astype(np.intp), np.arange(len(known))] + 1e-6)
                errors, sds, squares = np.nan * ones, ones, 0 * ones
            else:
                # A belief that is pressed against a bound may have no spread at all.
                errors, sds = (
                    truth - beliefs[0],
                    np.hypot(beliefs[1], 1e-4 * truth.std() if len(truth) else 0),
                )
                errors = variable.axis.near(errors, 0.0)
                squares = np.square(errors / sds)
                costs = np.minimum(squares, gate) + gate * np.log(np.maximum(squares / gate, 1.0))
                scores = -costs / 2 - np.log(sds)
            found[name] = Terms(scores, self._emphasis.labels * ones, errors, sds, squares, gate * ones)
        return found

    def slopes(self, x: Floats, at: Terms, free: Sequence[int]) -> tuple[Floats, Floats]:
        """The gradient and the information in the `free` coordinates, from a pass or two for each."""
        gradient, roots = self._differences(x, at, free, _WIDE_NUDGE if self.tuning.rough else _NUDGE)
        return gradient, roots @ roots.T

    def information_beyond_jitter(self, x: Floats, at: Terms, free: Sequence[int]) -> Floats:
        """A rough likelihood's jitter passes for information, unless two differences must agree on it."""
        first, second = (self._differences(x, at, free, _WIDE_NUDGE * wider)[1] for wider in (0.8, 1.3))
        shared, jitter = first @ second.T, np.sqrt(np.sum((first - second) ** 4, axis=1))
        sizes, axes = np.linalg.eigh((shared + shared.T) / 2 - np.diag(jitter))
        return np.asarray(axes * np.maximum(sizes, 0.0) @ axes.T)

    def _differences(self, x: Floats, at: Terms, free: Sequence[int], size: float) -> tuple[Floats, Floats]:
        """The gradient, and a root of the information.

        A term about one normal number gives its Fisher information. Any other gives the outer product of
        its gradient (Berndt, Hall, Hall and Hausman 1974), which a large error would overstate.
        """
        normal, gradient = ~np.isnan(at.errors), np.zeros(len(free))
        scale = np.sqrt(at.weights * np.minimum(1.0, np.where(normal, at.gates, 4.0) / (at.squares + 1e-300)))
        roots = np.zeros((len(free), len(normal) + normal.sum()))
        for row, index in enumerate(free):
            nudge = size * (np.arange(len(x)) == index)
            high = self.terms(x + nudge)
            low = self.terms(x - nudge) if self.tuning.rough or not high else None
            if not (width := nudge[index] * (bool(high) + bool(low))):
                continue
            high, low = high or at, low or at
            with np.errstate(all="ignore"):
                slopes = (high.scores - low.scores) / width
                shifts = np.where(normal, (high.errors - low.errors) / (width * at.sds), slopes)
                widenings = np.log(high.sds / low.sds) / width
            # A nudge that takes a reading across its gate makes a leap, which is no slope.
            leaps = np.abs(slopes) > 1e3 * (1 + np.abs(at.scores))
            smooth = np.isfinite(shifts) & (~leaps | (leaps.mean() > 0.25))
            gradient[row] = slopes[smooth] @ at.weights[smooth]
            roots[row, : len(normal)] = np.where(smooth, shifts * scale, 0.0)
            roots[row, len(normal) :] = np.where(smooth, widenings * np.sqrt(2 * at.weights), 0.0)[normal]
        return gradient, roots
