"""The entities of one model, and the parts that its readings, labels and commands all use."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec

from tracker.base.packing import pack, unpacker
from tracker.calibration import History, LabelScorer
from tracker.engine.alarms.evaluator import Alarms
from tracker.engine.config import Config
from tracker.engine.ingest.budget import WorkBudget
from tracker.engine.ingest.monitoring.monitor import IN_A_ROW, Monitor
from tracker.engine.ingest.readings import require_id
from tracker.engine.messages import Event, Lane, Rejected
from tracker.engine.observers import Observers
from tracker.engine.output.aggregator import ScoreAggregator
from tracker.engine.output.events import EventWriter
from tracker.engine.output.explainer import Explainer
from tracker.engine.output.home_assistant import Discovery
from tracker.engine.output.idle import IdleTimers
from tracker.engine.output.pipeline import Downstream, PosteriorPipeline
from tracker.engine.output.posterior import PosteriorBuilder
from tracker.engine.output.recorder import Recorder
from tracker.engine.output.refresh import Refresher
from tracker.engine.output.settling import Settler
from tracker.engine.output.throttle import Throttle
from tracker.engine.partition.channel import PartitionChannel
from tracker.engine.partition.ownership import Partition
from tracker.engine.state.bindings import Bindings
from tracker.engine.state.entity import Entity
from tracker.engine.state.timeline import Timeline
from tracker.engine.state.window import Window
from tracker.estimators.stepper import Stepper, describe_failure

REMEMBERED_REMOVALS = 1000


class _Shared(msgspec.Struct, array_like=True):
    scorer: bytes
    bindings: Any
    channel: Any = None
    corrections: Any = None
    removed: dict[str, int] = {}


unpack_entity, unpack_shared = unpacker(Entity).decode, unpacker(_Shared).decode


class ModelRuntime:
    """Creates, wakes, removes and stores one model's entities. Each part uses only those built before it."""

    def __init__(
        self,
        model: str,
        config: Config,
        lane: Lane,
        history: History,
        partition: Partition | None,
        downstream: Sequence[Downstream],
        observers: Observers,
    ) -> None:
        self.model, self.config, self.lane, self.partition = model, config, lane, partition
        self.estimator = estimator = config.models[model]
        self.entities: dict[str, Entity] = {}
        self.changed: set[str] = set()
        """The entities that changed or went since the last snapshot."""
        self.removed: dict[str, int] = {}
        """The latest ids to go, which a broker's older save may bring back, each with its highest `seq`."""
        self.counts: Counter[str] = Counter()
        add_timer = partial(lane.timers.add, model)
        self.events = events = EventWriter(model, estimator.version, config.topics, lane.events)
        self.channel = channel = PartitionChannel(model, estimator.version, partition)

        self.stepper = stepper = Stepper(estimator, observers.around(estimator.step))
        self._start = observers.around(estimator.start)
        grace = partition.lateness if partition else 0.0
        self.window = Window(stepper, config.limits.window_bytes, grace, observers.timelines.get(model))
        self.budget = WorkBudget(config.limits, partition, self.window)
        self.bindings = Bindings(self.budget.most_ids)
        self.monitor = Monitor(estimator)
        self.idle = IdleTimers(estimator, self.monitor, events, add_timer, out_of_order=partition is not None)
        listener = observers.pair and partial(observers.pair, model)
        self.scorer = LabelScorer(estimator, history, listener, observers.around)
        self.aggregator = ScoreAggregator(self.scorer, events, channel, add_timer)

        self.builder = builder = PosteriorBuilder(stepper, self.scorer.recalibrator, observers)
        self.explainer = Explainer(self.window, builder, self.budget, observers)
        self.alarms = Alarms(stepper, builder, self.monitor, self.idle, events, add_timer)
        give_way = observers.around(lambda: None)
        self.recorder = Recorder(self.scorer, self.aggregator, stepper.predicts, add_timer, give_way)
        throttle = Throttle(estimator.config.publishing, add_timer)
        announced, discovery = config.home_assistant.models, None
        if announced is None or model in announced:
            discovery = Discovery(model, estimator, config.topics, config.home_assistant.prefix)
        stages = builder, self.explainer, self.alarms, throttle, self.recorder
        self.output = PosteriorPipeline(
            stepper, *stages, events, discovery, downstream, observers, self.counts
        )
        self.refresher = Refresher(self.idle, self.output)
        self.settler = Settler(self.window, self.budget, self.alarms, self.idle, self.output, add_timer)

    @property
    def keeps_scores(self) -> bool:
        """One partition has the scores, drift tests and recalibration of all the model's entities."""
        return self.partition is None or self.partition.index == self.channel.aggregator

    def require_room(self, name: str) -> None:
        """Refuses an id that can be no entity's. Whether another partition is full is not known here."""
        require_id(name)
        if name not in self.entities and (self.partition is None or self.partition.holds(name)):
            self.budget.afford_entities(len(self.entities) + 1)

    def create(self, name: str) -> Entity:
        """A new entity. It is tracked only from `keep` on, once something is accepted for it."""
        self.require_room(name)
        key = self.config.key_of(name)
        timeline = Timeline.begin(key + 1, self._start(key))
        entity = Entity(timeline, self.config.topics.of("posterior", self.model, name), name=name)
        if held := self.bindings.unclaimed.get(name):
            entity.feeds = {key: msgspec.structs.replace(feed) for key, feed in held.items()}
        return entity

    def find(self, name: str) -> Entity:
        return self.entities.get(name) or self.create(name)

    def keep(self, entity: Entity) -> None:
        """Notes that an entity is new or has changed."""
        self.entities[entity.name] = entity
        self.changed.add(entity.name)

    def remove(self, name: str) -> None:
        if entity := self.entities.pop(name, None):
            self.changed.add(name)
            self.alarms.drop(entity, "the entity was removed")
            self.idle.set_stale(entity, False)
            self.output.suspected.pop(name, None)
            self.output.learning.pop(name, None)
            self.scorer.history.forget(name)
            self.bindings.release(name)
        self.removed[name] = max(self.removed.pop(name, 0), entity.seq if entity else 0)
        if len(self.removed) > REMEMBERED_REMOVALS:
            del self.removed[next(iter(self.removed))]
        self.clear_retained(name)

    def clear_retained(self, name: str) -> None:
        """Withdraws an id's posterior, and its device in Home Assistant."""
        self.events.out.extend(Event(topic, None, True) for topic in self.retained_topics(name))

    def retained_topics(self, name: str) -> list[str]:
        """Where the broker keeps messages about an id."""
        device = [self.output.discovery.topic(name)] if self.output.discovery else []
        return [*device, self.config.topics.of("posterior", self.model, name)]

    def refused(self, name: str, rejections: list[Rejected]) -> None:
        """Shows on an entity that a message or reading about it was refused."""
        if entity := self.entities.get(name):
            self.changed.add(name)
            entity.inputs.rejections += 1
            # By then the inputs concerned are suspect, or about to be missed.
            if entity.inputs.rejections <= IN_A_ROW:
                first, inputs = rejections[0], sorted({each for it in rejections for each in it.inputs})
                self.events.notice(
                    entity, entity.now, "rejected", str(first)[:1000], cause=first.cause, inputs=inputs
                )

    def failed(self, name: str, error: Exception, at: float | None) -> str:
        """Replaces an entity's posterior, after its model has raised something other than a conflict."""
        failure = describe_failure(error)
        self.counts["errors"] += 1
        if entity := self.entities.get(name):
            entity.error = failure
            self.changed.add(name)
            self.output.publish_failure(entity, at)
        return failure

    def settle(self, name: str, at: float | None) -> None:
        """Takes in any late readings that an entity has waiting. It comes before any use of its belief."""
        if (entity := self.entities.get(name)) and entity.waiting:
            self.changed.add(name)
            self.settler.settle(entity, at)

    def release(self, entity: Entity, at: float | None) -> None:
        """Publishes the entity's posterior, if one is being held back."""
        self.settle(entity.name, at)
        if self.output.release(entity, at):
            self.changed.add(entity.name)

    def wake(self, name: str, due: float, now: float) -> None:
        """Acts on one entry of the timers, which may have been overtaken by a later one."""
        if not name:
            self.aggregator.wake(due)
        if (entity := self.entities.get(name)) is None:
            return
        if (waiting := entity.waiting) and waiting.due <= due:
            self.settle(name, due)
        if entity.throttled and entity.throttled.due == due:
            self.release(entity, now)
        if (alarms := entity.alarm_state) and alarms.scheduled == due:
            if self.alarms.wake(entity, alarms, due):
                self.refresher.republish(entity, now)
            self.alarms.schedule(entity, alarms)
            self.changed.add(name)
        if entity.scheduled == due:
            entity.scheduled = math.inf
            if self.idle.due(entity) > due:
                self.idle.schedule(entity)
            elif self.idle.forget_at(entity) <= now:
                self.counts["evictions"] += 1
                self.remove(name)
                return
            else:
                self.refresher.wake(entity, due, now)
                self.changed.add(name)
        if self.recorder.wake(entity, due):
            self.changed.add(name)

    def dump_shared(self) -> bytes:
        """What belongs to no one entity, as it is stored."""
        shared = _Shared(self.scorer.dump(), self.bindings.dump(), removed=self.removed)
        if self.partition:
            shared.channel, shared.corrections = self.channel.dump(), self.aggregator.corrections
        return pack(shared)

    def load_shared(self, packed: bytes) -> None:
        shared = unpack_shared(packed)
        self.aggregator.load(shared.scorer)
        self.bindings.load(shared.bindings)
        self.removed = shared.removed
        if shared.channel is not None:
            self.channel.load(shared.channel)
            self.aggregator.corrections = shared.corrections

    def load_numbering(self, packed: bytes) -> None:
        """For a partition whose state is discarded: the others still know its forwards by their numbers."""
        self.channel.load(unpack_shared(packed).channel, discarded=True)

    def dump(self, name: str) -> bytes:
        """An entity as it is stored."""
        return pack(self.entities[name])

    def load(self, name: str, packed: bytes) -> None:
        """Takes on a stored entity, whose model may have other settings by now."""
        self.entities[name] = entity = unpack_entity(packed)
        topic = self.config.topics.of("posterior", self.model, name)
        # An inherited posterior is all that is known of its entity, and moves to the new topic.
        if topic != entity.topic and (entity.timeline.times or not entity.inherited):
            entity.published = b""
        entity.name, entity.topic = name, topic
        if (reserve := entity.timeline.reserve) and reserve.version != self.estimator.version:
            entity.timeline.reserve = None
        self.monitor.adopt(entity.inputs, entity.ts)
        if entity.suspects or entity.error:
            self.output.suspected[name] = entity
        if entity.learning:
            self.output.learning[name] = entity
        for part in (self.idle, self.alarms, self.output.throttle, self.recorder, self.settler):
            part.adopt(entity)
