"""Finds the numbers that a device or a data set writes in place of a reading.

A real extreme is approached by other readings, as saturation is, or it never repeats. A code stands apart,
and either looks like a code, or has a sign or a size that its quantity cannot have.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracker.learning.screening.names import AMOUNTS, NEVER_ZERO, TEMPERATURES, says
from tracker.numerics.types import Floats, Indices, Mask
from tracker.values import LARGEST, SINGLE_PRECISION

_LIMITS = {str(2**bits - less) for bits in (15, 16, 31, 32) for less in (0, 1, 2)}
"""The digits of an integer type's ends. A device may have scaled them by ten or a hundred."""
_SMALL = (99, 99.9, 99.99, 127, 254, 255, -1, -9, -9.9, -9.99, -9.999)
"""Codes that many quantities can also truly reach."""
_ROUND = (-100, -200, -1000)
"""Codes that are also what a motor or a battery is set to in reverse."""
_NEGATIVE = (*_ROUND, -99, -99.9, -99.99, -127, -128, -196.6, -255, -273.15)
_POWER_ON = (85, 185)
"""What a DS18B20 thermometer reads before its first conversion, in °C and in °F."""
_VARIED = 10
"""With fewer different readings a column may hold levels or states, among which wide gaps are usual."""
_APART = 0.3
"""The least share of its distance from the median in which a code has no neighbour."""
_REPEATS = 3


class OddValues(NamedTuple):
    """The numbers of one column that are not like its readings."""

    codes: list[float]
    doubtful: list[float]
    """They stand apart and repeat, but may be real, as the two levels of a switched load are."""


def find_codes(name: str, values: Floats, follows: Mask) -> OddValues:
    """`values` are in order, with none missing. `follows` says which come next in time after the last."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 2:
        return OddValues([], [])
    # A code is among the few values at either end, unless it lies between readings and repeats.
    places = {*range(len(distinct))[:5], *range(len(distinct))[-5:], *np.argsort(-counts)[:20].tolist()}
    places.update(np.flatnonzero(np.isin(distinct, (0, *_POWER_ON))).tolist())
    thermometer = says(name, TEMPERATURES) or _in_sixteenths(distinct)
    marked = {
        place
        for place in places
        if _is_blatant(value := distinct.item(place))
        or _plain(value) in _SMALL
        or (thermometer and value in _POWER_ON)
    }
    suspects = marked | {place for place in places if distinct[place] == 0 or counts[place] >= _REPEATS}
    codes: set[int] = set()
    while True:
        verdicts = {}
        for place in suspects - codes:
            # Codes would hide each other, so none that looks like one is a neighbour.
            rest = np.ones(len(distinct), dtype=bool)
            rest[[place, *codes]] = False
            if rest.sum() > len(marked - codes - {place}):
                rest[[other for other in marked if _is_outer(distinct, other, marked)]] = False
            if rest.any():
                own = distinct.item(place), counts.item(place)
                suspect = _Suspect(name, *own, distinct[rest], counts[rest], values, follows)
                verdicts[place] = suspect.verdict(place in marked)
        if not (new := {place for place, verdict in verdicts.items() if verdict}):
            doubtful = [place for place, verdict in verdicts.items() if verdict is None]
            return OddValues(
                *([_plain(distinct.item(at)) for at in sorted(own)] for own in (codes, doubtful))
            )
        codes |= new


def _is_outer(distinct: Floats, place: int, marked: set[int]) -> bool:
    """Whether nothing but what looks like a code lies beyond it."""
    sides = range(place), range(place + 1, len(distinct))
    return any(all(other in marked for other in side) for side in sides)


def _plain(value: float) -> float:
    """As the device meant it, where it was stored in single precision."""
    short = float(f"{value:.7g}")
    rounded = value % 1 or abs(value) > LARGEST
    return short if rounded and abs(short - value) <= SINGLE_PRECISION * abs(value) else value


def _is_blatant(value: float) -> bool:
    """Whether it is a code that a quantity is unlikely to reach by chance."""
    digits = f"{abs(value := _plain(value)):.12g}".replace(".", "")
    repeated = re.fullmatch(r"9{3,}[08]?|8{3,}|7{3,}" + r"|6{3,}" * (value < 0), digits)
    large = abs(value) > 300 and (bool(repeated) or digits in _LIMITS)
    return large or value in _NEGATIVE or abs(value) > LARGEST


def _in_sixteenths(distinct: Floats) -> bool:
    """Whether the readings have a DS18B20's resolution, perhaps rounded to two decimals."""
    steps = distinct[np.abs(distinct) <= max(_POWER_ON)] * 16
    return bool((np.abs(steps - steps.round()) < 0.09).all() and (steps.round() % 2).any())


@dataclass(frozen=True, eq=False)
class _Suspect:
    """One value, beside the other distinct values of its column, which ascend."""

    name: str
    value: float
    count: int
    others: Floats
    counts: Indices
    values: Floats
    follows: Mask
    """These two are as `find_codes` takes them."""

    def quantile(self, level: float) -> float:
        return self.others.item(np.searchsorted(self.counts.cumsum(), level * self.counts.sum()))

    @cached_property
    def gap(self) -> float:
        return float(np.abs(self.others - self.value).min())

    @cached_property
    def width(self) -> float:
        return self.quantile(0.999) - self.quantile(0.001)

    @cached_property
    def step(self) -> float:
        """The readings' resolution."""
        return float(np.median(np.diff(self.others))) if len(self.others) > 1 else 0.0

    @cached_property
    def apart(self) -> float:
        """The share of the way from the median in which no reading lies."""
        return self.gap / abs(self.value - self.quantile(0.5))

    @property
    def wrong_sign(self) -> bool:
        return self.value < 0 <= self.others[0] or self.others[-1] < 0 < self.value

    @cached_property
    def brief(self) -> bool:
        """Whether it comes as dropouts do: for a reading or two, and at no steady pace as Sundays have."""
        at = self.values == self.value
        starts = np.flatnonzero(at[1:] & ~at[:-1] & self.follows[1:])
        if self.count > min(2 * len(starts), len(at) / 5):
            return False
        return len(starts) < _VARIED or np.bincount(np.diff(starts)).max() < 0.7 * len(starts)

    def verdict(self, marked: bool) -> bool | None:
        """Whether it is a code, or None if only the user can say."""
        amount = says(self.name, AMOUNTS)
        if marked and self.value in _POWER_ON and self._is_leapt_to():
            return True
        if marked and (found := self._is_marked_code(amount)) is not False:
            return found
        if amount or self.others[0] < self.value < self.others[-1] or len(self.others) < 2:
            return False
        if self.value == 0 and says(self.name, NEVER_ZERO):
            nearest = min(abs(self.quantile(0.02)), abs(self.quantile(0.98)))
            return nearest > max(0.1 * abs(self.quantile(0.5)), 3 * self.step, 1)
        if len(self.others) < 3 or self.gap <= 5 * self.step:
            return False
        # Any other value may be where a thermostat holds it, or where its sensor saturates.
        widths = 0.5 if self.count >= _REPEATS else 2
        if self.value == 0 and says(self.name, TEMPERATURES) and self.gap > widths * self.width:
            return True
        varied = len(self.others) >= _VARIED
        if self.count < _REPEATS or not (varied or self.gap > 5 * self.width):
            return False
        if varied and self.wrong_sign and self.apart > _APART:
            return True
        if self.gap > (0.5 if self.value == 0 else 1) * self.width:
            return (self.value in (0, *_POWER_ON) and self.brief) or None
        return None if self.value == 0 and self.apart > _APART else False

    def _is_marked_code(self, amount: bool) -> bool | None:
        blatant = _is_blatant(self.value)
        if self.value in _ROUND and -self.value in self.others[-1:]:
            return False  # Full left, beside full right.
        if self.value in _ROUND and amount:
            return None if self.gap > 5 * self.step and self.count >= _REPEATS else False
        if blatant and self.value < 0 <= self.others[0]:
            return True
        if len(self.others) == 1:  # Beside 0 alone, it is "on".
            return blatant and 0 < 2 * abs(self.others.item()) < self.gap
        if len(self.others) < _VARIED:
            return self.gap > 5 * float(np.ptp(self.others)) and (blatant or not amount or self.value < 0)
        if self.wrong_sign:
            # A quantity that only just passes 0 has fewer readings there than on the way.
            near = self.counts[self.others > 0][:3] if self.value < 0 else self.counts[-3:]
            return self.count > 3 * near.max() or (self.gap > 3 * self.step and self.apart > _APART / 3)
        if not blatant and self.value < 0:  # Noise may take a positive quantity a little below 0.
            positive = self.quantile(0.1) >= 0 and self.others[0] > self.value / 3
            return bool(positive and self.count >= _REPEATS and self.gap > 5 * self.step)
        if not blatant and amount:
            return False
        inside = self.others[0] < self.value < self.others[-1]
        if self.count < (_REPEATS if inside or not blatant else 2):
            return not inside and self.gap > min(self.width, abs(self.value) / 2 if blatant else self.width)
        if self.apart <= _APART or self.gap <= 5 * self.step:
            return False
        if inside or self.value < 0 or self.value in _POWER_ON or self.brief:
            return True
        # Just above the readings it may be the top of their scale: full brightness, 99%, or the dearest.
        percentage = 99 <= self.value < 100 and self.follows.any()
        return (self.gap > (1.5 if blatant else 2) * self.width and not percentage) or None

    def _is_leapt_to(self) -> bool:
        """Whether readings reach it at one bound, where they otherwise creep, even to its neighbours."""
        values, follows = self.values, self.follows[1:]
        at, steps = values == self.value, np.abs(np.diff(values))
        leaps, plain = steps[follows & (at[1:] != at[:-1])], follows & ~at[1:] & ~at[:-1]
        if len(leaps) < 2 or plain.sum() < _VARIED:
            return False
        size = np.quantile(leaps, 0.75)
        near = np.abs(values - self.value) < size / 10
        if 4 * (plain & (near[1:] | near[:-1]) & (steps > size / 2)).sum() > len(leaps):
            return False
        return bool(size > 10 * max(np.quantile(steps[plain], 0.9), self.step))
