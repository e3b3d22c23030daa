"""Says whether a fitted model beats the base rate on held-out rows and, if it does not, why that may be."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from scipy import fft, special

from tracker.errors import TrackerError
from tracker.estimators.fitting import Fitted, Request
from tracker.learning.labelled import MAX_CHOICES, in_order
from tracker.learning.rounding import duration
from tracker.learning.screening.table import Screened
from tracker.numerics.types import Floats, Indices

_LEAST_GAIN = 0.02
"""Of the base rate's loss. The held-out rows also chose the settings, which gains a little from noise."""
_LEAST_NATS = 2.0
_FEW_CASES = 10
_MOST_ROWS, _MOST_COLUMNS, _MOST_STATES = 100_000, 50, 4
"""What the search for a cause looks at."""
_RELATED = 0.3
"""The correlation at which an input plainly follows the label."""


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
        caution = "Caution: its gain on the base rate is small enough to be chance. Score it on other data."
        return replace(fitted, summary=[*fitted.summary, caution]) if _may_be_chance(scores) else fitted
    problem = f"on held-out rows the model does no better than the base rate of {label.name!r}: {shortfall}"
    causes = list(_causes(screened, request, label, "outcomes" in scores))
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


def _causes(screened: Screened, request: Request, label: pl.Series, states: bool) -> Iterator[str]:
    table = screened.table
    order, times, entities = in_order(table)
    order, times, entities = order[:_MOST_ROWS], times[:_MOST_ROWS], entities[:_MOST_ROWS]
    roles = (label.name, table.entity_column, *table.time_columns)
    others = [name for name in table.frame.columns if name not in roles]
    used = [table.column(name).name for name in request.inputs or others]
    truths = _signals(label.gather(order), states)
    signals = {name: _signals(table.frame[name].gather(order)) for name in others[:_MOST_COLUMNS]}
    pooled = {name: _related(own, truths) for name, own in signals.items()}
    best = max((pooled.get(name, 0.0) for name in used), default=0.0)
    plain, found = max(_RELATED, 1.5 * best, 5 / math.sqrt(label.count())), []

    if table.times is not None and (shift := _shift(signals, truths, times, entities, plain)):
        found.append(shift)
    if (count := int(entities.max()) + 1) > 1:
        centred = [_within(truth, entities) for truth in truths]
        within = {
            n: _related([_within(s, entities) for s in signals[n]], centred) for n in used if n in signals
        }
        if within and within[name := max(within, key=within.__getitem__)] > min(plain, max(_RELATED, best)):
            found.append(
                f"The entities differ: {name!r} follows the label within each, but what is learnt from some "
                f"of the {count:,} does not hold for the others. Fit each apart, or derive inputs that are "
                "relative to the entity's own level."
            )
    if states and (few := _few_cases(label.gather(order), entities, table.times is not None)):
        found.append(few)
    if unused := [repr(name) for name in signals if name not in used and pooled[name] > plain]:
        found.append(f"--inputs leaves out what does follow the label: {', '.join(unused)}.")
    if not found and best > max(_RELATED, 5 / math.sqrt(label.count())):
        name = max((name for name in used if name in pooled), key=pooled.__getitem__)
        found.append(
            f"{name!r} follows the label over the whole table, but not in rows that were held out. Both may "
            "merely drift, or the link changes, or this family cannot express it. Fit on more varied data."
        )
    yield from found or ["The label is unrelated to each input alone. Check its column, and its rows' order."]
    if gone := [*screened.left_out, *(name for name in screened.codes if screened.codes[name])]:
        yield (
            f"These were left out, or had values set aside as codes: {', '.join(map(repr, gone))}. "
            "--inputs and --missing overrule that."
        )


def _signals(column: pl.Series, states: bool = False) -> list[Floats]:
    """A column as numbers to correlate, with NaN where it is missing: its ranks, or its commonest states."""
    if column.dtype.is_numeric() and not states:
        return [column.rank().cast(pl.Float64).to_numpy()]
    if column.dtype.is_nested() or column.n_unique() > MAX_CHOICES + 1:
        return []
    common = column.drop_nulls().rename("value").value_counts().sort("count", "value", descending=True)
    return [(column == value).cast(pl.Float64).to_numpy() for value in common["value"][:_MOST_STATES]]


def _standard(values: Floats) -> Floats:
    """With mean 0 and sd 1, and 0 where it is missing."""
    known = values[~np.isnan(values)]
    if not len(known) or known.std() < 1e-9:
        return np.zeros(len(values))
    return np.asarray(np.nan_to_num((values - known.mean()) / known.std()))


def _within(values: Floats, entities: Indices) -> Floats:
    """Less its entity's mean."""
    sums, counts = np.bincount(entities, np.nan_to_num(values)), np.bincount(entities, ~np.isnan(values))
    return np.asarray(values - (sums / counts.clip(min=1))[entities])


def _related(signals: list[Floats], truths: list[Floats]) -> float:
    """The largest correlation, whatever its sign."""
    pairs = ((x, y, ~np.isnan(x + y)) for x in signals for y in truths)
    found = (
        abs(float(_standard(x[both]) @ _standard(y[both]))) / both.sum()
        for x, y, both in pairs
        if both.sum() > 9
    )
    return max(found, default=0.0)


def _shift(
    signals: Mapping[str, list[Floats]], truths: list[Floats], times: Floats, entities: Indices, plain: float
) -> str | None:
    """Looks for the lag at which an input and the label agree, on an even grid of times."""
    gaps = np.diff(times, prepend=times[0]) * (np.diff(entities, prepend=-1) == 0)
    if not gaps.any():
        return None
    step = max(float(np.median(gaps[gaps > 0])), gaps.sum() / _MOST_ROWS)
    reach = int(gaps.sum() / step / (entities.max() + 1) / 4)
    # Entities lie end to end, too far apart for any lag to join them.
    cells = (gaps.cumsum() / step).round().astype(np.intp) + (reach + 1) * entities
    size, lags = fft.next_fast_len(int(cells[-1]) + reach + 1), np.arange(-reach, reach + 1)

    def spectra(values: Floats) -> list[Any]:
        return [fft.rfft(np.bincount(cells, own, size)) for own in (_standard(values), ~np.isnan(values))]

    best, labels = (0.0, "", 0), [spectra(truth) for truth in truths]
    for name, own in signals.items():
        for signal in map(spectra, own):
            for truth in labels:
                sums, pairs = (
                    fft.irfft(y * x.conj(), size)[lags] for x, y in zip(signal, truth, strict=True)
                )
                agreement = np.abs(sums) / max(pairs.max(), 1.0)
                # Slow series agree at some lag by chance, and then at many others nearly as well.
                if agreement.max() > 4 * np.median(agreement):
                    best = max(best, (float(agreement.max()), name, int(lags[agreement.argmax()])))
    agreement, name, lag = best
    if agreement <= max(plain, 0.5) or not lag:
        return None
    return (
        f"The labels seem shifted in time: they match the readings of {name!r} from "
        f"{duration(abs(lag) * step)} {'earlier' if lag > 0 else 'later'}. Check clocks and time zones."
    )


def _few_cases(label: pl.Series, entities: Indices, timed: bool) -> str | None:
    """Over time, a run of rows in one state is one case."""
    known = label.drop_nulls().rename("state")
    starts = (known != known.shift()).fill_null(True).to_numpy()
    starts = starts | (np.diff(entities[label.is_not_null().to_numpy()], prepend=-1) != 0)
    cases = known.filter(starts) if timed or entities.any() else known
    if cases.is_empty():
        return None
    state, count = cases.value_counts().sort("count", "state").row(0)
    if count >= _FEW_CASES:
        return None
    return f"Too few cases: {label.name!r} is {state!r} in only {count}, counting a spell as one."
