"""Scores forecasts against the readings that later arrive."""

import math
from bisect import bisect_left, bisect_right
from operator import itemgetter
from typing import Any

import msgspec

from tracker.calibration.continuous import Z95, ContinuousScores
from tracker.calibration.recalibration import shrinkage
from tracker.calibration.recalibrator import Recalibrator
from tracker.estimators import Estimator
from tracker.estimators.protocol import QUANTILES, Value
from tracker.models.axes import Axis

EARLY, LATE = 0.025, 0.1
"""How far from a forecast's time its reading may be, as shares of the horizon."""
SPACING = 0.05
"""Forecasts that are scored lie this share of the horizon apart, so a burst of readings gains little."""
MOST_PENDING = 48

Pending = dict[str, list[tuple[float, ...]]]
"""Forecasts by horizon, input and version, ascending: their time, mean, quantiles, and raw over issued sd;
then, for an input whose noise follows the entity's volatility, that factor."""

_time = itemgetter(0)


class ForecastPair(msgspec.Struct, array_like=True, gc=False):
    """A reading, and the forecast of it with the sensor's noise added; or an event's chance, and 0 or 1."""

    key: str
    """As in `Pending`."""
    entity: str
    ts: float
    belief: dict[str, Any]
    reading: float


def horizon_key(seconds: float) -> str:
    """How a posterior names the forecast for so many seconds ahead."""
    return f"{seconds:.12g}"


def _of_reading(axis: Axis, mean: float, quantiles: list[float], shrink: float, sd: float) -> dict[str, Any]:
    """A variable's forecast as one of a reading, whose noise has this `sd` on the axis."""
    points = axis.to_points({"mean": mean, "quantiles": dict(zip(QUANTILES, quantiles, strict=True))})
    centre, median, noise = points["mean"], points["quantiles"]["0.5"], Z95 * sd
    noisy, raw = {}, {}
    for side, (level, point) in enumerate(points["quantiles"].items(), -1):
        noisy[level] = median + side * math.hypot(point - median, noise)
        raw[level] = centre + shrink * (point - centre)
    noisy, raw = (
        axis.to_values({"mean": centre, "sd": 0.0, "quantiles": q})["quantiles"] for q in (noisy, raw)
    )
    return {
        "mean": float(axis.moments(axis.point(mean), sd)[0]),
        "quantiles": noisy,
        "raw": {"mean": mean, "quantiles": raw, "noise": noise},
    }


class ForecastScores:
    """One model's scores for each horizon, and each input that measures a variable directly."""

    def __init__(self, estimator: Estimator[Any], recalibrator: Recalibrator) -> None:
        self._recalibrator = recalibrator
        config = estimator.config
        self._gauges = estimator.gauges() if config.forecast and config.calibration.forecasts else {}
        self._horizons = sorted(set(config.forecast))
        self._tracks = [
            (f"{horizon_key(seconds)}/{name}@{estimator.version}", place, seconds, name, gauge)
            for place, seconds in enumerate(self._horizons)
            for name, gauge in self._gauges.items()
        ]
        self._version = estimator.version
        self._own = {key: key.rpartition("@")[0] for key, *_ in self._tracks}
        """The keys of this version's forecasts → those of their scores."""
        self._axes = {name: estimator.variables[gauge.variable].axis for name, gauge in self._gauges.items()}
        self.scores = {
            self._own[key]: ContinuousScores(self._axes[name].turn, config.calibration.recent)
            for key, _, _, name, _ in self._tracks
        }
        self.delay = max(10.0, min(self._horizons, default=0.0))
        """How long new scores may wait to be published."""

    def adopt(self, pending: Pending, unversioned: str) -> Pending:
        """This version's stored forecasts. Those that name no version are of `unversioned`."""
        return {own: queue for key, queue in pending.items() if (own := self._present(key, unversioned))}

    def record(self, pending: Pending, posterior: dict[str, Any]) -> None:
        """Keeps a posterior's forecasts, which ascend by horizon. Of those with one `ts`, the last stands."""
        ts, ahead = posterior["ts"], list(posterior["forecast"].values())
        for key, place, seconds, name, gauge in self._tracks:
            queue, target = pending.setdefault(key, []), ts + seconds
            while queue and queue[-1][0] >= target:
                queue.pop()
            if not queue or target - queue[-1][0] >= SPACING * seconds:
                belief = ahead[place][gauge.variable]
                if "revision" in belief:  # That is about the truth, which labels have told from the sensor.
                    belief = belief["raw"]
                low, median, high = map(belief["quantiles"].__getitem__, QUANTILES)
                shrink = shrinkage(self._axes[name], belief)
                louder = [posterior["health"]["volatility"]] if gauge.volatile else []
                queue.append((target, belief["mean"], low, median, high, shrink, *louder))
                del queue[:-MOST_PENDING]

    def join(self, entity: str, pending: Pending, ts: float, values: dict[str, Value]) -> list[ForecastPair]:
        """The pairs to `count` for the forecasts that a reading answers, which it uses up."""
        pairs = []
        for key, _, seconds, name, gauge in self._tracks:
            if name not in values or not (queue := pending.get(key)):
                continue
            end = bisect_right(queue, ts + EARLY * seconds, key=_time)
            answered = queue[bisect_left(queue, ts - LATE * seconds, key=_time) : end]
            del queue[:end]
            if answered and gauge.low <= values[name] <= gauge.high:
                _, mean, low, median, high, shrink, *louder = min(answered, key=lambda it: abs(it[0] - ts))
                noise = math.prod(louder, start=gauge.sd)
                belief = _of_reading(self._axes[name], mean, [low, median, high], shrink, noise)
                pairs.append(ForecastPair(key, entity, ts, belief, values[name]))
        return pairs

    def count(self, pair: ForecastPair, unversioned: str) -> None:
        """Adds a pair to the scores if it is this version's. One that names none is of `unversioned`."""
        if key := self._own.get(self._present(pair.key, unversioned)):
            _, entity, ts, belief, reading = msgspec.structs.astuple(pair)
            horizon, _, name = key.partition("/")
            self.scores[key].add(entity, ts, belief, reading)
            self._recalibrator.learn(self._gauges[name].variable, entity, ts, belief, reading, horizon)

    def _present(self, key: str, unversioned: str) -> str:
        """This version's key for a forecast that it would have made too. Empty for any other."""
        if key in self._own:
            return key
        for track, version in (key.rpartition("@")[::2], (key, unversioned)):
            if track in self.scores and version in self._recalibrator.versions:
                return f"{track}@{self._version}"
        return ""

    def report(self) -> dict[str, dict[str, Any]]:
        horizons: dict[str, dict[str, Any]] = {}
        for key, _, _, name, gauge in self._tracks:
            horizon = key.partition("/")[0]
            scores = {
                **self.scores[self._own[key]].report(),
                **self._recalibrator.report(gauge.variable, horizon),
            }
            horizons.setdefault(horizon, {})[name] = {"variable": gauge.variable, **scores}
        return horizons
