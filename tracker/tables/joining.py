"""Makes one table of several files.

Successive exports follow each other, and overlapping ones repeat each other's rows. Files that say different
things of one entity over the same time are no exports of it: they are of different entities, or runs.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tracker.errors import TrackerError
from tracker.tables.cells import MAX_BYTES
from tracker.tables.conversion import agreed
from tracker.tables.names import name_key
from tracker.tables.reading import read_table
from tracker.tables.table import DataTable, Origins

BY_FILE = "file"
"""In place of the entity's column, it says that each file is an entity."""
MAX_FILES = 50_000

_OWNER, _TIME, _TURN, _ROW = "\0owner", "\0time", "\0turn", "\0row"
"""Working columns, under names that no header has."""
_NOTICE = 500
_EXPLAINED = 10
"""For so many files, it is said how each was understood."""
_VARIED = 10
_AGREEMENT = 0.9
"""The share of common rows that two exports of one entity have alike. The rest may have been corrected."""


def read_tables(
    paths: Sequence[Path | str],
    *,
    notify: Callable[[str], None] = lambda message: None,
    read: Callable[..., DataTable] = read_table,
    **options: Any,
) -> DataTable:
    """Reads files as one table, with the options of `read_table`. `entity="file"` makes each an entity.

    `notify` is told how the files were understood, and `read` takes the place of `read_table`.
    """
    if len(paths) > MAX_FILES:
        raise TrackerError(f"there are {len(paths):,} files; the limit is {MAX_FILES:,}")
    by_file, unnamed = False, options | {"entity": None}
    if paths and options.get("entity") == BY_FILE:
        by_file = not read(Path(paths[0]), **unnamed).find(BY_FILE)
    tables, size = list[DataTable](), 0
    for path in paths:
        if tables and not len(tables) % _NOTICE:
            notify(f"Read {len(tables):,} of {len(paths):,} files")
        tables.append(read(Path(path), **(unnamed if by_file else options)))
        for note in tables[-1].notes if len(tables) <= _EXPLAINED else ():
            notify(note)
        if (size := size + int(tables[-1].frame.estimated_size())) > MAX_BYTES and len(tables) > 1:
            raise TrackerError(f"{path}: with this file the tables pass the limit of {MAX_BYTES >> 30} GiB")
    # The zone that one file's autumn night has shown is that of the others too.
    if zone := next(filter(None, (table.options.get("zone") for table in tables)), None):
        options = (unnamed if by_file else options) | {"zone": zone}
        tables = [read(table.path, **options) if table.zoneless else table for table in tables]
    return join_tables(tables, by_file, notify=notify)


def join_tables(
    tables: Sequence[DataTable],
    by_file: bool = False,
    *,
    notify: Callable[[str], None] = lambda message: None,
) -> DataTable:
    """One table, with every column that any has. `notify` is told how the files were understood."""
    if not tables:
        raise TrackerError("there is no table to read")
    if len(tables) == 1:
        return tables[0]
    tables = agreed(tables, notify)
    first, paths = tables[0], tuple(table.path for table in tables)
    for table in tables:
        if (table.time_column is None) != (first.time_column is None):
            timed, other = (first, table) if table.time_column is None else (table, first)
            raise TrackerError(f"{other.path}: found no column of times, though {timed.path} has one")
    times = None if first.time_column is None else _times(tables)
    entity = next(filter(None, (table.entity_column for table in tables)), None)
    frames, words = _aligned(tables, entity, notify)
    roles = [name for name in (entity, *first.time_columns) if name]
    owners = _owners(tables, frames, times, roles, by_file, notify)

    frame = _stacked(frames, tables)
    text = [c.name for c in frame if c.dtype == pl.String or not c.count()]
    written = pl.concat(
        [
            pl.DataFrame([pl.Series(_ROW, np.arange(own.height))]).with_columns(
                said.get(n, own[n]).alias(n).cast(pl.String) for n in text if n in own.columns
            )
            for own, said in zip(frames, words, strict=True)
        ],
        how="diagonal",
    ).drop(_ROW)
    files = np.repeat(np.arange(len(tables)), [own.height for own in frames])
    whole = replace(
        first,
        path=first.path.with_name(f"{first.path.name} and {len(tables) - 1:,} more"),
        frame=frame,
        lines=np.concatenate([table.lines for table in tables]),
        entity_column=entity,
        _written={column.name: column for column in written},
        _times=None if times is None else np.concatenate(times),
        _owners=owners,
        ends=None,
        options={key: value for table in tables for key, value in table.options.items() if value},
        zoneless=any(table.zoneless for table in tables),
        _aliases={short: name for table in tables for short, name in table._aliases.items()},
        _origins=Origins(paths, files, {}),
        units={name: unit for table in tables for name, unit in table.units.items()},
    )
    for index, table in enumerate(tables):
        if table.ends is not None and not all(other.ends is not None for other in tables):
            whole = _with_states_held(whole, files == index, table.ends)
    joined = _merged(whole, files) if times is not None else _without_repeats(whole, files)
    if repeats := frame.height - joined.frame.height:
        notify(f"Merged {repeats:,} rows that are in several files; where cells differ, the last file wins")
    return joined


def _with_states_held(table: DataTable, own: NDArray[np.bool_], ends: NDArray[np.float64]) -> DataTable:
    """The states in one file's rows of intervals also go to the rows of other files that lie in them."""
    owners = "" if table._owners is None else table._owners
    rows = pl.DataFrame({_TIME: table.times}).with_columns(**{_OWNER: pl.lit(owners)}).with_row_index(_ROW)
    spans = rows.filter(own).with_columns(end=pl.Series(ends)).rename({_ROW: _TURN})
    filled = []
    for column in table.frame:
        is_state = column.dtype in (pl.String, pl.Boolean) or (
            column.dtype.is_integer() and column.drop_nulls().is_in([0, 1]).all()
        )
        if is_state and column.name not in table.role_columns and column.filter(own).count():
            said = spans.filter(column.filter(own).is_not_null()).sort(_TIME)
            found = rows.sort(_TIME).join_asof(said, on=_TIME, by=_OWNER, check_sortedness=False).sort(_ROW)
            # An end that is NaN is later than any time.
            sources = found.select(pl.when(pl.col(_TIME) < pl.col("end")).then(_TURN)).to_series()
            if (held := column.fill_null(column.gather(sources))).count() > column.count():
                filled.append(held)
    return table.with_columns(filled)


def _times(tables: Sequence[DataTable]) -> list[Any]:
    """A date in one file may settle the order of day and month for the others."""
    try:
        return [table.times for table in tables]
    except TrackerError as error:
        readings = []
        for day_first in (True, False) if all(table.timing.day_first is None for table in tables) else ():
            try:
                timings = [replace(table.timing, day_first=day_first) for table in tables]
                readings.append(
                    [
                        replace(it, timing=own, _times=None).times
                        for it, own in zip(tables, timings, strict=True)
                    ]
                )
            except TrackerError:
                continue
        if len(readings) != 1:
            raise error from None
        return readings[0]


def _aligned(
    tables: Sequence[DataTable], entity: str | None, notify: Callable[[str], None]
) -> tuple[list[pl.DataFrame], list[dict[str, pl.Series]]]:
    """Each one's frame and its text as written, with columns spelt as they first were."""
    spelt: dict[str, str] = {}
    frames, words, clock = [], [], tables[0].time_columns
    for table in tables:
        own = table.time_columns
        names = dict(zip(own, clock, strict=False)) if len(own) == len(clock) else {}
        names |= {table.entity_column: entity} if table.entity_column and entity else {}
        for name in (name for name in table.frame.columns if name not in (*own, *names)):
            known = spelt.setdefault(name_key(name), name)
            names[name] = name if known in table.frame.columns or known in names.values() else known
        if len(set(names.values())) < len(names):
            raise TrackerError(
                f"{table.path}: its time or entity is not in the column that {tables[0].path} uses"
            )
        frames.append(table.frame.select(pl.selectors.by_name(old).alias(new) for old, new in names.items()))
        words.append({names[name]: column for name, column in table._written.items() if name in names})
    for name in dict.fromkeys(name for frame in frames for name in frame.columns if name not in clock):
        if lacking := [
            table.path for table, frame in zip(tables, frames, strict=True) if name not in frame.columns
        ]:
            more = f" and {len(lacking) - 1:,} more" * (len(lacking) > 1)
            notify(f"There is no column {name!r} in {lacking[0]}{more}")
    for table, frame in zip(tables[1:], frames[1:], strict=True):
        if not clock and not any(
            other is not frame and set(other.columns) & set(frame.columns) for other in frames
        ):
            raise TrackerError(f"{table.path}: it has no column in common with the other files")
    return frames, words


def _stacked(frames: list[pl.DataFrame], tables: Sequence[DataTable]) -> pl.DataFrame:
    """A column that is numbers in one file and text in another becomes text, as it would in a single file."""
    kinds: dict[str, dict[Any, Path]] = {}
    for frame, table in zip(frames, tables, strict=True):
        for column in frame:
            kinds.setdefault(column.name, {}).update({column.dtype: table.path} if column.count() else {})
    schema = {}
    for name, found in kinds.items():
        if len(found) > 1 and (nested := [path for kind, path in found.items() if kind.is_nested()]):
            raise TrackerError(f"{nested[0]}: {name!r} holds another kind of value than in the other files")
        numeric = all(kind.is_numeric() or kind == pl.Boolean for kind in found)
        schema[name] = next(iter(found)) if len(found) == 1 else pl.Float64 if numeric else pl.String
    return pl.concat([f.cast({name: schema[name] for name in f.columns}) for f in frames], how="diagonal")


def _owners(
    tables: Sequence[DataTable],
    frames: list[pl.DataFrame],
    times: list[Any] | None,
    roles: list[str],
    by_file: bool,
    notify: Callable[[str], None],
) -> pl.Series | None:
    """Each row's entity. Where a file's name is needed to tell entities apart, it is part of theirs."""
    ids = [pl.Series(_OWNER, table.entities or [""] * table.frame.height) for table in tables]
    named = [table.entities is not None for table in tables]
    known = pl.concat([own for own, has in zip(ids, named, strict=True) if has] or ids).unique()
    if len(known) == 1:  # An export that names no entity is of the only one there is.
        ids = [pl.repeat(known[0], len(own), eager=True).alias(_OWNER) for own in ids]
    groups: list[int] | None = list(range(len(tables))) if by_file else None
    if groups is None and times is not None:
        parts = [
            pl.DataFrame(
                [own, pl.Series(_TIME, at), *(column for column in frame if column.name not in roles)]
            )
            for own, at, frame in zip(ids, times, frames, strict=True)
        ]
        groups = _runs(parts, [table.path for table in tables], notify)
    if groups is None and (all(named) or len(known) == 1):
        if times is not None and len(known) == 1:
            notify(
                f"Taking the {len(tables):,} files as one entity's; if they are not, add --entity {BY_FILE}"
            )
        return pl.concat(ids) if any(named) else None
    names = [table.path.name for table in tables]
    names = names if len(set(names)) == len(names) else [str(table.path) for table in tables]
    if groups is None:
        return pl.concat(own if has else own + name for own, has, name in zip(ids, named, names, strict=True))
    return pl.concat(names[group] + "/" + own for group, own in zip(groups, ids, strict=True))


def _runs(parts: list[pl.DataFrame], paths: list[Path], notify: Callable[[str], None]) -> list[int] | None:
    """None if the files can be of the same entities. Else for each, the first that it is an export with."""
    pair = next((each for each in _overlapping(parts) if _contradict(parts[each[0]], parts[each[1]])), None)
    if pair is None:
        return None
    notify(
        f"{paths[pair[0]]} and {paths[pair[1]]} differ over the same times, "
        "so each file is taken as an entity or a run of its own"
    )
    # A file that was given twice must still not be scored against itself.
    firsts: dict[tuple[int, int], int] = {}
    return [firsts.setdefault((p.height, int(p.hash_rows().sum())), index) for index, p in enumerate(parts)]


def _overlapping(parts: list[pl.DataFrame]) -> Iterator[tuple[int, int]]:
    """Each pair of files that has an entity over the same time, once."""
    ends = pl.col(_TIME).min().alias("start"), pl.col(_TIME).max().alias("end")
    spans = pl.concat(p.group_by(_OWNER).agg(*ends, file=pl.lit(index)) for index, p in enumerate(parts))
    seen, running, last = set(), list[tuple[float, int]](), None
    for owner, start, end, file in spans.sort(_OWNER, "start", "file").iter_rows():
        running, last = [span for span in running if owner == last and span[0] >= start], owner
        for _, other in running:
            if (pair := (min(file, other), max(file, other))) not in seen:
                seen.add(pair)
                yield pair
        running.append((end, file))


def _contradict(one: pl.DataFrame, other: pl.DataFrame) -> bool:
    """Whether two files have different readings in the same columns, over the time that both cover."""
    shared = [n for n in one.columns[2:] if n in other.columns and one[n].count() and other[n].count()]
    if not shared:
        return False
    one, other = _during(one, other, shared), _during(other, one, shared)
    if min(one.height, other.height) < 2:  # One export may end at the instant when the next begins.
        return False
    both = _with_turns(one).join(_with_turns(other), on=[_OWNER, _TIME, _TURN], suffix=_ROW)
    if 2 * both.height < min(one.height, other.height):
        return True
    # Each export numbers its own rows, whereas two rooms may well share a weather station.
    readings = [name for name in shared if not (_counts_up(one[name]) and _counts_up(other[name]))] or shared
    # Where measurements tell, names are passed over, since a later export may have been labelled anew.
    numbers = [name for name in readings if one[name].dtype.is_numeric()]
    readings = numbers if any(one[name].n_unique() > _VARIED for name in numbers) else readings
    alike = [_alike(both[name], both[name + _ROW]) for name in readings]
    return bool(pl.select(pl.all_horizontal(own.fill_null(True) for own in alike).mean()).item() < _AGREEMENT)


def _counts_up(column: pl.Series) -> bool:
    return column.dtype.is_integer() and bool((column.diff() == 1).all())


def _during(part: pl.DataFrame, other: pl.DataFrame, shared: list[str]) -> pl.DataFrame:
    """Its rows with a shared reading, within the time that the other file covers for their entity."""
    spans = other.group_by(_OWNER).agg(pl.col(_TIME).min().alias(_TURN), pl.col(_TIME).max().alias(_ROW))
    rows = part.join(spans, on=_OWNER, maintain_order="left").filter(
        pl.col(_TIME).is_between(pl.col(_TURN), pl.col(_ROW))
    )
    rows = rows.select(pl.selectors.by_name(_OWNER, _TIME, *shared))
    return rows.filter(pl.any_horizontal(pl.selectors.by_name(shared).is_not_null()))


def _with_turns(part: pl.DataFrame) -> pl.DataFrame:
    """Rows of one file may share a time. They are told apart by their order."""
    return part.with_columns(pl.int_range(pl.len()).over(_OWNER, _TIME).alias(_TURN))


def _alike(one: pl.Series, other: pl.Series) -> pl.Series:
    """Null where either is missing. An export may have rounded its numbers."""
    if one.dtype.is_nested() or other.dtype.is_nested():
        return one == other if one.dtype == other.dtype else one.is_null() & False
    texts = one.cast(pl.String), other.cast(pl.String)
    a, b = (text.cast(pl.Float64, strict=False) for text in texts)
    return ((a - b).abs() <= 0.02 * np.nanstd(a.to_numpy()) if a.count() else a == b).fill_null(
        texts[0] == texts[1]
    )


def _merged(table: DataTable, files: NDArray[np.intp]) -> DataTable:
    """Rows of different files with one entity and time become one."""
    owners = "" if table._owners is None else table._owners
    keys = pl.DataFrame({_TIME: table.times, "file": files}).with_columns(**{_OWNER: pl.lit(owners)})
    keys = keys.with_row_index(_ROW).with_columns(
        pl.int_range(pl.len()).over(_OWNER, _TIME, "file").alias(_TURN)
    )
    leads = keys.select(pl.col(_ROW).min().over(_OWNER, _TIME, _TURN)).to_series().to_numpy()
    kept = leads == np.arange(len(leads))
    if kept.all():
        return table
    joined, slots, sources = table.filter(kept), (np.cumsum(kept) - 1)[leads], {}
    for name in table.frame.columns:
        filled = np.flatnonzero(table.frame[name].is_not_null().to_numpy())
        said = np.flatnonzero(table.written(name).is_not_null().to_numpy())
        sources[name] = np.flatnonzero(kept)
        for rows in (said, filled):
            latest = np.full(len(sources[name]), -1)
            np.maximum.at(latest, slots[rows], rows)
            sources[name] = np.where(latest < 0, sources[name], latest)
    assert joined._origins is not None
    cells = {name: np.column_stack([files[rows], table.lines[rows]]) for name, rows in sources.items()}
    return replace(
        joined,
        frame=pl.DataFrame(table.frame[name].gather(rows) for name, rows in sources.items()),
        _written={name: column.gather(sources[name]) for name, column in table._written.items()},
        _origins=joined._origins._replace(cells=cells),
    )


def _without_repeats(table: DataTable, files: NDArray[np.intp]) -> DataTable:
    """With no times, a row that another file has is the same case, unless rows often repeat by chance."""
    rows = pl.DataFrame({"row": table.frame.hash_rows(), "file": files})
    if table._owners is not None:
        rows = rows.with_columns(pl.struct("row", owner=table._owners).hash().alias("row"))
    repeats = rows.select(pl.col("file") > pl.col("file").min().over("row")).to_series().to_numpy()
    by_chance = rows.height - rows.n_unique()
    return table.filter(~repeats) if repeats.sum() > 3 * by_chance * (files.max() + 1) / 2 else table
