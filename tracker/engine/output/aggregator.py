"""Adds up one model's scores, in one partition for all, and publishes them and their drift.

A report costs as much as a hundred labels, so most wait. When they go depends only on the messages and
their arrival times.
"""

import math

from tracker.calibration import LabelScorer
from tracker.calibration.forecasts import ForecastPair
from tracker.calibration.label_scorer import LabelPair
from tracker.engine.messages import Event
from tracker.engine.output.events import EventWriter
from tracker.engine.partition.channel import PartitionChannel
from tracker.engine.partition.forwards import Corrections, ForAggregator, ForecastsScored, LabelsScored
from tracker.engine.state.timers import AddTimer

FEW = 100
"""So many label messages each bring an event."""
MOST_UNPUBLISHED = 1000
LABEL_DELAY = 2.0


class ScoreAggregator:
    """Every partition has one, and all but one of them only pass on what they are given."""

    def __init__(
        self, scorer: LabelScorer, events: EventWriter, channel: PartitionChannel, add_timer: AddTimer
    ) -> None:
        self._scorer, self._events, self._channel, self._add_timer = scorer, events, channel, add_timer
        self.corrections = scorer.recalibrator.corrections()
        """Those that the other partitions were last sent."""

    def add(self, message: ForAggregator) -> None:
        if self._channel.forward_to_aggregator(message):
            return
        scorer = self._scorer
        match message:
            case LabelPair():
                scorer.count(message)
            case ForecastPair():
                scorer.forecasts.count(message, scorer.unversioned)
                scorer.events.count(message)
            case LabelsScored():
                scorer.schedule.labels += 1
                self._changed(message.at, LABEL_DELAY, at_once=scorer.schedule.labels <= FEW)
            case ForecastsScored():
                self._changed(message.at, scorer.forecasts.delay, at_once=False)

    def wake(self, due: float) -> None:
        if due == self._scorer.schedule.due:
            self._publish()

    def event(self) -> Event:
        return self._events.about_model("calibration", self._scorer.report(), retain=True)

    def load(self, packed: bytes) -> None:
        """Takes what `LabelScorer.dump` gave, and sets the timer of scores that wait to be published."""
        self._scorer.load(packed)
        if self._scorer.schedule.due < math.inf:
            self._add_timer("", self._scorer.schedule.due)

    def _changed(self, at: float | None, delay: float, *, at_once: bool) -> None:
        """Publishes the scores now or within `delay` seconds, and any news of drift or of a takeover."""
        schedule, news = self._scorer.schedule, self._scorer.recalibrator.news
        schedule.unpublished += 1
        at_once = at_once or any("revision" in each for each in news)
        if not at_once and at is not None and at + delay < schedule.due:
            schedule.due = at + delay
            self._add_timer("", schedule.due)
        if at_once or schedule.unpublished >= MOST_UNPUBLISHED:
            self._publish()
        while news:
            self._events.out.append(self._events.about_model("drift", news.pop(0), retain=False))

    def _publish(self) -> None:
        scorer = self._scorer
        scorer.schedule.unpublished, scorer.schedule.due = 0, math.inf
        self._events.out.append(self.event())
        if self._channel.partition and (corrections := scorer.recalibrator.corrections()) != self.corrections:
            self.corrections = corrections
            self._channel.broadcast(Corrections(corrections))
