"""Reads JSON as a table: a list of records, wherever it is in the document, or one record a line."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tracker.errors import TrackerError
from tracker.tables.layout import Cells, arrange, join_parts, require_size, trimmed

MAX_FIELDS = 2000

Record = dict[str, Any]
_GAP = re.compile(r"[\s,]*")


def read_records(path: Path, text: str) -> Cells:
    """A column for each field, with nested ones as `outer.inner`. In a list, rows are numbered from 1."""
    try:
        documents, lines = zip(*_documents(text), strict=True)
        if len(documents) > 1 and all(isinstance(each, dict) for each in documents):
            return _table(path, list(documents))._replace(lines=np.array(lines))
        whole = documents[0] if len(documents) == 1 else list(documents)
        parts = {name: table for name, table in _tables(path, whole, "") if table.frame.height}
    except json.JSONDecodeError as error:
        raise TrackerError(f"{path}:{error.lineno}: the JSON is damaged or cut short: {error.msg}") from None
    except (RecursionError, ValueError) as error:
        raise TrackerError(f"{path}: the JSON cannot be read: {error}") from None
    if parts:
        return join_parts(path, parts, "list")
    if isinstance(whole, dict) and whole and [] not in whole.values():
        return _table(path, [whole])
    raise TrackerError(f"{path}: the table has no rows, since the JSON holds no list of records")


def _documents(text: str) -> Iterator[tuple[Any, int]]:
    """Each value of a text that may hold several, and its line."""
    decode, start, end, line = json.JSONDecoder().raw_decode, 0, 0, 1
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        value, end = decode(text, start)
        yield value, line


def _tables(path: Path, value: Any, name: str) -> Iterator[tuple[str, Cells]]:
    """Each list of records or of rows, and each object of columns, with the keys that lead to it."""
    if isinstance(value, dict):
        lists = {key: own for key, own in value.items() if isinstance(own, list) and _is_plain(own)}
        if len(lists) > 1 and len(set(map(len, lists.values()))) == 1 and len(lists) * 2 > len(value):
            rows = zip(*lists.values(), strict=True)
            yield name, _table(path, [dict(zip(lists, row, strict=True)) for row in rows])
        for key, own in value.items():
            if isinstance(own, dict | list) and key not in lists:
                yield from _tables(path, own, f"{name}.{key}" if name else key)
    elif isinstance(value, list) and value:
        if all(isinstance(each, list) for each in value):
            if not all(map(_is_plain, value)):
                yield from _tables(path, [item for each in value for item in each], name)
            elif any(str(cell).strip() for row in value for cell in row if cell is not None):
                grid = _table(path, [{str(at): _text(cell) for at, cell in enumerate(row)} for row in value])
                yield name, arrange(path, grid.frame.cast(pl.String))
        elif any(isinstance(each, dict) for each in value):
            if odd := [at for at, each in enumerate(value, 1) if not isinstance(each, dict | None)]:
                raise TrackerError(f"{path}: item {odd[0]} of the list is no record, as the others are")
            yield name, _table(path, [each or {} for each in value])


def _is_plain(values: list[Any]) -> bool:
    return not any(isinstance(each, dict | list) for each in values)


def _table(path: Path, records: list[Record]) -> Cells:
    rows = [_flat(record, "", {}) for record in records]
    names = dict.fromkeys(name for row in rows for name in row)
    if len(names) > MAX_FIELDS:
        raise TrackerError(f"{path}: the records have {len(names):,} fields; the limit is {MAX_FIELDS:,}")
    require_size(path, len(rows), len(names))
    frame = pl.DataFrame({name: _column([row.get(name) for row in rows]) for name in names})
    return Cells(trimmed(frame), np.arange(1, frame.height + 1), "")


def _flat(record: Record, prefix: str, row: Record) -> Record:
    for key, value in record.items():
        if type(value) is dict:
            _flat(value, f"{prefix}{key}.", row)
        else:
            row[prefix + key] = value
    return row


def _column(values: list[Any]) -> pl.Series:
    """Numbers stay numbers, so that 1.234 is never taken for a thousand."""
    types = set(map(type, values)) - {type(None)}
    if types and types <= {int, float} and not any(abs(value) >= 2**63 for value in values if value):
        return pl.Series(values, dtype=pl.Float64).fill_nan(None) if float in types else pl.Series(values)
    return pl.Series(list(map(_text, values)), dtype=pl.String)


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
