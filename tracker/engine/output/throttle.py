"""Holds back posteriors that come too fast or say nothing new, and lets the last one out later."""

import math
from typing import Any

from tracker.config.model import PublishConfig
from tracker.engine.state.entity import Entity, ThrottleState
from tracker.engine.state.timers import AddTimer
from tracker.estimators.protocol import Beliefs

PROBABILITY_STEP = 1e-3
SPREAD_STEP = 0.02
_URGENT = ("status", "alarms", "snoozed")
_BELIEVED = ("beliefs", "forecast", "events", "time_until", "decision")


class Throttle:
    """One model's `publishing` limits. It is not asked unless it is `active`."""

    def __init__(self, settings: PublishConfig, add_timer: AddTimer) -> None:
        self._settings = settings
        self._add_timer = add_timer
        self.active = bool(settings.min_interval or settings.on_change)

    def admit(self, entity: Entity, posterior: dict[str, Any], at: float | None, *, urgent: bool) -> bool:
        """Whether a posterior goes out now. With no arrival time, intervals run on the entity's clock."""
        now = posterior["ts"] if at is None else at
        last = entity.throttled
        if last and not urgent and all(posterior.get(key) == last.published.get(key) for key in _URGENT):
            wait = self._wait(last.published, posterior)
            if wait == math.inf:
                last.held, last.due = None, math.inf
                return False
            if last.at <= now < last.at + wait:
                last.held = posterior
                if at is not None and last.at + wait < last.due:
                    last.due = last.at + wait
                    self._add_timer(entity.name, last.due)
                return False
        entity.throttled = ThrottleState(_compared(posterior), now)
        return True

    def release(self, entity: Entity, now: float | None) -> dict[str, Any] | None:
        """The posterior that was held back, if any, which now counts as published."""
        last = entity.throttled
        if last is None or last.held is None or last.held["seq"] != entity.seq + 1:
            return None
        entity.seq += 1
        entity.throttled = (
            ThrottleState(_compared(last.held), last.at if now is None else now) if self.active else None
        )
        return last.held

    def adopt(self, entity: Entity) -> None:
        """Takes on a stored entity, whose model may have no limit any more."""
        last = entity.throttled
        if last and last.held:
            if not self.active or last.due == math.inf:
                last.due = last.at
            self._add_timer(entity.name, last.due)
        elif not self.active:
            entity.throttled = None

    def _wait(self, published: dict[str, Any], posterior: dict[str, Any]) -> float:
        """How long after the last posterior this one may go out."""
        settings = self._settings
        if not settings.on_change:
            return settings.min_interval
        if all(posterior.get(key) == published.get(key) for key in _BELIEVED):
            return math.inf
        if differ_noticeably(published["beliefs"], posterior["beliefs"]) or _action(published) != _action(
            posterior
        ):
            return settings.min_interval
        return max(settings.min_interval, settings.small_changes)


def differ_noticeably(old: Beliefs, new: Beliefs) -> bool:
    """Whether a probability moved by 0.001, or a mean or spread by 2% of the spread."""
    for name, belief in new.items():
        before = old[name]
        if "probs" in belief:
            if any(
                abs(p - before["probs"][state]) > PROBABILITY_STEP for state, p in belief["probs"].items()
            ):
                return True
        elif any(abs(belief[key] - before[key]) > SPREAD_STEP * before["sd"] for key in ("mean", "sd")):
            return True
    return False


def _compared(posterior: dict[str, Any]) -> dict[str, Any]:
    return {key: posterior[key] for key in (*_URGENT, *_BELIEVED) if key in posterior}


def _action(posterior: dict[str, Any]) -> object:
    return (posterior.get("decision") or {}).get("best")
