"""Works out queries beside their lanes. A query only reads, so nothing need wait for a long one."""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from tracker.engine import Engine
from tracker.engine.handlers.queries import Question
from tracker.engine.messages import Rejected
from tracker.service.context import RunnerContext
from tracker.service.mqtt.outbox import Outgoing
from tracker.service.poison import Poison, StepTimer
from tracker.service.rehearsal import Mark, endless, rehearse
from tracker.service.threads import Job, unlocked

MOST_RUNNING = 3
"""Of one model's, in a process."""
MOST_WAITING, LEAST_WAITING = 256, 4
MOST_BYTES = 32 * 2**20
"""These bound one model's in a runner. Each holds its entity's states, and so does each checkpoint."""
PATIENCE = 0.02
"""Seconds for which a lane waits, so that a quick reply keeps its place among the model's events."""
LONG = 0.5
"""Seconds of work past which a query is long. Where too many wait, a lane waits for any but those."""
STEP_TIMES = 5
"""A ranking is one step, and holds up no lane, so it may take so many times `limits.step_time`."""


@dataclass(eq=False)
class _Query:
    position: int
    question: Question
    job: Job[list[Outgoing]] | None = None
    timer: StepTimer = field(default_factory=StepTimer)
    failure: str | None = None
    """What it would do to the process, if it is set aside."""


class Queries:
    """One runner's unanswered queries. `wake` is called when one has a reply to `collect`."""

    def __init__(
        self, engine: Engine, context: RunnerContext, poison: Poison, wake: Callable[[], None]
    ) -> None:
        self._engine, self._context, self._poison, self._wake = engine, context, poison, wake
        self._open: list[_Query] = []
        self.unsaved = False
        """Whether one has been answered since the last checkpoint."""

    def __len__(self) -> int:
        return len(self._open)

    @property
    def positions(self) -> list[int]:
        return [query.position for query in self._open]

    @property
    def jobs(self) -> list[Job[list[Outgoing]]]:
        return [query.job for query in self._open if query.job]

    def unanswered(self) -> list[Question]:
        return [query.question for query in self._open]

    def load(self, questions: Iterable[Question], position: int) -> None:
        self._open += [_Query(position, each) for each in questions if each.model in self._engine.runtimes]

    def ask(self, position: int, outgoing: list[Outgoing], question: Question) -> None:
        """For a lane's job. A refusal, or a reply that comes at once, goes to `outgoing`."""
        query, model = _Query(position, question), question.model
        window = self._engine.runtimes[model].window
        size = (1 + window.checkpoints) * window.state_bytes + len(question.message.payload)
        room = max(LEAST_WAITING, min(MOST_WAITING, MOST_BYTES // size))
        while (waiting := self._waiting(model)) >= room and not self._blocked(model):
            unlocked(time.sleep)(PATIENCE)
        if waiting >= room:
            reason = f"{waiting} queries of this model are waiting behind long ones; ask again later"
            outgoing += self._answer(question, Rejected("limit", reason))
        elif not waiting and (job := self._begin(query)) and self._ends_soon(job) and not query.failure:
            outgoing += job.result()
        else:
            self._open.append(query)

    def collect(self) -> list[Outgoing]:
        """The replies that are ready. Those that wait begin, as far as there is room."""
        replies: list[Outgoing] = []
        for query in self._open[:]:
            if not query.job:
                self._begin(query)
            elif query.job.abandoned:
                continue
            elif query.job.done:
                replies += query.job.result()
                self._open.remove(query)
                self.unsaved = True
                if query.failure:
                    message = query.question.message
                    self._poison.set_aside(message, ("message", message.topic), query.failure)
                    self._poison.beware(self._engine.runtimes[query.question.model].lane.models)
            elif query.timer.look(query.job) > self._patience:
                query.job.abandon()
                query.job, query.failure = None, endless(self._patience)
        return replies

    def abandon(self) -> None:
        for job in self.jobs:
            job.abandon()

    def _waiting(self, model: str) -> int:
        return sum(not each.job and each.question.model == model for each in self._open[:])

    def _blocked(self, model: str) -> bool:
        """Whether long ones have all of a model's threads."""
        running = list(self._context.queries[model])
        return sum(job.age > LONG and not (job.done or job.abandoned) for job in running) >= MOST_RUNNING

    def _begin(self, query: _Query) -> Job[list[Outgoing]] | None:
        running = self._context.queries[query.question.model]
        running -= {job for job in list(running) if job.done or job.abandoned}
        if len(running) < MOST_RUNNING:
            query.job = Job(partial(self._work, query), self._wake)
            running.add(query.job)
        return query.job

    @property
    def _patience(self) -> float:
        return STEP_TIMES * self._engine.config.limits.step_time

    def _work(self, query: _Query) -> list[Outgoing]:
        question, poison = query.question, self._poison

        def work(mark: Mark) -> None:
            mark(0)
            self._engine.answer(question)

        doubted = poison.wary_of(question.model) or (poison.suspicious and poison.inherited(question.message))
        attempt = partial(rehearse, [self._engine.runtimes[question.model]], work, self._patience)
        if doubted and not query.failure and attempt().failure and (failure := attempt().failure):
            query.failure = failure
        reason = f"a message was set aside, since {query.failure}"
        return self._answer(question, Rejected("set_aside", reason) if query.failure else None)

    def _ends_soon(self, job: Job[list[Outgoing]]) -> bool:
        try:
            return unlocked(job.stand_back)(PATIENCE)
        except asyncio.CancelledError:
            job.abandon()
            raise

    def _answer(self, question: Question, refusal: Rejected | None = None) -> list[Outgoing]:
        outgoing: list[Outgoing] = []
        self._context.encode(self._engine.answer(question, refusal), outgoing)
        return outgoing
