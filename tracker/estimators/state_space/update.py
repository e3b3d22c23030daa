"""Conditions a belief on readings, and takes a whole step.

What the sensors read joins the state in one Gaussian, which is then conditioned on one reading after another.
That is the textbook update on all of them at once. Gaussians that split take each reading by itself.
"""

import math

from tracker.estimators.health import COLUMNS, observe
from tracker.estimators.state_space.equations import BENT, FIRST, LAST, MIDDLE, VALUE
from tracker.estimators.state_space.flow import enter, evaluate, impose, mean_square, slope
from tracker.estimators.state_space.gaussians import (
    REACH,
    differences,
    gaussian,
    loosen,
    normalise,
    reduce,
    scatter,
    split,
    tame,
    variance_of,
    widen,
    widest_axis,
)
from tracker.estimators.state_space.machine import (
    ABOVE,
    ADRIFT,
    BELOW,
    COLUMN,
    COUNT,
    CURVATURE,
    DRIVERS,
    ERROR,
    ERROR_SD,
    GATE,
    INPUTS,
    LOG_WEIGHT,
    MEAN,
    MODE,
    NOISES,
    NOTES,
    PENDING,
    PERIOD,
    SCORE,
    SHIFT,
    START_SD,
    TURN,
    URGENCY,
    VARIANCE,
    WIDTH,
    Machine,
)
from tracker.estimators.state_space.predict import carry, switch
from tracker.models.conditioning import (
    MISSES,
    beyond_gate,
    condition,
    is_jump,
    score,
    score_mixture,
    shortest,
)
from tracker.models.linear import SQUARES
from tracker.models.noise import LEAST_SD
from tracker.numerics.bundles import routine
from tracker.numerics.gaussian import log_density
from tracker.numerics.kernels import jitable
from tracker.numerics.simd import dot
from tracker.numerics.types import Floats

_OUTER, _OUTER_SHARE = 3.0, 0.009
"""What a quadratic misses this far out counts as noise, by the share that is exact for a cubic."""
_CURVED = 0.1
"""A Gaussian is split while curvature adds more than this share of the sensor's own variance."""
_LEG, _MOST_LEGS = 0.05, 16
_POOL = 10
"""All the moves of one step get the budget of so many."""


@jitable
def legs(fastest: float, elapsed: float) -> int:
    """Modes switch at the start of each of so many equal stretches, in which a switch is unlikely."""
    return math.ceil(min(max(fastest * elapsed / _LEG, 1.0), _MOST_LEGS))


@jitable
def columns(m: Machine) -> int:
    """Of a joint root: the state's, and with sigma points the curvature along each axis, and the rest."""
    return m.size + (m.own + 1) * m.sigma


@routine
def take_controls(m: Machine, state: Floats, at: int) -> None:
    """Puts in force the controls that begin at this place in a state."""
    for i in range(m.controls):
        value = m.defaults[i] if math.isnan(state[at + i]) else state[at + i]
        impose(m, m.own + i, 0.0 if math.isnan(value) else value)


@routine
def measure(m: Machine, g: Floats, index: int, f: Floats) -> tuple[float, float]:
    """The mean of a sensor or variable, and the variance of its noise. Sets f to its row of a joint root."""
    n, size, row, turn = m.own, m.size, m.own + index, m.sensors[index, TURN]
    axes = m.table[row, BENT] * m.sigma
    if m.modes:
        enter(m, int(g[MODE]))
    lanes = scatter(m, g, axes, _OUTER)
    evaluate(m, row, FIRST, MIDDLE if axes else LAST, lanes)
    if 0 < axes < n:
        evaluate(m, row, MIDDLE, LAST, 1)
    for j in range(len(f)):
        f[j] = 0.0
    for i in range(axes, n):
        factor = slope(m, row, i, 0)
        if factor:
            for j in range(axes, i + 1):
                f[j] += factor * g[MEAN + size * (1 + i) + j]
    y, curvature = m.registers[m.table[row, VALUE]], m.states[CURVATURE]
    mean, rest, lane = y[0], 0.0, 1 + 4 * axes
    for j in range(n):
        curvature[j] = 0.0
    for j in range(axes):
        up = shortest(y[1 + j] - y[0], turn)
        f[j], shift = differences(up, shortest(y[1 + axes + j] - y[0], turn))
        mean, f[size + j], curvature[j] = mean + shift, REACH * shift, 3 * shift * shift
        for k in range(2 + j if m.splits else 0):
            if k < 2:
                fitted = y[0] + (1 - 2 * k) * _OUTER * f[j] + _OUTER**2 * shift
                missed = _OUTER_SHARE * shortest(y[1 + (2 + k) * axes + j] - fitted, turn) ** 2
                curvature[j] += missed
            else:
                missed = (shortest(y[lane] - up - y[k - 1], turn) / 3) ** 2
                curvature[j] += missed / 2
                curvature[k - 2] += missed / 2
                lane += 1
            rest += missed
    if axes:
        f[size + n] = math.sqrt(rest)
    return float(mean), max(mean_square(m, row, 2 * axes, 1 / 6), LEAST_SD**2)


@routine
def _join(m: Machine, state: Floats, index: int, first: int, last: int, rows: int) -> None:
    """Fills a Gaussian's joint, for the sensors in a range that have a reading."""
    g, joint, tally = gaussian(m, state, index), m.joints[index], m.tally[index]
    size, width, values, row = m.size, columns(m), INPUTS + 2 * m.controls, m.size
    for sensor in range(first, last):
        for i in range(m.own if m.sensors[sensor, TURN] and not m.splits else 0):
            # A reading cannot tell how often a wide angle has gone round, so it says less of other states.
            sd = math.sqrt(variance_of(m, g, i)) if m.states[PERIOD, i] else 0.0
            if sd > 1 and m.sensors[sensor, DRIVERS + i] and not math.isnan(state[values + sensor]):
                loosen(m, g, i, sd, max(2 - sd, 0.0))
    for i in range(size):
        joint[i] = g[MEAN + i]
        for j in range(width):
            joint[rows + i * width + j] = g[MEAN + size * (1 + i) + j] if j < size else 0.0
    for sensor in range(first, last):
        if not math.isnan(state[values + sensor]):
            f = joint[rows + row * width : rows + (row + 1) * width]
            joint[row], noise = measure(m, g, sensor, f)
            tally[NOISES + row - size] = noise
            if m.splits:
                # How likely it is after the reading, with heavy tails since its forecast is in doubt.
                variance = dot(f, 0, f, 0, width) + noise
                error = shortest(state[values + sensor] - joint[row], m.sensors[sensor, TURN])
                tally[SCORE] = (
                    g[LOG_WEIGHT] - math.log(variance * (1 + error * error / variance / 5) ** 6) / 2
                )
                bent = m.own if m.sensors[sensor, TURN] else int(m.table[m.own + sensor, BENT])
                tally[COLUMN], is_angle = widest_axis(m, g, bent)
                share = dot(f, size, f, size, width - size) / noise + is_angle
                tally[URGENCY] = tally[SCORE] + math.log(math.log1p(share)) if share > _CURVED else -math.inf
            row += 1


@routine
def _most_urgent(m: Machine, count: int) -> int:
    """The likely Gaussian over which the sensor bends most, or -1."""
    best, chosen = -math.inf, 0
    for index in range(count):
        best = m.tally[index, SCORE] if m.tally[index, SCORE] > best else best
        chosen = chosen if m.tally[index, URGENCY] <= m.tally[chosen, URGENCY] else index
    return chosen if m.tally[chosen, URGENCY] > best - 7 and count + 2 <= m.room else -1


@routine
def _weigh(m: Machine, state: Floats, index: int, row: int, rows: int, jumped: bool) -> tuple[float, float]:
    """Conditions the joints on a sensor's reading, unless it shows a jump.

    Returns its log-likelihood, and the error if it does. Once the belief has `jumped`, it is believed.
    """
    sensor, count, width = m.sensors[index], int(state[COUNT]), columns(m)
    at = INPUTS + 2 * m.controls + m.readings
    value, notes, gate = state[at - m.readings + index], state[at + NOTES * index :], sensor[GATE]
    side = (value > sensor[ABOVE]) - (value < sensor[BELOW])
    nearest, nearest_error, weights, mean, square, spread = math.inf, 0.0, 0.0, 0.0, 0.0, 0.0
    for each in range(count):
        joint, tally, g = m.joints[each], m.tally[each], gaussian(m, state, each)
        variance = dot(joint, rows + row * width, joint, rows + row * width, width)
        noise, error = tally[NOISES + row - m.size], shortest(value - joint[row], sensor[TURN])
        sd = math.sqrt(variance + noise)
        z = error / sd
        tally[VARIANCE] = math.nan
        if not abs(z) + sd < 1e150:
            g[LOG_WEIGHT] -= 100.0
            continue
        beyond = side * z if side else abs(z)
        gated = beyond > gate and not jumped
        scored = math.copysign(gate, z) if gated else z
        if m.tails[index, 1, 0]:
            log_likelihood, shift, left = score_mixture(scored * sd, variance, noise, side, m.tails[index])
        else:
            log_likelihood, shift, left = score(scored, log_density(0.0, sd), side)
        if gated:
            log_likelihood = beyond_gate(log_likelihood, z, gate)
        else:
            tally[VARIANCE], tally[SHIFT], tally[WIDTH] = variance, shift, left
        if beyond < nearest:
            nearest, nearest_error = beyond, error
        weight = math.exp(g[LOG_WEIGHT]) if count > 1 else 1.0
        error = shift * sd if side and not gated else error
        weights, mean, spread = weights + weight, mean + weight * error, sd
        square += weight * (sd * sd + error * error)
        g[LOG_WEIGHT] += log_likelihood
    if nearest == math.inf:
        return math.nan, 0.0
    total = normalise(m, state)
    if not jumped:
        if count > 1:
            mean /= weights
            spread = math.sqrt(max(square / weights - mean * mean, 1e-300))
        sensor[ERROR], sensor[ERROR_SD] = math.nan if side else mean, spread
        table = state[at + NOTES * m.readings : m.begin].reshape(m.readings + 1, COLUMNS)
        z = math.copysign(nearest, nearest_error) if nearest > gate else mean / spread
        observe(table, index, z, spread, not side)
        if nearest > gate:
            return total, nearest_error if is_jump(notes, value, nearest_error, sensor[TURN]) else 0.0
    notes[MISSES] = 0.0
    f, gain = m.wide[m.size, :width], m.wide[m.size + 1]
    for each in range(count):
        joint, tally = m.joints[each], m.tally[each]
        if not math.isnan(tally[VARIANCE]):
            for j in range(width):
                f[j] = joint[rows + row * width + j]
            noise = tally[NOISES + row - m.size]
            condition(joint, rows, f, tally[VARIANCE], noise, tally[SHIFT], tally[WIDTH], gain)
    return total, 0.0


@routine
def _part(m: Machine, g: Floats, joint: Floats, rows: int) -> None:
    """Takes a Gaussian back from its joint."""
    size, width = m.size, columns(m)
    for i in range(size):
        g[MEAN + i] = joint[i]
        for j in range(width):
            m.wide[i, j] = joint[rows + i * width + j]
        for j in range(i + 1):
            g[MEAN + size * (1 + i) + j] = 0.0
    widen(m, g, width)
    tame(m, g)


@routine
def _allow_jump(m: Machine, g: Floats, index: int, error: float) -> None:
    """Widens the states that can have caused a jump, each as its prior is wide, until they explain it."""
    n, row, explained = m.own, m.own + index, 0.0
    enter(m, int(g[MODE]))
    lanes = scatter(m, g, 0, 0.0)
    evaluate(m, row, FIRST, LAST, lanes)
    for i in range(m.size):
        for j in range(n):
            m.wide[i, j] = 0.0
        if i < n and m.sensors[index, DRIVERS + i]:
            m.wide[i, i] = max(m.states[START_SD, i], math.sqrt(variance_of(m, g, i)), 1e-9)
            explained += (slope(m, row, i, 0) * m.wide[i, i]) ** 2
    factor = abs(error) / math.sqrt(explained) if explained else 1.0
    for i in range(n):
        m.wide[i, i] *= min(factor, 10.0) if m.table[row, BENT] else factor
    widen(m, g, n)
    tame(m, g)


@routine
def _absorb(m: Machine, state: Floats, first: int, last: int) -> float:
    """Conditions on the readings of a range of sensors, and clears them. Returns their log-likelihood."""
    values, total, jumped = INPUTS + 2 * m.controls, 0.0, False
    while True:
        rows = m.size
        for sensor in range(first, last):
            rows += not math.isnan(state[values + sensor])
        if rows == m.size:
            return total
        joined, chosen = 0, -1
        while joined < state[COUNT]:
            _join(m, state, joined if chosen < 0 else chosen, first, last, rows)
            joined, chosen = joined + (chosen < 0), -1
            if m.splits and joined == state[COUNT]:
                chosen = _most_urgent(m, joined)
            if chosen >= 0:
                split(m, state, chosen, int(m.tally[chosen, COLUMN]))
        row, error, sensor = m.size, 0.0, first
        for sensor in range(first, last):
            if not math.isnan(state[values + sensor]):
                log_likelihood, error = _weigh(m, state, sensor, row, rows, jumped)
                total += 0.0 if jumped and not math.isnan(log_likelihood) else log_likelihood
                jumped, row = error != 0, row + 1
                if jumped:
                    break
                state[values + sensor] = math.nan
        for index in range(joined):
            _part(m, gaussian(m, state, index), m.joints[index], rows)
            if jumped:
                _allow_jump(m, gaussian(m, state, index), sensor, error)


@routine
def advance(m: Machine, state: Floats, elapsed: float) -> float:
    """Takes the step whose inputs are in a state that has `room`. Returns its log-likelihood.

    That is NaN if no Gaussian can forecast a reading. One that depends on an unknown control is passed over.
    """
    if len(state) != m.begin + m.room * m.length or not 1 <= state[COUNT] <= m.keep:
        raise ValueError("the state is not one of this model")
    for sensor in range(m.readings if state[ADRIFT] else 0):
        if not math.isnan(state[INPUTS + 2 * m.controls + sensor]):
            state[ADRIFT] -= 1
            break
    fastest, total, after, pool = 0.0, 0.0, INPUTS + m.controls, _POOL * m.budget
    for mode in range(m.modes):
        fastest = max(fastest, -m.chain[SQUARES, mode, mode])
    stretches, batch = (
        (legs(fastest, elapsed) if fastest else 1) if elapsed else 0,
        1 if m.splits else max(m.readings, 1),
    )
    take_controls(m, state, after - m.controls)
    for turn in range(2 * stretches + (m.readings if m.splits else min(m.readings, 1))):
        if turn >= 2 * stretches:
            first = (turn - 2 * stretches) * batch
            take_controls(m, state, after)
            for sensor in range(first, first + batch):
                for i in range(m.controls):
                    unknown = math.isnan(state[after + i]) and math.isnan(m.defaults[i])
                    if unknown and m.sensors[sensor, DRIVERS + m.own + i]:
                        state[after + m.controls + sensor] = math.nan
            if batch == 1 and math.isnan(state[after + m.controls + first]):
                continue
            total += _absorb(m, state, first, first + batch)
        elif turn % 2:
            count, index = int(state[COUNT]), 0
            for each in range(count):
                gaussian(m, state, each)[PENDING] = elapsed / stretches
            while index < state[COUNT]:
                budget = max(min(m.budget, pool), 4)
                pool, index = pool - budget + carry(m, state, index, budget), index + 1
            if state[COUNT] <= m.keep:
                continue
        elif fastest:
            switch(m, state, elapsed / stretches)
        else:
            continue
        if state[COUNT] > 1:
            reduce(m, state)
    return total
