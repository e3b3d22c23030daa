"""Control charts, and limits for them that give a chosen rate of false alarms.

A chart is an exponentially weighted mean of a channel. By Rice's formula, a Gaussian process passes z
standard deviations exp(-z²/2) times for each swing through its mean. If its variance is known only to ν
degrees of freedom, the mean of that factor is (1 + z²/ν)^(-ν/2). Counting swings gives both their rate and ν.
So a slow sensor that has seldom swung gets wide limits, whatever its number of readings. For tails that are
not Gaussian, a limit also stays well beyond the greatest deviation that was normal.
"""

import math

from tracker.estimators.anomaly.config import FEWEST
from tracker.estimators.anomaly.state import CHANNELS, KNOWN, NEWER, NOISE, OLDER, SPANS, Sensor, Settings
from tracker.numerics.kernels import kernel
from tracker.numerics.types import Floats

SHARES = (
    (0.04, 0.08, 0.14, 0.20, 0.20),
    (0.04, 0.03, 0.03, 0.0, 0.0),
    (0.0, 0.0, 0.03, 0.03, 0.03),
    (0.02, 0.03, 0.04, 0.03, 0.03),
)
"""Of a sensor's false alarms, by channel and span. They sum to 1."""
CLIP = 3.0
"""The most standard deviations by which one reading pulls the slower charts."""
MATURE = 6.0
"""A chart shows its spread after so many of its spans."""
FEWEST_SWINGS = 30.0
"""Between false alarms, since those of a very slow chart would otherwise fill much of the time."""
SPREAD_MEMORY = 4.0
_MARGIN = 1.2
_LONE_TAIL = 0.3
"""Single readings' records are taken to grow as this power of time, about as Student's t with ν = 3 does."""


@kernel()
def spread(sensor: Sensor, channel: int, span: int) -> float:
    """A chart's standard deviation. A sensor that has seldom changed may yet move by a step."""
    step = 0.25 * sensor.grain**2 / (1.0 + sensor.changes)
    floor = step ** (1 / 3) / 4 if channel == NOISE else step
    return math.sqrt(sensor.squares[KNOWN, channel, span] / max(sensor.readings[KNOWN, channel], 1.0) + floor)


@kernel()
def deviation(sensor: Sensor, channel: int, span: int, settings: Settings) -> float:
    """In standard deviations, allowing for the drift that is usual over the time when it did not learn."""
    drift = sensor.drift[channel] * sensor.unlearnt * (1.0 + sensor.unlearnt / settings.memory)
    sd = math.sqrt(spread(sensor, channel, span) ** 2 + drift)
    return (sensor.smooth[channel, span] - sensor.baseline[channel]) / sd if sd > 0.0 else 0.0


@kernel()
def rein(sensor: Sensor, channel: int, span: int, margin: float) -> None:
    """Holds a chart as near its baseline as the next faster one, give or take so many of that one's own sds.

    Else a large fault would linger in a slow chart, long after a faster one had seen it end.
    """
    smooth, baseline = sensor.smooth[channel], sensor.baseline[channel]
    own = math.sqrt(max(spread(sensor, channel, span - 1) ** 2 - spread(sensor, channel, span) ** 2, 0.0))
    most = max(abs(smooth[span - 1] - baseline) + margin * own, 0.0)
    smooth[span] = min(max(smooth[span], baseline - most), baseline + most)


@kernel()
def follow(sensor: Sensor, channel: int, value: float, seconds: float) -> float:
    """Moves a channel's charts on, and tallies them if normal. Returns the value with any spike clipped."""
    smooth = sensor.smooth[channel]
    seen = sensor.support[channel] + sensor.readings[OLDER, channel] + sensor.readings[NEWER, channel]
    if not seen:
        smooth[0] = smooth[1] = sensor.baseline[channel] = value
    baseline, reach = sensor.baseline[channel], CLIP * spread(sensor, channel, 0)
    smooth[0] = clipped = value
    if sensor.readings[KNOWN, channel] >= 8.0:
        clipped = min(max(value, min(smooth[1], baseline) - reach), max(smooth[1], baseline) + reach)
    for span in range(1, len(SPANS)):
        smooth[span] += (clipped - smooth[span]) / min(SPANS[span], seen + 1.0)
        if sensor.accused[channel, span] and SHARES[channel][span - 1]:
            rein(sensor, channel, span, 2.0)
    if not sensor.abnormal:
        sensor.readings[NEWER, channel] += 1.0
        sensor.seconds[NEWER, channel] += seconds
        sensor.totals[NEWER, channel] += clipped
    for span in range(len(SPANS)):
        size, sd = abs(smooth[span] - baseline), spread(sensor, channel, span)
        sensor.away[channel, span] = sensor.away[channel, span] + seconds if size > sd else 0.0
        if sensor.abnormal:
            continue
        sensor.squares[NEWER, channel, span] += size**2
        sensor.records[NEWER, channel, span] = max(sensor.records[NEWER, channel, span], size)
        side = 1 if smooth[span] > baseline else -1
        if side != sensor.side[channel, span] and size > sd / 2:
            sensor.side[channel, span] = side
            sensor.swings[NEWER, channel, span] += 1.0
    return clipped


@kernel()
def _pass_on(sums: Floats, kept: float) -> None:
    sums[KNOWN], sums[OLDER], sums[NEWER] = sums[KNOWN] * kept + sums[OLDER], sums[NEWER], 0.0


@kernel()
def advance(sensor: Sensor, settings: Settings) -> None:
    """Makes the older sums known, and the newer ones older."""
    for channel in range(len(CHANNELS)):
        count, seconds = sensor.readings[OLDER, channel], sensor.seconds[OLDER, channel]
        passed = min(seconds / settings.memory, count / 100.0)  # A memory holds at least 100 readings.
        if count:
            sensor.support[channel] = sensor.support[channel] * math.exp(-passed) + count
            miss = sensor.totals[OLDER, channel] - count * sensor.baseline[channel]
            sensor.baseline[channel] += miss / sensor.support[channel]
        kept = math.exp(-passed / SPREAD_MEMORY)
        _pass_on(sensor.readings[:, channel], kept)
        _pass_on(sensor.seconds[:, channel], kept)
        _pass_on(sensor.totals[:, channel], 0.0)
        for span in range(len(SPANS)):
            _pass_on(sensor.squares[:, channel, span], kept)
            _pass_on(sensor.swings[:, channel, span], kept)
            records = sensor.records[:, channel, span]
            records[KNOWN] = max(records[KNOWN] * math.sqrt(kept), records[OLDER])
            records[OLDER], records[NEWER] = records[NEWER], 0.0
            sensor.widening[channel, span] *= math.exp(-seconds / settings.interval / SPREAD_MEMORY)


@kernel()
def discard(sensor: Sensor, channel: int, first: int) -> None:
    """Empties a channel's sums from this stage on."""
    for stage in range(first, NEWER + 1):
        sensor.readings[stage, channel] = sensor.seconds[stage, channel] = sensor.totals[stage, channel] = 0.0
    for span in range(len(SPANS)):
        for stage in range(first, NEWER + 1):
            sensor.squares[stage, channel, span] = sensor.records[stage, channel, span] = 0.0
            sensor.swings[stage, channel, span] = 0.0
        if first == KNOWN:
            sensor.support[channel] = sensor.widening[channel, span] = sensor.limits[channel, span] = 0.0


@kernel()
def _freedom(squares: Floats, swings: Floats, span: int, spans: int) -> float:
    """Satterthwaite's ν. A chart's variance is a sum over its own band of frequencies and all slower ones."""
    doubt, left = 0.0, 1.0
    for band in range(span, spans):
        slower = min(squares[band + 1] / squares[span], left) if band + 1 < spans and squares[span] else 0.0
        doubt += (left - slower) ** 2 / (swings[band] + 2.0)
        left = slower
    return max(1.0 / doubt, 3.0)


@kernel()
def set_limits(sensor: Sensor, settings: Settings) -> None:
    """Works out `limits` and `drift` from the known sums."""
    for channel in range(len(CHANNELS)):
        count, seconds = sensor.readings[KNOWN, channel], sensor.seconds[KNOWN, channel]
        if count < FEWEST / 2 or not seconds:
            continue
        spans = 2
        while spans < len(SPANS) and MATURE * SPANS[spans] <= count:
            spans += 1
        squares, swung = sensor.squares[KNOWN, channel], sensor.swings[KNOWN, channel]
        # Of white noise, each chart has a quarter of the variance of the one before. The rest may be drift.
        slow = max(squares[spans - 1] - squares[spans - 2] / 4, 0.0) / count * 1.5
        # While that has seldom swung it may be a random walk, which gains six times its variance in its age.
        walk = 6.0 / seconds / (1.0 + (swung[spans - 1] / 8.0) ** 2)
        sensor.drift[channel] = slow * (1.0 / settings.memory + walk)
        for span in range(len(SPANS)):
            sensor.limits[channel, span] = 0.0
            if span >= spans or not SHARES[channel][span]:
                continue
            allowed = SHARES[channel][span] * seconds / settings.interval  # In its life so far.
            nu, sd = _freedom(squares, swung, span, spans), spread(sensor, channel, span)
            z = math.sqrt(nu * (max((swung[span] + 1.0) / allowed, FEWEST_SWINGS) ** (2.0 / nu) - 1.0))
            record = sensor.records[KNOWN, channel, span] / sd if sd else 0.0
            # A Gaussian's record grows as the root of the log of the number of swings.
            growth = math.sqrt(max(1.0 - math.log(allowed) / math.log(swung[span] + 9.0), 1.0))
            z = max(z, record * max(_MARGIN * growth, allowed**-_LONE_TAIL if span == 0 else 0.0))
            sensor.limits[channel, span] = z * math.exp(sensor.widening[channel, span])
