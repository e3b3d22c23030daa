"""From a table to an inventory: its entities are one type of device, and its columns their fields."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
import polars as pl

from tracker.base.times import format_duration
from tracker.base.units import split_header
from tracker.discovery.capture import FEWEST_DEVICES
from tracker.discovery.clocks import is_time
from tracker.discovery.delivery import in_order, take_out_codes
from tracker.discovery.formats import FORMATS, GPS
from tracker.discovery.inventory import DeviceType, Field, Inventory
from tracker.discovery.kinds import find_kind, find_limits, why_counted
from tracker.discovery.streams import CONSECUTIVE, MOST_DEVICES
from tracker.discovery.survey import MOST_FIELDS, MOST_VALUES
from tracker.discovery.vocabulary import TWO_STATES, printable, short_names, some, why_housekeeping
from tracker.errors import TrackerError
from tracker.learning.screening.identifiers import why_identifier
from tracker.numerics.types import Floats, Indices
from tracker.tables import DataTable
from tracker.tables.names import name_key
from tracker.values import Choice, is_missing

_JUDGED = 2_000


def survey_table(table: DataTable, options: dict[str, Any]) -> Inventory:
    """`options` are the `table` settings with which it was read."""
    if (times := table.times) is None:
        raise TrackerError(f"{table.path}: no column of times was found; name it with --time COLUMN")
    title = short_names([[table.path.name.partition(".")[0]]])[0]
    names, owners = np.unique(table.entities or [title] * len(times), return_inverse=True)
    order = np.lexsort((times, owners))
    runs = np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)
    rows = dict(sorted(zip(names.tolist(), runs, strict=True), key=lambda it: -len(it[1]))[:MOST_DEVICES])
    left_out: dict[str, list[str]] = defaultdict(list)
    if len(names) > MOST_DEVICES:
        left_out["tracked, but not fitted to"].append(f"{len(names) - MOST_DEVICES:,} entities")
    fields: dict[str, Field] = {}
    columns = [it for it in table.frame.columns if it not in table.role_columns]
    place = [table.find("lat") or table.find("latitude"), table.find("lon") or table.find("longitude")]
    if all(place) and all(table.frame[it].dtype.is_numeric() for it in place if it):
        columns = [it for it in columns if it not in place]
        if table.frame[place[0] or ""].n_unique() > len(names) + 1:
            fields[place[0] or ""] = Field("position", "position", model=GPS)
        else:
            left_out["a place that never changed"] += filter(None, place)
    for column in columns:
        found = (
            "past the limit on fields"
            if len(fields) >= MOST_FIELDS
            else _field(table, column, times, order, owners)
        )
        if isinstance(found, str):
            left_out[found].append(column)
        else:
            fields[column] = found
    share = MOST_VALUES // max(1, len(fields))
    # Where bare names clash, the rest of the header tells the fields apart.
    uses = Counter(name_key(field.name) for field in fields.values())
    titles = [[column if uses[name_key(it.name)] > 1 else it.name] for column, it in fields.items()]
    for (column, field), name in zip(fields.items(), short_names(titles), strict=True):
        field.name = name
        if not _fill(field, _values(table, column, field), times, rows, share):
            left_out["some readings, past the limit on those that are fitted to"].append(column)
        if codes := take_out_codes(field, column):
            field.missing = list(codes)
            left_out["error codes"] += [f"{code:g} of {column}" for code in codes]
        if field.type != "position" and name_key(name) != name_key(column):
            field.column = column
    count = f"{len(names):,} {'entity' if len(names) == 1 else 'entities'}"
    settings = options | table.settings | ({} if table.entities else {"sole_entity": title})
    devices = DeviceType(
        title,
        printable(f"{count} in {table.path.name}"),
        [field for field in fields.values() if field.series],
        settings,
        printable(" and ".join(table.time_columns)),
    )
    lines = [printable(f"{some(own)} ({reason})") for reason, own in left_out.items()]
    return Inventory(f"{len(times):,} rows over {format_duration(float(np.ptp(times)))}", [devices], lines)


def _field(table: DataTable, name: str, times: Floats, order: Indices, owners: Indices) -> Field | str:
    """A field with no readings yet, or why the column is none."""
    for format in FORMATS:
        for known in format.known:
            if known.read == {known.name: name} and all(it[0] in table.frame.columns for it in format.has):
                return Field(known.name, "number", unit=known.unit, settings=dict(known.settings))
    column, bare, unit = table.frame[name], split_header(name)[0], table.units.get(name)
    present = column.drop_nulls()
    values = present.unique() if present.dtype == pl.String and present.n_unique() < 100 else present[:0]
    judged = [*present.gather_every(1 + len(present) // _JUDGED), *values]
    if not (judged := [it for it in judged if not is_missing(it)]):
        return "empty"
    # `Time (Fract. Sec)` belongs to `Time (HH:MM:SS)`.
    own, *clocks = (split_header(it, any_text=True)[0] for it in (name, *table.time_columns))
    if column.dtype.is_temporal() or own in clocks or is_time((bare,), judged):
        return "a time"
    if reason := why_housekeeping((bare,)) or why_identifier(column, order, times[order], owners[order]):
        return reason
    first = order[owners[order] == owners[order[0]]][:CONSECUTIVE]
    if reason := why_counted(bare, [list(zip(times[first].tolist(), column.gather(first), strict=True))]):
        return reason
    if isinstance(kind := find_kind(bare, judged), str):
        return kind
    if kind.type == "state" and kind.states not in (*TWO_STATES, ("0", "1")):
        pairs = pl.DataFrame({"owner": owners, "text": column}).drop_nulls()
        if pairs.n_unique() == pairs["owner"].n_unique():
            return "text that never changed"
        # Beside a reading of `High`, such a flag is never taken back, and would stand for good.
        others = table.frame.filter(column.is_not_null()).drop(name).select(pl.col(pl.String))
        if any(it.equals(present) and table.frame[it.name].count() > len(it) for it in others):
            return "it repeats another column"
    limits = find_limits(present.unique()) if kind.type == "number" and column.dtype == pl.String else {}
    return Field(bare, kind.type, unit=unit or kind.unit, states=kind.states, settings=limits)


def _values(table: DataTable, name: str, field: Field) -> Floats:
    """NaN where a cell is empty or unusable."""
    column = table.frame[name]
    if field.type == "state":
        choose, places = Choice(field.states), {}
        for text in (column := column.cast(pl.String)).drop_nulls().unique():
            try:
                places[text] = field.states.index(choose(text) or "")
            except ValueError:
                continue
        column = column.replace_strict(places, default=None, return_dtype=pl.Float64)
    return column.cast(pl.Float64, strict=False).to_numpy()


def _fill(field: Field, values: Floats, times: Floats, rows: dict[str, Indices], most: int) -> bool:
    """Whether all the readings had room."""
    whole, share = True, most // min(FEWEST_DEVICES, len(rows))
    for entity, own in rows.items():
        own = own[np.isfinite(values[own]) & (values[own] >= field.settings.get("missing_below", -np.inf))]
        if len(kept := own[: min(share, most)]):
            field.series[entity] = in_order(times[kept], values[kept])
        most, whole = most - len(kept), whole and len(kept) == len(own)
    return whole
