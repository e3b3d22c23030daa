"""The entities of one model, and the parts that its readings, labels and commands all use."""

import hashlib
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from tracker.base.packing import pack, unpack, unpacker
from tracker.base.times import format_time
from tracker.calibration import History, LabelScorer
from tracker.engine.alarms.evaluator import Alarms
from tracker.engine.alarms.state import Testimony
from tracker.engine.alarms.witnesses import Witnesses
from tracker.engine.config import Config
from tracker.engine.ingest.budget import WorkBudget
from tracker.engine.ingest.monitoring.monitor import IN_A_ROW, Monitor
from tracker.engine.ingest.readings import MAX_ID_LENGTH
from tracker.engine.messages import Event, Rejected
from tracker.engine.observers import Observers
from tracker.engine.output.events import EventFactory
from tracker.engine.output.explainer import Explainer
from tracker.engine.output.home_assistant import Discovery
from tracker.engine.output.idle import IdleTimers, OutOfOrderIdleTimers
from tracker.engine.output.scoring import Scoring
from tracker.engine.output.throttle import Throttle
from tracker.engine.partition.channel import PartitionChannel
from tracker.engine.partition.ownership import Partition
from tracker.engine.state.bindings import Bindings
from tracker.engine.state.entity import Entity
from tracker.engine.state.stepper import Fault, describe_failure
from tracker.engine.state.timeline import Timeline
from tracker.engine.state.timers import Timers
from tracker.engine.state.window import Window

Follower = Callable[[dict[str, Any], set[str], float | None, list[Event]], None]

_unpack_entity = unpacker(Entity).decode


class ModelRuntime:
    def __init__(
        self,
        model: str,
        config: Config,
        timers: Timers,
        history: History,
        partition: Partition | None,
        followers: list[Follower],
        observers: Observers,
    ) -> None:
        self.model = model
        self.config = config
        self.estimator = estimator = config.models[model]
        self.entities: dict[str, Entity] = {}
        self.changed: set[str] = set()
        """The entities that changed or went since the last snapshot."""
        self.counts: Counter[str] = Counter()
        self.followers = followers
        """Each gets every posterior that evidence brings, the inputs behind it, its arrival and `out`."""
        if update := observers.update:
            followers.append(lambda posterior, *_: update(posterior))
        self.scorer = LabelScorer(estimator, history, observers.pair and partial(observers.pair, model))
        self.partition = partition
        self.channel = channel = PartitionChannel(model, estimator.version, partition)
        self.keeps_scores = partition is None or partition.index == channel.aggregator
        """One partition has the scores, drift tests and recalibration of the whole fleet."""
        self.window = Window(
            estimator, config.limits.window_bytes, partition.lateness if partition else 0.0, observers
        )
        self.stepper = self.window.stepper
        self.monitor = Monitor(estimator)
        self.publisher = EventFactory(model, estimator, config.topics, self.scorer.recalibrator, observers)
        self.publisher.observe = observers.posterior
        self.scoring = Scoring(
            self.scorer,
            self.publisher,
            channel,
            partial(timers.add, model),
            partitioned=partition is not None,
        )
        self._throttle = Throttle(estimator.config.publishing, partial(timers.add, model))
        if self._throttle.active:
            self.publisher.throttle = self._throttle
        self.budget = WorkBudget(estimator, config.limits, partition, self.window)
        self.bindings = Bindings(self.budget.most_ids)
        self.explainer = Explainer(
            estimator, self.window, self.publisher.outlook, config.limits.query_steps, self.budget
        )
        if estimator.config.explain or estimator.config.next:
            self.publisher.extras = self.explainer.configured
        silence = OutOfOrderIdleTimers if partition else IdleTimers
        self.idle = silence(model, estimator, self.stepper, self.monitor, self.publisher, timers)
        witnesses = Witnesses(estimator, self.stepper, self.monitor, self.publisher.outlook.describe)
        self.alarms = Alarms(estimator, self.publisher, self.idle, witnesses, partial(timers.add, model))
        announced = config.home_assistant.models
        self._discovery = None
        if announced is None or model in announced:
            self._discovery = Discovery(model, estimator, config.topics, config.home_assistant.prefix)

    def require_room(self, name: str) -> None:
        """Refuses an id that can be no entity's. Whether another partition is full is not known here."""
        if not 0 < len(name) <= MAX_ID_LENGTH:
            raise Rejected("limit", f"an entity's id needs 1 to {MAX_ID_LENGTH} characters")
        if name not in self.entities and (self.partition is None or self.partition.holds(name)):
            self.budget.afford_entities(len(self.entities) + 1)

    def create(self, name: str) -> Entity:
        """A new entity, which joins the fleet only through `keep`, once something is accepted for it."""
        self.require_room(name)
        digest = hashlib.blake2b(f"{self.config.seed}/{name}".encode(), digest_size=8).digest()
        key = int.from_bytes(digest) >> 2
        timeline = Timeline.begin(key + 1, self.estimator.start(key))
        return Entity(timeline, self.config.topics.of("posterior", self.model, name))

    def keep(self, name: str, entity: Entity) -> None:
        """Notes that an entity is new or has changed."""
        self.entities[name] = entity
        self.changed.add(name)

    def remove(self, name: str, out: list[Event]) -> None:
        if entity := self.entities.pop(name, None):
            self.changed.add(name)
            self.alarms.drop(name, entity, "the entity was removed", out)
            self.idle.forget(entity)
            self.publisher.suspected.pop(name, None)
            self.scoring.forget(name)
        if self._discovery:
            out.append(self._discovery.withdraw(name))
        out.append(Event(self.config.topics.of("posterior", self.model, name), None, True))

    def issue(
        self,
        name: str,
        entity: Entity,
        at: float | None,
        log_likelihood: float,
        conflicts: dict[float, Fault],
        testimony: Testimony,
        out: list[Event],
        *,
        follow: bool = True,
    ) -> None:
        """Publishes the present belief, and with `follow` feeds that at the entity's clock to chained models.

        In silence the present is a prediction, which a late reading or a fact must not take back.
        """
        estimate = entity.timeline.estimate
        if conflicts or testimony.inputs:
            entity.error = next((fault.error for fault in conflicts.values() if fault.error), "")
        posterior = self.publisher.posterior(
            name,
            entity,
            self.idle.project(entity, estimate, estimate.ts + entity.predicted)
            if entity.predicted
            else estimate,
            estimate.ts,
            out,
            log_likelihood,
            bool(conflicts),
            testimony=testimony,
            at=at,
            predicted=entity.predicted > 0,
            limited=True,
        )
        if conflicts:
            self._note_conflicts(name, entity, conflicts, out)
        if self._discovery:
            self._discovery.announce(name, entity, out)
        if follow and self.followers:
            if entity.predicted:
                posterior = posterior | self.publisher.describe(entity, estimate)
            read = testimony.inputs.union(dict(entity.timeline.counted_at(estimate.ts)))
            for follower in self.followers:
                follower(posterior, read, at, out)

    def refused(self, name: str, rejections: list[Rejected], out: list[Event]) -> None:
        """Shows on an entity that a message or reading about it was refused."""
        if entity := self.entities.get(name):
            self.changed.add(name)
            entity.inputs.rejections += 1
            # By then the inputs concerned are suspect, or about to be missed.
            if entity.inputs.rejections <= IN_A_ROW:
                first, inputs = rejections[0], sorted({each for it in rejections for each in it.inputs})
                details = {"cause": first.cause, "inputs": inputs}
                message = str(first)[:1000]
                out.append(self.publisher.notice(name, entity, entity.now, "rejected", message, **details))

    def failed(self, name: str, error: Exception, at: float | None, out: list[Event]) -> str:
        """Replaces an entity's posterior, after its model has raised something other than a conflict."""
        failure = describe_failure(error)
        self.counts["errors"] += 1
        if entity := self.entities.get(name):
            entity.error = failure
            self.changed.add(name)
            out.append(blank := self.publisher.blank(name, entity))
            self.scoring.record(name, entity, blank.payload | {"ts": entity.timeline.estimate.ts}, at, out)
            message = f"the model failed, so it has no belief: {failure}"
            out.append(self.publisher.notice(name, entity, entity.now, "error", message, inputs=[]))
        return failure

    def _note_conflicts(
        self, name: str, entity: Entity, conflicts: dict[float, Fault], out: list[Event]
    ) -> None:
        for kind in ("conflict", "error"):
            if found := {ts: it for ts, it in conflicts.items() if bool(it.error) == (kind == "error")}:
                self.counts[kind + "s"] += len(found)
                inputs = sorted({source for fault in found.values() for source in fault.inputs})
                what = f"{', '.join(inputs) or 'a reading'} at {format_time(min(found))}"
                message = (
                    f"the model failed on {what}, so that was left out: {entity.error}"
                    if kind == "error"
                    else f"{what} is impossible under the model, so it was left out"
                )
                ts = entity.timeline.estimate.ts
                out.append(self.publisher.notice(name, entity, ts, kind, message, inputs=inputs))

    def flush(self) -> list[Event]:
        """Publishes every posterior that is being held back."""
        out: list[Event] = []
        for name, entity in self.entities.items():
            self._release(name, entity, None, out)
        return out

    def _release(self, name: str, entity: Entity, at: float | None, out: list[Event]) -> None:
        if posterior := self._throttle.release(entity, at):
            self.changed.add(name)
            out.append(Event(entity.topic, posterior, True))
            self.scoring.record(name, entity, posterior, at, out)

    def wake(self, name: str, due: float, now: float, out: list[Event]) -> None:
        """Acts on one entry of the timers."""
        entity = self.entities.get(name)
        if entity is not None and entity.outgoing and entity.outgoing.due == due:
            self._release(name, entity, now, out)
        if entity is not None and entity.alarm_state and entity.alarm_state.scheduled == due:
            self.alarms.wake(name, entity, entity.alarm_state, due, now, out)
            self.changed.add(name)
        if entity is not None and entity.scheduled == due:
            outcome = self.idle.wake(name, entity, due, now, out)
            if outcome == "gone":
                self.counts["evictions"] += 1
                self.remove(name, out)
            elif outcome == "changed":
                self.changed.add(name)
        if self.scoring.wake(name, self.entities.get(name), due, out):
            self.changed.add(name)

    def dump_shared(self) -> bytes:
        """What belongs to no one entity, as it is stored."""
        partition = (self.channel.dump(), self.scoring.shared_corrections) if self.partition else ()
        return pack((self.scorer.dump(), self.bindings.dump(), *partition))

    def load_shared(self, packed: bytes) -> None:
        scorer, bindings, *partition = unpack(packed)
        self.scorer.load(scorer)
        self.bindings.load(bindings)
        if partition:
            self.channel.load(partition[0])
            self.scoring.shared_corrections = partition[1]

    def load_numbering(self, packed: bytes) -> None:
        """For a partition whose state is discarded: the others still know its forwards by their numbers."""
        self.channel.load(unpack(packed)[2], discarded=True)

    def dump(self, name: str) -> bytes:
        """An entity as it is stored."""
        return pack(self.entities[name])

    def load(self, name: str, packed: bytes) -> None:
        self.entities[name] = entity = _unpack_entity(packed)
        entity.topic = self.config.topics.of("posterior", self.model, name)
        self.monitor.adopt(entity.inputs, entity.timeline.estimate.ts)
        if entity.suspects or entity.error:
            self.publisher.suspected[name] = entity
        self.idle.adopt(name, entity)
        self.alarms.adopt(name, entity)
        self._throttle.adopt(name, entity)
        self.scoring.adopt(name, entity)
