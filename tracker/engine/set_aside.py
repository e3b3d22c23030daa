"""What becomes of an entity whose message or timer would bring the process down. No estimator is called."""

import math

from tracker.engine.runtime import ModelRuntime
from tracker.engine.state.timeline import Timeline
from tracker.estimators.stepper import ModelError

_SUSPENDED = "its timers were set aside"


def mark_unreliable(runtime: ModelRuntime, name: str, reason: str, at: float | None) -> None:
    """Its status is `error` until it takes a reading again."""
    if (entity := runtime.entities.get(name)) is None:
        return
    if entity.waiting:
        # The fault may lie in any reading that is filed and not yet stepped through, and would strike again.
        key, estimate = entity.timeline.key, entity.timeline.estimate
        entity.timeline, entity.rewinds = Timeline(key, estimate, estimate, [estimate]), None
        reason += "; the late readings that were waiting are dropped"
    runtime.failed(name, ModelError(reason), at)


def suspend_timers(runtime: ModelRuntime, name: str, failure: str, at: float) -> None:
    """None fires until it takes a reading again, since each would meet the same state."""
    mark_unreliable(runtime, name, f"{_SUSPENDED}, since {failure}", at)
    pass_over_timer(runtime, name)


def pass_over_timer(runtime: ModelRuntime, name: str) -> bool:
    """Whether an entity's timers are suspended. If so, it is left for the next reading to set them anew."""
    if not ((entity := runtime.entities.get(name)) and entity.error.startswith(_SUSPENDED)):
        return False
    if entity.waiting:  # It has had a reading since, which this timer takes in.
        return False
    entity.scheduled = math.inf
    if entity.alarm_state:
        entity.alarm_state.scheduled = math.inf
    if entity.early:
        entity.early.due = math.inf
    return True
