"""What a sensor's raw values show of its kind: its pace, the size of its steps, and whether it counts."""

import math

from tracker.estimators.anomaly.state import Sensor, Settings
from tracker.numerics.kernels import kernel
from tracker.values import LARGEST

RISES, FALLS = 8.0, 3.0
"""A sensor that rises so often before it first falls is a counter, until it has fallen so often."""
LATE = 3.0
"""After so many of its usual pauses, a sensor's last reading is no longer current."""
_REMEMBERED_GAPS = 100.0


@kernel()
def pace(sensor: Sensor, ts: float) -> tuple[float, float]:
    """Seconds since the last reading, and those of them that count as watched. An outage does not."""
    elapsed = 0.0 if math.isnan(sensor.ts) else max(ts - sensor.ts, 0.0)
    watched = min(elapsed, 10.0 * sensor.pause) if sensor.gaps >= 3.0 else elapsed
    sensor.ts = ts
    if watched:
        sensor.gaps = min(sensor.gaps + 1.0, _REMEMBERED_GAPS)
        sensor.gap += (watched - sensor.gap) / sensor.gaps
        sensor.pause += (watched - sensor.pause) * min(watched / (sensor.gap * sensor.gaps), 1.0)
    return elapsed, watched


@kernel()
def is_current(sensor: Sensor, ts: float) -> bool:
    """Whether its last reading still speaks for this time."""
    return bool(sensor.count > 0.0 and (sensor.standing or ts - sensor.ts <= LATE * sensor.pause))


@kernel()
def counts(sensor: Sensor, settings: Settings, raw: float) -> bool:
    """Whether it is a counter, as of this reading. A fall to under half is a restart."""
    if settings.counter >= 0:
        return bool(settings.counter)
    if raw > sensor.last and not (sensor.falls or sensor.ready):
        sensor.rises += 1.0
    elif raw < sensor.last:
        if not 0.0 <= raw < sensor.last / 2:
            sensor.falls += 1.0
        elif not sensor.counter:
            sensor.rises = 0.0
    return bool(sensor.falls < FALLS if sensor.counter else sensor.rises >= RISES and not sensor.falls)


@kernel()
def _resolution(value: float) -> float:
    """The last decimal place that a number is written to, or 1."""
    place = 1.0
    while place > 1e-30 and abs(value / place - round(value / place)) > 1e-9 * abs(value / place):
        place /= 10.0
    return place


@kernel()
def measure(sensor: Sensor, raw: float, elapsed: float) -> bool:
    """Sets `value` to a reading, or to a counter's gain a second. False if that is unknown."""
    last, sensor.last = sensor.last, raw
    if sensor.counter:
        if not (raw >= last and elapsed > 0.0):
            return False
        # To 12 bits, since the rounding of a steady counter's total grows with it, and would pass for noise.
        fraction, exponent = math.frexp(min((raw - last) / elapsed, LARGEST))
        raw = math.ldexp(round(fraction * 4096.0) / 4096.0, exponent)
    if math.isnan(sensor.origin):
        sensor.origin, sensor.value = raw, 0.0
    before, sensor.value = sensor.value, (raw - sensor.origin) / sensor.unit
    step = abs(sensor.value - before)
    if step > 1e-12 * abs(raw / sensor.unit) and not sensor.abnormal:
        if not sensor.changes:
            # Else the first change of a constant sensor would be one step, however large.
            written = min(_resolution(raw), _resolution(sensor.origin)) / abs(sensor.unit)
            sensor.grain = written if sensor.ready and not sensor.counter else step
        sensor.grain = min(sensor.grain, step)
        sensor.changes += 1.0
    return True
