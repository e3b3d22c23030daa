"""A normal belief meets one reading: censoring, heavy tails, outliers, jumps, and the update itself.

The belief predicts a signal with some `variance`, to which the sensor adds `noise`. `sd` is the root of their
sum, and z the reading's error over it. `side` is -1 or 1 for a censored reading, whose value is then the
limit, and otherwise 0.

What a reading says is given as the `shift` and `width`: the mean and variance that z has after it. For a
plain reading they are z and 0. Others leave a belief that is not normal, and these two keep its moments.
"""

import math

from tracker.numerics.gaussian import log_density, upper_tail
from tracker.numerics.kernels import in_place, jitable
from tracker.numerics.simd import add_multiple, dot
from tracker.numerics.types import Floats

MISSES, MISSED = range(2)
"""What `is_jump` notes of a sensor: the signed run of its readings set aside, and the last of them."""
CONFIRMATIONS = 3
"""This many gated readings in a row on one side are a jump. So are two that agree."""


@jitable
def shortest(difference: float, period: float) -> float:
    """A difference of angles, the short way round. With a `period` of 0 it is left as it is."""
    return difference - period * math.floor(difference / period + 0.5) if period else difference


@jitable
def score(z: float, peak: float, side: int) -> tuple[float, float, float]:
    """The log-likelihood, shift and width under normal noise. `peak` is the log density at z = 0."""
    if not side:
        return peak - 0.5 * z * z, z, 0.0
    log_likelihood, shift, width = upper_tail(side * z)
    return log_likelihood, side * shift, width


@in_place()
def score_mixture(
    error: float, variance: float, noise: float, side: int, mixture: Floats
) -> tuple[float, float, float]:
    """`score` for noise that mixes normals: (2, parts) of each one's multiple of `noise`, and its share."""
    top, total, pull, squares, information = -math.inf, 0.0, 0.0, 0.0, 0.0
    for k in range(mixture.shape[1]):
        if not mixture[1, k]:
            break
        sd = math.sqrt(variance + noise * mixture[0, k])
        log_likelihood, shift, width = score(error / sd, log_density(0.0, sd), side)
        kept, top = math.exp(min(top - log_likelihood, 0.0)), max(top, log_likelihood)
        weight = mixture[1, k] * math.exp(log_likelihood - top)
        total, pull = kept * total + weight, kept * pull + weight * shift / sd
        squares = kept * squares + weight * (shift / sd) ** 2
        information = kept * information + weight * (1 - width) / (sd * sd)
    pull, whole = pull / total, variance + noise
    width = 1 - whole * ((information - squares) / total + pull * pull)
    return top + math.log(total), pull * math.sqrt(whole), max(width, -noise / whole)


@jitable
def beyond_gate(at_gate: float, z: float, gate: float) -> float:
    """An outlier's log-likelihood. The density falls as 1/z², so that one wild reading cannot rule a fit."""
    return at_gate - 2 * math.log(abs(z) / gate)


@in_place(forceinline=True)
def is_jump(notes: Floats, value: float, error: float, period: float = 0.0) -> bool:
    """Whether a reading beyond the gate confirms those before it. If not, it is noted as set aside."""
    run = abs(notes[MISSES]) + 1 if notes[MISSES] * error > 0 or (period and notes[MISSES]) else 1.0
    if run >= CONFIRMATIONS or (run > 1 and abs(shortest(value - notes[MISSED], period)) < 0.5 * abs(error)):
        return True
    notes[MISSES], notes[MISSED] = math.copysign(run, error), value
    return False


@in_place(forceinline=True)
def condition(
    belief: Floats,
    rows: int,
    f: Floats,
    variance: float,
    noise: float,
    shift: float,
    width: float,
    gain: Floats,
) -> None:
    """Potter's update of a flat `belief`, in place: a mean (rows), then a root L (rows × len(f)).

    The signal's covariance with the state is L f. `gain` is left with how far the mean moves for a z of 1.
    """
    columns, whole = len(f), variance + noise
    # The signal keeps this share of its variance, written so that nothing cancels when the noise is tiny.
    left = (noise + width * variance) / whole
    shrink, sd = (1 - width) / (whole * (1 + math.sqrt(left))), math.sqrt(whole)
    for i in range(rows):
        covariance = dot(belief, rows + i * columns, f, 0, columns)
        gain[i] = covariance / sd
        belief[i] += gain[i] * shift
        add_multiple(belief, rows + i * columns, f, 0, columns, -shrink * covariance)
