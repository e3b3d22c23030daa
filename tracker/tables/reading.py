"""From a file's cells to a table with a row for each time and entity, however the export was shaped."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tracker.base.times import parse_zone
from tracker.base.units import split_header
from tracker.errors import TrackerError
from tracker.numerics.types import Floats
from tracker.tables import names
from tracker.tables.cells import read_cells
from tracker.tables.entities import entity_ids, find_entity, judge_bare_id, numbered, usual_entity
from tracker.tables.layout import Cells
from tracker.tables.pivot import LongForm, long_form, pivot, sensor_names, short_names
from tracker.tables.table import DataTable, make_table
from tracker.tables.time_columns import find_times, timeless_margins
from tracker.tables.timing import Timing
from tracker.tables.units import read_units


def read_table(
    path: Path | str,
    *,
    time: str | Sequence[str] | None = None,
    entity: str | None = None,
    time_unit: float | None = None,
    day_first: bool | None = None,
    zone: str | None = None,
    wanted: Collection[str] = (),
) -> DataTable:
    """Reads a table, telling its format from its content. Unnamed columns are `column_1` and so on.

    `time` and `entity` name those columns, which are otherwise looked for. `time_unit` is the seconds in one
    unit of a numeric time, `day_first` settles 01/02/2026, and `zone` is that of times with no offset.
    Columns that are `wanted` as readings or labels are put to no other use.
    """
    path = Path(path)
    try:
        local = parse_zone(zone) if zone else None
    except ValueError as error:
        raise TrackerError(str(error)) from None
    cells = read_cells(path)
    if cells.frame.is_empty():
        raise TrackerError(f"{path}: the table has no rows")
    cells, named = _with_ids(path, cells, entity) if entity else (cells, None)
    found = find_times(path, cells.frame, time, named or usual_entity(path, cells.frame), bool(time_unit))
    timing = replace(found, unit=time_unit, day_first=day_first, zone=local)
    notes = [f"{path}: {found.doubt}"] if found.doubt else []
    if found.columns and (margins := timeless_margins(cells.frame, found.columns[0])).any():
        notes.append(f"{path}: rows with no time are left out, at {_lines(cells.lines[margins].tolist())}")
        cells = cells._replace(frame=cells.frame.filter(~margins), lines=cells.lines[~margins])
    table = _arranged(path, cells, timing, named, wanted)
    options: dict[str, Any] = {"zone": zone, **table.options}
    table = replace(table, notes=(*notes, *table.notes), options=options)
    return read_units(table, cells.frame, cells.separator)


def _arranged(
    path: Path, cells: Cells, timing: Timing, named: str | None, wanted: Collection[str]
) -> DataTable:
    """With its entities found and its times read, and wide."""
    keys = {names.name_key(name) for name in wanted}
    spellings = {name: (name, split_header(name, any_text=True)[0]) for name in cells.frame.columns}
    taken = [name for name, own in spellings.items() if not keys.isdisjoint(map(names.name_key, own))]
    roles = timing.all_columns
    form = long_form(cells.frame, [*roles, *filter(None, [named])]) if timing.columns else None
    if form and {form.name, form.value} & {*taken} and not _has_any(cells.frame[form.name], keys):
        form = None
    if form:
        cells = cells._replace(frame=cells.frame.with_columns(sensor_names(cells.frame, form)))
    entity = named or usual_entity(path, cells.frame.drop(form.name) if form else cells.frame)
    if form and not named and (tags := _telling_tags(cells.frame, form, entity)):
        cells, entity = _with_ids(path, cells, "/".join(tags))
    if form and entity:
        form = form._replace(unused=(*form.unused, *form.tags))
    table = _made(path, cells, timing, entity)
    if not timing.columns:
        return table
    try:
        stamps = timing.stamps(table.frame, table.time_error)
    except TrackerError:
        if form:
            raise
        return table  # Whoever needs the times gets this error then.
    notes, sensor = [], form.name if form else None
    if form and (unnamed := cells.frame[form.name].is_null()).any():
        raise table.error(unnamed.arg_true()[0], f"{form.name}: the value's name is missing")
    if entity and not named:
        entity, note = judge_bare_id(cells.frame[entity], stamps.seconds)
        notes += [f"{path}: {note}"] if note else []
        table = table if entity else _made(path, cells, timing, None)
    if not named:
        others = (form.value, form.unit or "", *form.unused) if form else ()
        found, note = find_entity(table.frame, stamps.seconds, entity, sensor, [*roles, *taken, *others])
        notes += [f"{path}: {note}"] if note else []
        if found != entity and found:
            cells, entity = _with_ids(path, cells, found)
            table = table.with_entity(cells.frame[entity])
    series = numbered([cells.frame[name] for name in (entity, sensor) if name], table.frame.height)
    starts, ends, remarks, zoneless, zone = timing.times(table.frame, table.time_error, series, stamps)
    notes += [str(table.time_error(row, remark)) for row, remark in remarks]
    if ends is not None and timing.end:
        notes.append(
            f"{path}: each row is an interval, and counts at its start; "
            f"for its end, name {','.join(timing.end)!r} with `table.time` in the model, or --time"
        )
    if form:
        table, starts, ends = _widened(table, cells, form, starts, ends, taken)
        shown = [name for name in table.frame.columns if name not in cells.frame.columns]
        listing = ", ".join(shown[:8]) + ", …" * (len(shown) > 8)
        notes.append(f"{path}: each {form.name!r} becomes a column of its {form.value!r}: {listing}")
        if lost := [
            it for it in cells.frame.columns if it not in (*table.frame.columns, *form[:3], *form.unused)
        ]:
            notes.append(f"{path}: these columns are then left out: {', '.join(lost[:8])}")
    options = {"zone": zone} if zone else {}
    return replace(table, _times=starts, ends=ends, zoneless=zoneless, options=options, notes=tuple(notes))


def _with_ids(path: Path, cells: Cells, entity: str) -> tuple[Cells, str]:
    """With the entity's column, which may have to be joined from several; and its name."""
    ids = entity_ids(path, cells.frame, entity)
    return cells._replace(frame=cells.frame.with_columns(ids)), ids.name


def _made(path: Path, cells: Cells, timing: Timing, entity: str | None) -> DataTable:
    return make_table(path, cells.frame, cells.lines, cells.separator, timing, entity)


def _widened(
    table: DataTable, cells: Cells, form: LongForm, starts: Floats, ends: Floats | None, taken: list[str]
) -> tuple[DataTable, Floats, Floats | None]:
    kept = {*table.role_columns, *taken} - {form.name, form.value}
    wide, rows, aliases = pivot(table.path, cells.frame, form, starts, table.entity_column, kept)
    cells = cells._replace(frame=wide, lines=cells.lines[rows])
    table = _made(table.path, cells, table.timing, table.entity_column)
    return replace(table, reshaped=True, _aliases=aliases), starts[rows], None if ends is None else ends[rows]


def _has_any(sensors: pl.Series, keys: Collection[str]) -> bool:
    own = sensors.drop_nulls().unique().to_list()
    return any(names.name_key(short) in keys for name in own for short in short_names(name))


def _telling_tags(frame: pl.DataFrame, form: LongForm, usual: str | None) -> list[str]:
    """The fewest tags that tell apart all the series which the tags together do."""
    tags = sorted(form.tags, key=lambda name: name != usual)

    def count(columns: list[str]) -> int:
        return len(np.unique(numbered([frame[name] for name in columns], frame.height)))

    whole = count(tags)
    for name in tags[::-1]:
        if len(tags) > 1 and count(rest := [each for each in tags if each != name]) == whole:
            tags = rest
    return tags if whole > 1 or len(form.tags) == 1 else []


def _lines(lines: list[int]) -> str:
    """Such as `lines 2 to 11, 480`."""
    runs = np.split(np.array(lines), np.flatnonzero(np.diff(lines) > 1) + 1)
    spelt = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return f"line{'s' * (len(lines) > 1)} {', '.join(spelt[:6])}{', …' * (len(spelt) > 6)}"
