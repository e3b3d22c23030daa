"""`tracker fit` for continuous models: fits without some rows, scores those, and then fits them all."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tracker.config.model import TRUE
from tracker.errors import TrackerError, suggest
from tracker.estimators import Estimator, build_estimator
from tracker.estimators.fitting import Fitted, Request, table_section
from tracker.estimators.tuning import Place, Tuning, sample_table, written
from tracker.learning.continuous.procedure import Procedure
from tracker.learning.continuous.runs import EntityRun, at_most, habits, read_runs, undecorated
from tracker.learning.first_guess import Guess
from tracker.learning.held_out import describe_amounts, describe_states, hold_out, score_forecasts
from tracker.learning.labelled import in_order, require_times
from tracker.models.axes import LINE
from tracker.numerics.types import Floats, Mask
from tracker.tables import DataTable

_STRETCHES = 16


def fit_continuous(
    table: DataTable,
    request: Request,
    tuning_of: Callable[[Any], Tuning[Any]],
    guess: Callable[[], Guess] | None = None,
) -> Fitted:
    """Improves `request.start`, or else the family's `guess`. `tuning_of` takes the family's estimator."""
    require_times(table)
    if request.start is not None:
        request.refuse("a fit --from a config, which names the inputs", "inputs")
    elif guess is None:
        raise TrackerError("this family is fitted from your equations; name their config with --from")
    first = guess() if guess and not request.start else Guess(dict(request.start or {}))
    settings, fixed = first.settings, (*request.fixed, *first.fixed)
    model = build_estimator(settings)
    tuning, labels = tuning_of(undecorated(model)), label_columns(model, table, request)
    runs, rejected = read_runs(model, table, labels)
    if held := _holding(settings, tuning, runs):
        settings = written(settings, {("inputs", name, "kind"): "event" for name in held})
        runs, rejected = read_runs(build_estimator(settings), table, labels)
    order, times, entities = in_order(table)
    left_out = np.empty(len(order), dtype=bool)
    left_out[order], unit = hold_out(times, entities)

    procedure = Procedure(
        tuning, model.variables, runs, fixed=fixed, horizon=request.horizon, progress=request.progress
    )
    kept = [run.part(0, count) for run in runs if (count := int((~left_out[run.rows]).sum()))]
    kept, used = at_most(kept, tuning.most_steps), at_most(runs, tuning.most_steps)
    request.progress(f"Fitting without {unit}, to score on")
    designed = request.start is not None
    trial = procedure.fit(kept, procedure.start(kept), mend=True, thin=designed)
    scores, lines = _score(procedure.tuning, model, trial.numbers, runs, left_out, unit)
    request.progress(f"Fitting all {len(order):,} rows")
    fit = procedure.fit(used, trial.x, mend=True, thin=designed)

    summary = [
        f"Fitted to {fit.readings:,} readings of {table.path.name!r}: "
        f"log-likelihood {fit.log_likelihood:.3f}.",
        *first.notes,
        *lines,
    ]
    if sum(map(len, used)) < sum(map(len, runs)):
        summary.append(f"To be quick, it used {sum(map(len, used)):,} of {sum(map(len, runs)):,} steps.")
    if rejected:
        summary.append(f"Left out {rejected:,} cells that the model rejects.")
    absent = [name for name in model.inputs if not table.find(name) and name not in model.config.derived]
    if unread := list(map(repr, absent)):
        summary.append(
            f"No column holds these inputs, so the fit and its scores ignore them: {', '.join(unread)}."
        )
    if taken := [repr(name) for name in model.inputs if table.find(name) in labels.values()]:
        summary.append(f"These inputs serve as labels, so they are not fitted: {', '.join(taken)}.")
    if held:
        names = ", ".join(map(repr, held))
        summary.append(
            f"These repeat each measurement until the next, so they now count on a change: {names}."
        )
    summary += fit.notes
    if not fit.converged:
        summary.append("The fit was still improving; run it again --from this result.")
    config = written(settings, fit.written)
    config["table"] = table_section(table, dict(model.config.table.labels) | labels, config)
    return Fitted(
        config,
        summary,
        scores,
        name=next(name for name in (*config.get("inputs", ()), *tuning.sensors) if name in tuning.sensors),
    )


def label_columns(model: Estimator[Any], table: DataTable, request: Request) -> dict[str, str]:
    """Variable → column. New data often lacks the columns that a fitted config names."""
    labels = {
        name: found for name, column in model.config.table.labels.items() if (found := table.find(column))
    }
    if request.label is not None:
        column = table.column(request.label).name
        if column in map(table.find, model.inputs) and (truth := table.find(TRUE + column)):
            raise TrackerError(f"{column!r} holds readings; name their true values with --label {truth}")
        named = [n for n in model.variables if column in (table.find(n), table.find(TRUE + n), labels.get(n))]
        variable = request.variable or next(iter(named or model.variables))
        if not (request.variable or named or len(model.variables) == 1):
            choices = ", ".join(model.variables)
            raise TrackerError(f"say which variable it is, as --label VARIABLE={column}; there are {choices}")
        labels[variable] = column
    for name in labels:
        if name not in model.variables:
            raise TrackerError(f"--label: unknown variable {name!r}; {suggest(name, model.variables)}")
    if request.label is not None and not table.column(request.label).count():
        raise TrackerError(f"{table.path}: the column {request.label!r} holds no labels")
    return labels


def _holding(settings: Mapping[str, Any], tuning: Tuning[Any], runs: Sequence[EntityRun]) -> list[str]:
    """The sensors whose repeats are no measurements, unless the config says how they count."""
    return [
        name
        for name, own in (habits(runs, tuning) if runs else {}).items()
        if own.holds and "kind" not in settings["inputs"][name] and name not in settings.get("derived", ())
    ]


def _score(
    tuning: Tuning[Any],
    model: Estimator[Any],
    numbers: Mapping[Place, float],
    runs: Sequence[EntityRun],
    left_out: Mask,
    unit: str,
) -> tuple[dict[str, Any], list[str]]:
    """Of each sensor's forecasts and, under `labels`, of each labelled variable's beliefs."""
    runs = at_most([run for run in runs if left_out[run.rows].any()], 10 * tuning.most_steps)
    if not runs:
        return score_forecasts({}, unit)
    names = list(runs[0].labels)
    traces = tuning.trace(numbers, [tuning.prepare(run.steps) for run in runs], names)
    owners = np.repeat(np.arange(len(runs)), list(map(len, runs)))
    out = left_out[np.concatenate([run.rows for run in runs])]
    follows = out & np.append(False, np.diff(owners) == 0)
    readings = np.hstack([sample_table(run.steps, tuning.sensors) for run in runs])
    points = [tuning.axes.get(name, LINE).point(readings[i]) for i, name in enumerate(tuning.sensors)]
    errors, sds = np.hstack([t.errors for t in traces]), np.hstack([t.sds for t in traces])
    forecasts = {
        name: np.column_stack([points[i] - errors[i], sds[i], readings[i], owners])[rows]
        for i, name in enumerate(tuning.sensors)
        if (rows := follows & np.isfinite(errors[i])).any()
    }
    scores, lines = score_forecasts(forecasts, unit, tuning.axes)
    if not forecasts and follows.any():
        mean = float(np.concatenate([trace.log_likelihood for trace in traces])[follows].mean())
        scores = {"count": int(follows.sum()), "log_likelihood": mean}
        lines = [f"Fitted without {unit}, its log-likelihood there is {mean:.4f} a row."]
    for name in names:
        truth = np.concatenate([run.labels[name] for run in runs])
        if not (rows := out & ~np.isnan(truth)).any():
            lines.append(f"No row in {unit} has a label for {name}, so it has no score.")
            continue
        beliefs = np.hstack([trace.beliefs[name] for trace in traces])[:, rows]
        own, said = _score_labels(model, name, beliefs, truth[rows], owners[rows])
        scores.setdefault("labels", {})[name] = own
        lines += [f"Its beliefs about {name} are scored on {rows.sum():,} labels there.", *said]
    return scores, lines


def _score_labels(
    model: Estimator[Any], name: str, beliefs: Floats, truth: Floats, owners: Any
) -> tuple[dict[str, Any], list[str]]:
    # One entity's neighbouring labels err together, so stretches of them stand in for entities.
    stretches = np.arange(len(truth)) * _STRETCHES // len(truth)
    variable, groups = model.variables[name], owners if np.ptp(owners) else stretches
    if variable.states:
        return describe_states(beliefs.T, truth.astype(np.intp), variable.states, groups)
    mean, sd, quantiles = variable.axis.beliefs(beliefs[0], beliefs[1])
    return describe_amounts(np.column_stack([mean, sd, quantiles]), variable.axis.near(truth, mean), groups)
