"""Makes a column for each sensor, of a table that has one value a row and its name beside it."""

from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from tracker.errors import TrackerError
from tracker.numerics.types import Floats, Indices
from tracker.tables import names

MAX_COLUMNS, MAX_CELLS = 2000, 100_000_000

_VALUES = ("value", "val", "reading", "measurement", "result", "wert", "messwert", "valeur", "valor")
_NAMES = (
    *("field", "variable", "parameter", "param", "metric", "measurand", "quantity", "property", "signal"),
    *("measurement", "measure", "observation", "attribute", "element", "pollutant", "datapoint", "key"),
    *("type", "sensortype", "channel", "tag", "item", "feed", "series", "name", "sensor", "topic"),
)
"""In order of preference: beside a `parameter`, a `sensor` says whose it is."""
_INFLUX = ("result", "table", "_start", "_stop", "_time", "_value", "_field", "_measurement")
_ADDRESS = r"^[a-z_]+\.\w+$"
"""Home Assistant's `domain.object`."""


class LongForm(NamedTuple):
    """The columns of a table that has one value a row."""

    name: str
    value: str
    unit: str | None = None
    tags: tuple[str, ...] = ()
    """Those that together say whose value it is, where the format fixes that."""
    unused: tuple[str, ...] = ()


class Pivoted(NamedTuple):
    """The cells of a table made wide, in order of time."""

    cells: pl.DataFrame
    rows: Indices
    """For each row, the first of the file's that went into it."""
    aliases: dict[str, str]
    """A shorter name → the column that also answers to it."""


def long_form(cells: pl.DataFrame, taken: Collection[str]) -> LongForm | None:
    """None unless one column names what another holds, and neither is `taken` for some other use."""
    columns = [name for name in cells.columns if name not in taken]
    text = [name for name in columns if cells[name].dtype == pl.String and cells[name].count()]
    if {"_field", "_value"} <= {*columns}:
        tags = tuple(name for name in text if name not in _INFLUX)
        return LongForm("_field", "_value", None, tags, tuple({*_INFLUX} - {"_time"}))
    unit = _first(text, names.UNIT_COLUMNS)
    address, state = _first(text, ("entityid", "statisticid")), _first(columns, ("state", "value"))
    if address and state and cells[address].unique().str.contains(_ADDRESS).all():
        return LongForm(address, state, unit)
    worded = [name for name in text if cells[name].head(100).str.contains(r"\p{L}").all()]
    # The two may share their first word, as `Read Type` and `Read Value` do.
    starts = ["".join(own[:-1]) for own in map(names.words, columns) if own[1:] and own[-1] in _VALUES]
    for start in ("", *starts):
        if value := _first(columns, (start + each for each in _VALUES)):
            spellings = (start + each + end for each in _NAMES for end in ("", "name"))
            if name := _first([each for each in worded if each != value], spellings):
                return LongForm(
                    name, value, unit or _first(text, (start + each for each in names.UNIT_COLUMNS))
                )
    return None


def sensor_names(cells: pl.DataFrame, form: LongForm) -> pl.Series:
    """The name of each row's value. InfluxDB's fields get their measurement's, where they need it."""
    if form.name != "_field" or "_measurement" not in cells.columns:
        return cells[form.name]
    field, measurement = pl.col("_field"), pl.col("_measurement")
    shared = measurement.n_unique().over("_field") > 1
    return cells.select(pl.when(shared).then(measurement + "." + field).otherwise(field).alias("_field"))[
        :, 0
    ]


def short_names(name: str) -> set[str]:
    """A sensor's name, and the same without its domain, its topic's upper levels or a field `value`."""
    return {name, name.partition(".")[2], name.rpartition("/")[2], name.removesuffix(".value")} - {""}


def pivot(
    path: Path, cells: pl.DataFrame, form: LongForm, times: Floats, entity: str | None, kept: Collection[str]
) -> Pivoted:
    """Values of one time and entity share a row, unless they also share a name.

    Of the other columns, those stay that are `kept`, or that say something of the row and not of the sensor.
    """
    owners = cells[entity].rank("dense") if entity else np.zeros(cells.height)
    keys = pl.DataFrame({"ts": times, "owner": owners, "name": cells[form.name]}).with_row_index()
    keys = keys.with_columns(turn=pl.int_range(pl.len()).over("ts", "owner", "name"))
    keys = keys.with_columns(slot=pl.struct("ts", "owner", "turn").rank("dense").cast(pl.Int64) - 1)
    slots = keys["slot"].to_numpy()
    rows = np.unique(slots, return_index=True)[1]
    sensors = keys.group_by("name", maintain_order=True).agg("index")
    if sensors.height > MAX_COLUMNS or sensors.height * len(rows) > MAX_CELLS:
        raise TrackerError(
            f"{path}: {form.name!r} names {sensors.height:,} sensors at {len(rows):,} times, and the limits "
            f"are {MAX_COLUMNS:,} sensors and {MAX_CELLS:,} cells; export fewer, or if they are entities, "
            "say so with `table.entity` in the model, or --entity"
        )
    columns = [
        _first_of_each(column, slots)
        for column in cells
        if column.name in kept or (column.name not in (*form[:3], *form.unused) and _of_row(column, keys))
    ]
    aliases: list[tuple[str, str]] = []
    titles = {column.name for column in columns}
    used = set(map(names.name_key, titles)) - {""}
    for name, own in zip(sensors["name"], sensors["index"], strict=True):
        values, title = cells[form.value].gather(own), name
        units = cells[form.unit].gather(own) if form.unit else pl.Series([], dtype=pl.String)
        if len(known := units.drop_nulls().unique()) == 1:
            title = f"{name} ({known[0]})"
        elif len(known) > 1:
            values = values.cast(pl.String)
            is_number = values.str.contains(r"^[-+]?[\d.,]+$") & units.is_not_null()
            values = (values + " " + units).zip_with(is_number.fill_null(False), values)
        while title in titles or names.name_key(name) in used:
            title, name = f"{title} {form.value}", f"{name} {form.value}"
        titles.add(title)
        places = np.full(len(rows), np.nan)
        places[slots[own.to_numpy()]] = np.arange(len(own))
        columns.append(values.gather(pl.Series(places, nan_to_null=True).cast(pl.Int64)).alias(title))
        aliases += [(short, title) for short in short_names(name)]
    counts = Counter(names.name_key(short) for short, _ in aliases)
    unique = {
        short: title for short, title in aliases if short != title and counts[names.name_key(short)] == 1
    }
    return Pivoted(pl.DataFrame(columns), rows, unique)


def _first(columns: list[str], spellings: Iterable[str]) -> str | None:
    keys = {names.name_key(column): column for column in reversed(columns)}
    return next((keys[each] for each in spellings if each in keys), None)


def _first_of_each(column: pl.Series, slots: Indices) -> pl.Series:
    """For each slot, its first cell that is not empty."""
    order = np.argsort(column.is_null().to_numpy(), kind="stable")
    return column.gather(order[np.unique(slots[order], return_index=True)[1]])


def _of_row(column: pl.Series, keys: pl.DataFrame) -> bool:
    if column.dtype.is_nested():
        return False
    cells, kinds = keys.with_columns(cell=column), pl.col("cell").n_unique()
    return bool(cells.select((kinds.over("slot") == 1).all() & (kinds.over("name") > 1).any()).item())
