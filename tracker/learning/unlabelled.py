"""Fits a hidden Markov model to readings whose true state nobody noted."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tracker.errors import TrackerError
from tracker.estimators.fitting import Fitted, Request, table_section
from tracker.learning.baum_welch import Estimate, Sequences
from tracker.learning.changes import held, reports_changes
from tracker.learning.held_out import hold_out
from tracker.learning.labelled import Feature, in_order, read_features
from tracker.learning.rates import MAX_STATES, rate_settings
from tracker.learning.rounding import clock_settings, duration, exact_duration, rounded, rounded_gaussian
from tracker.numerics.types import Floats, Indices
from tracker.tables import DataTable

_RESTARTS = 10
_TRIAL_ITERATIONS, _FINALISTS, _MOST_ITERATIONS = 25, 3, 1000
_STEPS_A_CHANGE, _MOST_STEPS = 8, 20_000
_OUTLIERS = 0.001
_LEAST_CHANCE = 1e-6


def fit_unlabelled(table: DataTable, request: Request) -> Fitted:
    """`request.states` are names, or their number. They ascend in the mean of the first input."""
    states = _states(request.states)
    order, times, entities = in_order(table)
    features = read_features(table, None, order, request)
    quiet = {feature.name for feature in features if reports_changes(feature, times, entities)}
    if quiet:
        features, times, entities, step = _on_grid(features, quiet, times, entities)
    gaps = np.where(np.diff(entities, prepend=-1) == 0, np.diff(times, prepend=0), np.inf)
    steps = gaps[(gaps > 0) & np.isfinite(gaps)]
    if len(steps) < 5 * len(states):
        raise TrackerError(f"{table.path}: too few rows follow one another in time for {len(states)} states")
    typical = float(f"{np.quantile(steps, 0.5, method='lower'):.10g}")
    regular = (
        not quiet
        and typical >= 1e-3
        and bool(np.abs(steps / typical - np.round(steps / typical)).max() < 1e-4)
    )
    sequences = Sequences(features, gaps / typical, regular)
    random = np.random.default_rng(request.seed)

    def search(size: int, rows: Floats, restarts: int) -> tuple[Estimate, bool]:
        trials = [
            sequences.improve(sequences.guess(size, random, rows), _TRIAL_ITERATIONS, rows)[0]
            for _ in range(restarts)
        ]
        finals = []
        for trial in sorted(trials, key=lambda trial: -trial.log_likelihood)[:_FINALISTS]:
            finals.append(sequences.improve(trial, _MOST_ITERATIONS, rows))
            request.progress(f"States: {size}, log-likelihood {finals[-1][0].log_likelihood:.3f}")
        return max(finals, key=lambda final: final[0].log_likelihood)

    left_out, unit = hold_out(times, entities)
    restarts, seen = request.restarts or _RESTARTS, (~left_out).astype(np.float64)

    def score(size: int, restarts: int) -> float:
        # A left-out entity may start in a state that no other did.
        fit = replace(search(size, seen, restarts)[0], prior=np.full(size, 1 / size))
        whole, part = (sequences.improve(fit, 1, rows)[0].log_likelihood for rows in (None, seen))
        return (whole - part) / int(left_out.sum())

    request.progress(f"Fitting without {unit}, to score on")
    own, blind = score(len(states), restarts), score(1, 1)
    request.progress(f"Fitting all {len(times):,} rows from {restarts} starts")
    best, converged = search(len(states), np.ones(len(times)), restarts)
    summary = [
        f"Fitted to {len(times):,} rows of {table.path.name!r}: log-likelihood {best.log_likelihood:.3f}.",
        f"Fitted without {unit}, it scores {own:.4f} a row there, and one state alone {blind:.4f}.",
        *([] if converged else [f"The fit was still improving after {_MOST_ITERATIONS:,} iterations."]),
        *([] if table.time_column else ["There is no column of times, so rows were taken as 1 s apart."]),
    ]
    parameters = sequences.parameters(best)
    first = parameters[0]
    rank = np.argsort(np.arange(len(first)) @ first if features[0].choices else first[0])
    count = int(entities.max()) + 1
    prior = (count * best.prior[rank] + 1 / len(states)) / (count + 1)
    config: dict[str, Any] = {
        "family": "hmm",
        "variable": request.variable or "state",
        "states": states,
        "prior": _chances(states, prior),
    }
    dynamics = best.dynamics[np.ix_(rank, rank)]
    if regular:
        rows = {state: _chances(states, row) for state, row in zip(states, dynamics, strict=True)}
        config["transition"], config["period"] = rows, exact_duration(typical)
    else:
        config |= rate_settings(states, dynamics / typical)
    config["inputs"] = {
        feature.name: ({"kind": "held", "correlation_time": duration(step)} if feature.name in quiet else {})
        | _sensor(feature, states, fitted[:, rank])
        for feature, fitted in zip(features, parameters, strict=True)
    }
    config |= clock_settings(typical) | {"table": table_section(table)}
    scores = {"log_likelihood": own, "one_state_log_likelihood": blind, "count": int(left_out.sum())}
    return Fitted(config, summary, scores, name=config["variable"])


def _on_grid(
    features: Sequence[Feature], quiet: Collection[str], times: Floats, entities: Indices
) -> tuple[tuple[Feature, ...], Floats, Indices, float]:
    """Rows on which the `quiet` inputs, which report changes, are read at even steps; and that step.

    So a value weighs by how long it stood. The other inputs keep their own rows.
    """
    read = np.array([~np.isnan(feature.values) for feature in features])
    is_quiet = np.array([feature.name in quiet for feature in features])
    changes, gaps = (
        read[is_quiet].any(axis=0),
        np.diff(times, append=0.0) * (np.diff(entities, append=-1) == 0),
    )
    between = np.diff(times[changes])[np.diff(entities[changes]) == 0]
    step = float(f"{max(np.median(between[between > 0]) / _STEPS_A_CHANGE, gaps.sum() / _MOST_STEPS):.2g}")
    firsts = np.ceil(times / step)
    counts = (np.ceil((times + gaps) / step) - firsts).astype(np.intp)
    ticks = np.repeat(np.arange(len(times)), counts)
    tick_times = (firsts[ticks] + np.arange(len(ticks)) - (np.cumsum(counts) - counts)[ticks]) * step
    samples = np.flatnonzero(read[~is_quiet].any(axis=0))
    order = np.argsort(np.concatenate((samples, ticks)), kind="stable")
    rows, is_tick = np.concatenate((samples, ticks))[order], order >= len(samples)
    regridded = (
        replace(
            each,
            values=np.where(is_tick == own, (held(each, entities) if own else each).values[rows], np.nan),
        )
        for each, own in zip(features, is_quiet, strict=True)
    )
    return tuple(regridded), np.concatenate((times[samples], tick_times))[order], entities[rows], step


def _states(given: Sequence[str] | None) -> list[str]:
    if not given:
        raise TrackerError(
            "name the column of true states with --label or, if there is none, "
            "say how many hidden states to find, as in --states 2"
        )
    counted = len(given) == 1 and str(given[0]).isdecimal()
    size = int(given[0]) if counted else len(set(given))
    if not 2 <= size <= MAX_STATES or not (counted or size == len(given)):
        raise TrackerError(f"--states takes a number from 2 to {MAX_STATES}, or that many different names")
    return [f"s{index + 1}" for index in range(size)] if counted else list(given)


def _chances(names: Sequence[str], chances: Floats) -> dict[str, float]:
    return dict(zip(names, map(rounded, np.maximum(chances, _LEAST_CHANCE)), strict=True))


def _sensor(feature: Feature, states: Sequence[str], parameters: Floats) -> dict[str, Any]:
    by_state = list(zip(states, parameters.T, strict=True))
    model: dict[str, Any]
    if feature.choices:
        model = {"categorical": {state: _chances(feature.choices, own) for state, own in by_state}}
    elif feature.sensor == "poisson":
        model = {"poisson": {state: rounded(max(own[0], _LEAST_CHANCE)) for state, own in by_state}}
    else:
        model = {"gaussian": {state: rounded_gaussian(*own.tolist()) for state, own in by_state}}
    return {"outliers": _OUTLIERS} | model
