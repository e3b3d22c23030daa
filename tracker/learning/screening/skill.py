"""Says whether a fitted model beats the base rate on held-out rows."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from tracker.errors import TrackerError
from tracker.estimators.fitting import Fitted, Request
from tracker.learning.screening.causes import Inquiry
from tracker.learning.screening.table import Screened
from tracker.numerics.types import Floats

_LEAST_GAIN = 0.02
"""Of the base rate's loss. The held-out rows also chose the settings, which gains a little from noise."""
_LEAST_NATS = 2.0


def require_skill(fitted: Fitted, screened: Screened, request: Request) -> Fitted:
    """Raises `TrackerError`, with likely causes, for a model that is no better than ignoring its inputs."""
    if request.label is None or not fitted.scores:
        return fitted
    label = screened.table.column(request.label)
    scores = fitted.scores
    for variable, column in fitted.config.get("table", {}).get("labels", {}).items():
        if column == label.name:
            scores = fitted.scores.get("labels", {}).get(variable, scores)
    if (shortfall := _shortfall(scores, label)) is None:
        cautions = []
        if _may_be_chance(scores):
            cautions.append("Its gain on the base rate is small enough to be chance. Score it on other data.")
        # Days resemble each other, so labels in the wrong time zone can still beat the base rate.
        if len(counts := _counts(scores)) > 1 and scores["log_loss"] > _entropy(counts) / 2:
            cautions += Inquiry(screened, request, label, states=True).shift()
        lines = [f"Caution: {caution[0].lower()}{caution[1:]}" for caution in cautions]
        return replace(fitted, summary=[*fitted.summary, *lines])
    problem = f"on held-out rows the model does no better than the base rate of {label.name!r}: {shortfall}"
    causes = Inquiry(screened, request, label, "outcomes" in scores).causes()
    if request.keep_weak:
        return replace(
            fitted, summary=[*fitted.summary, f"Caution: {problem}.", *(f"  {it}" for it in causes)]
        )
    lines = [f"{screened.table.path}: {problem}. Likely causes:", *(f"- {cause}" for cause in causes)]
    raise TrackerError("\n".join([*lines, "Nothing was written. To have the model anyway, add --keep-weak."]))


def _shortfall(scores: Mapping[str, Any], label: pl.Series) -> str | None:
    """The figures that show it to be no better, if it is not. Accuracy would condemn any rare outcome."""
    if scores.get("rmse") is not None:
        spread = float(np.nanstd(label.cast(pl.Float64, strict=False).to_numpy()))
        weak = spread and scores["rmse"] ** 2 > (1 - _LEAST_GAIN) * spread**2
        return f"RMSE {scores['rmse']:.4g}, against {spread:.4g} for the mean" if weak else None
    counts = _counts(scores)
    if len(counts) < 2 or (loss := scores.get("log_loss")) is None:
        return None
    shares, blind = counts / counts.sum(), _entropy(counts)
    if blind - loss > max(_LEAST_GAIN * blind, min(_LEAST_NATS / counts.sum(), blind / 4)):
        return None
    # One state that the other folds never saw can spoil the log loss of a good model, but not this.
    if scores["brier"] < 0.8 * (0.5 if len(scores["outcomes"]) == 2 else 1.0) * (1 - shares @ shares):
        return None
    # With a rare outcome, a useful ranking saves little loss.
    if loss < 1.1 * blind and _ranking(scores) > 2.5:
        return None
    return f"log loss {loss:.4g}, against {blind:.4g}"


def _may_be_chance(scores: Mapping[str, Any]) -> bool:
    """Slow series hold few independent cases, and so match each other by luck."""
    if len(counts := _counts(scores)) < 2 or not (error := scores.get("errors", {}).get("log_loss")):
        return False
    return bool(_entropy(counts) - scores["log_loss"] < 3 * error and _ranking(scores) < 5)


def _counts(scores: Mapping[str, Any]) -> Floats:
    """The held-out rows in each state that has any."""
    return np.array([count for count in scores.get("outcomes", {}).values() if count], float)


def _entropy(counts: Floats) -> float:
    """The log loss of the base rate."""
    return float(special.entr(counts / counts.sum()).sum())


def _ranking(scores: Mapping[str, Any]) -> float:
    """For two states, the standard errors by which the AUROC passes a half."""
    if len(scores["outcomes"]) != 2 or scores.get("auroc") is None:
        return 0.0
    counts = _counts(scores)
    least = math.sqrt((counts.sum() + 1) / (12 * counts.prod()))  # That of the Mann-Whitney test.
    return float((scores["auroc"] - 0.5) / max(scores.get("errors", {}).get("auroc") or 0.0, least))
