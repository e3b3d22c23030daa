"""Finds a table's header among its first rows, below any titles, annotations and rows of metadata.

The rows of data show which columns hold dates and which numbers. The header is the row, above the first
one of that form, that best names those columns.
"""

import re
from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property, lru_cache
from itertools import pairwise, zip_longest
from typing import NamedTuple

from tracker.base.spellings import is_common
from tracker.base.units import split_header
from tracker.tables.numbers import is_blank

SAMPLE_ROWS = 400
_VOTERS = 60
DATE = r"(?:\d{1,4}[-/.](?:\d\d?|[A-Za-z]{3})[-/.]\d{2,4}|\d{4}[-/]\d\d[-/]\d)"
CLOCK = r"\d\d?:\d\d"

_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d\s.,'’]*([eE][-+]?\d+)?")
_DATED = re.compile(
    rf"(([A-Za-z]+[.,]? ){{0,2}}\d\d?,? ([A-Za-z]+\.? )?\d{{4}}|{DATE}|{CLOCK})[\w\s.,:/+\-()\[\]]{{0,40}}$"
)
_RUN_ON = re.compile(rf"{CLOCK}[\d:.]* \d{{1,3}}(\.\d+)?( |$)")
"""A time and then a number are two cells."""
_STAMP = re.compile(r"\d[\d\s.,:/+\-TZ]*")
_QUANTITY = re.compile(r"[-+−]?\d[\d.,]*( [^\d\s]\S{0,7}| ?[%°]\S?)|[-+]?[$€£]\d[\d.,]*")
_TIME = re.compile("(?:time|date|stamp)+|^ts?$", re.IGNORECASE)
_RULE = re.compile(r"[-=_+:* ]{3,}")


class CellKind(IntEnum):
    """What a cell holds."""

    NOTHING = 0
    WORD = 1
    NUMBER = 2
    DATE = 3
    """Or a time of day."""


@lru_cache(maxsize=4096)
def kind_of(cell: str) -> CellKind:
    """A number may have a unit, and a word for no value is nothing."""
    if _NUMBER.fullmatch(cell):
        return CellKind.DATE if cell.count(".") == 2 and _DATED.match(cell) else CellKind.NUMBER
    if is_blank(cell):
        return CellKind.NOTHING
    if _DATED.match(cell) or _STAMP.fullmatch(cell):
        return CellKind.WORD if _RUN_ON.search(cell) else CellKind.DATE
    return CellKind.NUMBER if _QUANTITY.fullmatch(cell) else CellKind.WORD


class TextRow:
    """A row's trimmed cells, and the lines that it takes."""

    def __init__(self, first_line: int, last_line: int, cells: list[str]) -> None:
        self.first_line, self.last_line, self.cells = first_line, last_line, cells

    @cached_property
    def kinds(self) -> list[CellKind]:
        return list(map(kind_of, self.cells))

    @cached_property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @cached_property
    def values(self) -> int:
        """How many cells hold a number or a date."""
        return sum(kind > CellKind.WORD for kind in self.kinds)

    @cached_property
    def has_values(self) -> bool:
        return any(kind_of(cell) > CellKind.WORD for cell in self.cells if cell)

    @cached_property
    def extent(self) -> int:
        """The number of cells, without the empty ones at the end."""
        return max((index + 1 for index, cell in enumerate(self.cells) if cell), default=0)

    @property
    def is_comment(self) -> bool:
        """A cell that is only `#` names a column of row numbers."""
        first = self.cells[0] if self.cells else ""
        return first.startswith("#") and not is_blank(first) and (first != "#" or self.filled == 1)

    @property
    def is_rule(self) -> bool:
        """Whether it is empty, or only a line drawn across the table."""
        return all(not cell or _RULE.fullmatch(cell) for cell in self.cells)


class Form(NamedTuple):
    """What the rows of data are like."""

    kinds: list[CellKind]
    """The usual kind in each column."""
    used: list[int]
    """The columns that at least half of the rows fill."""

    @property
    def valued(self) -> list[int]:
        """The columns of numbers or dates."""
        return [index for index, kind in enumerate(self.kinds) if kind > CellKind.WORD]

    def words_above_values(self, row: TextRow) -> int:
        pairs = zip(row.kinds, self.kinds, strict=False)
        return sum(own == CellKind.WORD and usual > CellKind.WORD for own, usual in pairs)

    def is_dated(self, row: TextRow) -> bool:
        return any(own == usual == CellKind.DATE for own, usual in zip(row.kinds, self.kinds, strict=False))

    def fits(self, row: TextRow) -> bool:
        """Whether a row has values, each where one of its kind belongs, and reaches as far as data does."""
        pairs = [
            (own, usual) for own, usual in zip(row.kinds, self.kinds, strict=False) if usual > CellKind.WORD
        ]
        return (
            any(own for own, _ in pairs)
            and all(own in (CellKind.NOTHING, usual) for own, usual in pairs)
            and (self.is_dated(row) or all(self.kinds[index] != CellKind.DATE for index in self.used))
            and row.extent <= len(self.kinds)
            and 2 * self.covered(row) >= len(self.used)
        )

    def covered(self, row: TextRow) -> int:
        return sum(index < len(row.cells) and bool(row.cells[index]) for index in self.used)


class TableHeader(NamedTuple):
    """The names of a table's columns, and where its data begins."""

    names: list[str]
    """Empty for a column without one."""
    units: list[str]
    line: int
    """That of the names, or else of the first row."""
    above: list[TextRow]
    """The rows before the data, its own included."""
    form: Form
    complete: bool = False
    """There is a row of names, with one for about every column."""

    @property
    def skipped(self) -> int:
        """The number of lines before the data."""
        return self.above[-1].last_line if self.above else 0


def find_header(sample: Sequence[TextRow]) -> TableHeader:
    """The header among a table's first rows, of which at least one is not empty."""
    rows = [row for row in sample if not row.is_rule] or [row for row in sample if row.filled]
    rows = _first_table(rows)
    form = _find_form(rows)
    hashed = _starts_with_hash(rows)
    fitting = (at for at, row in enumerate(rows) if (hashed or not row.is_comment) and form.fits(row))
    first = next(fitting, None)
    if first is None:
        top = _above_words(rows, form)
    else:
        # A row such as `bed-1,Low` has no values either, but its words come again among the data.
        data = [row for row in rows[first : first + _VOTERS] if row.has_values]
        words = {pair for row in data for pair in enumerate(row.cells) if pair[1]}
        above = [
            row
            for at, row in enumerate(rows[:first])
            if not at or 2 * len(words.intersection(enumerate(row.cells))) < row.filled
        ]
        top = _best([row for row in above if not row.is_comment], form)
        if top is None or form.covered(top) < len(form.used) - 1:
            top = _best([row for row in above if row.is_comment], form, whole=True) or top
        if (at := _below_settings(rows, first, form, headed=top is not None)) is not None:
            top, first = rows[at], at + 1
    if top is None:
        start = next((at for at, row in enumerate(rows) if at == first or _is_row(row, form)), 0)
        width = len(rows[start].cells) if first is None else max(len(form.kinds), len(rows[start].cells))
        return TableHeader([""] * width, [], rows[start].first_line, rows[:start], form)

    end = rows.index(top) + 1
    names = _uncommented(top)
    if _has_row_names(top, [row for row in rows[end:] if not row.is_comment]):
        names = ["", *names]
    notes: list[TextRow] = []
    while end < (first or 0) and (holds_units(rows[end], form) or (notes and _holds_notes(rows[end], form))):
        if not notes and not unit_signs(rows[end]) and _comes_again(rows[end], rows[end + 1 :], top):
            break
        notes.append(rows[end])
        end += 1
    units = _uncommented(max(notes, key=unit_signs)) if notes else []
    complete = len(names) >= max(form.used, default=0) + 1 and form.covered(top) >= len(form.used) - 1
    return TableHeader(_told_apart(names, top, rows), units, top.first_line, rows[:end], form, complete)


def holds_units(row: TextRow, form: Form) -> bool:
    """Whether the row under a header is such as `,bpm,°C`, and not a reading such as `bed-1,Low`."""
    if row.values > row.filled // 4 or form.is_dated(row) or (row.is_comment and row.filled == 1):
        return False
    if not row.cells[0] and set(row.cells) == {"", "-"}:
        return True
    named = bool(row.cells[0]) and form.kinds[0] == CellKind.WORD
    if named and row.kinds[0] and not unit_signs(row) and CellKind.DATE not in form.kinds:
        return False
    return form.words_above_values(row) > (named or not unit_signs(row))


def with_units(names: list[str], units: list[str], form: Form) -> list[str]:
    """Names as `temp (°C)`. What stands above dates or words is their format, and no unit."""
    whole = []
    for index, name in enumerate(names):
        unit = "".join(units[index : index + 1])
        unit = unit[1:-1].strip() if unit[:1] + unit[-1:] in ("[]", "()") else unit
        plain = form.kinds[index : index + 1] in ([CellKind.DATE], [CellKind.WORD]) or is_blank(unit)
        # Brackets may hold something else, as in `power (mean)`.
        has_own = name.endswith((")", "]")) and (split_header(name)[1] or not is_common(unit))
        whole.append(name if plain or not name or has_own else f"{name} ({unit})")
    return whole


def _first_table(rows: list[TextRow]) -> list[TextRow]:
    """The rows before a second header, which shows by repeating a name from above a column of dates."""
    names: set[str] = set()
    for at, (upper, lower) in enumerate(pairwise(rows)):
        if upper.filled < 2 or upper.has_values or upper.is_comment or not lower.has_values:
            continue
        if names.intersection(upper.cells):
            return rows[:at]
        pairs = zip(upper.cells, lower.kinds, strict=False)
        names.update(name for name, kind in pairs if name and kind == CellKind.DATE and lower.values > 1)
    return rows


def _find_form(rows: list[TextRow]) -> Form:
    """Rows count by their cells and dates, so that a few rows of data outweigh a long list of settings."""
    plain = rows if _starts_with_hash(rows) else [row for row in rows if not row.is_comment] or rows
    body = [row for row in plain if row.has_values] or plain
    # In a table of words, the few that look like values must not speak for their columns.
    later = plain[len(plain) // 2 :]
    later = later[next((at for at, row in enumerate(later) if row.has_values), 0) :]
    if body is not plain:
        body += [row for row in later if not row.has_values and len(row.cells) == len(body[-1].cells)]
    body = body[:: 1 + len(body) // _VOTERS]
    widths = Counter[int]()
    for row in reversed(body):
        widths[len(row.cells)] += row.filled * (2 if CellKind.DATE in row.kinds else 1)
    width = widths.most_common(1)[0][0]
    body = [row for row in body if len(row.cells) == width]
    weights = [min(row.filled, 3) * (2 if CellKind.DATE in row.kinds else 1) for row in body]
    kinds, used = [], []
    for index in range(width):
        votes = Counter[CellKind]()
        for row, weight in zip(body, weights, strict=True):
            votes[row.kinds[index]] += weight * bool(row.cells[index])
        if 2 * votes.total() >= sum(weights):
            used.append(index)
        del votes[CellKind.NOTHING]
        kinds.append(max(+votes, key=lambda kind: (votes[kind], kind), default=CellKind.NOTHING))
    return Form(kinds, used)


def _starts_with_hash(rows: list[TextRow]) -> bool:
    """Whether the data itself does, as ids such as `#12` and colours do."""
    return rows[-1].filled > 1 and all(row.is_comment for row in rows[1:]) and rows[-1].values > 0


def _best(rows: list[TextRow], form: Form, *, whole: bool = False) -> TextRow | None:
    """The row of names. A comment can be that only if it is `whole`: it has one for each column."""

    def names(row: TextRow) -> int:
        return len({row.cells[index] for index in form.used if any(row.kinds[index : index + 1])})

    def rank(row: TextRow) -> tuple[bool, bool, int, int]:
        covers = form.covered(row) >= max(len(form.used) - 1, min(len(form.used), 2))
        return covers, form.words_above_values(row) > 0, -row.values, names(row)

    rows = [
        row
        for row in rows
        if (form.words_above_values(row) or not row.values)
        and not form.is_dated(row)
        and 2 * form.covered(row) >= len(form.used)
        and (row.filled > 1 or len(form.used) < 2 or len(row.cells) == len(form.kinds))
        and not (whole and not max(form.used, default=0) < row.extent <= len(form.kinds))
    ]
    if not rows:
        return None
    at = rows.index(max(reversed(rows), key=rank))
    # The lowest of equals may be a row of units, or the first row of data.
    while at and _continues(rows[at - 1], rows[at], form):
        if names(rows[at - 1]) < names(rows[at]) and not unit_signs(rows[at]) > rows[at].filled // 2:
            break
        at -= 1
    return rows[at]


def _below_settings(rows: list[TextRow], first: int, form: Form, *, headed: bool) -> int | None:
    """Where the header is if `Meter,123` stands above it, and has the form of the data, as of `bed-1,70`.

    `first` is the first row of that form, and `headed` whether one above it could be the header.
    """
    for at in range(first + 1, min(first + _VOTERS, len(rows) - 1)):
        upper, row, lower = rows[at - 1 : at + 2]
        apart = upper.last_line + 1 < row.first_line and row.last_line + 1 == lower.first_line
        if form.kinds[0] != CellKind.WORD or row.values or row.is_comment or (headed and not apart):
            continue
        is_id = bool(re.search(r"\d", row.cells[0]))
        if form.words_above_values(row) == len(form.valued) and form.fits(lower) and not is_id:
            keys, below = {own.cells[0] for own in rows[: at + 1]}, rows[at + 1 :]
            if not _comes_again(row, below, row) and keys.isdisjoint(own.cells[0] for own in below):
                return at
    return None


def _continues(upper: TextRow, lower: TextRow, form: Form) -> bool:
    """Whether two rows are parts of one header, rather than a title or a setting and then the header."""
    if upper.last_line + 1 != lower.first_line or upper.values or upper.cells[0].endswith(":"):
        return False
    if upper.extent < lower.extent or (upper.extent > lower.extent and len(upper.cells) != len(lower.cells)):
        return False
    # In two columns, `Owner,Ann` above `time,energy` looks like `time,energy` above `s,kWh`.
    setting = upper.extent == form.words_above_values(lower) == 2
    if not setting or unit_signs(lower) == 2:
        return True
    if unit_signs(lower):
        return bool(_TIME.search(upper.cells[0]))
    return bool(_TIME.fullmatch(upper.cells[0])) and not _TIME.search(lower.cells[0])


def _above_words(rows: list[TextRow], form: Form) -> TextRow | None:
    """Where no row has values to go by, the first that is as full as most."""
    full = [row for row in rows if row.filled >= len(form.used)] or rows
    top = next((row for row in full if not row.is_comment), full[0])
    return top if form.words_above_values(top) or not top.values else None


def _is_row(row: TextRow, form: Form) -> bool:
    """In a table without a header, whether a row is data, though not of the usual form."""
    whole = len(row.cells) == len(form.kinds) and 2 * row.filled > len(form.used)
    return (
        not row.is_comment
        and row.values > 0
        and (whole or form.is_dated(row) or CellKind.WORD not in row.kinds)
    )


def _comes_again(row: TextRow, below: list[TextRow], top: TextRow) -> bool:
    """Whether its words are also among the data, as `Low` may be, and so are no units."""
    words = {pair for pair in enumerate(row.cells) if pair[1] and not is_blank(pair[1])}
    data = (other for upper, other in pairwise([row, *below]) if upper is row or upper.cells != top.cells)
    return any(words.intersection(enumerate(other.cells)) for other in data)


def _holds_notes(row: TextRow, form: Form) -> bool:
    """A further row of a header, such as `,Avg,Max`."""
    return not row.values and not (row.cells[0] and form.kinds[0] == CellKind.WORD)


def unit_signs(row: TextRow) -> int:
    """How many cells are plainly units."""
    return sum(cell[0] + cell[-1] in ("[]", "()") or is_common(cell) for cell in row.cells if cell)


def _uncommented(row: TextRow) -> list[str]:
    """Its cells without the `#`, and without the numbers in `1:time 2:temp`."""
    cells = [row.cells[0].lstrip("# "), *row.cells[1:]] if row.is_comment else row.cells
    if all(cell.startswith(f"{number}:") for number, cell in enumerate(cells, 1)):
        return [cell.partition(":")[2].strip() for cell in cells]
    return cells


def _told_apart(names: list[str], top: TextRow, rows: list[TextRow]) -> list[str]:
    """Names that repeat take that of their group from the row above, where it stands over the first."""
    repeated = {name for name, count in Counter(names).items() if name and count > 1}
    if not repeated or not (at := rows.index(top)) or rows[at - 1].filled < 2:
        return names
    whole, group = [], ""
    for name, over in zip_longest(names, rows[at - 1].cells[: len(names)], fillvalue=""):
        group = over or group
        whole.append(f"{group} {name}".strip() if name in repeated else name)
    return whole if len(set(whole)) > len(set(names)) else names


def _has_row_names(header: TextRow, below: list[TextRow]) -> bool:
    """R starts each row with a unique name, for which the header has no cell."""
    return (
        bool(below)
        and all(len(row.cells) == len(header.cells) + 1 for row in below[:-1] or below)
        and any(row.cells[-1] for row in below) == bool(header.cells[-1])
        and len({row.cells[0] for row in below}) == len(below)
    )
