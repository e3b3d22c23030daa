"""The kernels that pass over a whole sequence.

Under a regular stream of readings the covariance converges. Once a row changes it by no more than rounding
does, the passes keep it and its gains, and move only the mean, until a gap or a reading breaks the pattern.
"""

import math

import numpy as np

from tracker.estimators.kalman import steps
from tracker.estimators.kalman.steps import ABOVE, BELOW, FARTHEST, GATE, OFFSET, TURN, WEIGHTS
from tracker.models.conditioning import shortest
from tracker.numerics.kernels import in_place, kernel
from tracker.numerics.roots import eliminate, triangulate
from tracker.numerics.simd import Size, add_multiple, dot
from tracker.numerics.types import Floats, Indices

_ROUNDING = 2e-15
_DEPENDENT = 1e-12
"""An element of which the others leave this share of the standard deviation unexplained tells nothing."""


@kernel()
def run(
    size: Size,
    state: Floats,
    moves: Floats,
    which: Indices,
    times: Floats,
    sensors: Floats,
    values: Floats,
    kept: Floats,
    first: int,
) -> tuple[Floats, Floats, Indices]:
    """Filters `values`, (inputs, rows), with NaN for no reading. Row t + 1 is reached by `moves[which[t]]`.

    Returns each row's log-likelihood, its mean, and its place in `kept`, whose rows get the state's numbers
    from `first` on. A place is the first of a run of rows that differ only in their mean and `AGE`.
    """
    n, rows = len(size), len(times)
    scores, means, places = np.zeros(rows), np.empty((rows, n)), np.empty(rows, np.intp)
    before, work = np.empty(n * n), steps.scratch(n)
    gains, t = np.zeros((len(sensors), n + 2)), 0
    while t < rows:
        elapsed, ordinary = times[t] - times[max(t - 1, 0)], True
        _copy(state[n:], before)
        if elapsed:
            steps.predict(state, moves[which[t - 1]], n, elapsed, work)
        for index in range(len(sensors)):
            precision, gains[index, n] = gains[index, n], 0.0
            if not math.isnan(values[index, t]):
                scores[t] += steps.update(state, sensors, index, values[index, t], work)
                _copy(work[n + 1], gains[index])
                # A sum that is known far better than its terms can still be changing when they seem settled.
                ordinary &= abs(gains[index, n] - precision) < 10 * _ROUNDING * precision
        _copy(state, means[t])
        _copy(state[first:], kept[t])
        last = t + 1
        if elapsed and ordinary and _has_settled(before, state[n:], n):
            last = _coast(t + 1, moves[which[t - 1], 0], which, sensors, gains, values, means, scores)
            _copy(means[last - 1], state[:n])
            state[n + n * n + steps.AGE] += times[last - 1] - times[t]
        for row in range(t, last):
            places[row] = t
        t = last
    return scores, means, places


@in_place(inline="always")
def _copy(source: Floats, into: Floats) -> None:
    for i in range(len(into)):
        into[i] = source[i]


@in_place()
def _has_settled(before: Floats, after: Floats, n: int) -> bool:
    """Whether two flat (n, n) roots agree to within rounding, element by element of the state."""
    for i in range(n):
        size = change = 0.0
        for j in range(n):
            size += abs(after[i * n + j])
            change = max(change, abs(after[i * n + j] - before[i * n + j]))
        if not change <= _ROUNDING * size:
            return False
    return True


@in_place(fastmath={"contract"})
def _coast(
    first: int,
    transition: Floats,
    which: Indices,
    sensors: Floats,
    gains: Floats,
    values: Floats,
    means: Floats,
    scores: Floats,
) -> int:
    """Fills the rows from `first` on that are like the one before it, and returns the first that is not."""
    n = len(transition)
    for t in range(first, len(means)):
        if which[t - 1] != which[t - 2]:
            return t
        mean, previous, total = means[t], means[t - 1], 0.0
        for i in range(n):
            mean[i] = dot(transition, i * n, previous, 0, n)
        for index in range(len(sensors)):
            sensor, gain, value = sensors[index], gains[index], values[index, t]
            if not gain[n] and math.isnan(value):
                continue
            departure = dot(sensor, WEIGHTS, mean, 0, n)
            if abs(departure) > sensor[FARTHEST]:
                return t
            z = shortest(value - sensor[OFFSET] - departure, sensor[TURN]) * gain[n]
            if not (gain[n] and abs(z) <= sensor[GATE] and sensor[BELOW] <= value <= sensor[ABOVE]):
                return t
            add_multiple(mean, 0, gain, 0, n, z)
            total += gain[n + 1] - 0.5 * z * z
        scores[t] = total
    return len(means)


@kernel(fastmath={"contract"})
def run_back(
    size: Size,
    means: Floats,
    states: Floats,
    places: Indices,
    moves: Floats,
    which: Indices,
    sensors: Floats,
    values: Floats,
    roots: Floats,
) -> Indices:
    """Smooths `means` in place, from what `run` gave, and returns each row's place among the flat `roots`."""
    rows, n = len(means), len(size)
    smoothed, place = np.full(rows, rows - 1, np.intp), rows - 1
    joint, wide = np.empty((2 * n, n)), np.empty((n, 2 * n))
    spare, jumps = np.empty((2 * n, 2 * n + len(sensors))), np.empty(len(sensors))
    root, scales, errors, whitened = np.empty(2 * n * n), np.empty((2, n)), np.empty(n), np.empty(n * n)
    if rows:
        _copy(states[places[place], n:], roots[place])
    settled = False
    for t in range(rows - 2, -1, -1):
        move = moves[which[t]]
        if t == rows - 2 or places[t] != places[t + 2]:
            _join(states[places[t]], move, n, joint, root)
            jumped = _find_jumps(states[places[t + 1], n + n * n :], values, t + 1, jumps)
            if jumped or not _regress(joint, n, n, root, scales):
                _regress_in_full(states[places[t]], move, sensors, jumps, spare, root, scales, joint)
            settled = False
        # The next state is S z and this one C z + R e, for standard normals z and e. The gain is C S⁻¹.
        for i in range(n):
            error = (means[t + 1, i] - dot(move, i * n, means, t * n, n)) * scales[0, i]
            for k in range(i):
                error -= root[i * n + k] * errors[k]
            errors[i] = error * scales[1, i]
        for i in range(n):
            means[t, i] += dot(root, (n + i) * n, errors, 0, n)
        if not settled:
            _carry_back(roots[place], n, root, scales, joint, whitened, wide)
            triangulate(wide, n, 2 * n, roots[t])
            settled, place = _has_settled(roots[place], roots[t], n), t
        smoothed[t] = place
    return smoothed


@in_place(forceinline=True)
def _join(state: Floats, move: Floats, n: int, joint: Floats, root: Floats) -> None:
    """Sets [`root` `joint`] to a root of the next state above one of this state, over the same normals."""
    steps.spread(state, move, n, joint, root)
    for i in range(n):
        for j in range(n):
            joint[n + i, j], root[(n + i) * n + j] = state[n + i * n + j], 0.0


@in_place(forceinline=True)
def _find_jumps(notes: Floats, values: Floats, row: int, jumps: Floats) -> bool:
    """Fills `jumps` with the variance that each input added at `row`, from what follows the state's root."""
    jumped = False
    for index in range(len(jumps)):
        widened = notes[steps.VOLATILITY + index * steps.PER_INPUT + steps.WIDENED]
        jumps[index] = 0.0 if math.isnan(values[index, row]) else widened
        jumped |= jumps[index] > 0
    return jumped


@in_place(forceinline=True, fastmath={"contract"})
def _regress(joint: Floats, n: int, width: int, root: Floats, scales: Floats) -> bool:
    """After `_join`, sets `root` to S above C, and leaves R in the second half of `joint`.

    S is for elements scaled to a variance of 1. `scales` gets those factors, and the inverses of S's pivots.
    Fails if an element that tells nothing has left, in its column of `root`, noise of the later ones.
    """
    for i in range(n):
        at = i * joint.shape[1]
        square = dot(joint, at, joint, at, width) + dot(root, i * n, root, i * n, n)
        scales[0, i] = unit = 1 / math.sqrt(square) if square else 1.0
        for j in range(width):
            joint[i, j] *= unit
        for j in range(n):
            root[i * n + j] *= unit
    eliminate(joint, n, 2 * n, width, root, _DEPENDENT)
    for j in range(n):
        scales[1, j] = 1 / root[j * n + j] if root[j * n + j] > _DEPENDENT else 0.0
        for i in range(n if scales[1, j] else j + 1, n):
            if root[i * n + j]:
                return False
    return True


@in_place()
def _regress_in_full(
    state: Floats,
    move: Floats,
    sensors: Floats,
    jumps: Floats,
    spare: Floats,
    root: Floats,
    scales: Floats,
    joint: Floats,
) -> None:
    """`_join` and `_regress` with the noise and jumps as further columns of `spare`, which cannot fail."""
    n, width = joint.shape[1], spare.shape[1]
    spare[:] = 0.0
    _join(state, move, n, spare, root)
    for i in range(n):
        for j in range(n):
            spare[i, n + j], root[i * n + j] = root[i * n + j], 0.0
        for index in range(len(jumps)):
            spare[i, 2 * n + index] = math.sqrt(jumps[index]) * sensors[index, WEIGHTS + n + i]
    _regress(spare, n, width, root, scales)
    triangulate(spare[n:], n, width, joint[n:].reshape(n * n))


@in_place(forceinline=True, fastmath={"contract"})
def _carry_back(
    later: Floats, n: int, root: Floats, scales: Floats, joint: Floats, whitened: Floats, wide: Floats
) -> None:
    """Sets `wide` to C S⁻¹ L and R: a smoothed root, from the next row's, L."""
    for i in range(n):
        for j in range(n):
            whitened[i * n + j] = wide[i, j] = 0.0
            wide[i, n + j] = joint[n + i, j]
    for k in range(n):
        add_multiple(whitened, k * n, later, k * n, n, scales[0, k])
        for i in range(k + 1, n):
            add_multiple(whitened, i * n, whitened, k * n, n, -root[i * n + k] * scales[1, k])
        for i in range(n):
            add_multiple(wide, i * wide.shape[1], whitened, k * n, n, root[(n + i) * n + k] * scales[1, k])


@in_place(fastmath={"contract"})
def describe(
    size: Size,
    departures: Floats,
    roots: Floats,
    places: Indices,
    centre: Floats,
    weights: Floats,
    work: Floats,
    means: Floats,
    sds: Floats,
) -> None:
    """Turns departures from `centre` into means, and the flat roots at `places` into every row's covariance.

    Fills the variables' `means` and `sds`, (variables, rows). `work` is scratch of n² + n numbers.
    """
    rows, n = len(departures), len(size)
    root, loads = work[: n * n], work[n * n :]
    for t in range(rows):
        new = t == 0 or places[t] != places[t - 1]
        if new:
            _copy(roots[places[t]], root)
        else:
            _copy(roots[t - 1], roots[t])
        for i in range(n):
            departures[t, i] += centre[i]
            for j in range(i + 1 if new else 0):
                roots[t, i * n + j] = roots[t, j * n + i] = dot(root, i * n, root, j * n, n)
        for variable in range(len(weights)):
            means[variable, t] = dot(weights, variable * n, departures, t * n, n)
            if new:
                loads[:] = 0.0
                for i in range(n):
                    if weights[variable, i] != 0.0:
                        add_multiple(loads, 0, root, i * n, n, weights[variable, i])
                sds[variable, t] = math.sqrt(dot(loads, 0, loads, 0, n))
            else:
                sds[variable, t] = sds[variable, t - 1]
