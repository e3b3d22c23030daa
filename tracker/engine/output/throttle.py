"""Holds back posteriors that come too fast or say nothing new, and lets the last one out later."""

import math
from collections.abc import Callable
from typing import Any

from tracker.config.model import PublishConfig
from tracker.engine.state.entity import Entity, Outgoing
from tracker.engine.state.timers import differ_noticeably

_URGENT = ("status", "alarms", "snoozed")
_BELIEVED = ("beliefs", "forecast", "events", "decision")


class Throttle:
    def __init__(self, settings: PublishConfig, add_timer: Callable[[str, float], None]) -> None:
        self._settings = settings
        self._add_timer = add_timer
        self.active = bool(settings.min_interval or settings.on_change)

    def admit(
        self, name: str, entity: Entity, posterior: dict[str, Any], at: float | None, *, urgent: bool
    ) -> bool:
        """Whether a posterior goes out now. With no arrival time, intervals run on the entity's clock."""
        now = posterior["ts"] if at is None else at
        last = entity.outgoing
        if last and not urgent and all(posterior.get(key) == last.said.get(key) for key in _URGENT):
            wait = self._wait(last.said, posterior)
            if wait == math.inf:
                last.held, last.due = None, math.inf
                return False
            if last.at <= now < last.at + wait:
                last.held = posterior
                if at is not None and last.at + wait < last.due:
                    last.due = last.at + wait
                    self._add_timer(name, last.due)
                return False
        entity.outgoing = Outgoing(_gist(posterior), now)
        return True

    def release(self, entity: Entity, now: float | None) -> dict[str, Any] | None:
        """The posterior that was held back, if any, which now counts as published."""
        last = entity.outgoing
        if last is None or last.held is None or last.held["seq"] != entity.seq + 1:
            return None
        entity.seq += 1
        entity.outgoing = Outgoing(_gist(last.held), last.at if now is None else now) if self.active else None
        return last.held

    def adopt(self, name: str, entity: Entity) -> None:
        """Takes on a stored entity, whose model may have no limit any more."""
        last = entity.outgoing
        if last and last.held:
            if not self.active or last.due == math.inf:
                last.due = last.at
            self._add_timer(name, last.due)
        elif not self.active:
            entity.outgoing = None

    def _wait(self, said: dict[str, Any], posterior: dict[str, Any]) -> float:
        """How long after the last posterior this one may go out."""
        settings = self._settings
        if not settings.on_change:
            return settings.min_interval
        if all(posterior.get(key) == said.get(key) for key in _BELIEVED):
            return math.inf
        if differ_noticeably(said["beliefs"], posterior["beliefs"]) or _action(said) != _action(posterior):
            return settings.min_interval
        return max(settings.min_interval, settings.small_changes)


def _gist(posterior: dict[str, Any]) -> dict[str, Any]:
    return {key: posterior[key] for key in (*_URGENT, *_BELIEVED) if key in posterior}


def _action(posterior: dict[str, Any]) -> object:
    return (posterior.get("decision") or {}).get("best")
