"""When a sensor's abnormal episode begins and ends, and what is learnt from it."""

import math

from tracker.estimators.anomaly import charts
from tracker.estimators.anomaly.state import (
    CHANNELS,
    KNOWN,
    LEVEL,
    OLDER,
    ONSETS,
    PEERS,
    RELATION,
    SPANS,
    Records,
    Sensor,
    Settings,
)
from tracker.numerics.kernels import kernel
from tracker.numerics.types import Floats

BLATANT, PLAIN, EARLY = 2.0, 8.0, 64.0
"""An episode is plainly a fault if it is so many times beyond a limit, at so many of its first so many
readings. Then it is never put down to drift, and moves no limit."""
_CLEAR = 1.5
"""After an episode so far beyond a limit, what is left of it in the slow charts is not learnt."""
_BENEFIT = 0.1
"""The share of `memory` after which an episode goes on only while it stays near a limit."""
_WIDENING = 0.07
_YOUNG = 4.0
"""The cycles of a rhythm in which a sensor may not know of it yet."""


@kernel()
def is_learning(sensor: Sensor, settings: Settings) -> bool:
    """Whether its readings are taken as normal, as they must be at times of a cycle that it has not seen."""
    unseen = settings.alike <= sensor.ts - sensor.began < settings.cycle
    excused = unseen or sensor.plausible or sensor.excused[0] <= sensor.ts < sensor.excused[1]
    return bool(not sensor.ready or (excused and not sensor.abnormal))


@kernel()
def judge(sensor: Sensor, settings: Settings, periods: Floats, related: bool) -> None:
    """Sets the sensor's `score`. Unless it is `related`, its peers have nothing sound to say now."""
    sensor.score, away, worst = 0.0, 0.0, 0.0
    waning = min(sensor.lasted * sensor.gap / (_BENEFIT * settings.memory), 0.85)
    for channel in range(len(CHANNELS)):
        for span in range(len(SPANS)):
            limit = sensor.limits[channel, span]
            if not limit or (channel == RELATION and not related):
                sensor.accused[channel, span] = False
                continue
            z = charts.deviation(sensor, channel, span, settings)
            score = abs(z) / limit
            worst = max(worst, score)
            if sensor.abnormal or score > 1.0:
                sensor.peak[channel, span] = max(sensor.peak[channel, span], score)
            # It takes less to go on: a chart need only be nearer to its peak than to normal. The level counts
            # too, since a step that showed as a change is not over when the changes are.
            if sensor.accused[channel, span] or (sensor.abnormal and channel == LEVEL and 1 <= span <= 2):
                score /= min(max(sensor.peak[channel, span] / 2, 1.0 / 3.0, 2.5 / limit, waning), 1.0)
            sensor.accused[channel, span] = score > 1.0
            if score > sensor.score:
                sensor.score, sensor.channel, sensor.size = score, channel, z
                away = sensor.away[channel, span]
    if sensor.score > 1.0:
        if not sensor.abnormal:
            sensor.abnormal, sensor.since = True, sensor.ts - max(away - sensor.gap, 0.0)
            for channel in range(len(CHANNELS)):
                charts.discard(sensor, channel, OLDER)
        # That an episode is slow to end is no evidence, so it keeps the chance only a little above a half.
        sensor.score = max(worst, sensor.score**0.2)
        sensor.lasted += 1.0
        sensor.blatant += worst > BLATANT and sensor.lasted <= EARLY
    elif sensor.abnormal:
        if sensor.blatant < PLAIN:
            _widen(sensor, settings)
        if sensor.peak.max() > _CLEAR:
            for channel in range(len(CHANNELS)):
                for span in range(1, len(SPANS)):
                    charts.rein(sensor, channel, span, -1.0)
        _note_routine(sensor, periods)
        end(sensor)


@kernel()
def end(sensor: Sensor) -> None:
    """Ends any episode, and learns nothing from it."""
    sensor.abnormal, sensor.lasted, sensor.blatant = False, 0.0, 0.0
    sensor.score = min(sensor.score, 1.0)
    for channel in range(len(CHANNELS)):
        for span in range(len(SPANS)):
            sensor.peak[channel, span] = sensor.accused[channel, span] = 0


@kernel()
def _widen(sensor: Sensor, settings: Settings) -> None:
    """A slight or brief episode may have been a false alarm, so the next must be larger."""
    for channel in range(len(CHANNELS)):
        for span in range(len(SPANS)):
            beyond = math.log(max(sensor.peak[channel, span], 1.0))
            sensor.widening[channel, span] += _WIDENING + min(beyond / 2, 1.0)
    charts.set_limits(sensor, settings)


@kernel()
def _note_routine(sensor: Sensor, periods: Floats) -> None:
    """If a young sensor had an episode one cycle before this one, it learns what comes then in the next."""
    if not len(periods):
        return
    slack = periods[0] / 12.0
    for period in periods:
        if sensor.age > _YOUNG * period or sensor.ts - sensor.since > period - slack:
            continue
        for place in range(ONSETS):
            if abs(sensor.since - sensor.onsets[place] - period) <= slack:
                if sensor.excused[1] < sensor.ts:
                    sensor.excused[0] = sensor.since + period - slack
                sensor.excused[1] = min(sensor.ts + period + slack, sensor.excused[0] + period)
    if sensor.since - sensor.onsets[0] > slack:
        for place in range(ONSETS - 1, 0, -1):
            sensor.onsets[place] = sensor.onsets[place - 1]
        sensor.onsets[0] = sensor.since


@kernel()
def relearn(sensors: Records, products: Floats, index: int, keep: float) -> None:
    """Ends a sensor's episode and has it learn again. Its old normal counts as at most `keep` readings."""
    sensor = sensors[index]
    end(sensor)
    sensor.count = sensor.age = sensor.unlearnt = sensor.deviation = sensor.score = 0.0
    sensor.ready = False
    for channel in range(len(CHANNELS)):
        charts.discard(sensor, channel, OLDER if keep else KNOWN)
        share = min(keep / max(sensor.readings[KNOWN, channel], 1.0), 1.0)
        sensor.support[channel] = min(sensor.support[channel], keep)
        sensor.readings[KNOWN, channel] *= share
        sensor.seconds[KNOWN, channel] *= share
        for span in range(len(SPANS)):
            sensor.squares[KNOWN, channel, span] *= share
            sensor.swings[KNOWN, channel, span] *= share
    sensor.gram[:] = 0.0
    for place in range(len(sensors)):
        other = sensors[place]
        products[index, place] = products[place, index] = 0.0
        for peer in range(PEERS):
            if other.slopes[peer] and (place == index or other.peers[peer] == index):
                other.slopes[:] = 0.0
                charts.discard(other, RELATION, KNOWN)
