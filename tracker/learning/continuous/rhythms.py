"""Finds daily and weekly rhythms, as lines that stand out from the periodogram around them.

Each stretch of readings is averaged onto a grid and cut to whole cycles, so that a harmonic falls on one
Fourier frequency and leaks into no other. The grid is differenced first, which flattens a drift's spectrum.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracker.base.times import DAY
from tracker.learning.first_guess import TimeSeries
from tracker.models.axes import Axis
from tracker.numerics.types import Floats

_CYCLES = {"daily": (DAY, range(1, 7)), "weekly": (7 * DAY, (1, 2, 3, 4, 5, 6, 8, 9, 13, 15))}
"""Lengths and harmonics. Those of a week beside the daily ones make a weekend's days unlike the others."""
_FEWEST_CYCLES, _MOST_CYCLES = 3, 60
_CELLS = 48
"""The most that a day is divided into."""
_NEIGHBOURS = 16
_FALSE_ALARM = 1e-3
"""The chance of finding a first harmonic of a cycle that is not there."""
_LATER = 1e-2
"""That of each further one."""
_FAINTEST = 0.03
"""A harmonic with less than this share of the readings' sd is not worth its place in the state."""


class Harmonic(NamedTuple):
    """A wave that repeats `order` times in each daily or weekly `cycle`."""

    cycle: str
    order: int
    sd: float

    @property
    def period(self) -> float:
        return _CYCLES[self.cycle][0] / self.order


def find_harmonics(series: TimeSeries, axis: Axis) -> list[Harmonic]:
    """The strongest first."""
    points = axis.point(series.values)
    points = np.unwrap(points, period=axis.turn) if axis.turn else points
    spread, found = min(float(points.std()), axis.turn or math.inf), []
    for cycle, (length, orders) in _CYCLES.items():
        cells = round(length / DAY * min(_CELLS, DAY / series.gap))
        tested = [order for order in orders if 2.5 * order <= cells]
        spectra = list(_spectra(series, points, length, cells)) if tested else []
        lines = [(order, *_line(spectra, order, cells)) for order in tested if spectra]
        if any(chance < _FALSE_ALARM / len(lines) for _, chance, _ in lines):
            found += [Harmonic(cycle, order, sd) for order, chance, sd in lines if chance < _LATER]
    return sorted((each for each in found if each.sd > _FAINTEST * spread), key=lambda each: -each.sd)


def _spectra(series: TimeSeries, points: Floats, length: float, cells: int) -> Iterator[tuple[int, Floats]]:
    """For each stretch, its number of cycles and the variance of its changes at each frequency."""
    breaks = np.flatnonzero((np.diff(series.entities) != 0) | (np.diff(series.times) > 2 * length)) + 1
    for times, own in zip(np.split(series.times, breaks), np.split(points, breaks), strict=True):
        places = (times - times[0]) * cells / length
        if (total := round(places[-1] + 1) // cells) < _FEWEST_CYCLES:
            continue
        _, cell, counts = np.unique(np.round(places), return_inverse=True, return_counts=True)
        centres, means = (np.bincount(cell, each) / counts for each in (places, own))
        changes = np.diff(np.interp(np.arange(total * cells + 1), centres, means))
        for part in np.array_split(changes.reshape(total, cells), math.ceil(total / _MOST_CYCLES)):
            if part.any():
                yield len(part), 2 * np.square(np.abs(np.fft.rfft(part.ravel())) / part.size)


def _line(spectra: list[tuple[int, Floats]], order: int, cells: int) -> tuple[float, float]:
    """The chance of so strong a line where there is none, by Fisher's method over stretches, and its sd."""
    from scipy.special import gammaincc

    surprise, variances = 0.0, []
    for cycles, power in spectra:
        at = order * cycles
        band = np.arange((at + 1) // 2, min(2 * at + 1, len(power)))
        band = band[band % cycles != 0]
        near = power[band[np.argsort(np.abs(np.log(band / at)))[:_NEIGHBOURS]]]
        # Without a line, this ratio has an F distribution with 2 and 2 × neighbours degrees of freedom.
        surprise += len(near) * math.log1p(power[at] / max(float(near.sum()), 1e-20 * float(power.max())))
        variances.append(power[at] - near.mean())
    gain = 2 * math.sin(math.pi * order / cells)
    sd = math.sqrt(max(np.average(variances, weights=[cycles for cycles, _ in spectra]), 0.0)) / gain
    return float(gammaincc(len(spectra), surprise)), sd
