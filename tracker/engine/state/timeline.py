"""One entity's recent readings in event-time order, with checkpoints to rewind to.

Invariants:
- `times` ascends strictly. `readings[i]` holds all the readings stamped `times[i]`.
- `checkpoints` ascends. Its first estimate is the belief just before `readings[0]`.
- Edits go to `opened`, and reach `times` and `readings` together, so that many cost one pass.
- After `settle`, `estimate` is what stepping through the readings in order gives, however they arrived.
"""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from tracker.base.packing import pack, unpack
from tracker.base.times import format_duration, format_time
from tracker.engine.messages import Rejected
from tracker.engine.state.reserve import Reserve
from tracker.engine.state.stamps import OpenStamp, ReadingBuffer, distinct_observations
from tracker.engine.state.window import CHECKPOINT_EVERY, Window
from tracker.estimators import Conflict
from tracker.estimators.protocol import Value
from tracker.estimators.stepper import ENDS, Fault, FilterState, Observation

if TYPE_CHECKING:
    Times = array[float]
else:
    Times = array

MAX_PER_STAMP = 1000
_CROWDED = 8
"""A stamp with more readings stays open once it is looked at."""

Passing = Callable[[FilterState, float], None]
"""Is shown each estimate that is about to be left behind, and the time of the next."""


class Update(msgspec.Struct, gc=False):
    """What one message has done to an entity. It is not stored."""

    inputs: set[str] = set()
    """Those that it gave, corrected or withdrew."""
    by_command: bool = False
    """Whether they are facts, set by a command."""
    log_likelihood: float = 0.0
    conflicts: dict[float, Fault] = {}
    """Those that are news."""
    unusable: dict[str, str] = {}
    """Why the values that it gave for other inputs could not be used."""
    estimates: dict[str, FilterState] = {}
    """After a list or a late message, the estimate at each input's newest reading."""


class Timeline(msgspec.Struct, array_like=True, gc=False):
    """An entity's newest estimate, and the rewind window behind it."""

    key: int
    """The root of the entity's randomness."""
    estimate: FilterState
    previous: FilterState
    """The estimate before the newest stamp, so that a second message with that stamp costs one step."""
    checkpoints: list[FilterState]
    times: Times = msgspec.field(default_factory=lambda: array("d"))
    readings: ReadingBuffer = msgspec.field(default_factory=ReadingBuffer)
    ids: dict[str, float] = {}
    _bare_conflicts: list[float] = []
    """How format 1 could also store conflicts: as stamps that were left out whole."""
    conflicts: dict[float, Fault] = {}
    """The stamps at which some evidence was left out, ascending."""
    opened: dict[float, OpenStamp] | None = None
    """What now stands for these stamps' `readings`. Its ids are in `ids` already."""
    unsettled: float = math.inf
    """The earliest stamp whose evidence has changed since `estimate` took it in."""
    reserve: Reserve | None = None
    open_bytes: int = 0
    """Roughly what `opened` has taken on, as packed."""

    def __post_init__(self) -> None:
        if self._bare_conflicts:
            for ts in self._bare_conflicts:
                self.conflicts[ts] = Fault(sorted({name for name, _ in self.observations_at(ts)} - {ENDS}))
            self._bare_conflicts, self.conflicts = [], dict(sorted(self.conflicts.items()))

    @classmethod
    def begin(cls, key: int, state: Any, after: float = -math.inf) -> "Timeline":
        """A timeline at its starting state, for readings stamped later than `after`."""
        estimate = FilterState(after, 0, state)
        return cls(key, estimate, estimate, [estimate])

    def extend(
        self,
        ts: float,
        id: str | None,
        values: dict[str, Value],
        window: Window,
        update: Update,
        passing: Passing | None,
    ) -> None:
        """`insert` and `settle` in one, on a settled timeline, for a new reading after all others."""
        if self.opened:
            self.close()
        if passing:
            passing(self.estimate, ts)
        if id is not None:
            self.ids[id] = ts
        self.times.append(ts)
        self.readings.append(((id, values),))
        update.log_likelihood += self._apply(ts, sorted(values.items()), window)
        if ts in self.conflicts:
            update.conflicts[ts] = self.conflicts[ts]

    def insert(
        self, ts: float, id: str | None, values: dict[str, Value], window: Window, overtaken: bool = False
    ) -> bool:
        """Files a reading for `settle`. False for a duplicate, which changes no evidence.

        One that was `overtaken` on its way between partitions is not late by its own fault.
        """
        if self.open_bytes > 2 * window.stamp_bytes and self.unsettled == math.inf:
            self.close()  # Twins and duplicates open stamps, and bring no step that would close them.
            self._trim(self.estimate.ts, window)
        excused = window.grace > 0 and (overtaken or self.estimate.ts - ts <= window.grace)
        if excused:
            self._recall(ts)
        stamp, values = self._open(ts), unpack(packed := pack(values))
        if len(stamp) and (stamp.has_all(values.items()) if id is None else stamp.named.get(id) == values):
            return False
        self._require_in_window(ts, values, window, excused)
        if len(stamp) >= MAX_PER_STAMP or stamp.size >= window.stamp_bytes:
            most = f"{MAX_PER_STAMP:,} readings or {window.stamp_bytes:,} bytes"
            raise Rejected("limit", f"the limit of {most} with one stamp is reached", values)

        moved = False
        if id is not None:
            if moved := (before := self.ids.get(id, ts)) != ts:
                (former := self._open(before)).withdraw(id)
                self._keep(before, former, changed=True)
            self.ids[id] = ts
        # A reading under a new id is kept even if it adds nothing: its twin may yet be corrected.
        changed = stamp.put(id, values)
        self._keep(ts, stamp, changed=changed)
        self.open_bytes += len(packed) + len(id or "")
        return changed or moved

    def settle(self, window: Window, update: Update, passing: Passing | None) -> int:
        """Recomputes from before the earliest change, and returns how many readings that took.

        Only the changed stamps add to the log-likelihood.
        """
        changed = {ts for ts, stamp in (self.opened or {}).items() if stamp.changed}
        earliest, self.unsettled = self.unsettled, math.inf
        self.close()
        while len(self.checkpoints) > 1 and self.checkpoints[-1].ts >= earliest:
            self.checkpoints.pop()
        usable = (estimate for estimate in (self.estimate, self.previous) if estimate.ts < earliest)
        self.estimate = self.previous = next(usable, self.checkpoints[-1])
        known: dict[float, Fault] = {}
        while self.conflicts and next(reversed(self.conflicts)) > self.estimate.ts:
            known.update([self.conflicts.popitem()])

        start, count = bisect_right(self.times, self.estimate.ts), 0
        # Applying a stamp's readings may drop old ones, so these are counted from the end.
        for behind in range(len(self.times) - start, 0, -1):
            ts, entries = self.times[-behind], self.readings[len(self.times) - behind]
            count += len(entries)
            if passing:
                passing(self.estimate, ts)
            log_likelihood = self._apply(ts, distinct_observations(entries), window)
            if (fault := self.conflicts.get(ts)) and (ts in changed or fault != known.get(ts)):
                update.conflicts[ts] = fault
            if ts in changed:
                update.log_likelihood += log_likelihood
        return count

    def would_repeat_over(self, readings: int) -> bool:
        """Whether `settle` would take more than so many stored readings again."""
        behind = range(bisect_left(self.times, self.unsettled), len(self.times))
        return len(behind) > readings or sum(map(self.readings.count, behind)) > readings

    def run_ahead(self, times: Iterable[float], window: Window) -> None:
        """Moves the clock on through any of these filed stamps that are newer, before earlier ones settle.

        Until then `estimate` lacks their evidence, so it must not be published.
        """
        for ts in times:
            if ts > self.estimate.ts and (entries := self._open(ts).entries()):
                self.times.append(ts)
                self.readings.append(entries)
                self._apply(ts, distinct_observations(entries), window)

    def pin(self, facts: Mapping[str, Value | None], window: Window, update: Update) -> None:
        """Changes the facts for the whole window."""
        self.estimate = self.previous = window.stepper.pin(self.checkpoints[0], facts, self.key)
        if window.observer:
            window.observer.pinned(self, self.checkpoints[0])
        self.checkpoints, self.unsettled = [self.estimate], -math.inf
        try:
            for segment in self.reserve.segments if self.reserve else ():
                segment.base = window.stepper.pin(segment.base, facts, self.key)
        except Conflict:
            self.reserve = None
        self.settle(window, update, None)

    def replace_state(self, state: Any, window: Window) -> None:
        """Goes on from another state, once settled. The window starts there, so no rewind undoes it."""
        self.estimate = self.previous = msgspec.structs.replace(self.estimate, state=state)
        self.checkpoints, self.reserve = [self.estimate], None
        if window.observer:
            window.observer.replaced(self)

    def holds(self, ts: float) -> bool:
        return bisect_left(self.times, ts) < bisect_right(self.times, ts)

    def observations_at(self, ts: float) -> list[Observation]:
        """Those that `estimate` has taken in."""
        return distinct_observations(self.readings[bisect_left(self.times, ts)]) if self.holds(ts) else []

    def is_repeat(self, ts: float, values: Mapping[str, Value]) -> bool:
        """Whether a reading shares inputs with those at its stamp, and gives no new value for these."""
        stamp = self._open(ts)
        shared = [(name, value) for name, value in values.items() if stamp.has_input(name)]
        return bool(shared) and stamp.has_all(shared)

    def counted_at(self, ts: float) -> list[Observation]:
        """The observations at a stamp, less those that were left out."""
        absent = self.conflicts[ts].inputs if ts in self.conflicts else ()
        return [each for each in self.observations_at(ts) if each[0] not in absent]

    def version(self, id: str) -> tuple[float, dict[str, Value]] | None:
        """The time and values of the reading that has an id."""
        if (ts := self.ids.get(id)) is None:
            return None
        return ts, self._open(ts).named[id]

    def shift(self, seconds: float) -> None:
        """Moves all that is remembered to another time, with no belief changed."""

        def shifted(estimate: FilterState) -> FilterState:
            if findings := estimate.findings:
                expiry = {name: end + seconds for name, end in findings.expiry.items()}
                latest = {name: (ts + seconds, value) for name, (ts, value) in findings.latest.items()}
                findings = msgspec.structs.replace(findings, expiry=expiry, latest=latest)
            return msgspec.structs.replace(estimate, ts=estimate.ts + seconds, findings=findings)

        self.estimate, self.previous, *self.checkpoints = map(
            shifted, (self.estimate, self.previous, *self.checkpoints)
        )
        self.times = array("d", [ts + seconds for ts in self.times])
        self.ids = {id: ts + seconds for id, ts in self.ids.items()}
        self.conflicts = {ts + seconds: fault for ts, fault in self.conflicts.items()}
        self.opened = self.opened and {ts + seconds: stamp for ts, stamp in self.opened.items()}
        self.unsettled, self.reserve = self.unsettled + seconds, None

    def convert_states(self, convert: Callable[[Any], Any]) -> None:
        estimates = (self.estimate, self.previous, *self.checkpoints)
        self.estimate, self.previous, *self.checkpoints = (
            msgspec.structs.replace(estimate, state=convert(estimate.state)) for estimate in estimates
        )

    def _apply(self, ts: float, observations: list[Observation], window: Window) -> float:
        self.previous = previous = self.estimate
        self.estimate, log_likelihood, fault = window.stepper.advance(previous, ts, observations, self.key)
        if fault:
            self.conflicts[ts] = fault
        if window.observer:
            window.observer.stepped(self, observations, fault is not None)
        if previous.steps - self.checkpoints[-1].steps >= CHECKPOINT_EVERY and not self.opened:
            self.checkpoints.append(previous)
            self._trim(ts, window)
        return log_likelihood

    def _require_in_window(self, ts: float, values: dict[str, Value], window: Window, excused: bool) -> None:
        base = self.checkpoints[0]
        if ts <= base.ts and not base.steps:
            raise Rejected(
                "too_late", f"stamped {format_time(ts)}, which is before the entity's reset", values
            )
        newer = len(self.times) - bisect_right(self.times, ts)
        late = newer > window.readings and self.times[-1] - ts > window.lateness_of(values)
        if ts <= base.ts or (late and not excused):
            reach = f" of {window.readings} readings; raise `window` or the input's `lateness`"
            if not late and window.promises(ts, self.estimate.ts, newer):
                reach = f", cut short by an edit, `accept` or limits.window_bytes ({window.ceiling:,})"
            raise Rejected(
                "too_late",
                f"too late: {', '.join(values) or 'a reading'} stamped {format_time(ts)} is "
                f"{format_duration(self.estimate.ts - ts)} behind the entity's newest, past the rewind "
                f"window{reach}",
                values,
            )

    def _open(self, ts: float) -> OpenStamp:
        if self.opened and ts in self.opened:
            return self.opened[ts]
        stamp = OpenStamp.of(self.readings, bisect_left(self.times, ts)) if self.holds(ts) else OpenStamp()
        if len(stamp) > _CROWDED:
            self._keep(ts, stamp, changed=False)
        return stamp

    def _keep(self, ts: float, stamp: OpenStamp, *, changed: bool) -> None:
        self.opened = self.opened or {}
        if ts not in self.opened:
            self.opened[ts], self.open_bytes = stamp, self.open_bytes + stamp.size
        if changed:
            stamp.changed, self.unsettled = True, min(self.unsettled, ts)

    def close(self) -> None:
        """Packs the edited stamps into place, in one pass from the earliest."""
        edited = {ts: stamp for ts, stamp in (self.opened or {}).items() if stamp.edited}
        self.opened, self.open_bytes, done = None, 0, 0
        first = bisect_left(self.times, min(edited, default=math.inf))
        times, readings = self.times[first:], self.readings.split_off(first)
        del self.times[first:]
        for ts in (*sorted(edited), math.inf):
            if (end := bisect_left(times, ts)) > done:
                self.times += times[done:end]
                self.readings.extend(readings, done, end)
            done = bisect_right(times, ts)
            if stamp := edited.get(ts):
                self.times.append(ts)
                self.readings.append(stamp.entries())

    def promised(self, window: Window) -> FilterState:
        """The newest checkpoint before all that `window` and `lateness` keep, `window_time` aside."""
        for checkpoint in self.checkpoints[:0:-1]:
            newer = len(self.times) - bisect_right(self.times, checkpoint.ts)
            if not window.promises(checkpoint.ts, self.estimate.ts, newer):
                return checkpoint
        return self.checkpoints[0]

    def _set_aside(self, base: FilterState, count: int, window: Window) -> None:
        self.reserve = self.reserve or Reserve(window.stepper.estimator.version)
        segment = self.reserve.open_segment(base, window)
        segment.times += self.times[:count]
        segment.readings.extend(self.readings, 0, count)
        segment.conflicts |= {ts: it for ts, it in self.conflicts.items() if ts <= segment.times[-1]}

    def _recall(self, ts: float) -> None:
        """Takes back from the reserve all that follows `ts`, if it reaches so far."""
        segments = self.reserve.segments if self.reserve else []
        while segments and segments[0].base.ts < ts <= self.checkpoints[0].ts:
            segment = segments.pop()
            for index, stamp in enumerate(segment.times):
                self.ids |= {
                    id: stamp for id, _ in segment.readings[index] if id is not None and id not in self.ids
                }
            segment.readings.extend(self.readings, 0, len(self.times))
            self.times, self.readings = segment.times + self.times, segment.readings
            self.conflicts = segment.conflicts | self.conflicts
            self.checkpoints.insert(0, segment.base)

    def _trim(self, newest: float, window: Window) -> None:
        """Forgets what no reading can precede any more, and keeps older checkpoints further apart."""
        checkpoints, times, bounds = self.checkpoints, self.times, self.readings.bounds
        applied = bisect_right(times, newest)
        base, cut = checkpoints[0], 0
        while len(checkpoints) > 1:
            ts = checkpoints[1].ts
            index, size = bisect_right(times, ts), bounds[applied] - bounds[cut]
            if window.promises(ts, newest, applied - index) and size <= window.ceiling:
                break
            if window.affords(ts, newest, size):
                break
            del checkpoints[0]
            cut = index
        if cut:
            if window.grace:
                self._set_aside(base, cut, window)
            if self.ids:
                for index in range(cut):
                    for id, _ in self.readings[index]:
                        self.ids.pop(id, None)
            del times[:cut]
            self.readings.drop_first(cut)
            if self.conflicts:
                self.conflicts = {ts: it for ts, it in self.conflicts.items() if ts > checkpoints[0].ts}
        if len(checkpoints) > window.checkpoints_for(applied - cut):
            steps = [estimate.steps for estimate in checkpoints]

            def gap_for_age(i: int) -> float:
                return (steps[i + 1] - steps[i - 1]) / (self.estimate.steps - steps[i + 1])

            del checkpoints[min(range(1, len(steps) - 1), key=gap_for_age)]
