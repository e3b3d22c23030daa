"""Fits a `kalman` model to several tables, from Python. `tracker.learning.fit` also scores what it fits."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tracker.errors import TrackerError
from tracker.estimators import build_estimator
from tracker.estimators.kalman.tuning import KalmanTuning
from tracker.estimators.tuning import written
from tracker.learning.continuous.procedure import Procedure
from tracker.learning.continuous.runs import read_runs, undecorated
from tracker.tables import DataTable


@dataclass(frozen=True)
class FittedKalman:
    """The result of `fit_kalman`."""

    config: dict[str, Any]
    """The model's section of a config, as it was given but for the fitted numbers."""
    log_likelihood: float
    """Of the readings, one step ahead, before the numbers were rounded."""
    readings: int
    rejected: int
    """Cells left out because the engine would reject them."""
    converged: bool
    notes: Sequence[str] = ()
    """Which numbers the data cannot pin down, in words."""


def fit_kalman(
    settings: Mapping[str, Any],
    tables: Sequence[DataTable],
    *,
    fixed: Collection[str] = (),
    horizon: float | None = None,
    entities: Collection[str] | None = None,
    iterations: int = 50,
    progress: Callable[[str], None] = lambda message: None,
) -> FittedKalman:
    """Improves a model's section of a config by a local search, from the numbers that it holds.

    Spreads, timescales, periods, means, volatility and weights other than 0 and ±1 are free, where written,
    unless their path matches a pattern in `fixed`, such as `components.*.period`. The starting belief of a
    level or trend is kept. With a `horizon` in seconds, the log density of forecasts that far ahead is added
    to the likelihood, which serves forecasts better where the model is only roughly right.
    """
    model = build_estimator(settings)
    found = [read_runs(model, table, entities=entities) for table in tables]
    if not (runs := [run for own, _ in found for run in own]):
        raise TrackerError("there are no readings to fit to")
    options: dict[str, Any] = {"horizon": horizon, "iterations": iterations, "progress": progress}
    tuning = KalmanTuning(undecorated(model))
    fit = Procedure(tuning, model.variables, runs, fixed=fixed, **options).fit(runs, mend=False)
    config, rejected = written(settings, fit.written), sum(count for _, count in found)
    return FittedKalman(config, fit.log_likelihood, fit.readings, rejected, fit.converged, fit.notes)
