"""The square-root filter's kernels. The covariance is only ever held as L, with P = L Lᵀ.

A state is one flat array: the mean (n), L (n × n), what is known of the volatility, a few numbers for each
input, and the table of `health`. The kernels change it in place.

`sensors` has a row for each input: the columns named below, its weights h (n), and the direction (n) in
which the state is taken to have moved when that input shows a jump.

`work` is scratch from `scratch`.
"""

import math

import numpy as np

from tracker.estimators.health import COLUMNS, observe
from tracker.numerics.gaussian import log_density, upper_tail
from tracker.numerics.kernels import in_place, jitable
from tracker.numerics.simd import add_multiple, dot
from tracker.numerics.types import Floats

OFFSET, VARIANCE, GATE, BELOW, ABOVE, MEMORY, STRENGTH, WEIGHTS = range(8)
"""`MEMORY` is 0 except for the input that volatility is learned from."""
SCALE, COUNT, SQUARES, AGE, VOLATILITY = range(5)
MISSES, MISSED, _UNUSED, WIDENED, PER_INPUT = range(5)
"""The signed run of readings set aside, the last of them, a slot that stored states have, and the variance
that the last reading added to the state for a jump."""

CONFIRMATIONS = 3
"""This many gated readings in a row on one side are a jump. So are two that agree."""
LARGEST_SQUARE = 25.0
"""One reading counts towards the volatility as five standard deviations at most."""
_NEGLIGIBLE = 1e-145
"""A standard deviation whose square is close to underflow."""


@jitable
def scratch(n: int) -> Floats:
    """Rows for a wide root, and then one for a vector and one for what `update` leaves."""
    return np.empty((n + 2, n + 2))


@in_place(forceinline=True, fastmath={"contract"})
def eliminate(wide: Floats, n: int, rows: int, width: int, root: Floats, least: float) -> None:
    """Reflects the columns of [`root` `wide`] so that its first n rows lie in `root` alone (Householder).

    The flat (rows, n) `root` is and stays lower triangular, with no negative pivot, so each reflection takes
    in just one of its columns. A row that adds no more than `least` is passed over. `wide` is (rows, width).
    """
    stride = wide.shape[1]
    for j in range(n):
        pivot = root[j * n + j]
        length = root[j * n + j] = math.sqrt(pivot * pivot + dot(wide, j * stride, wide, j * stride, width))
        if length > least:
            inverse, bend = 1 / length, -1 / (pivot + length)
            for i in range(j + 1, rows):
                before = root[np.uintp(i * n + j)]
                after = (pivot * before + dot(wide, i * stride, wide, j * stride, width)) * inverse
                root[np.uintp(i * n + j)] = after
                add_multiple(wide, i * stride, wide, j * stride, width, (before + after) * bend)


@in_place(forceinline=True)
def triangulate(wide: Floats, n: int, width: int, root: Floats) -> None:
    """Sets a flat `root` to the triangular root of W Wᵀ, for the first (n, width) of W, which it destroys."""
    for i in range(n * n):
        root[i] = 0.0
    eliminate(wide, n, n, width, root, _NEGLIGIBLE)


@in_place(forceinline=True, fastmath={"contract"})
def spread(state: Floats, move: Floats, n: int, wide: Floats, root: Floats) -> None:
    """Sets (n, n) of `wide` to A L, and then a flat `root` to Q's. Together they are a root of A P Aᵀ + Q."""
    for i in range(n):
        for k in range(n):
            wide[i, k] = 0.0
        for k in range(n):
            if move[0, i, k] != 0.0:
                add_multiple(wide, i * wide.shape[1], state, n + k * n, n, move[0, i, k])
    for i in range(n * n):
        root[i] = 0.0
    add_multiple(root, 0, move, n * n, n * n, math.sqrt(state[n + n * n + SCALE]))
    add_multiple(root, 0, move, 2 * n * n, n * n, 1.0)


@in_place(forceinline=True, fastmath={"contract"})
def predict(state: Floats, move: Floats, n: int, elapsed: float, work: Floats) -> None:
    """x ← A x and P ← A P Aᵀ + Q, for a `System.move`."""
    state[n + n * n + AGE] += elapsed
    for i in range(n):
        work[n, i] = dot(move, i * n, state, 0, n)
    for i in range(n):
        state[i] = work[n, i]
    spread(state, move, n, work, state[n:])
    eliminate(work, n, n, n, state[n:], _NEGLIGIBLE)


@in_place()
def _project(state: Floats, sensor: Floats, f: Floats) -> tuple[float, float]:
    """The mean and variance of what a sensor measures. Sets f = Lᵀ h."""
    n = len(f)
    f[:] = 0.0
    for i in range(n):
        if sensor[WEIGHTS + i] != 0.0:
            add_multiple(f, 0, state, n + i * n, n, sensor[WEIGHTS + i])
    return sensor[OFFSET] + dot(sensor, WEIGHTS, state, 0, n), dot(f, 0, f, 0, n)


@in_place()
def read(state: Floats, sensors: Floats, work: Floats, found: Floats) -> None:
    """Fills (sensors, 2) with the mean and sd of what each measures. The rows end with their weights."""
    for index in range(len(sensors)):
        mean, variance = _project(state, sensors[index], work[0, : sensors.shape[1] - WEIGHTS])
        found[index, 0], found[index, 1] = mean, math.sqrt(variance)


@in_place()
def _widen(state: Floats, sensor: Floats, n: int, size: float, wide: Floats) -> None:
    """P ← P + size² d dᵀ, for the sensor's direction of jumps d."""
    for i in range(n):
        wide[i, n] = size * sensor[WEIGHTS + n + i]
        for j in range(n):
            wide[i, j] = state[n + i * n + j]
    triangulate(wide, n, n + 1, state[n:])


@in_place()
def update(state: Floats, sensors: Floats, index: int, value: float, work: Floats) -> float:
    """Conditions on one reading by Potter's method, and returns its log-likelihood.

    A censored reading leaves a belief that is not normal; the normal with its mean and variance replaces it.
    A state may end before its table of health. The last row of `work` is left with how far the mean moved for
    each standard deviation of error, then 1/sd and the log peak density; but with 0 for 1/sd if the next
    reading may be weighed otherwise at the same covariance.
    """
    sensor, n = sensors[index], (sensors.shape[1] - WEIGHTS) // 2
    volatility = state[n + n * n :]
    own = volatility[VOLATILITY + index * PER_INPUT :]
    health = volatility[VOLATILITY + len(sensors) * PER_INPUT :]

    f, gain = work[n, :n], work[n + 1]
    mean, variance = _project(state, sensor, f)
    noise = sensor[VARIANCE] * (volatility[SCALE] if sensor[MEMORY] else 1.0)
    sd = math.sqrt(variance + noise)
    error, gate = value - mean, sensor[GATE]
    z = error / sd
    side = (value > sensor[ABOVE]) - (value < sensor[BELOW])
    peak: float = log_density(0.0, sd)
    log_likelihood, shift, width = peak - 0.5 * z * z, z, 0.0
    gain[n], gain[n + 1] = 0.0 if side or sensor[MEMORY] or abs(z) > gate else 1 / sd, peak
    if side:
        log_likelihood, shift, width = upper_tail(side * z)
        shift *= side
    if len(health):
        table = health.reshape(len(sensors) + 1, COLUMNS)
        observe(table, index, shift, sd, not side)

    if sensor[MEMORY]:
        # The scaled inverse χ² posterior of a variance, with old readings discounted (West and Harrison).
        kept = math.exp(-volatility[AGE] / sensor[MEMORY])
        volatility[AGE] = 0.0
        if not side:
            volatility[COUNT] = kept * volatility[COUNT] + 1
            volatility[SQUARES] = kept * volatility[SQUARES] + volatility[SCALE] * min(z * z, LARGEST_SQUARE)
            volatility[SCALE] = (sensor[STRENGTH] + volatility[SQUARES]) / (
                sensor[STRENGTH] + volatility[COUNT]
            )

    own[WIDENED] = 0.0
    if (side * z if side else abs(z)) > gate:
        # Past the gate the density falls as 1/z², so that one wild reading cannot rule a likelihood.
        at_gate = upper_tail(gate)[0] if side else peak - 0.5 * gate * gate
        log_likelihood = at_gate - 2 * math.log(abs(z) / gate)
        run = abs(own[MISSES]) + 1 if own[MISSES] * z > 0 else 1.0
        agrees = run > 1 and abs(value - own[MISSED]) < 0.5 * abs(error)
        if run < CONFIRMATIONS and not agrees:
            own[MISSES], own[MISSED] = math.copysign(run, z), value
            return log_likelihood
        _widen(state, sensor, n, error, work)
        own[WIDENED] = error * error
        mean, variance = _project(state, sensor, f)
        sd = math.sqrt(variance + noise)
        shift = error / sd
        if side:
            _, shift, width = upper_tail(side * shift)
            shift *= side
    own[MISSES] = 0.0

    # The signal keeps this share of its variance, written so that nothing cancels when the noise is tiny.
    left = (noise + width * variance) / (sd * sd)
    shrink = (1 - width) / (sd * sd * (1 + math.sqrt(left)))
    for i in range(n):
        covariance = dot(state, n + i * n, f, 0, n)
        gain[i] = covariance / sd
        state[i] += gain[i] * shift
        add_multiple(state, n + i * n, f, 0, n, -shrink * covariance)
    return log_likelihood


@in_place()
def advance(
    state: Floats, move: Floats, elapsed: float, sensors: Floats, index: int, value: float, work: Floats
) -> float:
    """`predict` and `update` in one call, since calling costs more than either does in a small model."""
    if elapsed:
        predict(state, move, move.shape[1], elapsed, work)
    return update(state, sensors, index, value, work)
