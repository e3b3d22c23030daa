"""Puts each input's freshness, range and repeats together into one verdict."""

import math
from collections.abc import Iterable
from typing import Any

import msgspec

from tracker.base.times import MINUTE, format_duration, format_time
from tracker.config.model import OVERDUE_GAPS
from tracker.engine.ingest.monitoring.ranges import Level, PlausibleRange
from tracker.engine.ingest.monitoring.record import FEWEST, SHORTEST, SLOW, InputRecord
from tracker.engine.ingest.readings import Reading, refuse_mixed_units
from tracker.engine.messages import Rejected
from tracker.estimators import Estimator, Input
from tracker.estimators.protocol import Value
from tracker.estimators.stepper import Fault
from tracker.models.censoring import UNREAD_BOUND

IN_A_ROW = 3
"""Fewer bad samples are a glitch. A held value stands for long, so one is enough."""
STUCK = "stuck"
_LONGEST_TEXT = 64


class InputHealth(msgspec.Struct, array_like=True, gc=False):
    """What an entity stores of its inputs' behaviour. Every dict is keyed by input."""

    records: dict[str, InputRecord] = {}
    problems: dict[str, str] = {}
    """What is wrong now, in words."""
    due: float = math.inf
    """No input is overdue before this."""
    levels: dict[str, Level] | None = None
    rejections: int = 0
    """How many messages in a row had something refused."""
    units: dict[str, str] | None = None
    """The unit that values first came in, for each input or label that declares none."""

    def shift(self, seconds: float) -> None:
        self.due += seconds
        for record in self.records.values():
            record.ts += seconds
            record.heard += seconds
            record.since += seconds
        for level in (self.levels or {}).values():
            level.ts += seconds


class _InputRules:
    """How one input is watched, for all entities."""

    def __init__(self, source: Input, *, temporal: bool, learns: bool) -> None:
        config, scale = self.config, self.scale = source.config, source.scale
        self.inert = source.inert and not learns
        self.range = PlausibleRange(source)
        self.lateness = max(config.lateness, MINUTE)
        self.frozen = config.kind in ("sample", "held") and config.rests_at != "any"
        self.frozen &= not config.source
        """Whether it can be."""
        self.rests = self.range.rests.union(scale.rests if scale else ())
        self.unusable = IN_A_ROW if config.kind == "sample" else 1
        self.strays = self.unusable if temporal else 1
        self.usual = f"{scale.low:.4g} to {scale.high:.4g}" if scale else ""


class Monitor:
    """One model's. It changes nothing of an entity but its `InputHealth`."""

    def __init__(self, estimator: Estimator[Any]) -> None:
        self._inputs = {
            name: _InputRules(source, temporal=estimator.temporal, learns=estimator.config.calibration.learn)
            for name, source in estimator.inputs.items()
        }
        self._expected = [
            name for name, each in self._inputs.items() if (each.config.every or math.inf) < math.inf
        ]

    def screen(self, health: InputHealth, ts: float, reading: Reading, rejections: list[Rejected]) -> None:
        """Takes absurd numbers out of a reading, and those in another unit than the entity's earlier ones."""
        if reading.notes and reading.notes.units:
            health.units = health.units or {}
            rejections += refuse_mixed_units(reading, health.units)
        refused = []
        for name, value in reading.values.items():
            if type(value) is not float:
                continue
            allowed = self._inputs[name].range
            if not (allowed.bounded and allowed.low <= value <= allowed.high):
                levels = health.levels or {}
                if reason := allowed.refusal(name, value, ts, levels):
                    refused.append((name, reason))
                health.levels = levels or None
        for name, reason in refused:
            rejections.append(Rejected("bad_value", f"{name}: {reason}", [name]))
            reading.refuse(name, reason)

    def note(
        self, health: InputHealth, ts: float, reading: Reading, clock: float, fault: Fault | None
    ) -> bool:
        """Takes a reading that was stored, and says whether it is a sign of life.

        `clock` is the entity's before the message, and `fault` that of the reading's stamp.
        """
        if self._expected and not health.records:
            self._expect(health, ts)
        values, notes = reading.values, reading.notes
        if fault:
            reason = "the model failed on it" if fault.error else "it is impossible under the model"
            self.refuse(health, values.keys() & fault.inputs, reason)
            values = {name: value for name, value in values.items() if name not in fault.inputs}
        for name, value in values.items():
            self._note_value(health, name, ts, value, clock, False)
        if notes:
            for name, value in notes.repeats.items():
                self._note_value(health, name, ts, value, clock, True)
            for name, reason in notes.unusable.items():
                self.refuse(health, [name], reason)
            health.problems |= notes.doubts
            for name in health.records.keys() & notes.sporadic:
                record = health.records[name]
                record.score, record.regular, record.gaps = 0, False, 0
        return bool(values or (notes and notes.repeats))

    def refuse(self, health: InputHealth, names: Iterable[str], reason: str, *, timely: bool = True) -> None:
        """Notes values that could not be used. One with a bad time need not be about the present."""
        for name in names:
            record = health.records.setdefault(name, InputRecord())
            record.unusable += 1
            rules = self._inputs[name]
            # A sensor that says `Low` has made no slip: the value has left the range of the belief.
            enough = IN_A_ROW if not timely else 1 if UNREAD_BOUND in reason else rules.unusable
            if record.unusable >= enough and not rules.inert:
                health.problems[name] = f"unusable: {name} gives no usable value: {reason}"

    def expire(self, health: InputHealth, now: float) -> bool:
        """Notes the inputs that are overdue at a time on the entity's clock. True if any is new."""
        known, health.due = len(health.problems), math.inf
        for name, record in health.records.items():
            config = self._inputs[name].config
            if (due := math.inf if self._inputs[name].inert else record.deadline(config)) > now:
                health.due = min(health.due, due)
            elif name not in health.problems:
                every = format_duration(config.every or (record.gap if record.regular else record.pause))
                last = f"since {format_time(record.ts)}" if record.ts > -math.inf else "yet"
                health.problems[name] = f"missing: {name} should report every {every}, but has not {last}"
        return len(health.problems) > known

    def adopt(self, health: InputHealth, clock: float) -> None:
        """Takes on stored records, whose model may have other inputs or settings by now."""
        for known in (health.records, health.problems):
            for name in known.keys() - self._inputs.keys():
                del known[name]
        for name, problem in list(health.problems.items()):
            rules = self._inputs[name]
            if rules.inert or (problem.startswith("missing") and rules.config.every == math.inf):
                del health.problems[name]
        if any(name not in health.records for name in self._expected) and clock > -math.inf:
            self._expect(health, clock)

    def is_credible(self, health: InputHealth, name: str, value: Value) -> bool:
        """Whether a value is neither off its scale, nor one at which its sensor is stuck."""
        allowed = self._inputs[name].range
        if type(value) is not float or value in allowed.rests:
            return True
        stuck = health.problems.get(name, "").startswith(STUCK) and value == health.records[name].value
        return allowed.low <= value <= allowed.high and not (stuck or _is_astray(health, name))

    def is_awaited(self, health: InputHealth, name: str, age: float) -> bool:
        """Whether an input ought to report again: it is regular, suspect, or not yet overdue."""
        if (record := health.records.get(name)) is None:
            return False
        config = self._inputs[name].config
        timely = config.kind == "sample" and record.gap < SLOW and age < OVERDUE_GAPS * record.gap
        return timely or name in health.problems or record.deadline(config) < math.inf

    def _expect(self, health: InputHealth, ts: float) -> None:
        for name in self._expected:
            if (record := health.records.setdefault(name, InputRecord())).heard == -math.inf:
                record.heard = ts
        health.due = min(health.due, ts)

    def _note_value(
        self, health: InputHealth, name: str, ts: float, value: Value, clock: float, cached: bool
    ) -> None:
        rules = self._inputs[name]
        if (record := health.records.get(name)) is None:
            record = health.records[name] = InputRecord()
        record.unusable = 0
        # An input that always lags a little is fresh while it keeps coming.
        heard = ts if ts >= clock else min(clock, ts + rules.lateness)
        if heard - record.heard >= SHORTEST:
            record.note_gap(heard)
        if ts >= record.ts:
            if (kind := type(value)) is not float and (kind is not str or len(value) > _LONGEST_TEXT):
                value = None
            if value == record.value:
                record.run += ts > record.ts
                if kind is str:
                    record.note_repeat(value)
            elif kind is float and type(last := record.value) is float and last not in rules.rests:
                record.note_change(ts, abs(value - last), rules.scale)
            else:
                record.run, record.since = 0, ts
            record.ts, record.value = ts, value
            allowed = rules.range
            stray = kind is float and not allowed.low <= value <= allowed.high and value not in allowed.rests
            record.strays = record.strays + 1 if stray else 0
            if not (stray or record.run or (health.levels and _is_astray(health, name))):
                record.former, record.credible = record.credible, value
        if rules.inert:
            return
        if record.strays or record.run >= FEWEST or health.levels or health.problems:
            health.problems.pop(name, None)
            if problem := self._diagnose(health, name, record, cached):
                health.problems[name] = problem
        if (due := record.deadline(rules.config)) < health.due:
            health.due = due

    def _diagnose(self, health: InputHealth, name: str, record: InputRecord, cached: bool) -> str | None:
        rules, value = self._inputs[name], record.value
        if not isinstance(value, float):
            return None
        if (
            rules.frozen
            and value not in rules.rests
            and record.ts - record.since >= rules.config.stuck_after
            and record.is_stuck(rules.scale, sample=rules.config.kind == "sample", cached=cached)
        ):
            return f"{STUCK}: {name} has read {value:g} for {record.run + 1} readings in a row"
        if record.strays >= rules.strays:
            return f"off scale: {name} reads {value:g} where the model expects {rules.usual}; check its unit"
        if health.levels and _is_astray(health, name):
            if not health.levels[name].excursion:
                return f"off scale: the belief is still recovering from a leap of {name}"
            return f"off scale: {name} has leapt to {value:g}; is that another unit, or an error code?"
        return None


def _is_astray(health: InputHealth, name: str) -> bool:
    return bool(health.levels and name in health.levels and health.levels[name].shadow is not None)


def add_suspects(summary: dict[str, Any], health: InputHealth) -> None:
    """Adds faulty inputs to a summary's suspects. Beside a stuck one, the family's blame the wrong one."""
    stuck = any(problem.startswith(STUCK) for problem in health.problems.values())
    known = summary.get("health", {})
    summary["health"] = known | {"suspect": ({} if stuck else known.get("suspect", {})) | health.problems}
