"""Replays a file, and writes a row for each time of each entity's readings."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import replace

from tracker.calibration import History
from tracker.engine.audit import Audit
from tracker.engine.config import Config
from tracker.engine.core import Engine
from tracker.engine.ingest.chains import find_chains
from tracker.engine.ingest.recordings import is_recording
from tracker.engine.observers import Observers
from tracker.engine.replay import replay
from tracker.engine.runtime import ModelRuntime
from tracker.engine.tabulation.columns import BeliefColumns
from tracker.engine.tabulation.hindsight import smooth_rows
from tracker.engine.tabulation.trails import Spool, Trail, TrailRecorder, TrailRow
from tracker.errors import Conflict, TrackerError, suggest
from tracker.tables.writing import create_table

_CELLS_AT_ONCE = 500_000


class _NoHistory(History):
    """Labels change no belief unless they recalibrate or teach it, so nothing need wait for them."""

    def record(self, entity: str, ts: float, beliefs: bytes, keep: float) -> None:
        pass

    def put_label(self, entity: str, ts: float, label: bytes) -> None:
        pass


class Tabulation:
    """One replay into a table. It holds `model` and the models that it feeds, or else all of them."""

    engine: Engine
    """The one that `write` ran."""
    _recorders: dict[str, TrailRecorder]

    def __init__(self, config: Config, model: str | None = None, *, smooth: bool = False) -> None:
        self._config, self._model, self._smooth = config, model, smooth
        names = _chosen(config, model)
        for name in names if smooth else ():
            try:
                config.models[name].require("smooth")
            except TrackerError as error:
                hint = "; choose another with --model" if model is None and len(names) > 1 else ""
                raise TrackerError(f"{name}: {error}{hint}") from None
        self._columns = {name: BeliefColumns(config.models[name], hindsight=smooth) for name in names}
        for name, columns in self._columns.items():
            for column, count in Counter(columns.names).items():
                if count > 1:
                    raise TrackerError(f"{name}: two columns would be named {column!r}; rename a variable")
        self._spool = Spool()
        self.notes: list[str] = []
        """What the user should know about the table."""

    def write(self, path: Path, out: Path, on_bad_line: Callable[[TrackerError], None] | None = None) -> int:
        """Replaces `out` whole or not at all, and returns its number of rows."""
        count = 0
        with create_table(out) as append, self._spool.opened(out.resolve().parent):
            audit, reclocked = self._replay(path, on_bad_line, by_time=False)
            # A table's order is seldom that of arrival. But where a clock was wrong, it is all there is.
            late = self.engine.rejections["too_late"] or any(it.disordered for it in self._recorders.values())
            if late and not reclocked and not is_recording(path):
                audit, _ = self._replay(path, on_bad_line, by_time=True)
                self.notes.append(self._sorting_note())
            self.notes += audit.conclude(self.engine, path)
            for frame in chain(*map(self._frames, self._columns)):
                append(frame)
                count += frame.height
            if not count:
                none = f"{path} holds no reading that {' or '.join(self._columns)} accepts"
                raise TrackerError("\n".join([none, *self.notes]))
        self.notes += self._hindsight_notes() if self._smooth else []
        return count

    def _replay(
        self, path: Path, on_bad_line: Callable[[TrackerError], None] | None, *, by_time: bool
    ) -> tuple[Audit, bool]:
        """Runs a new engine. Returns its audit, and whether it corrected a clock."""
        config, audit, reclocked = self._config, Audit(self._config), False
        self._recorders = {
            name: TrailRecorder(partial(self._runtime, name), columns, self._spool, smoothing=self._smooth)
            for name, columns in self._columns.items()
        }
        self.engine = Engine(
            config,
            lambda name: History() if config.models[name].config.calibration.corrects else _NoHistory(),
            observers=audit.watching(Observers(update=self._published, timelines=self._recorders)),
        )
        self.notes = []
        for event in replay(
            self.engine,
            path,
            model=self._model,
            on_bad_line=on_bad_line,
            by_time=by_time,
            notify=self.notes.append,
        ):
            if event.payload and event.payload.get("kind") == "clock":
                reclocked = True
            self._spool.require_sound()
        return audit, reclocked

    def _sorting_note(self) -> str:
        note = "note: the rows were sorted by time, since the file's order goes back"
        if all(
            it.trails.keys() <= {self._config.models[name].config.table.sole_entity}
            for name, it in self._recorders.items()
        ):
            note += "; if they are about several entities, name that column in the model's `table.entity`"
        return note

    def _hindsight_notes(self) -> Iterator[str]:
        for name, recorder in self._recorders.items():
            if recorder.recalibrated:
                yield f"warning: {name}'s posteriors needed recalibration, which smoothed rows do not get"
            if recorder.trails and not self._config.models[name].temporal:
                yield (
                    f"note: {name} does not change with time, so a row gains at most the later evidence "
                    "that adds to its own, and none that replaces it"
                )

    def _runtime(self, model: str) -> ModelRuntime:
        return self.engine.runtimes[model]

    def _published(self, posterior: dict[str, Any]) -> None:
        if recorder := self._recorders.get(posterior["model"]):
            recorder.published(posterior)

    def _frames(self, model: str) -> Iterator[pl.DataFrame]:
        """A model's rows, entity by entity, in pieces of a bounded size."""
        most = max(1, _CELLS_AT_ONCE // (3 + sum(len(each.names) for each in self._columns.values())))
        entities, rows = list[str](), list[TrailRow]()
        for trail in chain(*self._recorders[model].trails.values()):
            for row in self._smoothed(model, trail) if self._smooth else trail.read(self._spool):
                entities.append(trail.name)
                rows.append(row)
                if len(rows) == most:
                    yield self._frame(model, entities, rows)
                    entities, rows = [], []
        if rows:
            yield self._frame(model, entities, rows)

    def _smoothed(self, model: str, trail: Trail) -> Iterator[TrailRow]:
        estimator, columns = self._config.models[model], self._columns[model]
        try:
            for row, found in smooth_rows(estimator, trail, partial(trail.read, self._spool), columns.spans):
                yield replace(row, content=columns.read_smoothed(*found))
        except (TrackerError, Conflict) as error:
            raise TrackerError(f"{model} cannot smooth {trail.name}: {error}") from None

    def _frame(self, model: str, entities: Sequence[str], rows: Sequence[TrailRow]) -> pl.DataFrame:
        numbers = np.frombuffer(b"".join([row.content for row in rows])).reshape(len(rows), -1)
        own = dict(zip(self._columns[model].names, numbers.T, strict=True))
        columns: dict[str, Any] = {"ts": np.array([row.ts for row in rows], np.float64), "entity": entities}
        if len(self._columns) > 1:
            columns["model"] = [model] * len(rows)
        columns["status"] = [row.status for row in rows]
        empty = np.full(len(rows), np.nan)
        columns |= {name: own.get(name, empty) for each in self._columns.values() for name in each.names}
        return pl.DataFrame(columns, nan_to_null=True)


def _chosen(config: Config, model: str | None) -> list[str]:
    if model is None:
        return list(config.models)
    if model not in config.models:
        raise TrackerError(f"unknown model {model!r}; {suggest(model, config.models)}")
    chosen, chains = {model}, find_chains(config.models)
    while more := {fed for source, fed in chains if source in chosen} - chosen:
        chosen |= more
    return [name for name in config.models if name in chosen]
