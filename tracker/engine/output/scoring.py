"""Keeps what one model's subscribers were told, and publishes how it scores against labels and readings.

History is kept on each entity's clock, which runs on with arrival time through silence. Invariants:
- A posterior that evidence brings answers for its own `ts`. Of several with one `ts`, the last stands.
- What was published for a later time is not rewritten: a posterior that comes late follows it.
- So the last entry of an entity's history, at its frontier, is always what subscribers have now.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable
from functools import partial
from typing import Any

from tracker.calibration import LabelScorer
from tracker.calibration.early import EarlyLabels
from tracker.calibration.issued import Issued
from tracker.engine.ingest.readings import Reading
from tracker.engine.messages import Event
from tracker.engine.output.events import EventFactory
from tracker.engine.partition.channel import PartitionChannel
from tracker.engine.state.entity import Entity
from tracker.estimators.protocol import Value


class Scoring:
    def __init__(
        self,
        scorer: LabelScorer,
        publisher: EventFactory,
        channel: PartitionChannel,
        add_timer: Callable[[str, float], None],
        *,
        partitioned: bool,
    ) -> None:
        self._scorer = scorer
        self._publisher = publisher
        self._partitioned = partitioned
        self._add_timer = add_timer
        settings = scorer.estimator.config
        self._predicts = bool(scorer.estimator.temporal and settings.refresh)
        self._stale_after = settings.stale_after or math.inf
        self._resolution = settings.calibration.every
        self._keep = settings.calibration.keep
        publisher.record = self.record
        scorer.pace.schedule = partial(add_timer, "")
        scorer.tally = channel.to_aggregator("label", scorer.count)
        scorer.forecasts.tally = channel.to_aggregator("forecast", scorer.forecasts.count)
        self.labelled = channel.to_aggregator("labelled", self._labelled)
        self._foretold = channel.to_aggregator("foretold", self._forecasts_scored)
        self._share_corrections = channel.to_others("corrections", scorer.recalibrator.load)
        self.shared_corrections = scorer.recalibrator.corrections()
        """Those that the other partitions were last sent."""

    def record(
        self, name: str, entity: Entity, posterior: dict[str, Any], at: float | None, out: list[Event]
    ) -> None:
        """Keeps for the labels to come what subscribers know as of a posterior, which may be held back."""
        scorer, outgoing = self._scorer, entity.outgoing
        held = outgoing is not None and posterior["seq"] != entity.seq
        predicted = "predicted_for" in posterior
        if not entity.timeline.times:
            self._record_reset(name, entity, posterior, at)
            return
        if scorer.forecasts.scores and "forecast" in posterior and not (held or predicted):
            entity.forecasts = entity.forecasts or {}
            scorer.forecasts.record(entity.forecasts, posterior["ts"], posterior["forecast"])
        shown, clock = posterior, posterior["ts"]
        if outgoing and held:
            if predicted:
                return
            shown = outgoing.said
        elif outgoing:
            outgoing.said["version"] = posterior["version"]  # It may outlast a change of model.
        usual = entity.seen == entity.anchor and not (entity.feeds or entity.stale)
        stale_at = None if usual else self._stale_at(entity, clock)
        prompt = at is None or at - entity.anchor < self._resolution
        if prompt and not (predicted or entity.early or entity.awaited):
            scorer.record(name, clock, shown["beliefs"], shown.get("version"), clock, stale_at)
        elif scorer.parsers:
            issued = Issued(shown["beliefs"], shown.get("version"), clock, stale_at)
            if predicted:
                rescored = self._record_prediction(name, entity, issued, posterior["predicted_for"], at)
            else:
                rescored = self._record_evidence(name, entity, issued, at)
            if entity.awaited:
                rescored |= self._catch_up(name, entity, at)
            if rescored:
                self.labelled(at, out)

    def label(
        self, name: str, entity: Entity, times: list[float], truths: dict[str, Value], at: float | None
    ) -> bool:
        """Scores one label at each of its times. False if it says nothing new."""
        clock, news = entity.timeline.estimate.ts, False
        if times[-1] > clock:
            self._catch_up(name, entity, at)
        frontier = entity.early.frontier if entity.early else clock
        timed = self._predicts and at is not None and entity.anchor < math.inf and clock > -math.inf
        reached = max(frontier, _present(entity, clock, at)) if timed else math.inf
        for ts in times:
            if self._scorer.score(name, ts, truths, early=ts > reached):
                news = True
                if ts > clock:
                    insort(entity.awaited, ts)
        if news and times[-1] > clock:
            self._catch_up(name, entity, at)
        return news

    def score_forecasts(
        self,
        name: str,
        entity: Entity,
        readings: list[tuple[float, Reading]],
        at: float | None,
        out: list[Event],
    ) -> None:
        """Takes accepted readings in order of time. Those in conflict with the model score nothing."""
        forecasts, pending = self._scorer.forecasts, entity.forecasts or {}
        for ts, reading in readings:
            if ts not in entity.timeline.conflicts and forecasts.score(name, pending, ts, reading.values):
                self._foretold(at, out)

    def wake(self, name: str, entity: Entity | None, due: float, out: list[Event]) -> bool:
        """Acts on one entry of the timers. True if the entity changed."""
        if not name and due == self._scorer.pace.due:
            self._publish(out)
        if not (entity and entity.early and entity.early.due == due):
            return False
        entity.early.due = math.inf
        if self._catch_up(name, entity, due):
            self.labelled(due, out)
        return True

    def online(self, name: str, entity: Entity, at: float | None, out: list[Event]) -> None:
        """Notes that a device is known to be online, which keeps the last posterior from going stale."""
        if not entity.stale and (last := self._scorer.latest(name, math.inf)):
            self._scorer.record(name, last[0], *last[1]._replace(stale_at=math.inf))

    def adopt(self, name: str, entity: Entity) -> None:
        """Takes on a stored entity, whose model may be of another version by now."""
        if entity.forecasts:
            entity.forecasts = self._scorer.forecasts.adopt(entity.forecasts, self._scorer.unversioned)
        if entity.early and entity.early.due < math.inf:
            self._add_timer(name, entity.early.due)

    def forget(self, name: str) -> None:
        self._scorer.history.forget(name)

    def event(self) -> Event:
        return self._publisher.calibration(self._scorer.report())

    def _record_evidence(self, name: str, entity: Entity, issued: Issued, at: float | None) -> bool:
        """True if labels that waited for the entity's clock were scored anew."""
        scorer, ts, early = self._scorer, issued.clock, entity.early
        present = _present(entity, ts, at)
        # It did not move the clock, or it was held back. A shorter delay is not worth two more entries.
        delayed = present - ts >= self._resolution
        if delayed and (seen := scorer.latest(name, after := math.nextafter(ts, math.inf))):
            scorer.record(name, after, *seen[1])
        overtaken = early is not None and early.frontier > ts
        scorer.record(name, ts, *(issued._replace(stale_at=None) if delayed or overtaken else issued))
        if early and overtaken and at is not None:
            # Only once, or a device whose clock has fallen behind would never catch up with the frontier.
            present, early.offset = max(present, at + early.offset), -math.inf
        if delayed or overtaken:
            self._extend(name, entity, issued, present)
        passed = bisect_right(entity.awaited, ts)
        rescored = self._rejoin(name, entity.awaited[:passed])
        del entity.awaited[:passed]
        if early and not (delayed or overtaken or entity.awaited):
            entity.early = None
        elif early:
            early.reached = min(early.reached, _present(entity, ts, at))
        return rescored

    def _record_prediction(
        self, name: str, entity: Entity, issued: Issued, ts: float, at: float | None
    ) -> bool:
        """True if it answers for labels that were scored already."""
        ts = max(ts, _present(entity, issued.clock, at))
        early = self._extend(name, entity, issued, ts)
        if at is not None and early.frontier == ts:
            early.offset = ts - at
        awaited = entity.awaited
        return self._rejoin(
            name, awaited[bisect_left(awaited, early.frontier) : bisect_right(awaited, early.reached)]
        )

    def _record_reset(self, name: str, entity: Entity, posterior: dict[str, Any], at: float | None) -> None:
        """An entity without readings has no clock, so its posterior goes on that of its history, if any."""
        if at is None or entity.anchor == math.inf or not (last := self._scorer.latest(name, math.inf)):
            return
        clock = last[1].clock
        issued = Issued(posterior["beliefs"], posterior["version"], clock, self._stale_at(entity, clock))
        self._extend(name, entity, issued, math.nextafter(_present(entity, clock, at), math.inf))

    def _extend(self, name: str, entity: Entity, issued: Issued, ts: float) -> EarlyLabels:
        """Makes beliefs the last of the entity's history, from `ts` or else from its frontier."""
        early = entity.early = entity.early or EarlyLabels()
        # A frontier that far ahead is from a clock that has been given up.
        if not ts < early.frontier < ts + self._keep:
            early.frontier = ts
        self._scorer.record(name, early.frontier, *issued)
        return early

    def _stale_at(self, entity: Entity, clock: float) -> float | None:
        """On the entity's clock, as far as is known now."""
        if entity.stale:
            return -math.inf
        for feed in entity.feeds.values() if entity.feeds else ():
            if feed.online:
                return math.inf
        if math.inf in (entity.seen, entity.anchor):
            return None
        return clock + (entity.seen - entity.anchor) + self._stale_after

    def _catch_up(self, name: str, entity: Entity, at: float | None) -> bool:
        """Scores anew the labels that silence has reached, and times the next. True if any change."""
        awaited, clock = entity.awaited, entity.timeline.estimate.ts
        if not (awaited and self._predicts and entity.timeline.times) or at is None:
            return False

        def arrival(ts: float) -> float:
            return entity.anchor + (ts - clock)

        early = entity.early = entity.early or EarlyLabels()
        start, end = bisect_right(awaited, early.reached), bisect_right(awaited, at, key=arrival)
        early.reached = max([early.reached, _present(entity, clock, at), *awaited[max(0, end - 1) : end]])
        if end < len(awaited) and (due := arrival(awaited[end])) < early.due:
            early.due = due
            self._add_timer(name, due)
        return self._rejoin(name, awaited[start:end])

    def _rejoin(self, name: str, times: list[float]) -> bool:
        rescored = False
        for ts in times:
            rescored |= self._scorer.rejoin(name, ts)
        return rescored

    def _labelled(self, at: float | None, out: list[Event]) -> None:
        """Publishes the scores that labels have changed, now or soon."""
        if self._scorer.pace.labelled(at):
            self._publish(out)
        self._note_drift(out)

    def _forecasts_scored(self, at: float | None, out: list[Event]) -> None:
        if self._scorer.pace.changed(at, self._scorer.forecasts.delay):
            self._publish(out)
        self._note_drift(out)

    def _publish(self, out: list[Event]) -> None:
        self._scorer.pace.published()
        out.append(self.event())
        if (
            self._partitioned
            and (corrections := self._scorer.recalibrator.corrections()) != self.shared_corrections
        ):
            self.shared_corrections = corrections
            self._share_corrections(corrections)

    def _note_drift(self, out: list[Event]) -> None:
        """Publishes the drift that has been raised or cleared since the last call."""
        news = self._scorer.recalibrator.news
        while news:
            out.append(self._publisher.drift(news.pop(0)))


def _present(entity: Entity, clock: float, at: float | None) -> float:
    """An arrival time on the entity's clock, which last moved to `clock`."""
    return clock if at is None else clock + max(0.0, at - entity.anchor)
