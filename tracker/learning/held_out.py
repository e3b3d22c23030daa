"""Chooses rows to leave out of a fit, and says how the model did on them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tracker.calibration import score_categorical, score_continuous
from tracker.learning.labelled import Labelled
from tracker.models.axes import LINE, Axis
from tracker.numerics.types import Floats, Indices, Mask

_TOO_SURE = 0.8
_NOTICEABLE = 0.005
_NAMES = {
    "brier": "Brier",
    "log_loss": "log loss",
    "auroc": "AUROC",
    "calibration_error": "calibration error",
    "observed_over_expected": "observed over expected",
    "slope": "slope",
    "brier_resolution": "resolution",
    "brier_uncertainty": "uncertainty",
    "coverage": "90% coverage",
    "rmse": "RMSE",
    "crps": "CRPS",
}


def hold_out(times: Floats, entities: Indices) -> tuple[Mask, str]:
    """Every fifth entity or, with under three, each one's last rows; and words for that."""
    if (count := int(entities.max()) + 1) >= 3:
        return entities % 5 == 2, f"{len(range(2, count, 5)):,} of {count:,} entities"
    ends = np.array([np.quantile(times[entities == entity], 0.8, method="lower") for entity in range(count)])
    return times > ends[entities], "the last fifth of the rows"


class FoldScores(dict[str, Any]):
    """Scores that remember each left-out row, so that two fits of one table can be compared row by row."""

    rows: Indices
    groups: Indices
    losses: Floats


def beats(ours: Floats, theirs: Floats, groups: Indices, errors: float) -> bool:
    """Whether rows' losses are lower by so many standard errors, and by enough to matter.

    Rows of one group err together, so the error is that of the groups' sums.
    """
    gains = theirs - ours
    error = float(np.sqrt(np.square(np.bincount(groups, gains - gains.mean())).sum())) / len(gains)
    return bool(gains.mean() > max(_NOTICEABLE * theirs.mean(), errors * error))


def score_folds(data: Labelled, rows: Indices, probs: Floats) -> tuple[dict[str, Any], list[str]]:
    """Scores, and lines that give them, for beliefs (rows, states) about these left-out, labelled rows."""
    found, lines = describe_states(probs, data.labels[rows], data.states, data.groups[rows])
    scores = FoldScores(found)
    scores.rows, scores.groups = rows, data.groups[rows]
    scores.losses = -np.log(np.maximum(probs[np.arange(len(rows)), data.labels[rows]], 1e-12))
    return scores, [
        f"Fitted to {(data.labels >= 0).sum():,} labelled rows of {data.table.path.name!r}.",
        f"Settings were chosen and scored on {len(rows):,} rows, leaving out {data.unit} in turn.",
        *lines,
    ]


def describe_states(
    probs: Floats, truth: Indices, states: Sequence[str], groups: Indices | None = None
) -> tuple[dict[str, Any], list[str]]:
    """The calibration scores, with accuracy, precision and recall for the likeliest state."""
    scores, size = score_categorical(probs, truth, states, groups), len(states)
    called = probs.argmax(axis=1)
    hits = np.bincount(truth[called == truth], minlength=size).tolist()
    scores["accuracy"] = sum(hits) / len(truth)
    for key, column in (("precision", called), ("recall", truth)):
        counts = zip(states, hits, np.bincount(column, minlength=size).tolist(), strict=True)
        scores[key] = {state: hit / count if count else None for state, hit, count in counts}
    shares = np.unique(truth, return_counts=True)[1] / len(truth)
    blind = (0.5 if size == 2 else 1.0) * (1 - shares @ shares)
    return scores, [
        f"This model: {_listed(scores, 'brier', 'log_loss')}, accuracy {scores['accuracy']:.1%}.",
        f"The base rate alone: Brier {blind:.4f}, log loss {-shares @ np.log(shares):.4f}, "
        f"accuracy {shares.max():.1%}.",
        *(
            f"  {state}: precision {_share(scores['precision'][state])}, "
            f"recall {_share(scores['recall'][state])}"
            for state in states
        ),
        f"Calibration: {_listed(scores, 'calibration_error', 'observed_over_expected', 'slope')}.",
        f"Separation: {_listed(scores, 'auroc', 'brier_resolution', 'brier_uncertainty')}.",
        *_cautions(scores),
    ]


def describe_amounts(
    beliefs: Floats, truth: Floats, groups: Indices | None
) -> tuple[dict[str, Any], list[str]]:
    """The scores of continuous beliefs, given as rows of the mean, the sd and three quantiles."""
    scores = score_continuous(beliefs[:, 0], beliefs[:, 1], beliefs[:, 2:], truth, groups)
    return scores, [f"This model: {_listed(scores, 'rmse', 'crps', 'coverage')}.", *_cautions(scores)]


def score_forecasts(
    forecasts: Mapping[str, Floats], unit: str, axes: Mapping[str, Axis] | None = None
) -> tuple[dict[str, Any], list[str]]:
    """Each input's scores, from rows of (mean, sd, reading, entity). The mean and sd are on its axis."""
    scores, lines = {}, [f"Fitted without {unit}, it forecasts each next reading there:"]
    for name, rows in forecasts.items():
        axis, (mean, sd, truth, owners) = (axes or {}).get(name, LINE), rows.T
        mean, sd, quantiles = axis.beliefs(mean, sd)
        groups = owners if np.ptp(owners) else None
        scores[name] = own = score_continuous(mean, sd, quantiles, axis.near(truth, mean), groups)
        lines.append(f"  {name}, {len(rows):,} readings: {_listed(own, 'rmse', 'crps', 'coverage')}")
        lines += _cautions(own, "  ")
    return scores, lines if scores else [f"No reading in {unit} could be scored."]


def _cautions(scores: Mapping[str, Any], indent: str = "") -> list[str]:
    cautions, coverage = [scores["warning"]] if scores["warning"] else [], scores.get("coverage")
    if coverage is not None and coverage + 2 * (scores.get("errors", {}).get("coverage") or 0.0) < _TOO_SURE:
        cautions.append("its intervals there are too narrow, so expect the same of data that are new to it")
    return [f"{indent}Caution: {caution}." for caution in cautions]


def _listed(scores: Mapping[str, Any], *keys: str) -> str:
    parts = []
    for key in keys:
        value, error = scores.get(key), scores.get("errors", {}).get(key)
        figure = "unknown" if value is None else f"{value:.4g}" + (f" ± {error:.2g}" if error else "")
        parts.append(f"{_NAMES[key]} {figure}")
    return ", ".join(parts)


def _share(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.1%}"
