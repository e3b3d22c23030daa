"""One entity's recent readings in event-time order, with checkpoints to rewind to.

Invariants:
- `times` ascends strictly. `readings[i]` holds all the readings stamped `times[i]`.
- `checkpoints` ascends. Its first estimate is the belief just before `readings[0]`.
- After `settle`, `estimate` is what stepping through the readings in order gives, however they arrived.
"""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from tracker.base.packing import pack, unpack
from tracker.base.times import format_duration, format_time
from tracker.engine.messages import Rejected
from tracker.engine.state.window import CHECKPOINT_EVERY, Window
from tracker.estimators.protocol import Value
from tracker.estimators.stepper import ENDS, Fault, FilterState, Observation

if TYPE_CHECKING:
    Times = array[float]
    Offsets = array[int]
else:
    Times = Offsets = array

Entry = list[Any]
"""A stored reading: its id or None, and its values."""

MAX_PER_STAMP = 1000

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


class ReadingBuffer(msgspec.Struct, array_like=True, gc=False):
    """A list of entries for each stamp, in one buffer, since an object for each would triple the memory.

    A change costs as much as what comes after it.
    """

    data: bytearray = msgspec.field(default_factory=bytearray)
    bounds: Offsets = msgspec.field(default_factory=lambda: array("q", [0]))
    """Where each list starts and the last one ends. `bounds[0]` stands for the start of `data`."""

    def __getitem__(self, index: int) -> list[Entry]:
        bounds = self.bounds
        entries: list[Entry] = unpack(self.data[bounds[index] - bounds[0] : bounds[index + 1] - bounds[0]])
        return entries

    def append(self, entries: object) -> None:
        packed = pack(entries)
        self.data += packed
        self.bounds.append(self.bounds[-1] + len(packed))

    def replace(self, start: int, end: int, entries: list[Entry]) -> None:
        """Puts one list in place of those from `start` up to `end`, or none if it has no entries."""
        bounds, packed = self.bounds, pack(entries) if entries else b""
        self.data[bounds[start] - bounds[0] : bounds[end] - bounds[0]] = packed
        growth = bounds[start] + len(packed) - bounds[end]
        bounds[start + bool(entries) :] = array("q", [bound + growth for bound in bounds[end:]])

    def drop_first(self, count: int) -> None:
        del self.data[: self.bounds[count] - self.bounds[0]], self.bounds[:count]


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
    """The stamps at which some evidence was left out."""

    def __post_init__(self) -> None:
        while self._bare_conflicts:
            ts = self._bare_conflicts.pop(0)
            self.conflicts[ts] = Fault(sorted({name for name, _ in self.observations_at(ts)} - {ENDS}))

    @classmethod
    def begin(cls, key: int, state: Any, after: float = -math.inf) -> "Timeline":
        """A timeline at its starting state, for readings stamped later than `after`."""
        estimate = FilterState(after, 0, state)
        return cls(key, estimate, estimate, [estimate])

    def extend(
        self, ts: float, values: dict[str, Value], window: Window, update: Update, passing: Passing | None
    ) -> None:
        """`insert` and `settle` in one, for a reading that has no id and is newer than all others."""
        if passing:
            passing(self.estimate, ts)
        self.times.append(ts)
        self.readings.append(((None, values),))
        update.log_likelihood += self._apply(ts, sorted(values.items()), window)
        if ts in self.conflicts:
            update.conflicts[ts] = self.conflicts[ts]

    def insert(self, ts: float, id: str | None, values: dict[str, Value], window: Window) -> list[float]:
        """Stores a reading, and returns the times whose evidence it changed: none for a duplicate."""
        index = bisect_left(self.times, ts)
        known = index < len(self.times) and self.times[index] == ts
        entries = self.readings[index] if known else []
        entry: Entry = unpack(pack((id, values)))
        before = _observations(entries)
        if entry in entries or (id is None and known and _observations([*entries, entry]) == before):
            return []
        self._require_in_window(ts, values, window)
        if len(entries) >= MAX_PER_STAMP:
            problem = f"the limit of {MAX_PER_STAMP:,} readings with one stamp is reached"
            raise Rejected("limit", problem, values)

        changed = []
        if id is not None:
            if self.ids.get(id, ts) != ts:
                changed.append(self._withdraw(id))
                index = bisect_left(self.times, ts)
            entries = [other for other in entries if other[0] != id]
            self.ids[id] = ts
        # A reading under a new id is kept even if it adds nothing: its twin may yet be corrected.
        entries.append(entry)
        self.readings.replace(index, index + known, entries)
        if not known:
            self.times.insert(index, ts)
        return changed if known and _observations(entries) == before else [*changed, ts]

    def settle(
        self, changed: Collection[float], window: Window, update: Update, passing: Passing | None
    ) -> None:
        """Recomputes from before the earliest change. Only the changed stamps add to the log-likelihood."""
        earliest = min(changed)
        while len(self.checkpoints) > 1 and self.checkpoints[-1].ts >= earliest:
            self.checkpoints.pop()
        usable = (estimate for estimate in (self.estimate, self.previous) if estimate.ts < earliest)
        self.estimate = self.previous = next(usable, self.checkpoints[-1])
        known = self.conflicts
        self.conflicts = {ts: fault for ts, fault in known.items() if ts <= self.estimate.ts}

        start = bisect_right(self.times, self.estimate.ts)
        # Applying a stamp's readings may drop old ones, so these are counted from the end.
        for behind in range(len(self.times) - start, 0, -1):
            ts, entries = self.times[-behind], self.readings[len(self.times) - behind]
            if passing:
                passing(self.estimate, ts)
            log_likelihood = self._apply(ts, _observations(entries), window)
            if (fault := self.conflicts.get(ts)) and (ts in changed or fault != known.get(ts)):
                update.conflicts[ts] = fault
            if ts in changed:
                update.log_likelihood += log_likelihood

    def pin(self, facts: Mapping[str, Value | None], window: Window, update: Update) -> None:
        """Changes the facts for the whole window."""
        self.estimate = self.previous = window.stepper.pin(self.checkpoints[0], facts, self.key)
        self.checkpoints = [self.estimate]
        self.settle([-math.inf], window, update, None)

    def holds(self, ts: float) -> bool:
        return bisect_left(self.times, ts) < bisect_right(self.times, ts)

    def observations_at(self, ts: float) -> list[Observation]:
        return _observations(self.readings[bisect_left(self.times, ts)]) if self.holds(ts) else []

    def counted_at(self, ts: float) -> list[Observation]:
        """The observations at a stamp, less those that were left out."""
        absent = self.conflicts[ts].inputs if ts in self.conflicts else ()
        return [each for each in self.observations_at(ts) if each[0] not in absent]

    def version(self, id: str) -> tuple[float, dict[str, Value]] | None:
        """The time and values of the reading that has an id."""
        if (ts := self.ids.get(id)) is None:
            return None
        return ts, next(values for known, values in self.readings[bisect_left(self.times, ts)] if known == id)

    def shift(self, seconds: float) -> None:
        """Moves all that is remembered to another time, with no belief changed."""

        def shifted(estimate: FilterState) -> FilterState:
            if findings := estimate.findings:
                expiry = {name: end + seconds for name, end in findings.expiry.items()}
                findings = msgspec.structs.replace(findings, expiry=expiry)
            return msgspec.structs.replace(estimate, ts=estimate.ts + seconds, findings=findings)

        self.estimate, self.previous, *self.checkpoints = map(
            shifted, (self.estimate, self.previous, *self.checkpoints)
        )
        self.times = array("d", [ts + seconds for ts in self.times])
        self.ids = {id: ts + seconds for id, ts in self.ids.items()}
        self.conflicts = {ts + seconds: fault for ts, fault in self.conflicts.items()}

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
        if previous.steps - self.checkpoints[-1].steps >= CHECKPOINT_EVERY:
            self.checkpoints.append(previous)
            self._trim(ts, window)
        return log_likelihood

    def _require_in_window(self, ts: float, values: dict[str, Value], window: Window) -> None:
        base = self.checkpoints[0]
        if ts <= base.ts and not base.steps:
            raise Rejected(
                "too_late", f"stamped {format_time(ts)}, which is before the entity's reset", values
            )
        newer = len(self.times) - bisect_right(self.times, ts)
        if ts <= base.ts or (newer > window.readings and self.times[-1] - ts > window.lateness_of(values)):
            raise Rejected(
                "too_late",
                f"too late: {', '.join(values) or 'a reading'} stamped {format_time(ts)} is "
                f"{format_duration(self.estimate.ts - ts)} behind the entity's newest, past the rewind "
                f"window of {window.readings} readings; raise `window` or the input's `lateness`",
                values,
            )

    def _withdraw(self, id: str) -> float:
        ts = self.ids[id]
        index = bisect_left(self.times, ts)
        rest = [entry for entry in self.readings[index] if entry[0] != id]
        self.readings.replace(index, index + 1, rest)
        if not rest:
            del self.times[index]
        return ts

    def promised(self, window: Window) -> FilterState:
        """The newest checkpoint before all that `window` and `lateness` keep, `window_time` aside."""
        for checkpoint in self.checkpoints[:0:-1]:
            newer = len(self.times) - bisect_right(self.times, checkpoint.ts)
            if not window.promises(checkpoint.ts, self.estimate.ts, newer):
                return checkpoint
        return self.checkpoints[0]

    def _trim(self, newest: float, window: Window) -> None:
        """Forgets what no reading can precede any more, and keeps older checkpoints further apart."""
        checkpoints, times, bounds = self.checkpoints, self.times, self.readings.bounds
        applied = bisect_right(times, newest)
        cut = 0
        while len(checkpoints) > 1:
            ts = checkpoints[1].ts
            index = bisect_right(times, ts)
            if window.promises(ts, newest, applied - index):
                break
            if window.affords(ts, newest, bounds[applied] - bounds[cut]):
                break
            del checkpoints[0]
            cut = index
        if cut:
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


def _observations(entries: list[Entry]) -> list[Observation]:
    """The distinct values at one stamp, by input and then by value."""
    observations = sorted(each for _, values in entries for each in values.items())
    return [each for i, each in enumerate(observations) if not i or each != observations[i - 1]]
