"""Follows an engine, and keeps a row for each time of each entity's readings.

Invariants:
- A trail's rows ascend, and are the stamps that its timeline has stepped through. A rewind takes rows off the
  end, and those whose stamps come again are put back.
- A row's belief is the last posterior for its time. One that gets none, being late or inside a list, has the
  filter's belief as it first passed that time. Later rewinds change neither.
- A row's steps are those of the latest pass, so together they lead to the entity's present state.
- Rows that have left the rewind window are final, and go to a file in blocks.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import msgspec

from tracker.base.packing import pack, unpacker
from tracker.engine.runtime import ModelRuntime
from tracker.engine.state.timeline import Timeline
from tracker.engine.tabulation.columns import BeliefColumns
from tracker.estimators.lazy import pack_step
from tracker.estimators.protocol import Beliefs, Step
from tracker.estimators.stepper import FilterState, Observation, StepTracer

_BLOCK = 64
_FEWEST_TO_SWEEP = 1024


class TrailRow(msgspec.Struct, array_like=True, gc=False):
    """One time of one entity."""

    ts: float
    content: bytes = b""
    """Its numbers as doubles or, for smoothing, its packed steps."""
    conflict: bool = False
    stale: bool = False
    suspects: tuple[str, ...] = ()
    learning: bool = False

    @property
    def status(self) -> str:
        doubt = "suspect" if self.suspects else "learning" if self.learning else "ok"
        return "conflict" if self.conflict else "stale" if self.stale else doubt


_unpack_rows = unpacker(list[TrailRow]).decode


class Spool:
    """Blocks of rows in a temporary file."""

    _file: IO[bytes]

    def __init__(self) -> None:
        self._size = 0
        self._failure: OSError | None = None

    @contextmanager
    def opened(self, folder: Path) -> Iterator[None]:
        with TemporaryFile(dir=folder) as self._file:
            yield

    def require_sound(self) -> None:
        """Raises what `write` could not, since the engine would have taken it for a model's failure."""
        if self._failure:
            raise self._failure

    def write(self, rows: list[TrailRow]) -> tuple[int, int]:
        """Returns the block's place and length."""
        block, place = pack(rows), self._size
        try:
            self._size += self._file.write(block)
        except OSError as error:
            self._failure = error
        return place, len(block)

    def read(self, place: int, length: int) -> list[TrailRow]:
        """Only once all are written."""
        self._file.seek(place)
        rows: list[TrailRow] = _unpack_rows(self._file.read(length))
        return rows


@dataclass(slots=True)
class Trail:
    """One entity, from its first reading or a reset until the next reset or its removal."""

    key: int
    timeline: Timeline | None
    """None once it has ended."""
    started_from: Beliefs | None = None
    start: Any = None
    """The state that it goes on from, if a command ended the trail before it."""
    name: str = ""
    blocks: list[tuple[int, int, float]] = field(default_factory=list)
    """Each one's place and length in the spool, and how far the entity's clock has been shifted since."""
    rows: list[TrailRow] = field(default_factory=list)
    """Those after the blocks."""
    pins: list[Step] = field(default_factory=list)
    """The steps by which commands changed its facts. Each comes before the other step that has its key."""

    # These last only until the entity's next posterior.
    unpublished: dict[float, TrailRow] = field(default_factory=dict)
    undescribed: tuple[TrailRow, FilterState] | None = None
    """The newest of those, which that posterior is likely to describe."""
    rewound: dict[float, TrailRow] = field(default_factory=dict)
    faulty: dict[float, tuple[str, ...]] = field(default_factory=dict)

    def rewind(self, ts: float) -> None:
        while self.rows and self.rows[-1].ts > ts:
            row = self.rows.pop()
            self.rewound[row.ts] = row

    def read(self, spool: Spool) -> Iterator[TrailRow]:
        for place, length, shift in self.blocks:
            rows = spool.read(place, length)
            for row in rows if shift else ():
                row.ts += shift
            yield from rows
        yield from self.rows


class TrailRecorder:
    """The `TimelineObserver` of one model. For `smoothing` it keeps steps in place of beliefs."""

    def __init__(
        self, runtime: Callable[[], ModelRuntime], columns: BeliefColumns, spool: Spool, *, smoothing: bool
    ) -> None:
        self._runtime, self._columns, self._spool, self._smoothing = runtime, columns, spool, smoothing
        self._current: dict[int, Trail] = {}
        self.trails: dict[str, list[Trail]] = {}
        """By entity, in the order that they began."""
        self.recalibrated = False
        """Whether any posterior was corrected."""
        self.disordered = False
        """Whether any reading came after a newer one of its entity."""

    def stepped(self, timeline: Timeline, observed: Sequence[Observation], faulty: bool) -> None:
        trail, before, ts = self._trail(timeline), timeline.previous, timeline.estimate.ts
        if trail.undescribed:
            self._describe(trail, *trail.undescribed)
        trail.rewind(before.ts)
        if (row := trail.rewound.pop(ts, None)) is None:
            row = trail.unpublished[ts] = TrailRow(ts)
        trail.rows.append(row)
        self.disordered |= bool(trail.rewound)
        if ts in trail.unpublished:
            trail.undescribed, row.conflict = (row, timeline.estimate), faulty
        if self._smoothing:
            steps = self._tracer.advance(before, ts, observed, timeline.key, faulty=faulty)
            row.content, row.conflict = pack(list(map(pack_step, steps))), faulty

    def pinned(self, timeline: Timeline, before: FilterState) -> None:
        if self._smoothing:
            self._trail(timeline).pins += self._tracer.hold(before, timeline.estimate.held, timeline.key)

    def replaced(self, timeline: Timeline) -> None:
        self._end(self._trail(timeline))
        self._trail(timeline).start = timeline.estimate.state

    def shifted(self, timeline: Timeline, seconds: float) -> None:
        trail = self._trail(timeline)
        for row in trail.rows:
            row.ts += seconds
        trail.blocks = [(place, length, shift + seconds) for place, length, shift in trail.blocks]
        trail.unpublished = {ts + seconds: row for ts, row in trail.unpublished.items()}
        trail.rewound = {row.ts + seconds: row for row in trail.rewound.values()}
        for ts, row in trail.rewound.items():
            row.ts = ts
        trail.faulty = {ts + seconds: inputs for ts, inputs in trail.faulty.items()}

    def doubted(self, timeline: Timeline, ts: float, inputs: tuple[str, ...]) -> None:
        self._trail(timeline).faulty[ts] = inputs

    def published(self, posterior: dict[str, Any]) -> None:
        """Takes each posterior that evidence brings."""
        entity = self._runtime().entities[posterior["entity"]]
        trail, ts = self._trail(entity.timeline), posterior["ts"]
        if not trail.name:
            trail.name, trail.started_from = entity.name, entity.started_from
            self.trails.setdefault(entity.name, []).append(trail)
        if trail.undescribed and trail.undescribed[0].ts != ts:
            self._describe(trail, *trail.undescribed)
        for time, inputs in trail.faulty.items():
            if row := trail.unpublished.get(time):
                row.suspects += inputs
        trail.rewind(ts)
        if trail.rows:
            self._fill(row := trail.rows[-1], posterior)
            row.stale = posterior["status"] == "stale"
            if not self._smoothing:
                row.conflict = posterior["status"] == "conflict"
            elif self._runtime().scorer.recalibrator.corrects:
                self.recalibrated |= any("raw" in belief for belief in posterior["beliefs"].values())
        trail.undescribed, trail.unpublished, trail.rewound, trail.faulty = None, {}, {}, {}
        final = entity.timeline.checkpoints[0].ts
        if len(trail.rows) > _BLOCK and trail.rows[_BLOCK].ts <= final:
            self._store(trail, bisect_right(trail.rows, final, key=attrgetter("ts")))

    @cached_property
    def _tracer(self) -> StepTracer:
        return StepTracer(self._runtime().estimator)

    def _describe(self, trail: Trail, row: TrailRow, estimate: FilterState) -> None:
        builder, trail.undescribed = self._runtime().builder, None
        self._fill(
            row, builder.correct(estimate) if self._smoothing else builder.summarise(estimate, trail.key)
        )

    def _fill(self, row: TrailRow, summary: dict[str, Any]) -> None:
        health = summary.get("health", {})
        row.suspects, row.learning = tuple(health.get("suspect", ())), "learning" in health
        if not self._smoothing:
            row.content = self._columns.read(summary)

    def _trail(self, timeline: Timeline) -> Trail:
        """An entity's key outlasts a reset, and its timeline does not."""
        trail = self._current.get(timeline.key)
        if trail is None or trail.timeline is not timeline:
            entities = self._runtime().entities
            if trail:
                self._end(trail)
            if len(self._current) > 2 * len(entities) + _FEWEST_TO_SWEEP:
                for gone in [it for it in self._current.values() if it.name and it.name not in entities]:
                    self._end(gone)
            trail = self._current[timeline.key] = Trail(timeline.key, timeline)
        return trail

    def _end(self, trail: Trail) -> None:
        del self._current[trail.key]
        trail.timeline = None
        self._store(trail, len(trail.rows))

    def _store(self, trail: Trail, count: int) -> None:
        trail.blocks.append((*self._spool.write(trail.rows[:count]), 0.0))
        del trail.rows[:count]
