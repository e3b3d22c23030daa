"""A step's readings weighed in one kernel call, which costs more than the arithmetic of a small model does.

`bank` has an entry for each input, end to end: the columns named below, then its sensor of `likelihoods`.
`readings` is one flat array too. Each reading is its role, where its input's entry begins, and its value.
"""

import math

from tracker.models.likelihoods import Floats, add
from tracker.numerics.kernels import in_place

LENGTH, WIDTH, WEIGHT, SLOT, MEMORY, WATCHED, SENSOR = range(7)
"""`LENGTH` is the sensor's and `WIDTH` a value's. An input with a correlation time, `MEMORY`, has its age in
`state[SLOT]`. `WATCHED` is its row in a table of health, or −1."""
KEPT, NEW, SAMPLE = 0.0, 1.0, 2.0
"""The roles: a finding that stood before this step, one that stands from now on, and fresh evidence."""


@in_place()
def weigh(
    state: Floats, size: int, chain: int, ages: int, elapsed: float, bank: Floats, readings: Floats
) -> float:
    """Applies readings to a state of `Discrete` in place. A sample that comes early counts in part.

    The belief without findings begins at `chain`, and the last `ages` numbers are ages. Returns the
    log-likelihood of what is new given what is kept; NaN if a reading is absurd or what is kept impossible.
    """
    for i in range(len(state) - ages, len(state)):
        state[i] += elapsed
    base = state[chain:]
    if not chain:
        return normalise(base, size) if _add_all(base, SAMPLE, bank, readings) else math.nan
    for i in range(size):
        state[i] = base[i]
    plausible = _add_all(state, KEPT, bank, readings)
    before = normalise(state, size)
    plausible &= _add_all(base, SAMPLE, bank, readings)
    for i in range(size):
        state[i] = base[i]
    plausible &= _add_all(state, KEPT, bank, readings) & _add_all(state, NEW, bank, readings)
    normalise(base, size)
    return normalise(state, size) - before if plausible else math.nan


@in_place(no_cpython_wrapper=True)
def _add_all(total: Floats, role: float, bank: Floats, readings: Floats) -> bool:
    while len(readings):
        given, entry, sensor, value, readings = first(bank, readings)
        if given == role:
            weight, slot = entry[WEIGHT], int(entry[SLOT])
            if slot:
                weight *= min(1.0, total[slot] / entry[MEMORY])
                total[slot] = 0.0
            if not add(total, sensor, value, weight):
                return False
    return True


@in_place(inline="always")
def first(bank: Floats, readings: Floats) -> tuple[float, Floats, Floats, Floats, Floats]:
    """The first reading's role, entry, sensor and value, and then the other readings."""
    entry, value = bank[int(readings[1]) :], readings[2:]
    return readings[0], entry, entry[SENSOR : SENSOR + int(entry[LENGTH])], value, value[int(entry[WIDTH]) :]


@in_place()
def normalise(logs: Floats, size: int) -> float:
    """Shifts the first `size` log-weights to log-probabilities, and returns the log of their sum."""
    top = -math.inf
    for i in range(size):
        top = max(top, logs[i])
    if top == -math.inf:
        return top
    total = 0.0
    for i in range(size):
        logs[i] -= top
        total += math.exp(logs[i])
    log_total = math.log(total)
    for i in range(size):
        logs[i] -= log_total
    return top + log_total
