"""What the page needs to show a file: the file's own clock, and each entity's beliefs all through it."""

import math
from bisect import bisect_left
from itertools import groupby, islice
from operator import attrgetter
from typing import Any

from tracker.engine import Config, Engine
from tracker.engine.audit import Audit
from tracker.engine.observers import Observers
from tracker.engine.state.entity import Entity
from tracker.web.history import MOST_POINTS, Point, compact_beliefs, shown_readings
from tracker.web.summary import featured

MOST_VARIABLES = 24
"""Of a model's variables, so many have a past beyond the rewind window."""
FEWEST_KEPT, MOST_KEPT, KEPT_IN_ALL = 64, 4800, 500_000
"""The points of one entity, which are fewer where there are many."""
LATEST = 8
"""So many are never thinned, since the page shows each input's last reading."""

_TIME = attrgetter("ts")


class Playback:
    """Its engine is given the file. Nothing here goes by the wall clock, so the file's end stays as it is."""

    def __init__(self, config: Config, name: str) -> None:
        self.name, self.finished = name, False
        self.audit = Audit(config)
        observers = Observers(posterior=self._note_time, update=self._note_point)
        self.engine = Engine(config, observers=self.audit.watching(observers))
        self.now = -math.inf
        """The latest arrival, or where the file has none, the latest timestamp."""
        self._points: dict[tuple[str, str], list[Point]] = {}
        self._variables = {
            model: tuple(islice(featured(estimator), MOST_VARIABLES))
            for model, estimator in config.models.items()
        }

    def silence(self, entity: Entity) -> float:
        return max(0.0, self.now - (entity.seen if entity.seen < math.inf else entity.ts))

    def describe(self) -> dict[str, Any]:
        return {
            "file": self.name,
            "ts": self.now if self.now > -math.inf else None,
            "finished": self.finished,
        }

    def past(self, model: str, name: str, span: float) -> list[Point]:
        """The last `span` seconds of an entity's posteriors, as many as a chart can show."""
        points = self._points.get((model, name), [])
        start = bisect_left(points, points[-1].ts - span, key=_TIME) if points else 0
        return self._thinned(model, points[start:], MOST_POINTS)

    def _note_time(self, posterior: dict[str, Any], news: bool, at: float | None) -> None:
        self.now = max(self.now, posterior["ts"] if at is None else at)

    def _note_point(self, posterior: dict[str, Any]) -> None:
        model, name, ts = posterior["model"], posterior["entity"], posterior["ts"]
        points = self._points.setdefault((model, name), [])
        while points and points[-1].ts >= ts:
            points.pop()
        readings = shown_readings(self.engine.runtimes[model].entities[name].timeline.observations_at(ts))
        points.append(Point(ts, compact_beliefs(posterior["beliefs"], self._variables[model]), readings))
        most = min(MOST_KEPT, max(FEWEST_KEPT, KEPT_IN_ALL // len(self._points)))
        if len(points) > most:
            points[:] = self._thinned(model, points, most // 2)

    def _thinned(self, model: str, points: list[Point], most: int) -> list[Point]:
        """Each stretch of time keeps the first variable's lowest and highest, so that no peak is lost."""
        if len(points) <= most:
            return points
        first, (variable, state) = points[0], next(iter(featured(self.engine.config.models[model]).items()))
        # Widths that are powers of two nest, so thinning again moves no border.
        width = 2.0 ** math.ceil(math.log2((points[-1].ts - first.ts) / ((most - LATEST) // 2 - 2)))

        def height(point: Point) -> float:
            belief = point.beliefs.get(variable, (0.0,))
            if isinstance(belief, dict):
                return float(belief.get(state, 0.0) if state else max(belief.values()))
            return float(belief[0])

        kept = {point.ts: point for point in (first, *points[-LATEST:])}
        for _, group in groupby(points, lambda point: point.ts // width):
            stretch = sorted(group, key=height)
            # A refresh or a repeat has no reading to draw.
            stretch = [point for point in stretch if point.readings] or stretch
            kept |= {point.ts: point for point in (stretch[0], stretch[-1])}
        return sorted(kept.values(), key=_TIME)
