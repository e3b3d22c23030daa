"""Finds a column by a name, however that is spelt."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path

from tracker.base.units import split_header
from tracker.errors import TrackerError, suggest

UNIT_COLUMNS = (
    *("unit", "units", "uom", "unitofmeasurement"),
    *("einheit", "eenheid", "enhet", "enhed", "unité", "unità", "unidad", "unidade"),
)
"""What a column of units is called."""


def name_key(name: str) -> str:
    """What the spellings of one column's name share."""
    return re.sub(r"[\s_.\-]+", "", name.casefold())


def words(name: str) -> list[str]:
    """The words of a name such as `startDate` or `sensor_id`, in lower case."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def matching(columns: list[str], name: str) -> list[str]:
    """The column of this name, or else those that are only spelt differently."""
    if name in columns:
        return [name]
    key = name_key(name)
    found = [column for column in columns if name_key(column) == key]
    return found or [it for it in columns if name_key(split_header(it, any_text=True)[0]) == key]


def find(path: Path, columns: list[str], name: str) -> str | None:
    """The one column that matches. Raises if several do."""
    if len(found := matching(columns, name)) > 1:
        raise TrackerError(f"{path}: both {found[0]!r} and {found[1]!r} could be {name!r}; rename one")
    return found[0] if found else None


def require(path: Path, columns: list[str], name: str, setting: str = "") -> str:
    """Like `find`, but raises if there is none. `setting` is the key of `table` that gave the name."""
    if (found := find(path, columns, name)) is None:
        origin = f" (the name comes from `table.{setting}` in the model, or --{setting})" if setting else ""
        raise TrackerError(f"{path}: there is no column {name!r}; {suggest(name, columns)}{origin}")
    return found


def first(path: Path, columns: list[str], names: Iterable[str]) -> str | None:
    """The column of the earliest of these names that has one."""
    return next(filter(None, (find(path, columns, name) for name in names)), None)


def nearest(name: str, columns: Collection[str]) -> str | None:
    """The column that a name is most like, or else the shortest that has all its words."""
    key, keys = name_key(name), {name_key(column): column for column in sorted(columns)}
    if close := get_close_matches(key, keys, n=1, cutoff=0.75):
        return keys[close[0]]
    holding = [
        column
        for own, column in keys.items()
        if {*words(name)} <= {*words(column)} or (min(len(key), len(own)) > 3 and (key in own or own in key))
    ]
    return min(holding, key=len, default=None)
