"""Scores the chances of events with `within` against the labels, and the readings, that follow them.

A chance opens a window. The event came about if an observation in the window meets its condition, and did not
if none does. A window with a long gap in its observations, before any such one, scores nothing.

Each quantile of the time until the event is scored as a chance too: its level, of the event's coming by then.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from tracker.calibration.categorical import CategoricalScores
from tracker.calibration.forecasts import EARLY, ForecastPair
from tracker.config.model import EventConfig
from tracker.estimators import Estimator, Gauge
from tracker.estimators.protocol import Value, Variable, digest
from tracker.estimators.quantities import probabilities

SPACING, GAP = 0.1, 0.6
"""As shares of `within`: the least time between windows, and the longest gap in one."""
OUTCOMES = ("no", "yes")
_UNTIL = "until "
"""Before a key, for the scores of quantiles."""


class OpenChance(msgspec.Struct, array_like=True, gc=False):
    """A chance that waits for its outcome."""

    start: float
    chance: float = 0.0
    version: str = ""
    """Of the model that gave it. Empty until the chance for a label's time has been looked up."""
    quantiles: dict[str, float] = {}
    """Level → seconds, for those of the time until the event that lie inside the window."""


class Watch(msgspec.Struct, array_like=True, gc=False):
    """One entity's open windows, for one event and one source of observations."""

    windows: list[OpenChance] = []
    opened: float = -math.inf
    """The start of the newest window, which may have closed."""
    seen: float = -math.inf
    held: bool = False
    """The time of the last observation, and whether it met the condition."""


Watches = dict[str, Watch]
Lookup = Callable[[float], tuple[str, Mapping[str, Any]]]
"""A time → the version that answered for it, and what `EventScores.kept` gave of that posterior."""


class _Track(NamedTuple):
    key: str
    name: str
    event: EventConfig
    source: str = ""
    gauge: Gauge | None = None
    """None for labels."""


class EventScores:
    """One model's scores for each such event: against labels, and each input that measures its variable."""

    def __init__(
        self, estimator: Estimator[Any], labelled: Collection[str], versions: Collection[str]
    ) -> None:
        """`versions` are those whose chances count, and may grow."""
        config, settings = estimator.config, estimator.config.calibration
        self._versions, self._estimator, self._variables = versions, estimator, estimator.variables
        self._quantities = probabilities({}, config.events)
        self._of_labels: list[_Track] = []
        self._of_readings: list[_Track] = []
        for name, event in config.events.items():
            if not event.within:
                continue
            # An edited event is another event.
            key = digest([name, event.model_dump(mode="json", exclude={"time_until"})])[:8]
            if set(self._quantities[name].variables(estimator)) <= set(labelled):
                self._of_labels.append(_Track(key, name, event))
            for source, gauge in estimator.gauges().items() if settings.forecasts else ():
                if gauge.variable == event.variable:
                    self._of_readings.append(_Track(f"{key}:{source}", name, event, source, gauge))
        self.scores = {
            prefix + track.key: CategoricalScores(OUTCOMES, settings.bins, settings.recent)
            for track in (*self._of_labels, *self._of_readings)
            for prefix in ("", _UNTIL)[: 1 + track.event.time_until]
        }

    def adopt(self, watches: Watches) -> Watches | None:
        """Those of an entity's stored watches that are still of use."""
        return {key: watch for key, watch in watches.items() if key in self.scores} or None

    def kept(self, posterior: Mapping[str, Any]) -> dict[str, Any] | None:
        """What history must hold of a posterior, for the labels to come."""
        chances = posterior.get("events", {})
        return {it.key: _said(posterior, it.name) for it in self._of_labels if it.name in chances} or None

    def record(self, watches: Watches, posterior: Mapping[str, Any]) -> None:
        """Opens windows for the readings behind a posterior. Of those with one `ts`, the last stands."""
        for track in self._of_readings:
            watch = watches.get(track.key) or watches.setdefault(track.key, Watch())
            if watch.seen == posterior["ts"] and (window := _open(watch, track.event)):
                window.chance, window.quantiles = _said(posterior, track.name)
                window.version = posterior["version"]

    def read(
        self, entity: str, watches: Watches, ts: float, values: Mapping[str, Value]
    ) -> list[ForecastPair]:
        """The pairs to `count` for the windows that a reading closes."""
        pairs = []
        for key, _, event, source, gauge in self._of_readings:
            if gauge and source in values and key in watches:
                holds = _shows(event, self._variables[event.variable], gauge, values[source])
                pairs += [] if holds is None else _observe(key, entity, watches[key], event, ts, holds)
        return pairs

    def label(
        self, entity: str, watches: Watches, ts: float, truths: Mapping[str, Value], lookup: Lookup
    ) -> list[ForecastPair]:
        """The same for a label, which also opens one. Its chance is looked up at the next label.

        By then the posterior for its time has come, even if that followed the label.
        """
        pairs = []
        for key, name, event, *_ in self._of_labels:
            watch = watches.get(key) or Watch()
            if ts <= watch.seen or (holds := self._quantities[name].met_by(self._estimator, truths)) is None:
                continue
            if watch.windows and not watch.windows[-1].version:
                version, chances = lookup(start := watch.windows.pop().start)
                if key in chances:
                    chance, quantiles = chances[key]
                    watch.windows.append(OpenChance(start, chance, version, quantiles))
            pairs += _observe(key, entity, watch, event, ts, holds)
            _open(watch, event)
            watches[key] = watch
        return pairs

    def count(self, pair: ForecastPair) -> None:
        """Adds a pair to the scores, if it is about one of these events and from this version."""
        if pair.key in self.scores and pair.belief["version"] in self._versions:
            self.scores[pair.key].add(pair.entity, pair.ts, pair.belief, OUTCOMES[int(pair.reading)])

    def report(self) -> dict[str, dict[str, Any]]:
        events: dict[str, dict[str, Any]] = {}
        for key, name, event, source, gauge in (*self._of_labels, *self._of_readings):
            variable = ", ".join(self._quantities[name].variables(self._estimator))
            own = events.setdefault(name, {"variable": variable, "labels": None, "readings": {}})
            parts = {key: own}
            if event.time_until:
                parts[_UNTIL + key] = own.setdefault("time_until", {"labels": None, "readings": {}})
            for scored, part in parts.items():
                if gauge:
                    part["readings"][source] = self.scores[scored].report()
                else:
                    part["labels"] = self.scores[scored].report()
        return events


def by_source(name: str, report: Mapping[str, Any]) -> Iterator[tuple[str, str | None, dict[str, Any]]]:
    """From one event's part of a report: a title, the input or None for labels, and their scores."""
    for title, part in ((name, report), (f"{name}, time until", report.get("time_until"))):
        for source, scores in [(None, part["labels"]), *part["readings"].items()] if part else ():
            if scores:
                yield title, source, scores


def _said(posterior: Mapping[str, Any], name: str) -> tuple[float, dict[str, float]]:
    """An event's chance and quantiles. One of 0 claims more than its level, so it is left out."""
    times = posterior.get("time_until", {}).get(name, {}).get("quantiles", {})
    return posterior["events"][name], {level: seconds for level, seconds in times.items() if seconds}


def _shows(event: EventConfig, variable: Variable, gauge: Gauge, reading: float) -> bool | None:
    """Whether a reading meets the condition. None for a censored one that leaves that open."""
    if gauge.low <= reading <= gauge.high:
        return variable.meets(event, reading)
    least, most = (-math.inf, gauge.low) if reading < gauge.low else (gauge.high, math.inf)
    low, high = event.interval
    if low <= least and most <= high:
        return True
    return False if most <= low or high <= least else None


def _open(watch: Watch, event: EventConfig) -> OpenChance | None:
    """The window that starts at the last observation, unless another began too shortly before."""
    if watch.seen - watch.opened >= SPACING * event.horizon:
        watch.opened = watch.seen
        watch.windows.append(OpenChance(watch.seen))
    return watch.windows[-1] if watch.windows and watch.windows[-1].start == watch.seen else None


def _pair(key: str, entity: str, ts: float, chance: float, version: str, came: bool) -> ForecastPair:
    belief = {"probs": {"no": 1 - chance, "yes": chance}, "version": version}
    return ForecastPair(key, entity, ts, belief, float(came))


def _observe(
    key: str, entity: str, watch: Watch, event: EventConfig, ts: float, holds: bool
) -> list[ForecastPair]:
    if ts <= watch.seen:
        return []
    pairs, waiting, within = [], [], event.horizon
    for window in watch.windows:
        end = window.start + within
        # Only one that opened at the last observation is still there after that met the condition.
        met = watch.held or (holds and ts <= end + EARLY * within)
        if not watch.held and min(ts, end) - watch.seen > GAP * within:
            continue
        if met or ts >= end - EARLY * within:
            pairs.append(_pair(key, entity, window.start, window.chance, window.version, met))
            came = window.start if watch.held else (watch.seen + ts) / 2 if met else math.inf
            for level, seconds in window.quantiles.items():
                by = window.start + seconds
                pairs.append(_pair(_UNTIL + key, entity, by, float(level), window.version, came <= by))
        else:
            waiting.append(window)
    watch.windows, watch.seen, watch.held = waiting, ts, holds
    return pairs
