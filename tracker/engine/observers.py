"""What an engine shows to metrics and reports, beyond the events that it gives."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from tracker.estimators.protocol import Estimator, Value

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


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
    """Is entered for each piece of a heavy model's arithmetic, while others may use the engine."""

    def around(
        self, estimator: Estimator[Any], method: Callable[Arguments, Result]
    ) -> Callable[Arguments, Result]:
        """A pure function of the estimator's states, inside `heavy_work` if the model is heavy."""

        def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
            with self.heavy_work():
                return method(*arguments, **options)

        return call if estimator.heavy else method


NO_OBSERVERS = Observers()
