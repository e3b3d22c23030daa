"""Decides which work is under suspicion of bringing the process down, and keeps what is set aside.

1. Each start adds one to a count in the checkpoint, and a clean stop takes it off again.
2. After enough deaths, what arrived before this start is first rehearsed in a copy of the process.
3. A message or timer on which the copy dies twice is set aside. So is one with a step that never ends.
4. Its sender may well repeat it, so for a while all its lane's work is rehearsed.

The count only decides when to look. No number of kills sets anything aside.
"""

import math
import time
from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import Any

from tracker.engine import Engine, Message
from tracker.engine.messages import Lane, Task
from tracker.service.context import RunnerContext
from tracker.service.rehearsal import Mark, rehearse
from tracker.service.threads import Job
from tracker.service.unfinished import Item

REHEARSED_AT_ONCE, DOUBTED_WORK = 1.0, 10.0
"""Seconds of a lane's work, in one copy and after one start. The last process did far less unsaved."""
WARY_FOR = 600.0
ENOUGH_DEATHS = 2
"""Most deaths are nobody's fault, and rehearsing after each would double the time of a takeover."""
MOST_KEPT, MOST_KEPT_BYTES = 100, 8 * 2**20


class Poison:
    """What one runner knows of the deaths before it."""

    def __init__(self, context: RunnerContext) -> None:
        self._context = context
        self.began = time.time()
        self.deaths = 0
        """Of processes that had work which is still not in the stored state."""
        self.caught_up = False
        """Whether the log has given all that those processes may have had."""
        self.kept: list[Message] = []
        """The latest messages to be set aside."""
        self.unsaved = False
        self._wary_until: dict[str, float] = {}

    @property
    def suspicious(self) -> bool:
        return self.deaths >= ENOUGH_DEATHS

    def load(self, deaths: int, kept: list[Message]) -> None:
        self.deaths, self.kept = deaths, kept

    def inherited(self, item: Item) -> bool:
        """Whether an earlier process may have had this. A forward does not say."""
        at = item.at if isinstance(item, Message) else item
        return at is None or at < self.began

    def note_arrivals(self, items: Iterable[Item]) -> None:
        """Once one is new, the next checkpoint comes soon, so that the deaths before it add up no further."""
        if not all(map(self.inherited, items)):
            self.caught_up = True
            self.unsaved |= bool(self.deaths)

    def wary_of(self, model: str) -> bool:
        return model in self._wary_until and time.monotonic() < self._wary_until[model]

    def beware(self, models: Iterable[str]) -> None:
        self._wary_until |= dict.fromkeys(models, time.monotonic() + WARY_FOR)

    def set_aside(self, item: Item, task: Task, failure: str) -> None:
        """Keeps a message, and tells of it. Call this on the event loop."""
        kind, subject = task
        self.unsaved = True
        if kind == "timer":
            text = f"the timers of {subject!r} are set aside until its next reading, since {failure}"
            model, _, name = subject.partition("/")
            topics = self._context.config.topics
            subject = topics.of("posterior", model, name) if name else topics.of("calibration", model)
        else:
            assert isinstance(item, Message)
            text = f"a message on {subject!r} is set aside, since {failure}; GET /set-aside gives it"
            self.kept.append(item)
            while len(self.kept) > 1 and (
                len(self.kept) > MOST_KEPT or sum(len(each.payload) for each in self.kept) > MOST_KEPT_BYTES
            ):
                del self.kept[0]
        self._context.notices.report("set_aside", text, topic=subject[:1000])


class StepTimer:
    """For how long a job has been in one call of an estimator, as far as this process was there to see it."""

    def __init__(self) -> None:
        self._call: tuple[object, int] | None = None
        self._looked_at, self._seconds = -math.inf, 0.0

    def look(self, job: Job[Any]) -> float:
        now, call = time.monotonic(), (job, job.calls) if job.in_call else None
        same = call is not None and call == self._call
        self._seconds = self._seconds + min(now - self._looked_at, 1.0) if same else 0.0
        self._call, self._looked_at = call, now
        return self._seconds


class Probation:
    """How far one lane's items have been rehearsed, and the verdicts on them. Both go by index."""

    def __init__(self, engine: Engine, lane: Lane, poison: Poison) -> None:
        self._engine, self._lane, self._poison = engine, lane, poison
        self.verdicts: dict[int, dict[Task, str]] = {}
        self.news: list[tuple[Item, Task, str]] = []
        """Verdicts for the event loop to tell of."""
        self._cleared = 0
        self._failed: tuple[int, Task] | None = None
        self._doubt = DOUBTED_WORK

    def clear(self, items: list[Item], first: int) -> float:
        """For the lane's job: the index up to which items may be worked. It may be `first` itself."""
        poison = self._poison
        if first < self._cleared:
            return self._cleared
        if poison.suspicious and self._doubt > 0 and not poison.inherited(items[first]):
            self._doubt = 0
        if (poison.suspicious and self._doubt > 0) or poison.wary_of(self._lane.models[0]):
            began = time.monotonic()
            self._rehearse(items, first)
            self._doubt -= min(time.monotonic() - began, REHEARSED_AT_ONCE)
            return self._cleared
        return math.inf

    def convict(self, item: Item, index: int, task: Task, failure: str) -> None:
        self.verdicts.setdefault(index, {})[task] = failure
        self.news.append((item, task, failure))
        self._poison.beware(self._lane.models)

    def forget(self, count: int) -> None:
        """The first so many items have gone."""
        self.verdicts = {index - count: each for index, each in self.verdicts.items() if index >= count}
        self._cleared = max(0, self._cleared - count)
        self._failed = self._failed and (self._failed[0] - count, self._failed[1])

    def _rehearse(self, items: list[Item], first: int) -> None:
        engine, lane, end = self._engine, self._lane, len(items)

        def work(mark: Mark) -> None:
            ends = time.monotonic() + REHEARSED_AT_ONCE
            for index in range(first, end):
                mark((index, None))
                lane.watch = partial(lambda index, task: mark((index, task)), index)
                lane.set_aside = self.verdicts.get(index, {})
                # Queries are rehearsed apart, as they are worked.
                deque(engine.steps(lane, items[index], lambda question: None), 0)
                if time.monotonic() > ends:
                    break

        runtimes = [engine.runtimes[model] for model in lane.models]
        place, failure = rehearse(runtimes, work, engine.config.limits.step_time)
        if place is None:
            self._cleared = end
            return
        index, task = place[0], place[1] and tuple(place[1])
        if not (failure and task) or task in self.verdicts.get(index, ()):
            self._cleared = index + 1
            return
        self._cleared = index
        if self._failed == (index, task):
            self.convict(items[index], index, task, failure)
        self._failed = index, task
