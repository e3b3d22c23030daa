"""Works out queries beside their lanes. A query only reads, so nothing need wait for a long one."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from tracker.engine import Engine
from tracker.engine.handlers.queries import Question
from tracker.engine.messages import Rejected
from tracker.service.context import RunnerContext
from tracker.service.mqtt.outbox import Outgoing
from tracker.service.threads import Job, unlocked

MOST_RUNNING = 3
"""Of one model's, in a process."""
MOST_WAITING, LEAST_WAITING = 256, 4
MOST_BYTES = 32 * 2**20
"""These bound one model's in a runner. Each holds its entity's states, and so does each checkpoint."""
PATIENCE = 0.02
"""Seconds for which a lane waits, so that a quick reply keeps its place among the model's events."""


@dataclass(eq=False)
class _Query:
    position: int
    question: Question
    job: Job[list[Outgoing]] | None = None


class Queries:
    """One runner's unanswered queries. `wake` is called when one has a reply to `collect`."""

    def __init__(self, engine: Engine, context: RunnerContext, wake: Callable[[], None]) -> None:
        self._engine, self._context, self._wake = engine, context, wake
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
        query = _Query(position, question)
        waiting = sum(not each.job and each.question.model == question.model for each in self._open[:])
        window = self._engine.runtimes[question.model].window
        size = (1 + window.checkpoints) * window.state_bytes + len(question.message.payload)
        if waiting >= max(LEAST_WAITING, min(MOST_WAITING, MOST_BYTES // size)):
            reason = f"{waiting} queries of this model are waiting behind long ones; ask again later"
            outgoing += self._answer(question, Rejected("limit", reason))
        elif not waiting and (job := self._begin(query)) and self._ends_soon(job):
            outgoing += job.result()
        else:
            self._open.append(query)

    def collect(self) -> list[Outgoing]:
        """The replies that are ready. Those that wait begin, as far as there is room."""
        replies: list[Outgoing] = []
        for query in self._open[:]:
            if not query.job:
                self._begin(query)
            elif query.job.done and not query.job.abandoned:
                replies += query.job.result()
                self._open.remove(query)
                self.unsaved = True
        return replies

    def abandon(self) -> None:
        for job in self.jobs:
            job.abandon()

    def _begin(self, query: _Query) -> Job[list[Outgoing]] | None:
        running = self._context.queries[query.question.model]
        running -= {job for job in list(running) if job.done}
        if len(running) < MOST_RUNNING:
            query.job = Job(partial(self._answer, query.question), self._wake)
            running.add(query.job)
        return query.job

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
