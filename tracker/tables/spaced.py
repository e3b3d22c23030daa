"""Splits text whose cells are separated by spaces, in aligned columns or not."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from tracker.base.spellings import is_common
from tracker.errors import TrackerError
from tracker.tables.header import CLOCK, DATE, SAMPLE_ROWS, CellKind, TableHeader, TextRow, find_header
from tracker.tables.layout import Cells, name_cells, require_size, trimmed

_QUOTED = r'"(?:[^"]|"")*"'
_MOMENT = rf"{DATE}\d? {CLOCK}\S*(?: [AaPp][Mm]\b)?(?: (?:UTC|GMT)\b)?"
_NAME_AND_UNIT = r"[^\s\d\[(][^\s\[(]* ?(?:\([^()]{1,20}\)|\[[^\[\]]{1,20}\])\S*"
_WORD = rf"#+ *\S*|{_NAME_AND_UNIT}|\S+"
_CELLS = (
    rf"{_QUOTED}|{_MOMENT}|{_WORD}",
    rf"{_QUOTED}|{_WORD}",
    rf"{_QUOTED}|(?:#+ *)?\S+(?: \S+)*",
    rf"{_QUOTED}|{_MOMENT}|[-+]?\d[\d.,]* [^-+.\d\s]\S*|{_WORD}",
)
"""What a cell is: a word, or a date and its clock; only a word; all up to two spaces; or also `21.5 °C`."""


class Spacing(NamedTuple):
    """How a text's lines divide into cells, and the header that this gives."""

    cell: str
    header: TableHeader


def find_spacing(sample: str) -> Spacing | None:
    """The first way that gives each column a name, or else the very first. None without rows of values."""
    found, lines = None, _hashed(sample).split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS]
    for cell in _CELLS:
        rows = [TextRow(at, at, _cells(cell, line)) for at, line in enumerate(lines, 1) if line.strip()]
        if not any(row.filled for row in rows):
            return None
        header = find_header(rows)
        kinds, values = header.form.kinds, len(header.form.valued)
        # One column of `21.5 °C` or of `bed 3` is not two.
        if kinds == [CellKind.NUMBER, CellKind.WORD] and is_common(rows[-1].cells[-1]):
            return None
        # Nor is one of sentences, some of which have numbers.
        later = [row for row in rows[len(rows) // 2 :] if not row.is_comment]
        if len(rows[0].cells) == 1 and 2 * sum(len(row.cells) == len(kinds) for row in later) <= len(later):
            continue
        # R quotes its row names. Without that sign, a name too few is more likely a cell with a space.
        if any(header.names) and not header.names[0] and '"' not in lines[rows[-1].first_line - 1]:
            header = header._replace(names=header.names[1:])
        if values and len(kinds) > 1 and header.complete and len(header.names) == len(kinds):
            return Spacing(cell, header._replace(units=_units(cell, header, lines)))
        if cell == _CELLS[0] and (values > 1 or (len(kinds) > 1 and CellKind.DATE in kinds)):
            found = Spacing(cell, header._replace(complete=False))
            if not any(header.names) and not header.above:
                break
    return found


def _hashed(text: str) -> str:
    """MATLAB's comments begin with `%`."""
    return re.sub("(?m)^%", "#", text) if text.startswith("%") else text


def _units(cell: str, header: TableHeader, lines: list[str]) -> list[str]:
    """Where only some columns have a unit, each stands under its name."""
    width = len(header.names)
    if len(header.units) in (0, width):
        return header.units
    names, *below = (line.replace("#", " ", 1) for line in lines[header.line - 1 : header.skipped])
    line = next((line for line in below if _cells(cell, line) == header.units), "")
    return _placed(cell, line, names, width) or []


def split(path: Path, text: str, spacing: Spacing) -> Cells:
    """The cells of a text whose lines end in a line feed."""
    cell, header = spacing
    width = len(header.form.kinds)
    if any(header.names) and len(header.names) != width:
        raise TrackerError(
            f"{path}:{header.line}: the header has {len(header.names)} names, but the rows have {width} "
            "cells; put quotation marks around a name that holds a space"
        )
    source = pl.Series(_hashed(text).split("\n")[header.skipped :], dtype=pl.String)
    cells = source.str.extract_all(cell)
    counts = cells.list.len().to_numpy()
    most = max(width, int(counts.max(initial=0)))
    require_size(path, len(source), most)
    columns = (pl.first().list.get(at, null_on_oob=True).alias(str(at)) for at in range(most))
    frame = cells.to_frame().select(columns)
    if '"' in text:
        quoted = pl.all().str.contains(f"^{_QUOTED}$")
        bare = pl.all().str.slice(1).str.head(-1).str.replace_all('""', '"', literal=True)
        frame = frame.with_columns(pl.when(quoted).then(bare).otherwise(pl.all()))

    model, unplaced, placed = source[int(np.argmax(counts == width))], [], {}
    for at in np.flatnonzero((counts > 0) & (counts < width)).tolist():
        if (row := _placed(cell, source[at], model, width)) is None:
            unplaced.append(at + 1 + header.skipped)
        else:
            placed[at] = row
    if placed:
        own = zip(frame, zip(*placed.values(), strict=True), strict=False)
        frame = frame.with_columns(column.scatter(list(placed), list(new)) for column, new in own)
    table = name_cells(path, trimmed(frame), np.arange(1, len(source) + 1) + header.skipped, header, " ")
    if len(short := np.intersect1d(table.lines, unplaced)):
        raise TrackerError(
            f"{path}:{short[0]}: this row has {counts[short[0] - 1 - header.skipped]} of {width} cells, and "
            "nothing shows which are missing; write NA in their places"
        )
    return table


def _cells(cell: str, line: str) -> list[str]:
    return [_unquoted(each.strip()) for each in re.findall(cell, line)]


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"').strip() if re.fullmatch(_QUOTED, cell) else cell


def _placed(cell: str, line: str, model: str, width: int) -> list[str] | None:
    """A short row's cells in their columns, where its spaces tell which those are. `model` is a full row."""
    row, words, spans = [""] * width, list(re.finditer(cell, line)), list(re.finditer(cell, model))
    if line.lstrip().startswith("#") or len(spans) != width:
        return None
    if "  " not in model.strip():
        # Each space is a separator, so two in a row have an empty cell between them.
        inside = 0
        for word in words:
            if (at := word.start() - inside) >= width:
                return None
            row[at], inside = _unquoted(word[0]), inside + len(word[0])
        if 0 <= len(line) - inside + 1 - width <= len(model) - len(model.rstrip()) and model[0] != " ":
            return row
        row = [""] * width
        if "  " not in line:
            return None
    for word in words:
        under = [
            at for at, span in enumerate(spans) if span.start() < word.end() and word.start() < span.end()
        ]
        if len(under) != 1 or row[under[0]]:
            return None
        row[under[0]] = _unquoted(word[0])
    return row
