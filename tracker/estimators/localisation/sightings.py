"""Range and bearing to known landmarks: the readings, their likelihood, and the poses they imply.

Kernels take particles with the rows x, y, heading and range gain, and a table with one row for
each sighting: the landmark's x and y, the distance, its sd, the bearing, its sd, and the share of
a fresh sighting that this one is worth.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tracker.errors import excerpt
from tracker.estimators.particle.noise import branch, normal_pair, uniform_pair
from tracker.estimators.particle.weights import exponentiate
from tracker.numerics.parallel import BLOCK, blocks, run_parallel
from tracker.numerics.simd import copy_columns, f32, log, sincos, vectorised, wrap
from tracker.numerics.types import Floats, Singles
from tracker.values import Number, is_missing

MAX_SIGHTINGS = 256
MAX_RANGE = 1e5
MAX_ID_LENGTH = 100
FREEDOM = 6
"""Errors follow Student's t with this many degrees of freedom."""
CLUTTER = 1 / (10 * math.tau)
"""The density of a false sighting: any bearing, and any of ten metres."""
GATE = 20.0
"""The squared error, in standard deviations, beyond which a sighting does not fit a particle."""
FITS = 0.01
"""A sighting misses when it fits less than this share of the belief."""


def landmark_id(raw: object) -> str:
    """One spelling for each id, so that 7, 7.0 and "007" name the same landmark."""
    text = str(raw).strip().casefold()
    if not isinstance(raw, str | int | float) or len(text) > MAX_ID_LENGTH:
        raise ValueError(
            f"{excerpt(raw)} is not a landmark id: a number, or up to {MAX_ID_LENGTH} characters"
        )
    whole, _, fraction = text.partition(".")
    return str(int(whole)) if whole.isdecimal() and not fraction.strip("0") else text


class Sightings:
    """Parses a list of `{id, range, bearing}` into sorted lists. An incomplete sighting is left out."""

    form = "list of id, range and bearing"
    _fields = (("range", Number(0, MAX_RANGE)), ("bearing", Number(-math.tau - 0.01, math.tau + 0.01)))

    def __call__(self, raw: object) -> list[list[Any]] | None:
        if is_missing(raw):
            return None
        items = [raw] if isinstance(raw, Mapping) else raw
        if not isinstance(items, list | tuple):
            raise ValueError(f"{excerpt(raw)} is not a list of {{id, range, bearing}}")
        if len(items) > MAX_SIGHTINGS:
            raise ValueError(f"{len(items):,} sightings are more than the limit of {MAX_SIGHTINGS}")
        return sorted(sighting for sighting in map(self._parse, items) if None not in sighting)

    def _parse(self, item: object) -> list[Any]:
        if not isinstance(item, Mapping) or not item.keys() >= {"id", "range", "bearing"}:
            raise ValueError(f"a sighting needs id, range and bearing, and this is {excerpt(item)}")
        sighting: list[Any] = [None if is_missing(item["id"]) else landmark_id(item["id"])]
        for field, parse in self._fields:
            try:
                sighting.append(parse(item[field]))
            except ValueError as error:
                raise ValueError(f"{field} (in metres and radians): {error}") from None
        return sighting


def weigh_sightings(
    particles: Singles, log_weights: Singles, table: Floats, outliers: float
) -> tuple[Singles, int]:
    """The log weights with the sightings' log-likelihood added, and how many of them miss."""
    count = len(log_weights)
    weighed, fits = np.empty(count, np.float32), np.empty((blocks(count), len(table)))
    run_parallel(
        _score_sightings,
        len(fits),
        1.5 * count * len(table),
        particles,
        log_weights,
        table,
        outliers,
        weighed,
        fits,
    )
    return weighed, sum(fit < FITS for fit in np.add.reduce(fits).tolist())


@vectorised
def _score_sightings(
    first: int,
    last: int,
    particles: Singles,
    log_weights: Singles,
    table: Floats,
    outliers: float,
    weighed: Singles,
    fits: Floats,
) -> None:
    """`fits` (blocks, sightings) gets the weight of each block's particles that a sighting fits."""
    clutter = f32(outliers * CLUTTER)
    for block in range(first, last):
        part = slice(block * BLOCK, (block + 1) * BLOCK)
        x, y, theta, gain = particles[0][part], particles[1][part], particles[2][part], particles[3][part]
        before, after = log_weights[part], weighed[part]
        weights = exponentiate(before)
        for i in range(len(x)):
            after[i] = before[i]
        for row in range(len(table)):
            mark_x, mark_y, measured = f32(table[row, 0]), f32(table[row, 1]), f32(table[row, 2])
            per_metre, bearing, per_radian = (
                f32(1 / table[row, 3]),
                f32(table[row, 4]),
                f32(1 / table[row, 5]),
            )
            peak, worth = f32((1 - outliers) / math.tau) * per_metre * per_radian, f32(table[row, 6])
            fit = f32(0)
            for i in range(len(x)):
                dx, dy = mark_x - x[i], mark_y - y[i]
                distance = np.sqrt(dx * dx + dy * dy) + f32(1e-9)
                sin, cos = sincos(theta[i] + bearing)
                # The chord between the seen and the expected direction: their angle, with no seam at ±π.
                chord = (dx / distance - cos) ** 2 + (dy / distance - sin) ** 2
                error = ((distance * gain[i] - measured) * per_metre) ** 2 + chord * per_radian * per_radian
                tail = f32(1) / (f32(1) + min(error, f32(1e8)) * f32(1 / FREEDOM))
                after[i] += worth * log(clutter + peak * tail ** (FREEDOM // 2 + 1))
                fit += weights[i] * f32(error < f32(GATE))
            fits[block, row] = fit


@vectorised
def place_around(seen: Floats, gain_sd: float, count: int, key: int) -> Singles:
    """Poses (4, count) on the circle from which a landmark looks as one row of the table says."""
    poses = np.empty((4, count), np.float32)
    first, second, third = branch(key, 0), branch(key, 1), branch(key, 2)
    for i in range(count):
        a, b = normal_pair(first, i)
        gain = max(1 + gain_sd * normal_pair(second, i)[0], 0.1)
        distance = abs(seen[2] + seen[3] * a) / gain
        direction = f32(math.tau * (i + uniform_pair(third, i)[0]) / count)
        sin, cos = sincos(direction)
        poses[0, i] = seen[0] - distance * cos
        poses[1, i] = seen[1] - distance * sin
        poses[2, i] = wrap(f32(direction - seen[4] + seen[5] * b))
        poses[3, i] = gain
    return poses


def shift_gains(particles: Singles, gain_sd: float, forgotten: float, key: int) -> Singles:
    """Lets range gains wander around 1, so that resampling does not leave only one."""
    shifted, sd = np.empty(particles.shape, np.float32), gain_sd * math.sqrt(forgotten * (2 - forgotten))
    run_parallel(
        _shift_gains,
        blocks(particles.shape[1]),
        1.5 * particles.shape[1],
        particles,
        forgotten,
        sd,
        key,
        shifted,
    )
    return shifted


@vectorised
def _shift_gains(
    first: int, last: int, particles: Singles, pull: float, sd: float, key: int, shifted: Singles
) -> None:
    for start in range(first * BLOCK, last * BLOCK, BLOCK):
        part = slice(start, start + BLOCK)
        copy_columns(particles, shifted, part)
        gain = shifted[3][part]
        for i in range(len(gain)):
            gain[i] += f32(pull) * (f32(1) - gain[i]) + f32(sd) * normal_pair(key, start + i)[0]
