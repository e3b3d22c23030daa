"""Parses readings, and finds the entity that each is about."""

import logging
import math

from tracker.base.times import SYNCED_FROM
from tracker.engine.handlers.filing import Filing
from tracker.engine.ingest.readings import NOTES, Reading, parse_readings
from tracker.engine.messages import Event, Rejected
from tracker.engine.runtime import ModelRuntime
from tracker.errors import excerpt, suggest

log = logging.getLogger(__name__)


class Sensors:
    def __init__(self, runtime: ModelRuntime) -> None:
        self._runtime = runtime
        self._filing = Filing(runtime)
        self._most = runtime.config.limits.list_length
        self._parsers = {name: source.parse for name, source in runtime.estimator.inputs.items()}
        self._pass_on = runtime.channel.to_owner("readings", self._file_share)
        self._warned = False

    def handle(
        self, name: str, payload: object, at: float | None, retained: bool, out: list[Event]
    ) -> list[Rejected]:
        handle = self.handle_device if name in self._runtime.bindings.devices else self.handle_entity
        return handle(name, payload, at, retained, out)

    def handle_entity(
        self, name: str, payload: object, at: float | None, retained: bool, out: list[Event]
    ) -> list[Rejected]:
        rejections: list[Rejected] = []
        self._filing.file(name, self._parse(payload, rejections), at, retained, rejections, out)
        return rejections

    def handle_device(
        self, name: str, payload: object, at: float | None, retained: bool, out: list[Event]
    ) -> list[Rejected]:
        """Each reading goes to the entity that the device was bound to at the reading's own time."""
        shares: dict[str, list[Reading]] = {}
        rejections: list[Rejected] = []
        now = math.inf if at is None else at
        for reading in self._parse(payload, rejections):
            try:
                entity = self._bound_entity(name, reading.ts, now)
                reading.former = entity != self._runtime.bindings.entity_at(name, now)
                shares.setdefault(entity, []).append(reading)
            except Rejected as rejection:
                rejections.append(rejection)
        for entity, readings in shares.items():
            rejections += self._pass_on(entity, readings, at, retained, out) or ()
        return [] if retained else rejections

    def _bound_entity(self, device: str, ts: float | None, now: float) -> str:
        """A clock that has not been set says nothing of when a reading was taken."""
        bindings = self._runtime.bindings
        if ts is None or (ts < SYNCED_FROM <= now and bindings.entity_at(device, ts) is None):
            ts = now
        return bindings.require(device, ts)

    def _file_share(
        self, name: str, readings: list[Reading], at: float | None, retained: bool, out: list[Event]
    ) -> list[Rejected]:
        rejections: list[Rejected] = []
        try:
            self._filing.file(name, readings, at, retained, rejections, out)
        except Rejected as rejection:
            return [] if retained else [rejection] * len(readings)
        return rejections

    def _parse(self, payload: object, rejections: list[Rejected]) -> list[Reading]:
        readings = parse_readings(payload, self._parsers, self._most, rejections)
        if len(readings) > 1:
            self._runtime.budget.afford_steps(len(readings))
        elif readings and not readings[0].values and not self._warned and isinstance(payload, dict):
            self._warn_of_strange_keys(payload.keys() - {"ts", "id", NOTES})
        return readings

    def _warn_of_strange_keys(self, keys: set[str]) -> None:
        """Other keys are ignored by design, but a misspelt input would otherwise go unnoticed."""
        if keys and keys.isdisjoint(self._parsers):
            self._warned, key = True, min(map(str, keys))
            hint = suggest(key[:100], self._parsers)
            log.warning("%s got a reading with %s but no input; %s", self._runtime.model, excerpt(key), hint)
