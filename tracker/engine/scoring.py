"""Keeps what one model's subscribers were told, and publishes how it scores against labels and readings."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tracker.calibration import Ledger
from tracker.engine.entity import Entity
from tracker.engine.forwards import Post
from tracker.engine.messages import Event
from tracker.engine.publisher import Publisher
from tracker.engine.readings import Reading


class Scoring:
    def __init__(
        self,
        ledger: Ledger,
        publisher: Publisher,
        post: Post,
        add_timer: Callable[[str, float], None],
        *,
        partitioned: bool,
    ) -> None:
        self._ledger = ledger
        self._publisher = publisher
        self._partitioned = partitioned
        publisher.record = self.record
        ledger.pace.schedule = partial(add_timer, "")
        ledger.tally = post.to_keeper("label", ledger.count)
        ledger.forecasts.tally = post.to_keeper("forecast", ledger.forecasts.count)
        self.labelled = post.to_keeper("labelled", self._labelled)
        self._foretold = post.to_keeper("foretold", self._forecasts_scored)
        self._share_corrections = post.to_others("corrections", ledger.steward.load)
        self.shared_corrections = ledger.steward.corrections()
        """Those that the other partitions were last sent."""

    def record(
        self, name: str, entity: Entity, posterior: dict[str, Any], at: float | None, out: list[Event]
    ) -> None:
        """Keeps for the labels to come what subscribers know as of a posterior, which may be held back."""
        if "predicted_for" in posterior or not entity.timeline.times:
            return
        ledger, ts = self._ledger, posterior["ts"]
        if entity.outgoing and posterior["seq"] != entity.seq:
            ledger.record(name, ts, entity.outgoing.said["beliefs"])
        else:
            ledger.record(name, ts, posterior["beliefs"])
            if ledger.forecasts.scores and "forecast" in posterior:
                entity.forecasts = entity.forecasts or {}
                ledger.forecasts.record(entity.forecasts, ts, posterior["forecast"])
        if entity.awaited and entity.awaited[0] <= ts:
            rescored = False
            while entity.awaited and entity.awaited[0] <= ts:
                rescored |= ledger.rejoin(name, entity.awaited.pop(0))
            if rescored:
                self.labelled(at, out)

    def score_forecasts(
        self,
        name: str,
        entity: Entity,
        readings: list[tuple[float, Reading]],
        at: float | None,
        out: list[Event],
    ) -> None:
        """Takes accepted readings in order of time. Those in conflict with the model score nothing."""
        forecasts, pending = self._ledger.forecasts, entity.forecasts or {}
        for ts, reading in readings:
            if ts not in entity.timeline.conflicts and forecasts.score(name, pending, ts, reading.values):
                self._foretold(at, out)

    def wake(self, name: str, entity: Entity | None, due: float, out: list[Event]) -> bool:
        """Acts on one entry of the timers. True if the entity changed."""
        if not name and due == self._ledger.pace.due:
            self._publish(out)
        return False

    def online(self, name: str, entity: Entity, at: float | None, out: list[Event]) -> None:
        """Notes that a device is known to be online, which keeps the last posterior from going stale."""

    def adopt(self, name: str, entity: Entity) -> None:
        """Takes on a stored entity."""

    def forget(self, name: str) -> None:
        self._ledger.history.forget(name)

    def event(self) -> Event:
        return self._publisher.calibration(self._ledger.report())

    def _labelled(self, at: float | None, out: list[Event]) -> None:
        """Publishes the scores that labels have changed, now or soon."""
        if self._ledger.pace.labelled(at):
            self._publish(out)
        self._note_drift(out)

    def _forecasts_scored(self, at: float | None, out: list[Event]) -> None:
        if self._ledger.pace.changed(at, self._ledger.forecasts.delay):
            self._publish(out)
        self._note_drift(out)

    def _publish(self, out: list[Event]) -> None:
        self._ledger.pace.published()
        out.append(self.event())
        if (
            self._partitioned
            and (corrections := self._ledger.steward.corrections()) != self.shared_corrections
        ):
            self.shared_corrections = corrections
            self._share_corrections(corrections)

    def _note_drift(self, out: list[Event]) -> None:
        """Publishes the drift that has been raised or cleared since the last call."""
        news = self._ledger.steward.news
        while news:
            out.append(self._publisher.drift(news.pop(0)))
