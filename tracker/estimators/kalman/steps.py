"""The square-root filter's kernels. The covariance is only ever held as L, with P = L Lᵀ.

A state is one flat array: the mean (n), L (n × n), what is known of the volatility, a few numbers for each
input, and the table of `health`. The kernels change it in place.

`sensors` has a row for each input: the columns named below, its weights h (n), and the direction (n) in
which the state is taken to have moved when that input shows a jump.
"""

import math

import numpy as np
from numpy.typing import NDArray

from tracker.estimators.health import observe
from tracker.estimators.kalman.system import Floats
from tracker.kernels import kernel

OFFSET, VARIANCE, GATE, BELOW, ABOVE, MEMORY, STRENGTH, WEIGHTS = range(8)
"""`MEMORY` is 0 except for the input that volatility is learned from."""
SCALE, COUNT, SQUARES, AGE, VOLATILITY = range(5)
MISSES, MISSED, SETTLED, WIDENED, PER_INPUT = range(5)
"""The signed run of readings set aside, the last of them, the signal's variance after the last reading,
and the variance that this reading added to the state for a jump."""

CONFIRMATIONS = 3
"""This many gated readings in a row on one side are a jump. So are two that agree."""
LARGEST_SQUARE = 25.0
"""One reading counts towards the volatility as five standard deviations at most."""
_LOG_2PI = math.log(2 * math.pi)


@kernel(fastmath={"reassoc", "contract"})
def _triangulate(wide: Floats, state: Floats) -> None:
    """Sets L to the triangular root of W Wᵀ by modified Gram-Schmidt, which destroys W."""
    n, width = wide.shape
    for j in range(n):
        square = 0.0
        for k in range(width):
            square += wide[j, k] * wide[j, k]
        length = math.sqrt(square)
        state[n + j * n + j] = length
        inverse = 1 / length if square > 1e-290 else 0.0
        for i in range(j + 1, n):
            dot = 0.0
            for k in range(width):
                dot += wide[i, k] * wide[j, k]
            state[n + i * n + j], state[n + j * n + i] = dot * inverse, 0.0
            share = dot * inverse * inverse
            for k in range(width):
                wide[i, k] -= share * wide[j, k]


@kernel(fastmath={"contract"})
def predict(state: Floats, move: Floats, elapsed: float) -> None:
    """x ← A x and P ← A P Aᵀ + Q, for a `System.move`."""
    n = move.shape[1]
    volatility = n + n * n
    state[volatility + AGE] += elapsed
    factor = math.sqrt(state[volatility + SCALE])
    wide, mean = np.zeros((n, 2 * n)), np.zeros(n)
    for i in range(n):
        for k in range(n):
            wide[i, n + k] = factor * move[1, i, k] + move[2, i, k]
            a = move[0, i, k]
            if a != 0.0:
                mean[i] += a * state[k]
                for j in range(n):
                    wide[i, j] += a * state[n + k * n + j]
    for i in range(n):
        state[i] = mean[i]
    _triangulate(wide, state)


@kernel()
def _project(state: Floats, sensor: Floats, f: Floats) -> tuple[float, float]:
    """The mean and variance of what a sensor measures. Sets f = Lᵀ h."""
    n = len(f)
    mean, variance = sensor[OFFSET], 0.0
    for j in range(n):
        mean += sensor[WEIGHTS + j] * state[j]
        total = 0.0
        for i in range(n):
            total += sensor[WEIGHTS + i] * state[n + i * n + j]
        f[j] = total
        variance += total * total
    return mean, variance


@kernel()
def _widen(state: Floats, sensor: Floats, n: int, size: float) -> None:
    """P ← P + size² d dᵀ, for the sensor's direction of jumps d."""
    wide = np.zeros((n, n + 1))
    for i in range(n):
        wide[i, n] = size * sensor[WEIGHTS + n + i]
        for j in range(n):
            wide[i, j] = state[n + i * n + j]
    _triangulate(wide, state)


@kernel()
def _tail(z: float) -> tuple[float, float, float]:
    """log P(Z > z), and the mean and variance of a standard normal Z given Z > z."""
    if z > 30:
        mean = z + 1 / z - 2 / z**3
        return -0.5 * (z * z + _LOG_2PI) - math.log(mean), mean, 1 / (z * z)
    chance = 0.5 * math.erfc(z / math.sqrt(2.0))
    mean = math.exp(-0.5 * (z * z + _LOG_2PI)) / chance
    return math.log(chance), mean, 1 - mean * (mean - z)


@kernel()
def update(state: Floats, sensors: Floats, index: int, value: float) -> float:
    """Conditions on one reading by Potter's method, and returns its log-likelihood.

    A censored reading leaves a belief that is not normal; the normal with its mean and variance replaces it.
    """
    sensor, n = sensors[index], (sensors.shape[1] - WEIGHTS) // 2
    volatility = state[n + n * n :]
    own = volatility[VOLATILITY + index * PER_INPUT :]
    health = volatility[VOLATILITY + len(sensors) * PER_INPUT :].reshape(len(sensors) + 1, -1)

    f = np.empty(n)
    mean, variance = _project(state, sensor, f)
    noise = sensor[VARIANCE] * (volatility[SCALE] if sensor[MEMORY] else 1.0)
    sd = math.sqrt(variance + noise)
    error, gate = value - mean, sensor[GATE]
    z = error / sd
    side = (value > sensor[ABOVE]) - (value < sensor[BELOW])
    log_likelihood, shift, spread = -0.5 * (z * z + _LOG_2PI) - math.log(sd), z, 0.0
    if side:
        log_likelihood, shift, spread = _tail(side * z)
        shift *= side
    observe(health, index, math.nan if side else value, shift, sd, max(variance - own[SETTLED], 0.0))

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
        at_gate = _tail(gate)[0] if side else -0.5 * (gate * gate + _LOG_2PI) - math.log(sd)
        log_likelihood = at_gate - 2 * math.log(abs(z) / gate)
        run = abs(own[MISSES]) + 1 if own[MISSES] * z > 0 else 1.0
        agrees = run > 1 and abs(value - own[MISSED]) < 0.5 * abs(error)
        if run < CONFIRMATIONS and not agrees:
            own[MISSES], own[MISSED] = math.copysign(run, z), value
            return log_likelihood
        _widen(state, sensor, n, error)
        own[WIDENED] = error * error
        mean, variance = _project(state, sensor, f)
        sd = math.sqrt(variance + noise)
        shift = error / sd
        if side:
            _, shift, spread = _tail(side * shift)
            shift *= side
    own[MISSES] = 0.0

    # The signal keeps this share of its variance, written so that nothing cancels when the noise is tiny.
    left = (noise + spread * variance) / (sd * sd)
    shrink = (1 - spread) / (sd * sd * (1 + math.sqrt(left)))
    for i in range(n):
        covariance = 0.0
        for j in range(n):
            covariance += state[n + i * n + j] * f[j]
        state[i] += covariance * shift / sd
        for j in range(n):
            state[n + i * n + j] -= shrink * covariance * f[j]
    own[SETTLED] = left * variance
    return log_likelihood


@kernel()
def advance(state: Floats, move: Floats, elapsed: float, sensors: Floats, index: int, value: float) -> float:
    """`predict` and `update` in one call, since calling costs more than either does in a small model."""
    if elapsed:
        predict(state, move, elapsed)
    return update(state, sensors, index, value)


@kernel()
def run(
    state: Floats,
    moves: Floats,
    which: NDArray[np.int64],
    elapsed: Floats,
    sensors: Floats,
    values: Floats,
    states: Floats,
) -> Floats:
    """Each row's log-likelihood, for `values` (rows, inputs) with NaN where there is no reading.

    Row t moves by `moves[which[t]]`, and leaves the start of its state in `states[t]`.
    """
    log_likelihoods = np.zeros(len(values))
    for t in range(len(values)):
        if elapsed[t]:
            predict(state, moves[which[t]], elapsed[t])
        for index in range(len(sensors)):
            if not math.isnan(values[t, index]):
                log_likelihoods[t] += update(state, sensors, index, values[t, index])
        for i in range(states.shape[1]):
            states[t, i] = state[i]
    return log_likelihoods
