"""What an engine shows to metrics and reports, beyond the events that it gives."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

from tracker.estimators.protocol import Estimator, Step, Value

Result = TypeVar("Result")
Move = Callable[[Any, Step], Result]


@dataclass(frozen=True, slots=True)
class Observers:
    """Each is called on the thread that runs the model, and must change nothing that it is shown."""

    posterior: Callable[[dict[str, Any], bool, float | None], None] | None = None
    """Takes every posterior, even one that is held back, whether evidence brought it, and its arrival."""
    update: Callable[[dict[str, Any]], None] | None = None
    """Takes each posterior that evidence brings, with the beliefs at its `ts` and not a prediction."""
    pair: Callable[[str, str, str, float, dict[str, Any], Value, int], None] | None = None
    """Takes a model, entity, variable, time, belief and truth, with 1 as they are scored or -1 if undone."""
    heavy_work: Callable[[], AbstractContextManager[None]] = nullcontext
    """Is entered for each step and forecast of a heavy model, while others may use the engine."""

    def around(self, estimator: Estimator[Any], method: Move[Result]) -> Move[Result]:
        """The estimator's `step` or `forecast`, inside `heavy_work` if it is heavy."""

        def call(state: Any, step: Step) -> Result:
            with self.heavy_work():
                return method(state, step)

        return call if estimator.heavy else method


NO_OBSERVERS = Observers()
