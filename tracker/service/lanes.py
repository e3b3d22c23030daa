"""Runs a log's entries through an engine, with a queue for each group of models that share nothing.

Cost is not predicted but found out. Each slice of a lane's work is a `Job`, for which the event loop stands
back briefly. If it takes longer, the loop and the other lanes go on beside it. When a lane's messages are
worked changes no result, so this may go by the clock.

A checkpoint waits for no lane. It stores the models of those that are at rest, and for every lane the
messages that its stored state has not seen, so the log can always be trimmed up to the newest entry.
"""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from tracker.engine import Engine, Message
from tracker.engine.handlers.queries import Question
from tracker.engine.messages import Lane
from tracker.service.context import RunnerContext
from tracker.service.mqtt.outbox import Outgoing
from tracker.service.poison import Poison, Probation, StepTimer
from tracker.service.queries import Queries
from tracker.service.rehearsal import endless
from tracker.service.threads import STAND_BACK, Job
from tracker.service.unfinished import Item, StoredLane, Unfinished

SLICE = 0.02
"""Seconds of work after which the event loop gets a turn, for keep-alives and HTTP."""
SLOW = 0.001
"""Seconds for a message, on average, past which the log is read on ahead of its lane."""
AHEAD = 256
"""How many messages the log is read ahead of any other lane."""
MOST_BYTES = 64 * 2**20
"""Of the messages that the lanes hold. Past it, no more of any model's are taken from the log."""
_MESSAGE_BYTES, _TICK_BYTES = 200, 50


class Entry(NamedTuple):
    """What a log holds at one position."""

    position: int
    messages: Sequence[Message]
    tick: float | None = None
    """Timers that are due by this time fire after the messages."""
    published: bool = False
    """The broker is known to have its events already."""


class Output(NamedTuple):
    """What has come of some work."""

    events: list[Outgoing]
    forwards: list[tuple[int, Message]]
    """For other partitions, each with its destination."""


class _Queue:
    """All that a lane has been given since its models were last stored."""

    def __init__(self, lane: Lane, probation: Probation) -> None:
        self.lane, self.probation, self.timer = lane, probation, StepTimer()
        self.items: list[Item] = []
        self.positions: list[int] = []
        self.done = self.delivered = 0
        """How many items have been worked, and how many of those have had their events passed on."""
        self.published = 0
        """The events of so many are not to be published again."""
        self.spoken = False
        """Once an item's events are published, all later ones' must be, or the older would stay retained."""
        self.events: list[Outgoing] = []
        self.size = self.done_size = 0
        self.work = 0.0
        self.quick = True
        self.lag = 0
        """The items that it fell behind by while it was slow. Others do not wait for it to make that up."""
        self.job: Job[list[tuple[int, Message]]] | None = None

    @property
    def waiting(self) -> int:
        """A job counts until its forwards are collected."""
        return len(self.items) - self.delivered or int(self.job is not None)

    def arrivals(self) -> Iterator[float]:
        """Of the messages that wait."""
        items = map(self.items.__getitem__, range(self.delivered, len(self.items)))
        return (item.at for item in items if isinstance(item, Message) and item.at is not None)

    def add(self, item: Item, entry: Entry) -> None:
        self.items.append(item)
        self.positions.append(entry.position)
        self.size += _size(item)
        if entry.published and not self.spoken:
            self.published = len(self.items)
        else:
            self.spoken = True

    def forget_done(self) -> None:
        self.probation.forget(self.done)
        del self.items[: self.done], self.positions[: self.done]
        self.published, self.size = max(0, self.published - self.done), self.size - self.done_size
        self.done = self.delivered = self.done_size = 0
        self.work = 0.0


class Lanes:
    """Work begins only in `work`, and its output goes to `deliver` only in `collect`, on the event loop.

    `wake` is set when there is something to collect.
    """

    def __init__(
        self, engine: Engine, context: RunnerContext, deliver: Callable[[Output], None], wake: asyncio.Event
    ) -> None:
        self._engine, self._context, self._deliver, self._wake = engine, context, deliver, wake
        self.poison = poison = Poison(context)
        self._queues = {lane: _Queue(lane, Probation(engine, lane, poison)) for lane in engine.lanes}
        self.queries = Queries(engine, context, poison, wake.set)
        self.stuck: str | None = None
        """Set if a step has not ended. Its thread cannot be stopped, so only a new process can go on."""

    @property
    def behind(self) -> int:
        """The messages and ticks that wait."""
        return sum(queue.waiting for queue in self._queues.values())

    @property
    def since(self) -> float | None:
        """When the oldest message that waits arrived. Long work counts only from this start."""
        oldest = ((queue, next(queue.arrivals(), None)) for queue in self._queues.values())
        return min((at if it.quick else max(at, self.poison.began) for it, at in oldest if at), default=None)

    @property
    def busy(self) -> bool:
        """Whether anything that was added is unfinished, be it only a query."""
        return bool(self.behind or self.queries)

    def at_work(self, *, slow_only: bool = False) -> set[str]:
        """The models for which something is unfinished. A query counts as slow."""
        queues = (
            queue for queue in self._queues.values() if queue.waiting and not (slow_only and queue.quick)
        )
        asked = (question.model for question in self.queries.unanswered())
        return {*asked, *(model for queue in queues for model in queue.lane.models)}

    @property
    def ready(self) -> bool:
        """Whether `work` would begin any."""
        return any(queue.waiting and not queue.job for queue in self._queues.values())

    @property
    def collectable(self) -> bool:
        """Whether some work has ended since `collect`."""
        jobs = [*(queue.job for queue in self._queues.values()), *self.queries.jobs]
        return any(job and job.done and not job.abandoned for job in jobs)

    @property
    def keeping_up(self) -> bool:
        """Whether only slow lanes have anything left to do."""
        return not any(queue.quick and queue.waiting for queue in self._queues.values())

    @property
    def full(self) -> bool:
        """Whether nothing more should be added for now."""
        queues = self._queues.values()
        if sum(queue.size for queue in queues) >= MOST_BYTES:
            return True
        # Reading on ahead of a slow lane serves only to find the other lanes' messages.
        if all(queue.waiting >= AHEAD for queue in queues):
            return True
        return any(queue.quick and queue.waiting >= queue.lag + AHEAD for queue in queues)

    @property
    def unsaved_work(self) -> float:
        """The seconds of work that a checkpoint would now save a recovery."""
        return sum(queue.work for queue in self._queues.values() if not queue.job)

    @property
    def unsaved(self) -> bool:
        """Whether a checkpoint would now store anything that has been done."""
        worked = any(queue.done and not queue.job for queue in self._queues.values())
        return worked or self.queries.unsaved or self.poison.unsaved

    @property
    def crowded(self) -> bool:
        """Whether a checkpoint should make room, by letting go of what has been done."""
        freed = sum(queue.done_size for queue in self._queues.values() if not queue.job)
        return freed >= MOST_BYTES // 4

    def completed(self, newest: int) -> int:
        """The position up to which all events have been delivered, given the newest that was added."""
        queues = self._queues.values()
        unfinished = [each.positions[each.delivered] for each in queues if each.delivered < len(each.items)]
        return min([newest + 1, *unfinished, *self.queries.positions]) - 1

    def add(self, entry: Entry) -> None:
        """Positions must ascend. A lane's timers keep up with all lanes' messages, as in `Engine.handle`."""
        queues, lane_for, latest = self._queues, self._engine.lane_for, 0.0
        for message in entry.messages:
            queue = queues[lane_for(message.topic)]
            if (at := message.at) is not None and at >= latest and not message.waited:
                latest = at
            elif latest:
                queue.add(latest, entry)
            queue.add(message, entry)
        if not self.poison.caught_up:
            self.poison.note_arrivals(entry.messages[-1:] or [entry.tick or 0.0])
        for tick in filter(None, (latest if len(queues) > 1 else None, entry.tick)):
            for queue in queues.values():
                # What waits may yet set a timer that is due by now.
                if queue.waiting or tick >= queue.lane.timers.next:
                    queue.add(tick, entry)

    async def work(self) -> None:
        """Begins a slice in each lane that is at rest and has something to do."""
        for queue in self._queues.values():
            if queue.waiting and not queue.job:
                async with self._context.turn:
                    queue.job = job = Job(partial(self._slice, queue), self._wake.set)
                    if queue.quick:
                        job.stand_back()
                    self._collect(queue)
                    await asyncio.sleep(0)

    def collect(self) -> None:
        """Delivers what has been done, and raises what a thread has raised."""
        for queue in self._queues.values():
            if queue.job:
                self._collect(queue)
        if replies := self.queries.collect():
            self._deliver(Output(replies, []))
        self._context.report_misses()

    async def drain(self) -> None:
        """Works until every lane is at rest with nothing to do. Queries may still be under way.

        It gives up if a lane is `stuck`, and the next checkpoint then ends the process.
        """
        while self.behind and not self.stuck:
            await self.work()
            self._wake.clear()
            self.collect()
            if self.behind and not self.ready:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), 1)
                self.collect()
        self.collect()

    @contextmanager
    def abandoning(self) -> Iterator[None]:
        """If the block fails or is cancelled, no thread goes on with its work."""
        try:
            yield
        except BaseException:
            self.abandon()
            raise

    def abandon(self) -> None:
        """Gives up all that is under way, for good. `unfinished` still tells what that was."""
        for queue in self._queues.values():
            if queue.job:
                queue.job.abandon()
        self.queries.abandon()

    def unfinished(self, *, last: bool = False) -> tuple[Unfinished, list[str]]:
        """What a checkpoint must hold, and the models that are in mid-message and cannot be stored.

        It must also hold all events that have been delivered, or wait until the broker has them.
        Unless it is the `last` of a clean stop, whoever reads it knows that this process has died.
        """
        lanes, busy, poison = [], list[str](), self.poison
        for queue in self._queues.values():
            stored = 0 if queue.job else queue.done
            if items := queue.items[stored:]:
                published = max(queue.published, queue.delivered) - stored
                found = sorted(queue.probation.verdicts.items())
                verdicts = [(at - stored, *each) for at, it in found if at >= stored for each in it.items()]
                lanes.append(StoredLane(queue.lane.models, items, published, verdicts))
            busy += queue.lane.models if queue.job else ()
        questions = self.queries.unanswered()
        oldest = [*(lane.items[0] for lane in lanes), *(question.message for question in questions)]
        deaths = 0 if poison.caught_up and not any(map(poison.inherited, oldest)) else poison.deaths
        return Unfinished(lanes, questions, deaths + (not last), poison.kept), busy

    def saved(self, busy: Sequence[str]) -> None:
        """A checkpoint was written from the last `unfinished`, with no `work` in between."""
        self.queries.unsaved = self.poison.unsaved = False
        for queue in self._queues.values():
            if queue.lane.models[0] not in busy:
                queue.forget_done()

    def load(self, unfinished: Unfinished, position: int) -> None:
        """Takes on what the checkpoint at `position` holds, before anything is added."""
        self.poison.load(unfinished.deaths, unfinished.set_aside)
        for stored in unfinished.lanes:
            own = [queue for lane, queue in self._queues.items() if set(lane.models) & set(stored.models)]
            for index, item in enumerate(stored.items):
                entry = Entry(position, (), None, index < stored.published)
                lane = self._engine.lane_for(item.topic) if isinstance(item, Message) else None
                for queue in [self._queues[lane]] if lane else own:
                    if found := {task: failure for at, task, failure in stored.verdicts if at == index}:
                        queue.probation.verdicts[len(queue.items)] = found
                        self.poison.beware(queue.lane.models)
                    queue.add(item, entry)
        for queue in self._queues.values():
            queue.lag = queue.waiting
        self.queries.load(unfinished.questions, position)

    def _slice(self, queue: _Queue) -> list[tuple[int, Message]]:
        """Works whole items, so that a lane without a job can always be stored."""
        clock, observe, encode = time.perf_counter, self._context.timings.update.observe, self._context.encode
        steps, lane, items, first = self._engine.steps, queue.lane, queue.items, queue.done
        cleared, verdicts = queue.probation.clear(items, first), queue.probation.verdicts
        out, positions = queue.events, queue.positions

        def ask(question: Question) -> None:
            if wanted:  # Otherwise the broker has had the reply.
                self.queries.ask(positions[index], out, question)

        began = taken = clock()
        while (index := queue.done) < len(items) and index < cleared and taken - began < SLICE:
            lane.set_aside = verdicts.get(index, {})
            item, wanted = items[index], index >= queue.published
            for events in steps(lane, item, ask):
                if wanted:
                    encode(events, out)
                observe((now := clock()) - taken)
                taken = now
            queue.done_size += _size(item)
            queue.done = index + 1
        queue.work += taken - began
        queue.quick = taken - began <= SLOW * (queue.done - first)
        return self._engine.take_forwards(lane)

    def _collect(self, queue: _Queue) -> None:
        assert queue.job
        # The thread may go on meanwhile, so each of these is read before what it vouches for.
        ended, done, events = queue.job.done and not queue.job.abandoned, queue.done, queue.events[:]
        task = queue.lane.task
        del queue.events[: len(events)]
        self._deliver(Output(events, queue.job.result() if ended else []))
        oldest = queue.items[queue.delivered] if queue.published <= queue.delivered < done else None
        if isinstance(oldest, Message) and oldest.at:
            self._context.timings.lag.observe(time.time() - oldest.at)
        queue.delivered = done
        if not ended and queue.job.age >= STAND_BACK:
            queue.quick = False
        queue.lag = min(queue.lag, queue.waiting) if queue.quick else queue.waiting
        patience, probation = self._engine.config.limits.step_time, queue.probation
        if ended:
            queue.job = None
        elif queue.timer.look(queue.job) > patience and not queue.job.abandoned:
            queue.job.abandon()
            probation.convict(queue.items[done], done, task, endless(patience))
            self.stuck = f"a step of {', '.join(queue.lane.models)} has not ended, and cannot be stopped"
        while probation.news:
            self.poison.set_aside(*probation.news.pop(0))


def _size(item: Item) -> int:
    if isinstance(item, Message):
        return len(item.payload) + len(item.topic) + _MESSAGE_BYTES
    return _TICK_BYTES
