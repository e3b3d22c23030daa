"""Brings an entity's stored belief under an edited model.

The belief at the start of the rewind window is carried over, as far as its family can, and the readings in
the window are run again. A reading whose unit is in doubt is never run again: the window starts after it.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from tracker.base.packing import pack
from tracker.engine.edits.layouts import Layout, differences
from tracker.engine.edits.settings import Settings
from tracker.engine.edits.units import UnitChanges, Verdict
from tracker.engine.ingest.monitoring.record import InputRecord
from tracker.engine.output.throttle import differ_noticeably
from tracker.engine.runtime import ModelRuntime
from tracker.engine.state.entity import Entity
from tracker.engine.state.stamps import Entry, ReadingBuffer
from tracker.engine.state.timeline import Timeline, Update
from tracker.errors import Conflict
from tracker.estimators.protocol import Conversions, Value, converted
from tracker.estimators.stepper import Fault, FilterState, HeldFindings


class Revision:
    """What one model's edit does to each of its entities: `judge`, `carry_over`, and then `run_again`."""

    def __init__(self, runtime: ModelRuntime, layout: Layout, old: Settings, new: Settings) -> None:
        self._runtime, self._stepper, self._estimator = runtime, runtime.stepper, runtime.estimator
        self._layout = runtime.estimator.restate(layout)
        self._renews = bool(differences(layout, runtime.estimator))
        self._knows_starts = old.fingerprint is not None
        self._edited = old.fingerprint != new.fingerprint if old.fingerprint else old.version != new.version
        self._units = old.units and new.units and UnitChanges(old.units, new.units, runtime.estimator)
        self.changes_beliefs = self._edited or self._renews
        """Those of all entities. Otherwise only a verdict does."""

    def judge(self, entity: Entity) -> Verdict:
        """What is to become of the entity's stored values."""
        return self._units.judge(_values(entity), entity.inputs.units or {}) if self._units else Verdict()

    def note_start(self, entity: Entity) -> bool:
        """Format 1 does not say which entities a reset gave beliefs to. True if this proves to be one."""
        timeline, model = entity.timeline, self._estimator
        if self._knows_starts or (base := timeline.checkpoints[0]).steps:
            return False
        start = FilterState(base.ts, 0, model.start(timeline.key - 1))
        start = self._stepper.hold(start, base.held, timeline.key) if base.findings else start
        if pack(start.state) != pack(base.state):
            beliefs = (model.summarise(each.state)["beliefs"] for each in (start, base))
            entity.started_from = {} if differ_noticeably(*beliefs) else None
        return entity.started_from is not None

    def carry_over(self, entity: Entity, verdict: Verdict) -> None:
        """Makes the entity's states fit the model."""
        model, conversions = self._estimator, verdict.readings
        if verdict.restarts:
            entity.started_from = None

        def carried(state: Any) -> Any:
            state = model.rebase(state, self._layout, entity.started_from) if self._edited else state
            state = model.renew(state) if self._renews else state
            return model.convert(state, conversions) if conversions else state

        entity.timeline.convert_states(carried)
        entity.timeline.reserve = None
        _forget_levels(entity, conversions)

    def run_again(self, entity: Entity, verdict: Verdict) -> Update:
        """Returns the conflicts that the edit has brought."""
        timeline, model, update = entity.timeline, self._estimator, Update()
        # Such a finding leaves nothing behind once it is withdrawn.
        lasting = verdict.set_aside - (set() if model.temporal else self._stepper.lasting)
        base = _after(timeline, lasting) if lasting and not verdict.restarts else timeline.checkpoints[0]
        if verdict.readings:
            _rewrite(timeline, base.ts, verdict)
        findings = self._findings(base.held, verdict)
        afresh = verdict.restarts or (not base.steps and self._knows_starts and entity.started_from != {})
        if afresh:
            base = FilterState(base.ts, 0, self._start(entity, base.state))
        elif base.findings:
            base = replace(base, findings=findings)
        timeline.close()
        last = not timeline.times or timeline.times[-1] <= base.ts
        if (afresh or last or not model.temporal) and (base.steps or findings != HeldFindings()):
            base = self._hold(entity, base, findings, update)
        timeline.estimate = timeline.previous = base
        timeline.checkpoints, timeline.unsettled = [base], -math.inf
        timeline.settle(self._runtime.window, update, None)
        if not any(fault.error for fault in timeline.conflicts.values()):
            entity.error = ""
        return update

    def _start(self, entity: Entity, otherwise: Any) -> Any:
        try:
            return self._estimator.start(entity.timeline.key - 1, entity.started_from)
        except (ValueError, Conflict):  # The model no longer allows the beliefs of its reset.
            return otherwise

    def _findings(self, old: HeldFindings, verdict: Verdict) -> HeldFindings:
        """An input that is no longer held has no value in force."""
        over: Conversions = dict.fromkeys(old.in_force.keys() - self._stepper.lasting)
        facts = converted(old.facts, {**verdict.facts, **over})
        in_force = converted(old.in_force, {**verdict.readings, **over}) | facts
        expiry = {name: end for name, end in old.expiry.items() if name in in_force}
        latest = {name: it for name, it in old.latest.items() if name not in verdict.readings}
        return HeldFindings(in_force, expiry, verdict.converted(old.last), facts, latest)

    def _hold(self, entity: Entity, base: FilterState, findings: HeldFindings, update: Update) -> FilterState:
        """Weighs the findings in force anew. Those that the model now rules out are let go, facts last."""
        key = entity.timeline.key
        try:
            return self._stepper.hold(base, findings, key)
        except Conflict:
            kept, base = set[str](), self._stepper.hold(base, _among(findings, set()), key)
        for name in sorted(findings.in_force, key=lambda name: name not in findings.facts):
            try:
                base = self._stepper.hold(base, _among(findings, {*kept, name}), key)
                kept.add(name)
            except Conflict:
                continue
        update.conflicts[entity.now] = Fault(sorted(findings.in_force.keys() - kept))
        return base


def rename_readings(timeline: Timeline, old: str, new: str) -> None:
    """Gives a renamed model's new name to the readings that it fed, so that it can still correct them."""

    def renamed(id: str | None) -> Any:
        return new + id.removeprefix(old) if id and id.startswith(f"{old}@") else id

    _refill(timeline, {ts: [[renamed(id), it] for id, it in entries] for ts, entries in _stamps(timeline)})


def _among(findings: HeldFindings, names: set[str]) -> HeldFindings:
    def part(values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name in names}

    in_force, expiry, facts = part(findings.in_force), part(findings.expiry), part(findings.facts)
    return HeldFindings(in_force, expiry, findings.last, facts, findings.latest)


def _stamps(timeline: Timeline) -> Iterator[tuple[float, list[Entry]]]:
    timeline.close()
    return ((ts, timeline.readings[index]) for index, ts in enumerate(timeline.times))


def _values(entity: Entity) -> Iterator[tuple[str, Value]]:
    timeline = entity.timeline
    yield from ((name, record.value) for name, record in entity.inputs.records.items())
    yield from timeline.checkpoints[0].held.in_force.items()
    for _, entries in _stamps(timeline):
        for _, values in entries:
            yield from values.items()


def _after(timeline: Timeline, inputs: set[str]) -> FilterState:
    """The earliest estimate that the window has after every reading of these."""
    read = (ts for ts, entries in _stamps(timeline) if any(inputs & values.keys() for _, values in entries))
    last = max(read, default=-math.inf)
    return next(it for it in (*timeline.checkpoints, timeline.previous, timeline.estimate) if it.ts >= last)


def _rewrite(timeline: Timeline, start: float, verdict: Verdict) -> None:
    """Keeps the readings after `start`, in their new units."""
    stamps: dict[float, list[Entry]] = {
        ts: [[id, verdict.converted(values)] for id, values in entries]
        for ts, entries in _stamps(timeline)
        if ts > start
    }
    if timeline.times and not stamps:  # An entity without any would count as not yet started.
        stamps[start] = [[None, {}]]
    _refill(timeline, stamps)
    timeline.conflicts = {ts: fault for ts, fault in timeline.conflicts.items() if ts > start}


def _refill(timeline: Timeline, stamps: Mapping[float, list[Entry]]) -> None:
    del timeline.times[:]
    timeline.times.extend(stamps)
    timeline.readings = ReadingBuffer()
    for entries in stamps.values():
        timeline.readings.append(entries)
    timeline.ids = {id: ts for ts, entries in stamps.items() for id, _ in entries if id is not None}


def _forget_levels(entity: Entity, conversions: Conversions) -> None:
    """What is noted of these inputs' values starts afresh. When they report stays known."""
    health, blank = entity.inputs, InputRecord()
    for name in conversions:
        if record := health.records.get(name):
            fields = ("value", "credible", "former", "run", "grain", "stuck_at", "strays")
            health.records[name] = replace(record, **{field: getattr(blank, field) for field in fields})
        (health.levels or {}).pop(name, None)
        (health.units or {}).pop(name, None)
        if not health.problems.get(name, "").startswith("missing"):
            health.problems.pop(name, None)
        entity.revisions = entity.forecasts = entity.watches = None
