"""What is kept of each sensor, as records that kernels read by name.

A sensor is watched through four *channels*, each smoothed over five spans of readings, which gives its
control charts. Stores hold these records as bytes, so a change to `SENSOR` needs a new `FORMAT`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker.estimators.anomaly import rhythms

FORMAT = 1
LEVEL, CHANGE, NOISE, RELATION = range(4)
CHANNELS = ("level", "change", "noise", "relation")
SPANS = (1.0, 4.0, 16.0, 64.0, 256.0)
KNOWN, OLDER, NEWER = range(3)
"""Sums pass from the last of these stages to the first, unless an episode begins meanwhile. So the start of a
fault, before it is noticed, is not learnt."""
LAGS, PEERS, ONSETS = 3, 3, 8

_EACH, _CHARTS = (len(CHANNELS),), (len(CHANNELS), len(SPANS))

SENSOR = np.dtype(
    [
        # The readings themselves.
        ("origin", "f8"),  # All that follows is in terms of (value - origin) / unit.
        ("unit", "f8"),
        ("last", "f8"),  # As it was sent.
        ("value", "f8"),
        ("ts", "f8"),
        ("gap", "f8"),  # The mean seconds between readings.
        ("pause", "f8"),  # The mean length of the gap that a random moment falls in.
        ("gaps", "f8"),
        ("grain", "f8"),  # The least change seen.
        ("changes", "f8"),
        ("rises", "f8"),
        ("falls", "f8"),
        # Learning.
        ("count", "f8"),  # Readings since learning last began, and the seconds that they took.
        ("age", "f8"),
        ("began", "f8"),  # When the cycle that it learns from began.
        ("seen", "f8", (2,)),  # The least and the greatest value that it has learnt since then.
        ("rhythmic", "?"),
        ("plausible", "?"),  # Whether its value may be one of a longer rhythm, which it has not seen whole.
        ("glitches", "f8"),  # In a row.
        ("unlearnt", "f8"),  # Seconds in which it may have drifted unseen.
        ("excused", "f8", (2,)),  # The times between which it learns a routine.
        ("onsets", "f8", (ONSETS,)),  # Of past episodes, newest first.
        # The normal.
        ("baseline", "f8", _EACH),
        ("support", "f8", _EACH),  # The readings that it rests on.
        ("drift", "f8", _EACH),  # The variance that it gains in a second.
        ("totals", "f8", (3, *_EACH)),
        ("readings", "f8", (3, *_EACH)),
        ("seconds", "f8", (3, *_EACH)),
        ("squares", "f8", (3, *_CHARTS)),
        ("swings", "f4", (3, *_CHARTS)),
        ("records", "f4", (3, *_CHARTS)),  # The greatest deviations.
        ("widening", "f4", _CHARTS),  # The log of the factor by which false alarms have raised each limit.
        ("limits", "f4", _CHARTS),  # In standard deviations; 0 for a chart that is not judged.
        ("gram", "f8", (LAGS + 1, LAGS + 1)),
        ("autoregression", "f8", (LAGS,)),
        ("slopes", "f8", (PEERS,)),  # 0 where there is no peer.
        ("peers", "i2", (PEERS,)),
        # The present.
        ("lags", "f8", (2,)),
        ("deviation", "f8"),  # From its baseline, with spikes clipped.
        ("smooth", "f8", _CHARTS),
        ("away", "f4", _CHARTS),  # Seconds since each chart was near its baseline.
        ("side", "i1", _CHARTS),
        ("score", "f8"),  # The worst chart's deviation over its limit.
        ("size", "f8"),  # That deviation in standard deviations, and its channel.
        ("channel", "i1"),
        # The episode.
        ("since", "f8"),
        ("lasted", "f8"),  # In readings, of which so many early ones were far beyond a limit.
        ("blatant", "f8"),
        ("peak", "f4", _CHARTS),
        ("accused", "i1", _CHARTS),
        ("abnormal", "?"),
        ("ready", "?"),  # It has finished learning.
        ("counter", "?"),
        ("standing", "?"),  # It is held, and has a value in force.
    ],
    align=True,
)

SETTINGS = np.dtype(
    [
        ("interval", "f8"),  # Seconds between false alarms of this one sensor.
        ("memory", "f8"),
        ("readings", "f8"),  # Learning takes these readings, or else `enough` seconds.
        ("enough", "f8"),
        ("cycle", "f8"),  # It also takes what comes in these seconds,
        ("alike", "f8"),  # except in these first ones, in which no rhythm has moved on.
        ("longest", "f8"),  # Until these seconds, a sensor with a rhythm takes any value that it has seen.
        ("counter", "i1"),  # 1 or 0 if the config says, and else -1.
        ("judged", "?"),
    ],
    align=True,
)

Sensor = Any
"""One record of `SENSOR`."""
Settings = Any
"""One record of `SETTINGS`."""
Records = NDArray[Any]
State = list[Any]
"""A `SensorBank` as plain data, in which the records are bytes."""


class SensorBank(NamedTuple):
    """An entity's state. Each array has a row for each of `names`."""

    names: list[str]
    ts: float
    sensors: Records
    products: NDArray[Any]
    """[i, j] is the mean product of two sensors' deviations, at the readings of the first."""
    knots: NDArray[Any]
    visits: NDArray[Any]

    @classmethod
    def blank(cls, names: Sequence[str], periods: Sequence[float]) -> "SensorBank":
        count = len(names)
        sensors = np.zeros(count, SENSOR)
        sensors["unit"], sensors["onsets"], sensors["began"] = 1.0, -np.inf, -np.inf
        sensors["origin"] = sensors["last"] = sensors["ts"] = np.nan
        knots = np.zeros((count, rhythms.knot_bounds(periods)[-1], 2), np.float32)
        visits = np.zeros((count, len(periods), rhythms.COLUMNS))
        return cls(list(names), 0.0, sensors, np.zeros((count, count), np.float32), knots, visits)

    @classmethod
    def copied(cls, state: State) -> "SensorBank":
        """One that may be changed in place."""
        names, ts, sensors, products, knots, visits = state
        return cls(names, ts, sensors.copy().view(SENSOR), products.copy(), knots.copy(), visits.copy())

    def plain(self) -> State:
        return [self.names, self.ts, self.sensors.view(np.uint8), self.products, self.knots, self.visits]

    def take_from(self, other: "SensorBank") -> None:
        """Takes on what another knows of the inputs that both have. A relation needs all its peers."""
        places = np.array([self.names.index(name) if name in self.names else -1 for name in other.names])
        theirs = np.flatnonzero(places >= 0)
        ours = places[theirs]
        self.sensors[ours], self.knots[ours] = other.sensors[theirs], other.knots[theirs]
        self.visits[ours] = other.visits[theirs]
        self.products[np.ix_(ours, ours)] = other.products[np.ix_(theirs, theirs)]
        peers, slopes = places[other.sensors["peers"][theirs]], other.sensors["slopes"][theirs]
        self.sensors["peers"][ours] = np.maximum(peers, 0)
        self.sensors["slopes"][ours[((peers < 0) & (slopes != 0)).any(axis=1)]] = 0.0
