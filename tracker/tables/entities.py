"""Finds the column that says whose row it is."""

from collections.abc import Collection
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from tracker.numerics.types import Floats, Indices
from tracker.tables import names, numbers

_USUAL = ("entity", "patient", "subject", "recording", "device", "robot", "bed")
_IDENTIFIERS = {
    "id",
    "uid",
    "uuid",
    "eui",
    "deveui",
    "mac",
    "serial",
    "imei",
    "address",
    "hostname",
    "moteid",
}
_NUMBERS = {"no", "nr", "number", "code", "key"}
_THINGS = {
    *_USUAL,
    *("sensor", "station", "node", "meter", "probe", "logger", "machine", "vehicle", "asset", "mote", "host"),
    *("gerät", "zähler", "capteur", "compteur", "dispositivo", "contador"),
}
_PLACES = {"room", "location", "site", "zone", "area", "place", "city", "name", "user", "source", "unit"}
"""These may as well be what is measured, so they need more evidence."""
_OFTEN, _FEW, _ENOUGH = 0.2, 20, 20_000
_HOW = "name it with `table.entity` in the model, or --entity"


class Owner(NamedTuple):
    """The column of entities, if there is one, and what a user should know of it."""

    column: str | None
    note: str = ""


def usual_entity(path: Path, cells: pl.DataFrame) -> str | None:
    """The column with one of the usual names."""
    named = names.first(path, cells.columns, (name + end for name in _USUAL for end in ("", "id")))
    # A bare id that never repeats numbers the rows.
    bare = names.find(path, cells.columns, "id")
    if named or not bare or cells[bare].dtype.is_nested():
        return named
    return (
        bare
        if numbers.without_blanks(cells[bare].cast(pl.String)).drop_nulls().is_duplicated().any()
        else None
    )


def judge_bare_id(ids: pl.Series, times: Floats) -> Owner:
    """A column `id` in which most rows have a value of their own may number them, despite some repeats."""
    own, count = ids.is_unique().to_numpy(), ids.n_unique()
    if names.name_key(ids.name) != "id" or own.mean() <= 0.5:
        return Owner(ids.name)
    # One record may take several rows, or be saved twice.
    moments = pl.DataFrame({"id": ids, "ts": times}).n_unique()
    at_once = moments - count < (len(ids) - count) / 2
    steps = np.diff(ids.cast(pl.Float64, strict=False).to_numpy()[np.argsort(times, kind="stable")])
    if at_once or (own.mean() > 0.75 and (steps >= 0).mean() > 0.9):
        return Owner(None, f"{ids.name!r} seems to number the rows; if it says whose row it is, {_HOW}")
    doubt = f"most of its {count:,} values have one row; if it only numbers the rows, rename it"
    return Owner(ids.name, f"{ids.name!r} is taken as the entity, though {doubt}")


def entity_ids(path: Path, cells: pl.DataFrame, name: str) -> pl.Series:
    """The column of this name; or for a name such as `site/room`, those columns joined likewise."""
    if names.find(path, cells.columns, name) or "/" not in name:
        return cells[names.require(path, cells.columns, name, "entity")]
    parts = [names.require(path, cells.columns, part, "entity") for part in name.split("/")]
    joined = pl.concat_str(pl.selectors.by_name(parts), separator="/", ignore_nulls=True)
    return cells.select(joined.alias(name)).to_series()


def numbered(columns: list[pl.Series], count: int) -> Indices:
    """A number for each row, which is the same where all these columns are."""
    if not columns:
        return np.zeros(count, np.intp)
    hashes = pl.DataFrame(column.alias(str(index)) for index, column in enumerate(columns)).hash_rows()
    return hashes.to_numpy().view(np.intp)


def find_entity(
    frame: pl.DataFrame, times: Floats, known: str | None, sensor: str | None, taken: Collection[str]
) -> Owner:
    """The column whose values each have a series of their own, unless `known` already tells the rows apart.

    In a table of one value a row, `sensor` is the column of names. `taken` columns have other uses.
    """
    fixed = known is not None and frame[known].drop_nulls().n_unique() > 1
    if fixed:  # At most a note comes of it, for which a part will do.
        frame, times = frame.head(_ENOUGH), times[:_ENOUGH]
    columns = [c for c in frame if c.name not in (known, sensor, *taken) and _could_name(c)]
    if not columns and (known or (np.diff(times) > 0).all()):
        return Owner(known)
    series = numbered([frame[name] for name in (known, sensor) if name], len(times))
    rows = pl.DataFrame({"ts": times, "series": series})
    repeats = rows.height - rows.n_unique()
    columns.sort(key=lambda column: -_likelihood(column))
    told = "times repeat, and it tells those rows apart"

    def tell_apart(*ids: pl.Series) -> bool:
        left = rows.height - rows.with_columns(id=numbered([*ids], rows.height)).n_unique()
        return repeats >= _OFTEN * rows.height and left <= repeats / 20

    found = [(column.name, True, told) for column in columns if tell_apart(column)]
    pairs = combinations(sorted(columns[:4], key=lambda it: frame.columns.index(it.name)), 2)
    found = found or [(f"{a.name}/{b.name}", True, told) for a, b in pairs if tell_apart(a, b)]
    found = found or [(column.name, *_side_by_side(rows, column)) for column in columns]
    for name, sure, evidence in sorted(found, key=lambda it: not it[1]):
        if sure and not fixed:
            return Owner(name, f"{name!r} is taken as the entity, since {evidence}")
        if evidence and (sure or not fixed):
            name = f"{known}/{name}" if fixed else name
            return Owner(known, f"{name!r} may say whose row it is, since {evidence}; if so, {_HOW}")
    if repeats > 0.4 * rows.height and not known:
        # Numbers under any other name may as well be readings, so they are only pointed to.
        others = [c for c in frame if c.name not in (sensor, *taken, *(it.name for it in columns))]
        others = [c for c in others if not c.dtype.is_nested() and c.n_unique() > 1]
        few = [
            c
            for c in others
            if (c.dtype.is_integer() or (c.dtype.is_float() and c.n_unique() <= _FEW)) and tell_apart(c)
        ]
        listed = [c for c in others if _likelihood(c) == 2] or sorted(columns + few, key=pl.Series.n_unique)
        if could := " or ".join(repr(c.name) for c in listed[:4]):
            doubt = f"most times repeat; if a column says whose row it is (it could be {could})"
            return Owner(None, f"{doubt}, {_HOW}")
    return Owner(known)


def _likelihood(column: pl.Series) -> int:
    """How much a column is named like one of entities. `sensor 2` and `light sensor` are readings."""
    own = names.words(column.name) or [""]
    if numeral := own[-1] in _NUMBERS and len(own) > 1:
        own = own[:-1]
    if own[-1] in _IDENTIFIERS or (own[-1] == "name" and len(own) > 1):
        return 2
    if own[-1] in _THINGS:
        return 2 if numeral else (len(own) == 1) + (column.dtype == pl.String)
    return int(own[-1] in _PLACES)


def _could_name(column: pl.Series) -> bool:
    if column.dtype != pl.String and not (column.dtype.is_integer() and _likelihood(column)):
        return False
    if column.has_nulls() or not 1 < column.n_unique() <= max(2, len(column) // 2):
        return False
    # Readings such as `21.5 °C`, dates and clocks are text too.
    measured = (
        r"^[-+<>]?\d+([.,]\d+)?\s+\S+$|^[-+]?\d+[.,]\d+\D*$|^\d+[-/.]\d+[-/.]\d+($|[T ])|^\d\d?:\d\d(:\d\d)?$"
    )
    return _likelihood(column) == 2 or not column.head(100).cast(pl.String).str.contains(measured).any()


def _side_by_side(rows: pl.DataFrame, column: pl.Series) -> tuple[bool, str]:
    """Whether a column surely names entities whose times differ, and any evidence that it does."""
    rows, likelihood = rows.with_columns(id=column), _likelihood(column)
    if rows.select(pl.col("id").n_unique().over("series").max()).item() < 2:
        return False, ""
    steps = rows.select(
        changed=(pl.col("id") != pl.col("id").shift()).over("series"),
        step=pl.col("ts").diff().over("series").sign(),
    ).drop_nulls()
    changed, step = steps["changed"].to_numpy(), steps["step"].to_numpy()
    back = step * np.sign(step[~changed].sum()) < 0
    if back[changed].mean() > 0.5 and back[~changed].mean() < 0.01:
        return True, "the times start again where it changes"
    levels = rows["id"].n_unique()
    if likelihood == 2:
        in_turn = bool(changed.sum() >= 2 * levels or changed.all())
        return in_turn, "its values take turns" if in_turn else "it is named like an id"
    if changed.mean() > (0.4 if likelihood else 0.9) and len(changed) >= 3 and (likelihood or levels < 10):
        return False, "its values take turns"
    return False, ""
