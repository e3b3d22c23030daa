"""Keeps what one model's subscribers were told, and joins labels and later readings to it.

History is kept on each entity's clock, which runs on with arrival time while the entity is idle. Invariants:
- A posterior that evidence brings answers for its own `ts`. Of several with one `ts`, the last stands.
- What was published for a later time is not rewritten: a posterior that comes late follows it.
- Nor does an edit of the config rewrite anything: its posterior answers only from then on.
- So the last entry of an entity's history, at its frontier, is always what subscribers have now.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from tracker.calibration import LabelScorer
from tracker.calibration.history import Issued, pack_issued
from tracker.engine.ingest.readings import Placed
from tracker.engine.output.aggregator import ScoreAggregator
from tracker.engine.partition.forwards import ForAggregator, ForecastsScored, LabelsScored
from tracker.engine.state.entity import EarlyLabels, Entity
from tracker.engine.state.timers import AddTimer
from tracker.estimators.protocol import Value
from tracker.estimators.stepper import FilterState


class Recorder:
    """Works where the entity is, and gives each pair of a belief and a truth to the aggregator."""

    def __init__(
        self,
        scorer: LabelScorer,
        aggregator: ScoreAggregator,
        predicts: bool,
        add_timer: AddTimer,
        give_way: Callable[[], None],
    ) -> None:
        self._scorer, self._aggregator = scorer, aggregator
        self._predicts, self._add_timer, self._give_way = predicts, add_timer, give_way
        settings, self._reviser = scorer.estimator.config, scorer.recalibrator.reviser
        self._scored = (
            None if len(scorer.parsers) == len(scorer.estimator.variables) else list(scorer.parsers)
        )
        self._stale_after = settings.stale_after or math.inf
        self._resolution, self._keep = settings.calibration.every, settings.calibration.keep

    def record(
        self,
        entity: Entity,
        posterior: dict[str, Any],
        estimate: FilterState | None,
        at: float | None,
        edited: bool = False,
    ) -> None:
        """Keeps for the labels to come what subscribers know as of a posterior, which may be held back.

        It describes `estimate`, which only a model that learns needs.
        """
        scorer, throttled = self._scorer, entity.throttled
        held = throttled is not None and posterior["seq"] != entity.seq
        predicted = "predicted_for" in posterior
        if not entity.timeline.times:
            self._record_reset(entity, posterior, at)
            return
        if scorer.forecasts.scores and "forecast" in posterior and not (held or predicted):
            entity.forecasts = entity.forecasts or {}
            scorer.forecasts.record(entity.forecasts, posterior)
        if scorer.events.scores and not (held or predicted) and "events" in posterior:
            entity.watches = entity.watches or {}
            scorer.events.record(entity.watches, posterior)
        shown, clock = posterior, posterior["ts"]
        if throttled and held:
            shown = throttled.published
        elif throttled:
            throttled.published["version"] = posterior["version"]  # It may outlast a change of model.
        if (held and predicted) or not scorer.parsers:
            return
        usual = entity.seen == entity.anchor and not (entity.feeds or entity.stale)
        issued = Issued(
            shown["beliefs"],
            shown.get("version"),
            clock,
            None if usual else self._stale_at(entity, clock),
            scorer.events.kept(shown) if scorer.events.scores else None,
            self._reviser.known(posterior["beliefs"], estimate) if self._reviser and estimate else None,
        )
        prompt = at is None or at - entity.anchor < self._resolution
        if prompt and not (predicted or edited or entity.early or entity.awaited):
            self._store(entity, clock, issued)
            return
        if predicted:
            rescored = self._record_prediction(entity, issued, posterior["predicted_for"], at)
        elif edited:
            rescored = self._record_prediction(entity, issued, math.nextafter(clock, math.inf), at)
        else:
            rescored = self._record_evidence(entity, issued, at)
        if self._catch_up(entity, at) or rescored:
            self._aggregator.add(LabelsScored(at))

    def label(self, entity: Entity, times: list[float], truths: dict[str, Value], at: float | None) -> bool:
        """Scores one label at each of its times. False if it says nothing new."""
        clock, news = entity.ts, False
        if times[-1] > clock:
            self._catch_up(entity, at)
        frontier = entity.early.frontier if entity.early else clock
        timed = self._predicts and at is not None and entity.anchor < math.inf and clock > -math.inf
        reached = max(frontier, clock + entity.idle_for(at)) if timed else math.inf
        for ts in times:
            self._give_way()  # Labels call no estimator, and each may have to read the store.
            if self._add(self._scorer.join(entity.name, ts, truths, early=ts > reached)):
                news = True
                if ts > clock:
                    insort(entity.awaited, ts)
                if self._scorer.events.scores:
                    entity.watches, lookup = entity.watches or {}, partial(self._chances, entity, reached)
                    self._add(self._scorer.events.label(entity.name, entity.watches, ts, truths, lookup))
        if news and times[-1] > clock:
            self._catch_up(entity, at)
        return news

    def _chances(self, entity: Entity, reached: float, ts: float) -> tuple[str, dict[str, Any]]:
        """None for a time whose posteriors have yet to come."""
        return self._scorer.chances(entity.name, ts) if ts <= reached else ("", {})

    def score_forecasts(self, entity: Entity, readings: Placed, at: float | None) -> None:
        """Takes accepted readings in order of time. Those in conflict with the model score nothing."""
        forecasts, pending = self._scorer.forecasts, entity.forecasts or {}
        for ts, reading in readings:
            if ts in entity.timeline.conflicts:
                continue
            pairs = forecasts.join(entity.name, pending, ts, reading.values)
            if entity.watches:
                pairs += self._scorer.events.read(entity.name, entity.watches, ts, reading.values)
            if self._add(pairs):
                self._aggregator.add(ForecastsScored(at))

    def wake(self, entity: Entity, due: float) -> bool:
        """Acts on one entry of the timers. True if the entity changed."""
        if not (entity.early and entity.early.due == due):
            return False
        entity.early.due = math.inf
        if self._catch_up(entity, due):
            self._aggregator.add(LabelsScored(due))
        return True

    def online(self, entity: Entity) -> None:
        """Notes that a device is known to be online, which keeps the last posterior from going stale."""
        if not entity.stale and (last := self._scorer.latest(entity.name, math.inf)):
            self._store(entity, last[0], replace(last[1], stale_at=math.inf))

    def adopt(self, entity: Entity) -> None:
        """Takes on a stored entity, whose model may be of another version by now."""
        if entity.forecasts:
            entity.forecasts = self._scorer.forecasts.adopt(entity.forecasts, self._scorer.unversioned)
        if entity.watches:
            entity.watches = self._scorer.events.adopt(entity.watches)
        if entity.early and entity.early.due < math.inf:
            self._add_timer(entity.name, entity.early.due)

    def _store(self, entity: Entity, ts: float, issued: Issued) -> None:
        """Makes beliefs answer from `ts` on. `calibration.keep` runs on the entity's clock alone."""
        if self._scorer.parsers:
            keep = self._keep + (ts - issued.clock)
            self._scorer.history.record(entity.name, ts, pack_issued(ts, issued, self._scored), keep)

    def _record_evidence(self, entity: Entity, issued: Issued, at: float | None) -> bool:
        """True if labels that waited for the entity's clock were scored anew."""
        ts, early = issued.clock, entity.early
        present = reached = ts + entity.idle_for(at)
        # It did not move the clock, or it was held back. A shorter delay is not worth two more entries.
        delayed = present - ts >= self._resolution
        if delayed and (seen := self._scorer.latest(entity.name, after := math.nextafter(ts, math.inf))):
            self._store(entity, after, seen[1])
        overtaken = early is not None and early.frontier > ts
        self._store(entity, ts, replace(issued, stale_at=None) if delayed or overtaken else issued)
        if early and overtaken and at is not None:
            # Only once, or a device whose clock has fallen behind would never catch up with the frontier.
            present, early.offset = max(present, at + early.offset), -math.inf
        if delayed or overtaken:
            self._extend(entity, issued, present)
        passed = bisect_right(entity.awaited, ts)
        rescored = self._rejoin(entity, entity.awaited[:passed])
        del entity.awaited[:passed]
        if early and not (delayed or overtaken or entity.awaited):
            entity.early = None
        elif early:
            early.reached = min(early.reached, reached)
        return rescored

    def _record_prediction(self, entity: Entity, issued: Issued, ts: float, at: float | None) -> bool:
        """True if it answers for labels that were scored already."""
        ts = max(ts, issued.clock + entity.idle_for(at))
        early, awaited = self._extend(entity, issued, ts), entity.awaited
        if at is not None and early.frontier == ts:
            early.offset = ts - at
        start, end = bisect_left(awaited, early.frontier), bisect_right(awaited, early.reached)
        return self._rejoin(entity, awaited[start:end])

    def _record_reset(self, entity: Entity, posterior: dict[str, Any], at: float | None) -> None:
        """An entity without readings has no clock, so its posterior goes on that of its history, if any."""
        if (
            at is not None
            and entity.anchor < math.inf
            and (last := self._scorer.latest(entity.name, math.inf))
        ):
            clock = last[1].clock
            issued = Issued(posterior["beliefs"], posterior["version"], clock, self._stale_at(entity, clock))
            self._extend(entity, issued, math.nextafter(clock + entity.idle_for(at), math.inf))

    def _extend(self, entity: Entity, issued: Issued, ts: float) -> EarlyLabels:
        """Makes beliefs the last of the entity's history, from `ts` or else from its frontier."""
        early = entity.early = entity.early or EarlyLabels()
        # A frontier that far ahead is from a clock that has been given up.
        if not ts < early.frontier < ts + self._keep:
            early.frontier = ts
        self._store(entity, early.frontier, issued)
        return early

    def _stale_at(self, entity: Entity, clock: float) -> float | None:
        """On the entity's clock, as far as is known now."""
        if entity.stale or entity.online:
            return -math.inf if entity.stale else math.inf
        if math.inf in (entity.seen, entity.anchor):
            return None
        return clock + (entity.seen - entity.anchor) + self._stale_after

    def _catch_up(self, entity: Entity, at: float | None) -> bool:
        """Scores anew the labels that idle time has reached, and times the next. True if any change."""
        awaited = entity.awaited
        if not (awaited and self._predicts and entity.timeline.times) or at is None:
            return False
        early = entity.early = entity.early or EarlyLabels()
        start, end = bisect_right(awaited, early.reached), bisect_right(awaited, at, key=entity.arrival_of)
        early.reached = max([early.reached, entity.ts + entity.idle_for(at), *awaited[max(0, end - 1) : end]])
        if end < len(awaited) and (due := entity.arrival_of(awaited[end])) < early.due:
            early.due = due
            self._add_timer(entity.name, due)
        return self._rejoin(entity, awaited[start:end])

    def _rejoin(self, entity: Entity, times: list[float]) -> bool:
        return self._add([pair for ts in times for pair in self._scorer.rejoin(entity.name, ts)])

    def _add(self, pairs: Sequence[ForAggregator]) -> bool:
        for pair in pairs:
            self._aggregator.add(pair)
        return bool(pairs)
