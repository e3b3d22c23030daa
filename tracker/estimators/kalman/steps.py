"""The square-root filter's kernels. The covariance is only ever held as L, with P = L Lᵀ.

A state is one flat array: the mean (n), L (n × n), what is known of the volatility, a few numbers for each
input, and the table of `health`. The kernels change it in place.

`sensors` has a row for each input: the columns named below, its weights h (n), and the direction (n) in
which the state is taken to have moved when that input shows a jump, or its angle has gone round.

`work` is scratch from `scratch`.
"""

import math

import numpy as np

from tracker.estimators.health import COLUMNS, observe
from tracker.models.conditioning import MISSES, beyond_gate, condition, is_jump, score, shortest
from tracker.numerics.gaussian import log_density
from tracker.numerics.kernels import in_place, jitable
from tracker.numerics.roots import NEGLIGIBLE, eliminate, triangulate
from tracker.numerics.simd import add_multiple, dot
from tracker.numerics.types import Floats

OFFSET, VARIANCE, GATE, BELOW, ABOVE, MEMORY, STRENGTH, TURN, FARTHEST, AT_ONCE, WEIGHTS = range(11)
"""`MEMORY` is 0 except for the input that volatility is learned from, and `TURN` except for an angle.
`FARTHEST` is half a turn for an angle that returns to its mean, and otherwise infinite.
`AT_ONCE` is 1 if a reading beyond the gate is a jump with no more ado."""
SCALE, COUNT, SQUARES, AGE, VOLATILITY = range(5)
WIDENED, PER_INPUT = 3, 4
"""An input's numbers are those of `is_jump`, a slot that stored states have, and the variance that its last
reading added to the state for a jump or for whole turns."""

LARGEST_SQUARE = 25.0
"""One reading counts towards the volatility as five standard deviations at most."""
_LOOSEST = 20.0
"""The most that unknown turns multiply a variance by, so that even a very vague slope is learnt at last."""
_UNLINKED = 100.0
"""In turns: a jump across which the smoother carries nothing back."""


@jitable
def scratch(n: int) -> Floats:
    """Rows for a wide root, and then one for a vector and one for what `update` leaves."""
    return np.empty((n + 2, n + 2))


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
    eliminate(work, n, n, n, state[n:], NEGLIGIBLE)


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
def _unwind(state: Floats, sensor: Floats, n: int) -> float:
    """Takes whole turns off an angle's departure from its mean. Returns the variance to note as a jump."""
    departure = dot(sensor, WEIGHTS, state, 0, n)
    if not abs(departure) > sensor[FARTHEST]:
        return 0.0
    add_multiple(state, 0, sensor, WEIGHTS + n, n, shortest(departure, sensor[TURN]) - departure)
    return float(_UNLINKED * sensor[TURN]) ** 2


@in_place()
def _unknown_turns(state: Floats, sensor: Floats, n: int, variance: float) -> float:
    """The variance to add to an angle, so that a reading says no more of a slope than it can.

    A wrapped normal of variance v in radians holds about the information of a normal of variance sinh v.
    """
    square = (sensor[TURN] / math.tau) ** 2
    if variance <= square:
        return 0.0
    along, length = 0.0, dot(sensor, WEIGHTS + n, sensor, WEIGHTS + n, n)
    for j in range(n):
        load = 0.0
        for i in range(n):
            load += sensor[WEIGHTS + n + i] * state[n + i * n + j]
        along += (load / length) ** 2
    v = min(variance, along) / square
    if v <= 1:
        return 0.0
    return float(square * (min(math.sinh(min(v, _LOOSEST)) / math.sinh(1.0), _LOOSEST * v) - v))


@in_place()
def update(state: Floats, sensors: Floats, index: int, value: float, work: Floats) -> float:
    """Conditions on one reading, and returns its log-likelihood.

    A state may end before its table of health. The last row of `work` is left with how far the mean moved for
    each standard deviation of error, then 1/sd and the log peak density; but with 0 for 1/sd if the next
    reading may be weighed otherwise at the same covariance.
    """
    sensor, n = sensors[index], (sensors.shape[1] - WEIGHTS) // 2
    volatility = state[n + n * n :]
    own = volatility[VOLATILITY + index * PER_INPUT :]
    health = volatility[VOLATILITY + len(sensors) * PER_INPUT :]

    f, gain = work[n, :n], work[n + 1]
    own[WIDENED] = _unwind(state, sensor, n) if sensor[TURN] else 0.0
    mean, variance = _project(state, sensor, f)
    noise = sensor[VARIANCE] * (volatility[SCALE] if sensor[MEMORY] else 1.0)
    sd = math.sqrt(variance + noise)
    error, gate = shortest(value - mean, sensor[TURN]), sensor[GATE]
    z = error / sd
    side = (value > sensor[ABOVE]) - (value < sensor[BELOW])
    peak: float = log_density(0.0, sd)
    log_likelihood, shift, width = score(z, peak, side)
    gain[n], gain[n + 1] = 0.0 if side or sensor[MEMORY] or abs(z) > gate else 1 / sd, peak
    if len(health):
        table = health.reshape(len(sensors) + 1, COLUMNS)
        observe(table, index, shift, sd, not side)

    added = 0.0
    if sensor[MEMORY]:
        # The scaled inverse χ² posterior of a variance, with old readings discounted (West and Harrison).
        kept = math.exp(-volatility[AGE] / sensor[MEMORY])
        volatility[AGE] = 0.0
        scale = volatility[SCALE]
        if not side:
            volatility[COUNT] = kept * volatility[COUNT] + 1
            # One jump is a step and two are a spike, but more in a row are noise of another size.
            most = LARGEST_SQUARE ** (3 if sensor[AT_ONCE] and own[MISSES] >= 2 else 1)
            volatility[SQUARES] = kept * volatility[SQUARES] + scale * min(z * z, most)
            volatility[SCALE] = (sensor[STRENGTH] + volatility[SQUARES]) / (
                sensor[STRENGTH] + volatility[COUNT]
            )
        if sensor[AT_ONCE] and volatility[SCALE] > scale:
            # Earlier readings were noisier than was thought, so what they showed is that much less sure.
            rise = volatility[SCALE] / scale
            added, noise = (rise - 1) * variance, rise * noise

    added += _unknown_turns(state, sensor, n, variance) if sensor[TURN] else 0.0
    if added or own[WIDENED]:
        gain[n] = 0.0
    if (side * z if side else abs(z)) > gate:
        log_likelihood = beyond_gate(score(math.copysign(gate, z), peak, side)[0], z, gate)
        if not (sensor[AT_ONCE] or is_jump(own, value, error, sensor[TURN])):
            return log_likelihood
        added += error * error
    elif sensor[AT_ONCE] and side * z > 0:  # A bound does not show how far off it is, so it may be a jump.
        added += error * error
    if added:
        _widen(state, sensor, n, math.sqrt(added), work)
        own[WIDENED] += added
        mean, variance = _project(state, sensor, f)
        sd = math.sqrt(variance + noise)
        _, shift, width = score(error / sd, peak, side)
    own[MISSES] = abs(own[MISSES]) + 1 if sensor[AT_ONCE] and abs(z) > gate else 0.0
    condition(state, n, f, variance, noise, shift, width, gain)
    return log_likelihood


@in_place()
def advance(
    state: Floats, move: Floats, elapsed: float, sensors: Floats, index: int, value: float, work: Floats
) -> float:
    """`predict` and `update` in one call, since calling costs more than either does in a small model."""
    if elapsed:
        predict(state, move, move.shape[1], elapsed, work)
    return update(state, sensors, index, value, work)
