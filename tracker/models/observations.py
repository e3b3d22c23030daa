"""Observation models: how likely a reading is in each state, and which readings are too absurd to believe.

So that one kernel serves them all, a `sensor` is one flat array: its kind, its number of states, its share
of outliers, and then

- `NAMED`: the log-likelihoods, (choices, states). A reading is a position among the choices.
- `COUNT`: each state's mean.
- `MIXTURE`: each state's mean, each state's variance, and (state, log peak density, mean, sd) for each
  component in order of state. The last component is the outliers'.
- `SCORES`: what each state's score is divided by. A reading is a score for each state.
- `LOGS`: nothing. A reading is its own log-likelihood in each state.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.errors import Conflict, Invalid
from tracker.numerics.gaussian import log_density
from tracker.numerics.kernels import in_place, jitable, kernel
from tracker.numerics.logspace import log_add
from tracker.numerics.types import Floats

NAMED, COUNT, MIXTURE, SCORES, LOGS = range(5)
_KIND, _STATES, _OUTLIERS, _BODY = range(4)

ABSURD = 100.0
"""A reading this many standard deviations from everything expected is a fault, not evidence."""
ABSURD_JUMP = 30.0
"""The same for a model that may take a wild reading for a real jump of its state, and follow it."""
_FAR = 1e100
"""Standard deviations, at which a square is still finite."""
_BLOCK = 256


def absurd_reading(name: str, value: float, limit: float | None = ABSURD) -> Conflict:
    """The refusal of a number that lies over `limit` standard deviations off, where there is such a scale."""
    distance = f"over {limit:g} standard deviations" if limit else "absurdly far"
    return Conflict(f"{name} = {value:g} is {distance} from all that is expected")


def normal_log_likelihoods(name: str, value: float, means: Floats, sds: Floats) -> Floats:
    """A reading's log density under each of some normals. Raises `Conflict` if it is absurd for them all."""
    if (abs(value - means) > ABSURD * sds).all():
        raise absurd_reading(name, value)
    return np.asarray(log_density((value - means) / sds, sds))


def certainty_warning(name: str, reading: str, ruled_out: Iterable[str], remedy: str, *path: str) -> Invalid:
    """The warning that a sensor model gives a reading no chance in some states. `remedy` ends its text."""
    return Invalid(
        f"a single reading of {name} = {reading!r} would rule out {' and '.join(ruled_out)} with certainty; "
        f"no sensor is perfect, so use a small probability in place of 0{remedy}",
        *path,
    )


def pack(kind: int, states: int, outliers: float, *body: NDArray[Any]) -> Floats:
    """A `sensor` array, with the parts of its body end to end."""
    return np.concatenate([[kind, states, outliers], *(part.ravel() for part in body)], dtype=np.float64)


@in_place()
def add(total: Floats, sensor: Floats, reading: Floats, weight: float) -> bool:
    """Adds `weight` · log P(reading | state) to the first (states,) entries, unless the reading is absurd."""
    kind, size, body = sensor[_KIND], int(sensor[_STATES]), sensor[_BODY:]
    if kind == MIXTURE:
        return _add_mixture(total, body[2 * size :], reading[0], weight)
    if kind == COUNT:
        return _add_count(total, body, sensor[_OUTLIERS], reading[0], weight)
    if weight > 0:  # 0 · log 0 would be NaN.
        if kind == SCORES:
            _add_scores(total, reading, body, sensor[_OUTLIERS], weight)
        else:
            row = body[int(reading[0]) * size :] if kind == NAMED else reading
            for i in range(size):
                total[i] += weight * row[i]
    return True


def log_likelihoods(sensor: Floats, readings: Floats, weights: Floats) -> tuple[Floats, int]:
    """(rows, states) weighted log-likelihoods of (rows,) readings, with a weight for each or one for all.

    A reading that is NaN or absurd gets zeros. Also returns the first absurd row, or −1.
    """
    size = int(sensor[_STATES])
    parts, shape = sensor[_BODY + 2 * size :], (len(readings), size)
    normal = sensor[_KIND] == MIXTURE and not sensor[_OUTLIERS] and len(parts) == 4 * size + 4
    if normal and len(weights) == 1 and _normals(totals := np.empty(shape), parts, readings, weights.item()):
        return totals, -1
    totals = np.zeros(shape)
    return totals, _add_each(totals, sensor, readings, weights)


@in_place()
def _add_each(totals: Floats, sensor: Floats, readings: Floats, weights: Floats) -> int:
    absurd = -1
    for t in range(len(readings) - 1, -1, -1):
        weight = weights[min(t, len(weights) - 1)]
        if not (math.isnan(readings[t]) or add(totals[t], sensor, readings[t:], weight)):
            absurd = t
    return absurd


@kernel()
def _normals(totals: Floats, parts: Floats, readings: Floats, weight: float) -> bool:
    """For one Gaussian a state and no outliers: a state at a time, so that the rows vectorise."""
    plausible, logs, nearest = True, np.empty(_BLOCK), np.empty(_BLOCK)
    for first in range(0, len(readings), _BLOCK):
        block, rows = readings[first : first + _BLOCK], totals[first:]
        for t in range(len(block)):
            nearest[t] = 0.0 if math.isnan(block[t]) else math.inf
        for i in range(totals.shape[1]):
            peak, mean, inverse = parts[4 * i + 1], parts[4 * i + 2], min(1 / parts[4 * i + 3], 1e308)
            for t in range(len(block)):
                z = abs(block[t] - mean) * inverse
                z = z if z < _FAR else _FAR
                nearest[t] = z if z < nearest[t] else nearest[t]
                logs[t] = 0.0 if math.isnan(block[t]) else weight * (peak - 0.5 * z * z)
            for t in range(len(block)):
                rows[t, i] = logs[t]
        for t in range(len(block)):
            plausible &= nearest[t] <= ABSURD
    return plausible


@in_place(no_cpython_wrapper=True)
def _add_scores(total: Floats, scores: Floats, divisor: Floats, outliers: float, weight: float) -> None:
    # The reading's likelihood averaged over the states: 1 for a classifier, under its own prior.
    score_sum = divisor_sum = 0.0
    for i in range(len(divisor)):
        score_sum += scores[i]
        divisor_sum += divisor[i]
    unrelated = outliers * score_sum / divisor_sum
    for i in range(len(divisor)):
        total[i] += weight * np.log((1 - outliers) * scores[i] / divisor[i] + unrelated)


@in_place(no_cpython_wrapper=True)
def _add_mixture(total: Floats, parts: Floats, x: float, weight: float) -> bool:
    last = len(parts) - 4
    floor = parts[last + 1]
    if floor > -math.inf:
        z = min(abs(x - parts[last + 2]) / parts[last + 3], 1e150)
        floor -= math.log(1 + z * z)
    else:
        plausible = False
        for k in range(0, last, 4):
            plausible |= abs(x - parts[k + 2]) <= ABSURD * parts[k + 3]
        if not plausible:
            return False
    density = floor
    for k in range(0, last, 4):
        z = min(abs(x - parts[k + 2]) / parts[k + 3], _FAR)
        density = log_add(density, parts[k + 1] - 0.5 * z * z)
        if parts[k + 4] != parts[k]:
            total[int(parts[k])] += weight * density
            density = floor
    return True


@in_place(no_cpython_wrapper=True)
def _add_count(total: Floats, means: Floats, outliers: float, count: float, weight: float) -> bool:
    centre, best = 0.0, -math.inf
    factorial = math.lgamma(count + 1)
    for mean in means:
        centre += mean / len(means)
        best = max(best, count * math.log(mean) - mean - factorial)
    if outliers == 0 and best < -0.5 * ABSURD * ABSURD:
        return False
    floor = np.log(outliers * centre / (count + centre) / (count + centre + 1))
    for i in range(len(means)):
        own = count * math.log(means[i]) - means[i] - factorial + math.log1p(-outliers)
        total[i] += weight * log_add(own, floor)
    return True


@in_place()
def innovation(belief: Floats, sensor: Floats, x: float) -> tuple[float, float]:
    """A reading's error under a (states,) belief, scaled to a mean square of 1, and that scale.

    Scores have no error, so both are NaN.
    """
    kind, size, body = sensor[_KIND], len(belief), sensor[_BODY:]
    if kind == NAMED:
        chance = 0.0
        for i in range(size):
            chance += belief[i] * math.exp(body[int(x) * size + i])
        return pearson(chance, len(body) // size), 1.0
    if kind >= SCORES:
        return math.nan, math.nan
    return standardised(belief, body[:size], body[size if kind == MIXTURE else 0 :], x)


@jitable
def pearson(chance: float, choices: int) -> float:
    """The size of Pearson's residual for a named reading that had this chance. Its mean square is 1."""
    return math.sqrt(max(0.0, 1 - chance) / max(chance, 1e-12) / max(1, choices - 1))


@in_place()
def standardised(belief: Floats, means: Floats, variances: Floats, x: float) -> tuple[float, float]:
    """A number's z-score under a mixture with these (states,) weights and moments, and the mixture's sd."""
    mean = variance = 0.0
    for i in range(len(means)):
        mean += belief[i] * means[i]
    for i in range(len(means)):
        variance += belief[i] * (variances[i] + (means[i] - mean) * (means[i] - mean))
    sd = math.sqrt(max(variance, 1e-300))
    return (x - mean) / sd, sd
