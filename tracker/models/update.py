"""A step's readings applied in one kernel call, which costs more than the arithmetic of a small model does.

`sensor_table` has an entry for each input, end to end: the columns named below, then its `sensor` array.
`readings` is one flat array too. Each reading is its role, where its input's entry begins, and its value.
"""

import math

from tracker.models.observations import add
from tracker.numerics.kernels import in_place
from tracker.numerics.logspace import normalise
from tracker.numerics.types import Floats

LENGTH, WIDTH, WEIGHT, SLOT, MEMORY, WATCHED, SENSOR = range(7)
"""`LENGTH` is the sensor's and `WIDTH` a value's. An input with a correlation time, `MEMORY`, has its age in
`state[SLOT]`. `WATCHED` is its row in a table of health, or −1."""
KEPT, NEW, SAMPLE = 0.0, 1.0, 2.0
"""The roles: a finding that stood before this step, one that stands from now on, and fresh evidence."""


@in_place()
def update(
    state: Floats, size: int, chain: int, ages: int, elapsed: float, sensor_table: Floats, readings: Floats
) -> float:
    """Applies readings to a state of `Discrete` in place. A sample that comes early counts in part.

    The belief without findings begins at `chain`, and the last `ages` numbers are ages. Returns the
    log-likelihood of what is new given what is kept; NaN if a reading is absurd or what is kept impossible.
    """
    for i in range(len(state) - ages, len(state)):
        state[i] += elapsed
    base = state[chain:]
    if not chain:
        return normalise(base, size) if _add_all(base, SAMPLE, sensor_table, readings) else math.nan
    for i in range(size):
        state[i] = base[i]
    plausible = _add_all(state, KEPT, sensor_table, readings)
    before = normalise(state, size)
    plausible &= _add_all(base, SAMPLE, sensor_table, readings)
    for i in range(size):
        state[i] = base[i]
    plausible &= _add_all(state, KEPT, sensor_table, readings) & _add_all(state, NEW, sensor_table, readings)
    normalise(base, size)
    return normalise(state, size) - before if plausible else math.nan


@in_place(no_cpython_wrapper=True)
def _add_all(total: Floats, role: float, sensor_table: Floats, readings: Floats) -> bool:
    while len(readings):
        given, entry, sensor, value, readings = first_reading(sensor_table, readings)
        if given == role:
            weight, slot = entry[WEIGHT], int(entry[SLOT])
            if slot:
                weight *= min(1.0, total[slot] / entry[MEMORY])
                total[slot] = 0.0
            if not add(total, sensor, value, weight):
                return False
    return True


@in_place(inline="always")
def first_reading(sensor_table: Floats, readings: Floats) -> tuple[float, Floats, Floats, Floats, Floats]:
    """The first reading's role, entry, sensor and value, and then the other readings."""
    entry, value = sensor_table[int(readings[1]) :], readings[2:]
    return readings[0], entry, entry[SENSOR : SENSOR + int(entry[LENGTH])], value, value[int(entry[WIDTH]) :]
