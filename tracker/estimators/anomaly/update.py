"""The step: each reading moves its sensor's charts, is judged by them and, unless abnormal, is learnt."""

import math

import numpy as np

from tracker.estimators.anomaly import charts, episodes, readings, regressions, rhythms
from tracker.estimators.anomaly.config import FEWEST
from tracker.estimators.anomaly.state import (
    CHANGE,
    KNOWN,
    LAGS,
    LEVEL,
    NEWER,
    NOISE,
    OLDER,
    PEERS,
    RELATION,
    Records,
    Sensor,
    Settings,
)
from tracker.numerics.kernels import kernel
from tracker.numerics.types import Floats, Indices

UNKNOWN = 0.25
"""The chance while nothing can be said: no claim of health, and yet below where alarms usually clear."""
MISSED = 1 / 3
"""The share of abnormal time in which nothing shows. So quiet charts cut the odds only to this share."""
_QUIET_ODDS = MISSED * UNKNOWN / (1.0 - UNKNOWN)
QUIET, SUREST = _QUIET_ODDS / (1.0 + _QUIET_ODDS), 0.99
_SETTLED, _GLITCH = 6.0, 100.0
"""So many first readings are not learnt, nor are one or two that are so many standard deviations off."""
_NEAR = 0.1
"""The share of a range by which a value may pass it, and not be new."""
_STEEPNESS = 6.0
_FADING = 10.0
"""The pauses over which an overdue sensor's say fades."""


@kernel()
def update(
    sensors: Records,
    settings: Records,
    products: Floats,
    knots: Floats,
    visits: Floats,
    periods: Floats,
    bounds: Indices,
    ts: float,
    values: Floats,
) -> float:
    """Takes one time's readings in place, with NaN for sensors that have none. Returns their log-density."""
    total, watched = 0.0, np.full(len(sensors), np.nan)
    for index in range(len(sensors)):
        sensor, raw = sensors[index], values[index]
        if math.isnan(raw):
            continue
        if math.isnan(sensor.ts) and not sensor.ready:
            sensor.began = ts
        elapsed, seconds = readings.pace(sensor, ts)
        if readings.counts(sensor, settings[index], raw) != sensor.counter:
            episodes.relearn(sensors, products, index, 0.0)
            knots[index], visits[index] = 0.0, 0.0
            sensor.counter, sensor.origin, sensor.changes, sensor.grain = (
                not sensor.counter,
                math.nan,
                0.0,
                0.0,
            )
        before = sensor.value
        if not readings.measure(sensor, raw, elapsed):
            continue
        _allow_days_off(sensor, settings[index], visits[index])
        # Error codes that recur widen the limit on single readings, until they would be learnt.
        widened = sensor.widening[LEVEL, 0] > 1.0 and sensor.limits[LEVEL, 0] > _GLITCH
        if (widened or episodes.is_learning(sensor, settings[index])) and _is_glitch(sensor):
            continue
        if sensor.blatant < episodes.PLAIN:
            sensor.unlearnt += elapsed
        rhythm = rhythms.follow(knots[index], visits[index], periods, bounds, ts, 0.0, False)
        total += _follow_changes(sensor, sensor.value - rhythm, before, elapsed)
        clipped = charts.follow(sensor, LEVEL, sensor.value - rhythm, seconds)
        sensor.deviation = clipped + rhythm - sensor.baseline[LEVEL]
        sensor.count, sensor.age, watched[index] = sensor.count + 1.0, sensor.age + seconds, seconds
    # Only now, so that each is compared with its peers' readings of the same time.
    for index in range(len(sensors)):
        sensor, own, seconds = sensors[index], settings[index], watched[index]
        if math.isnan(seconds):
            continue
        related = _follow_relation(sensors, index, seconds)
        if own.judged and not episodes.is_learning(sensor, own):
            episodes.judge(sensor, own, periods, related)
        if not sensor.abnormal:
            # Once judged, and clipped: a spike that a rhythm learnt would come back in every cycle.
            learns = sensor.count > 1.0
            rhythms.follow(knots[index], visits[index], periods, bounds, ts, sensor.deviation, learns)
            _learn(sensors, own, products, index, seconds)
    return total


@kernel()
def _allow_days_off(sensor: Sensor, settings: Settings, visits: Floats) -> None:
    """What follows a daily rhythm may rest at weekends. Until it has lived a week, only new values tell."""
    young = sensor.ts - sensor.began < settings.longest
    sensor.rhythmic = young and (sensor.rhythmic or rhythms.has_rhythm(visits))
    margin = _NEAR * (sensor.seen[1] - sensor.seen[0])
    sensor.plausible = sensor.rhythmic and sensor.seen[0] - margin <= sensor.value <= sensor.seen[1] + margin


@kernel()
def _is_glitch(sensor: Sensor) -> bool:
    """An error code would widen a sensor's limits for weeks, as would a reading from before it settled."""
    if sensor.count == _SETTLED and not sensor.ready and sensor.support[LEVEL] <= _SETTLED:
        sensor.gram[:] = 0.0
        for channel in range(RELATION):
            charts.discard(sensor, channel, KNOWN)
    off = abs(sensor.value - sensor.smooth[LEVEL, 1]) > _GLITCH * charts.spread(sensor, LEVEL, 0)
    varies = min(sensor.changes, sensor.readings[KNOWN, LEVEL]) >= _SETTLED
    sensor.glitches = sensor.glitches + 1.0 if off and varies else 0.0
    if 0.0 < sensor.glitches <= 2.0:
        sensor.value = sensor.smooth[LEVEL, 1]
        return True
    return False


@kernel()
def _follow_changes(sensor: Sensor, value: float, before: float, elapsed: float) -> float:
    """Follows what the last readings leave unpredicted, and returns its log-density as Student's t₄.

    Noise is the cube root of each step, which is nearly Gaussian, and far from normal if the sensor is stuck.
    """
    last, smooth = sensor.lags[0], sensor.smooth[LEVEL]
    terms = (sensor.lags[1] - last, smooth[1] - last, smooth[2] - last, value - last)
    sensor.lags[0], sensor.lags[1] = value, last if sensor.count else value
    if not sensor.count or elapsed > readings.LATE * sensor.pause:
        return 0.0
    innovation, sd = terms[LAGS], charts.spread(sensor, CHANGE, 0)
    for lag in range(LAGS):
        innovation -= sensor.autoregression[lag] * terms[lag]
    clipped = charts.follow(sensor, CHANGE, innovation, elapsed)
    charts.follow(sensor, NOISE, abs(sensor.value - before) ** (1 / 3), elapsed)
    if not sensor.abnormal:
        weight = (clipped / innovation) ** 2 if abs(clipped) < abs(innovation) else 1.0
        for row in range(LAGS + 1):
            for column in range(LAGS + 1):
                sensor.gram[row, column] += weight * terms[row] * terms[column]
    if sd < 1e-100:
        return 0.0
    return math.log(0.375 / (sd * abs(sensor.unit))) - 2.5 * math.log1p((innovation / sd) ** 2 / 4)


@kernel()
def _follow_relation(sensors: Records, index: int, seconds: float) -> bool:
    """Follows what its peers leave unpredicted. False if it has none, or one is silent or itself off."""
    sensor = sensors[index]
    residual = sensor.value
    for place in range(PEERS):
        if sensor.slopes[place]:
            peer = sensors[sensor.peers[place]]
            if not readings.is_current(peer, sensor.ts) or peer.accused[LEVEL].any():
                return False
            residual -= sensor.slopes[place] * peer.value
    if not sensor.slopes[0]:
        return False
    charts.follow(sensor, RELATION, residual, seconds)
    return True


@kernel()
def _counted(sensor: Sensor, settings: Settings) -> float:
    """The share that it has had of the readings that it learns from."""
    slowly = min(sensor.age / settings.enough, sensor.count / FEWEST)
    return float(min(max(sensor.count / settings.readings, slowly), 1.0))


@kernel()
def _progress(sensor: Sensor, settings: Settings) -> float:
    """How near it is to being watched, from 0 to 1."""
    done, lived = 1.0 if sensor.ready else _counted(sensor, settings), sensor.ts - sensor.began
    if lived < settings.cycle and lived + (1.0 - done) * settings.readings * sensor.gap >= settings.alike:
        return float(min(done, lived / settings.cycle))
    if sensor.plausible and sensor.ready:
        return float(lived / settings.longest)
    start, end = sensor.excused[0], sensor.excused[1]
    return float((sensor.ts - start) / (end - start) if sensor.ready else done)


@kernel()
def _learn(sensors: Records, settings: Settings, products: Floats, index: int, seconds: float) -> None:
    sensor = sensors[index]
    if sensor.count <= _SETTLED:
        sensor.seen[:] = sensor.value
    elif episodes.is_learning(sensor, settings):
        sensor.seen[0], sensor.seen[1] = min(sensor.seen[0], sensor.value), max(sensor.seen[1], sensor.value)
    if seconds:
        caught_up = math.exp(-seconds / min(settings.memory, sensor.age))
        sensor.unlearnt = max(sensor.unlearnt * caught_up - seconds, 0.0)
    known, newer = sensor.readings[KNOWN, LEVEL], sensor.readings[NEWER, LEVEL]
    weight = 1.0 / max(known + sensor.readings[OLDER, LEVEL] + newer, 1.0)
    for place in range(len(sensors)):
        other = sensors[place]
        if not other.abnormal and readings.is_current(other, sensor.ts):
            products[index, place] += weight * (sensor.deviation * other.deviation - products[index, place])
    learning = episodes.is_learning(sensor, settings)
    done = not sensor.ready and _counted(sensor, settings) >= 1.0
    if done or newer >= (min(sensor.count / 16.0, 16.0) if learning else min(known / 8.0, 256.0)):
        for _ in range(2 if learning else 1):  # While all is taken as normal, nothing need wait.
            charts.advance(sensor, settings)
        regressions.fit_autoregression(sensor)
        regressions.choose_peers(sensors, products, index)
        charts.set_limits(sensor, settings)
        sensor.ready |= done


@kernel()
def assess(sensors: Records, settings: Records, ts: float) -> tuple[float, Floats, Floats]:
    """The chance that the entity is abnormal, each sensor's own, and its progress or else NaN."""
    chances, learnt = np.zeros(len(sensors)), np.full(len(sensors), np.nan)
    chance, blind, judged = 0.0, 0.0, 0.0
    for index in range(len(sensors)):
        sensor, say = sensors[index], 0.0
        if not settings[index].judged:
            continue
        if episodes.is_learning(sensor, settings[index]):
            learnt[index] = _progress(sensor, settings[index])
        elif sensor.count and sensor.pause:
            overdue = 0.0 if sensor.standing else max((ts - sensor.ts) / sensor.pause - readings.LATE, 0.0)
            say = math.exp(-overdue / _FADING)
            odds = _QUIET_ODDS + (1.0 - _QUIET_ODDS) * min(sensor.score, 1e6) ** _STEEPNESS
            chances[index] = say * min(odds / (1.0 + odds), SUREST)
        chance, blind, judged = max(chance, chances[index]), blind + 1.0 - say, judged + 1.0
    return max(chance, UNKNOWN - (UNKNOWN - QUIET) * (1.0 - blind / judged)), chances, learnt
