"""Names the cells below a header, and sets aside what is no data: comments, further headers and a footer."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tracker.errors import TrackerError, excerpt
from tracker.tables.header import (
    SAMPLE_ROWS,
    CellKind,
    TableHeader,
    TextRow,
    find_header,
    holds_units,
    unit_signs,
    with_units,
)

log = logging.getLogger(__name__)

MAX_CELLS = 1 << 30
MAX_HEADERS = 100
"""Different ones in one file."""

Lines = NDArray[np.int64]
_FOOTER_ROWS = 40
_BEFORE_BRACKETS = re.compile(r"(?<=\S)(?= ?[(\[])|$")
_STARTS_AS_VALUE = r"^[-+−]?[.,$€£]?\d"


class Cells(NamedTuple):
    """A table as split, with the line on which each row starts."""

    frame: pl.DataFrame
    """Trimmed text, with null for an empty cell. A format that has types keeps them."""
    lines: Lines
    separator: str


def require_size(path: Path, height: int, width: int) -> None:
    """Refuses a table before it is spread out, since one far cell widens every row."""
    if height * width > MAX_CELLS:
        raise TrackerError(
            f"{path}: the table spans {height:,} rows and {width:,} columns; the limit is {MAX_CELLS:,} cells"
        )


def trimmed(frame: pl.DataFrame) -> pl.DataFrame:
    """Columns of text without spaces around their cells, and with null for an empty one."""
    text = pl.col(pl.String).str.strip_chars()
    return frame.with_columns(pl.when(text != "").then(text))


def arrange(path: Path, grid: pl.DataFrame) -> Cells:
    """The table in a grid of text, such as a sheet, in which some cell is filled."""
    grid = trimmed(grid)
    lines = np.arange(1, grid.height + 1)
    filled = np.flatnonzero(grid.select(pl.any_horizontal(pl.all().is_not_null())).to_series())
    header = find_header(_rows(grid, lines, filled[:SAMPLE_ROWS]))
    return name_cells(path, grid[header.skipped :], lines[header.skipped :], header, "")


def name_cells(path: Path, body: pl.DataFrame, lines: Lines, header: TableHeader, separator: str) -> Cells:
    """The table in the trimmed rows below a header, which have at least as many cells as it has."""
    keep = body.select(pl.any_horizontal(pl.all().is_not_null())).to_series().to_numpy(writable=True)
    odd = _odd_rows(body, lines, header, keep)
    # Files that were joined end to end repeat their titles.
    repeated = {tuple(row.cells[: row.extent]) for row in header.above if not header.form.fits(row)}
    headers, aside = {0: with_units(header.names, header.units, header.form)}, []
    first_names = header.names + [""] * (body.width - len(header.names))
    restarts = np.array([at for at, row in odd.items() if row.cells == first_names])
    for at, row in odd.items():
        if not keep[at]:
            continue
        if _is_header(row, header, not keep[max(at - 1, 0)]) or row.cells == first_names:
            units = odd.get(at + 1)
            if units and holds_units(units, header.form):
                keep[at + 1] = False
            names = row.cells[: max(row.extent, 1)]
            own = units.cells if units and not keep[at + 1] else header.units * (row.cells == first_names)
            headers[at] = with_units(names, own, header.form)
        elif _is_comment(row, header):
            aside += [row] * (row.values > 0)
        elif tuple(row.cells[: row.extent]) in repeated:
            near = np.searchsorted(restarts, [at - len(header.above), at + len(header.above)])
            if near[0] == near[1]:
                continue
        elif not row.is_rule:
            continue
        keep[at] = False
    footer = _footer(odd, keep, header)
    keep[list(footer)] = False
    above = [row for row in header.above if row.first_line < header.line and not row.is_comment]
    _report(path, "above the table", [row for row in above if row.values or row.filled > 1])
    below = [row for row in header.above if row.first_line > header.line and CellKind.WORD in row.kinds]
    if not any(map(unit_signs, below)):
        _report(path, "taken for units", below)
    _report(path, "marked as a comment", aside)
    _report(path, "below the table", list(footer.values()))

    sections: dict[tuple[str, ...], NDArray[np.bool_]] = {}
    for (start, names), end in zip(headers.items(), [*list(headers)[1:], len(keep)], strict=True):
        key = tuple(names[: TextRow(0, 0, names).extent or len(names)])
        if key not in sections:
            if len(sections) == MAX_HEADERS:
                raise TrackerError(f"{path}: the file has over {MAX_HEADERS} different headers; split it")
            sections[key] = np.zeros_like(keep)
        sections[key][start:end] = keep[start:end]
    parts = [
        _named(path, body.filter(rows), lines[rows], key, header, separator)
        for number, (key, rows) in enumerate(sections.items())
        if number == 0 or rows.any()
    ]
    if len(parts) == 1:
        return parts[0]
    lines = np.concatenate([part.lines for part in parts])
    order = np.argsort(lines, kind="stable")
    return Cells(pl.concat([part.frame for part in parts], how="diagonal")[order], lines[order], separator)


def join_parts(path: Path, parts: dict[str, Cells], kind: str) -> Cells:
    """The largest of a file's tables, and those with the same columns. The column `kind` says which."""
    largest = max(parts.values(), key=lambda part: part.frame.height * part.frame.width).frame
    alike = {name: part for name, part in parts.items() if {*part.frame.columns} == {*largest.columns}}
    if others := [name for name in parts if name not in alike]:
        log.warning(
            "%s: reading the %s %s, and leaving out those with other columns: %s",
            *(path, kind, _some(list(alike)), _some(others)),
        )
    if len(alike) == 1:
        return next(iter(alike.values()))
    while kind in largest.columns:
        kind += "_"
    log.warning(
        "%s: reading %s as one table; if each is of another entity, the entity column is `%s`",
        *(path, _some(list(alike)), kind),
    )
    frames = [part.frame.with_columns(pl.lit(name).alias(kind)) for name, part in alike.items()]
    lines = np.concatenate([part.lines for part in alike.values()])
    return Cells(pl.concat(frames, how="diagonal_relaxed"), lines, "")


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(excerpt, names[:8])) + (", …" if len(names) > 8 else "")


def _rows(frame: pl.DataFrame, lines: Lines, positions: NDArray[np.intp]) -> list[TextRow]:
    pairs = zip(lines[positions].tolist(), frame[positions].rows(), strict=True)
    return [TextRow(line, line, [cell or "" for cell in cells]) for line, cells in pairs]


def _odd_rows(
    body: pl.DataFrame, lines: Lines, header: TableHeader, filled: NDArray[np.bool_]
) -> dict[int, TextRow]:
    """By position, the few rows that may be no data, so that only those are looked at one by one."""
    first, kinds = pl.nth(0), header.form.kinds
    valued = [index for index in header.form.valued if index < body.width]
    odd = first.str.starts_with("#") | first.eq("".join(header.names[:1]))
    if valued:
        key = pl.nth(max(valued, key=lambda index: (kinds[index], index in header.form.used)))
        odd |= ~key.str.contains(r"\d") | (key.is_null() & ~first.str.contains(r"\d"))
    marked = body.select(odd.fill_null(False)).to_series().to_numpy() & filled
    if marked.sum() > SAMPLE_ROWS and valued:
        # In a sparse column that is most rows, and those with any value are data.
        any_value = pl.any_horizontal(pl.nth(valued).str.contains(_STARTS_AS_VALUE)).fill_null(False)
        any_word = pl.any_horizontal(pl.nth(valued).is_not_null())
        odd = first.str.starts_with("#") | (any_word & ~any_value)
        marked &= body.select(odd.fill_null(False)).to_series().to_numpy()
    last = np.flatnonzero(filled)[-_FOOTER_ROWS:]
    marked[last] = True
    positions = np.flatnonzero(marked)
    return dict(zip(positions.tolist(), _rows(body, lines, positions), strict=True))


def _is_header(row: TextRow, header: TableHeader, follows_gap: bool) -> bool:
    """Whether a row begins another table: it repeats a name, or stands apart with words for values."""
    if row.has_values or row.is_comment or not 1 < row.filled == len(set(row.cells) - {""}):
        return False
    words = header.form.words_above_values(row)
    shared = set(row.cells) & set(header.names) - {""}
    apart = follows_gap and (bool(shared) or (words > 1 and 0 in header.form.valued))
    return header.complete and words > 0 and (len(shared) > 1 or apart)


def _is_comment(row: TextRow, header: TableHeader) -> bool:
    """In a named column that is not of values, a cell such as `#2 fan` is data."""
    if not row.is_comment:
        return False
    if 0 in header.form.valued or (any(header.names) and not header.names[0]):
        return True
    return row.filled == 1 < len(header.names) and row.cells[0].startswith("# ")


def _footer(odd: dict[int, TextRow], keep: NDArray[np.bool_], header: TableHeader) -> dict[int, TextRow]:
    """The rows after the last one of data, from the first that has words and another number of cells."""
    form, tail = header.form, list[int]()
    for at in np.flatnonzero(keep)[: -_FOOTER_ROWS - 1 : -1].tolist():
        if at not in odd or form.fits(odd[at]) or form.is_dated(odd[at]):
            break
        tail.insert(0, at)
    else:
        return {}
    for index, at in enumerate(tail):
        row = odd[at]
        short = row.extent <= max(form.used, default=0)
        # A row of data may be short too, so it takes a word where a value belongs, or a sentence.
        misplaced = 0 in form.valued and row.kinds[0] == CellKind.WORD
        if form.kinds[0] == CellKind.NUMBER and row.cells[0].isalpha() and keep[at - 1]:
            misplaced &= row.extent > len(header.names)  # It may be a reading, such as `Low`.
        sentence = row.filled == 1 and row.cells[0].count(" ") > 1 and CellKind.DATE in form.kinds
        if (short and (misplaced or sentence)) or (row.extent > len(header.names) and misplaced):
            return {at: odd[at] for at in tail[index:]}
    return {}


def _report(path: Path, where: str, rows: list[TextRow]) -> None:
    if rows:
        first, more = rows[0], f", and {len(rows) - 1:,} more" if len(rows) > 1 else ""
        text = excerpt(" ".join(filter(None, first.cells)))
        log.info("%s:%d: leaving out a line %s, %s%s", path, first.first_line, where, text, more)


def _named(
    path: Path, rows: pl.DataFrame, lines: Lines, names: Sequence[str], header: TableHeader, separator: str
) -> Cells:
    columns: dict[str, pl.Series] = {}
    names = _numbered(path, names, header.line)
    for index, column in enumerate(rows):
        name = "".join(names[index : index + 1])
        if index >= max(len(names), len(header.names)) and column.count():
            at = column.is_not_null().arg_true()[0]
            advice = "is a cell missing from the header?"
            if separator:
                advice = f"put quotation marks around a cell that holds {separator!r}"
            cells = TextRow(0, 0, [cell or "" for cell in rows.row(at)]).extent
            raise TrackerError(
                f"{path}:{lines[at]}: this row has {cells} cells, but the table has {index} columns; {advice}"
            )
        placed = not any(names) and index < len(names) and (column.count() or index + 1 < len(names))
        if name or placed or (column.count() and not (index == 0 and _numbers_rows(column))):
            spare = f"column_{index + 1}"
            columns[name or spare + "_" * (spare in names)] = column
    return Cells(pl.DataFrame(columns), lines, separator)


def _numbered(path: Path, names: Sequence[str], line: int) -> list[str]:
    """Columns of one name all get a number, so that none of them is taken for the only one."""
    counts, taken, whole = Counter(names), set(names), list(names)
    numbers = {name: count(1) for name in names if name and counts[name] > 1}
    for index, name in enumerate(names):
        while name in numbers and whole[index] in taken:
            whole[index] = _BEFORE_BRACKETS.sub(f"_{next(numbers[name])}", name, 1)
        taken.add(whole[index])
    if renamed := [new for new, old in zip(whole, names, strict=True) if new != old]:
        log.warning("%s:%d: columns that share a name are read as %s", path, line, _some(renamed))
    return whole


def _numbers_rows(column: pl.Series) -> bool:
    return not column.cast(pl.Int64, strict=False).has_nulls() and column.is_unique().all()
