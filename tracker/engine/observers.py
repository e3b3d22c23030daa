"""What an engine shows to metrics and reports, beyond the events that it gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ParamSpec, Protocol, TypeVar

from tracker.engine.ingest.readings import Placed, Reading
from tracker.engine.ingest.routing.misses import Misses
from tracker.engine.messages import Rejected
from tracker.estimators.protocol import Value
from tracker.estimators.stepper import FilterState, Observation

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


class TimelineObserver(Protocol):
    """Is shown how one model's entities come by their estimates, each time with the entity's `Timeline`."""

    def stepped(self, timeline: Any, observed: Sequence[Observation], faulty: bool) -> None:
        """These led from its `previous` to its `estimate`, maybe in a rewind. If `faulty`, some failed."""

    def pinned(self, timeline: Any, before: FilterState) -> None:
        """New facts have made its `estimate` out of its oldest checkpoint, and a rewind follows."""

    def replaced(self, timeline: Any) -> None:
        """A command has given its `estimate` another state, and its window starts there."""

    def shifted(self, timeline: Any, seconds: float) -> None:
        """Its past has moved, since its clock was set."""

    def doubted(self, timeline: Any, ts: float, inputs: tuple[str, ...]) -> None:
        """These inputs were faulty as of its reading at `ts`."""


class IntakeObserver(Protocol):
    """Is shown what an engine takes and refuses."""

    def read(self, model: str, readings: list[Reading], accepted: Placed, rejections: list[Rejected]) -> None:
        """One message's readings for an entity, those that were news, and its rejections so far."""

    def refused(self, topic: str, rejections: Sequence[Rejected]) -> None:
        """All of one message's rejections."""


@dataclass(frozen=True, slots=True)
class Observers:
    """Each is called on the thread that runs the model, and must change nothing that it is shown."""

    posterior: Callable[[dict[str, Any], bool, float | None], None] | None = None
    """Takes every posterior, even one that is held back, whether evidence brought it, and its arrival."""
    update: Callable[[dict[str, Any]], None] | None = None
    """Takes each posterior that evidence brings, with the beliefs at its `ts` and not a prediction."""
    pair: Callable[[str, str, str, float, dict[str, Any], Value, int], None] | None = None
    """Takes a model, entity, variable, time, belief and truth, with 1 as they are scored or -1 if undone."""
    arithmetic: Callable[[Any], Any] | None = None
    """Wraps each of an estimator's pure functions, during which others may use the engine."""
    timelines: Mapping[str, TimelineObserver] = field(default_factory=dict)
    """By model."""
    intake: IntakeObserver | None = None
    misses: Misses | None = None
    """Is shown the routes' paths until they match."""

    def around(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        """A pure function of an estimator's states, as the engine is to call it."""
        return self.arithmetic(function) if self.arithmetic else function


NO_OBSERVERS = Observers()
